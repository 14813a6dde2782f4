"""The figures of a report, and how it shows them. The literals were worked out with scipy and statsmodels."""

import csv
import random
import sys
from dataclasses import replace
from decimal import Decimal
from itertools import combinations
from pathlib import Path
from statistics import fmean
from types import SimpleNamespace

import pytest

from teamgraph import SetupError, Usage
from teamgraph.evals import Case, Comparison, Report, Trial
from teamgraph.evals.statistics import Score, interval
from teamgraph.evals.trial import Verdict

HOSTILE = '=HYPERLINK("x");=1 <script>a</script> [red]\x1b[2J $\\frac{$ \ud800'
TRIAL = Trial(
    case=Case("Hi"),
    repeat=1,
    db=None,
    threads=["t"],
    status="done",
    run=SimpleNamespace(output="Hello"),
    transcript=[],
    steps=[],
    usage=Usage(1, 90, 10, Decimal("0.002")),
    seconds=1,
    errors={"clerk": 0},
)


def trial(case, repeat, passed, **fields):
    verdicts = [Verdict("check", passed, "no")]
    return replace(TRIAL, **{"case": Case("Hi", id=str(case)), "repeat": repeat, "verdicts": verdicts} | fields)


def report(passes, repeats=1, name="team"):
    return Report(name, [trial(n, r + 1, r < count) for n, count in enumerate(passes) for r in range(repeats)])


@pytest.mark.parametrize(
    ("passes", "repeats", "ends"),
    [
        ([1] * 7 + [0] * 3, 1, (0.39677815, 0.89220873)),
        ([0] * 5, 1, (0, 0.43448246)),
        ([50] * 4, 50, (0.51010916, 1)),  # four cases are four cases, however often they are repeated
        ([5, 0, 5, 5, 0, 5], 5, (0.29999332, 0.90322859)),
        ([3, 4, 4, 3, 2, 2, 4, 1, 3, 2], 4, (0.39677815, 0.89220873)),
        ([1] * 6, 2, (0.18761630, 0.81238370)),
    ],
)
def test_the_interval_is_wilsons_over_the_cases(passes, repeats, ends):
    assert report(passes, repeats).interval == pytest.approx(ends, abs=1e-7)


@pytest.mark.parametrize("shape", [(0.9, 0.1), (0.3, 0.2), (20, 10)], ids=["a few hopeless", "all or none", "alike"])
def test_the_interval_holds_the_true_rate_however_cases_differ(shape):
    chance, held = random.Random(1), 0
    for _ in range(400):
        rates = [chance.betavariate(*shape) for _ in range(10)]
        low, high = interval([Score(sum(chance.random() < rate for _ in range(20)), 20) for rate in rates])
        held += low <= shape[0] / sum(shape) <= high
    assert held >= 0.95 * 400


def test_pass_k_is_the_share_of_all_choices_of_k_trials_that_pass():
    passes = random.Random(1).choices(range(7), k=9)
    found = report(passes, 6)
    for k in range(1, 7):
        choices = [all(r < count for r in chosen) for count in passes for chosen in combinations(range(6), k)]
        assert found.pass_k(k) == pytest.approx(fmean(choices))
    assert report([4, 2, 0], 4).pass_k(2) == pytest.approx((1 + 1 / 6 + 0) / 3)
    with pytest.raises(ValueError, match="from 1 to repeats=6"):
        found.pass_k(7)


def test_latency_percentiles():
    found = Report("team", [trial(n, 1, True, seconds=s) for n, s in enumerate([0.4, 1.2, 0.9, 7.5, 2, 1.1])])
    assert (found.latency(50), found.latency(99)) == pytest.approx((1.15, 7.225))


@pytest.mark.parametrize(
    ("first", "second", "repeats", "p"),
    [
        ([0, 0, 0, 1, 0, 0, 0, 0, 2, 0], [2, 1, 3, 0, 0, 2, 1, 1, 0, 3], 3, 0.125),
        ([0] * 9 + [1], [1] * 9 + [0], 1, 0.021484375),
        ([0] * 170 + [1] * 130, [1] * 170 + [0] * 130, 1, pytest.approx(0.02418, abs=2e-4)),
        ([0] * 3, [20] * 3, 20, 0.25),
        ([1, 0], [1, 0], 1, 1),
    ],
)
def test_a_difference_is_tested_case_by_case(first, second, repeats, p):
    both = Comparison([report(first, repeats, "old"), report(second, repeats, "new")])
    found = both.difference("new")
    assert (found.p, found.success) == (p, pytest.approx((sum(second) - sum(first)) / len(first) / repeats))
    assert ("That is beyond noise" in str(both)) == (found.p < 0.05) != ("cannot tell that from noise" in str(both))


def test_more_teams_need_more_evidence():
    old, new = report([0] * 6, name="old"), report([1] * 6, name="new")
    assert Comparison([old, new]).difference("new").beyond_noise
    assert not Comparison([old, new, replace(old, name="third")]).difference("new").beyond_noise


def test_unscored_trials_widen_the_interval_and_fail_a_build():
    found = Report("team", [trial(n, 1, True if n < 7 else None) for n in range(10)])
    assert (found.success, found.unscored, found.interval) == (1, 3, pytest.approx((0.39677815, 1)))
    with pytest.raises(AssertionError, match="3 of the trials could not be scored"):
        found.require(success=0.5)


def test_one_unknown_cost_makes_the_mean_unknown_everywhere():
    found = Report("team", [trial(1, 1, True), trial(2, 1, True, usage=Usage(1, 200, 100, None, estimated=True))])
    assert (found.cost, found.tokens) == (None, 200)
    assert "tokens per task   about 200\ncost per task     unknown\n" in str(found)
    assert found.to_pandas().cost.isna().tolist() == [False, True]
    with pytest.raises(AssertionError, match="cost per task is unknown"):
        found.require(cost=100)


@pytest.mark.parametrize(
    ("name", "met", "missed"),
    [("success", 0.75, 0.76), ("pass_k", 0.5, 0.51), ("tokens", 100, 99), ("cost", 0.002, 0.0019), ("p99", 1, 0.9)],
)
def test_each_bound_holds_up_to_its_value(name, met, missed):
    report([2, 1], 2).require(**{name: met})
    with pytest.raises(AssertionError, match=f"must be at .* {missed}"):
        report([2, 1], 2).require(**{name: missed})


def test_with_no_bounds_every_trial_must_pass():
    report([1, 1]).require()
    with pytest.raises(AssertionError, match=r"(?s)success is 0\.5.*Failed: 1\n  check: no"):
        report([1, 0]).require()


def test_a_regression_from_a_saved_baseline():
    def outcomes(*passed):
        return Report("team", [trial(id, 1, one) for id, one in zip(["=1", " b\r\nc", "d", "e"], passed, strict=False)])

    outcomes(True, True, False).to_csv("baseline.csv")
    outcomes(True, True, False, False).require(baseline="baseline.csv")  # a new case is no regression
    outcomes(False, True, False).require(baseline="baseline.csv", tolerance=0.34)
    with pytest.raises(AssertionError, match=r"66\.7 points below the baseline \(p = 0\.5\)\. Worse: '=1', ' b"):
        outcomes(False, False, False).require(baseline="baseline.csv")
    with pytest.raises(AssertionError, match="The baseline has none of the cases"):
        report([1]).require(baseline="baseline.csv")


def test_text_stays_text():
    words = {"run": SimpleNamespace(output=HOSTILE), "verdicts": [Verdict("-check", False, HOSTILE)]}
    found = Report(HOSTILE, [trial(HOSTILE, 1, False, **words)])
    assert str(found).count(r"[red]\x1b[2J") == 3
    assert str(found).replace("\n", "").isprintable()
    assert (found._repr_html_().count("&lt;script&gt;"), found._repr_html_().count("<script")) == (3, 0)
    assert found.to_pandas().output[0].startswith("=HYPERLINK")
    found.to_csv("trials.csv")
    [row] = csv.DictReader(Path("trials.csv").read_text("utf-8-sig").splitlines())
    assert [row[name][:3] for name in ("team", "case", "why", "output")] == ["'=H", "'=H", "'-c", "'=H"]
    assert (row["tokens"], row["cost"], row["passed"]) == ("100", "0.002", "False")


def test_the_plot_shows_the_figures_and_what_is_unknown():
    unknown = Report("$\\frac{$", [trial(1, r, None, usage=Usage(1, 5, 5, None)) for r in (1, 2)])
    figure = Comparison([report([2, 1], 2), unknown]).plot()
    labels = [[text.get_text() for text in axes.texts] for axes in figure.axes]
    assert [labels[n] for n in (0, 1, 4)] == [["75%", "unknown"], ["100", "10"], ["$0.00200", "unknown"]]
    assert list(figure.axes[3].lines[0].get_ydata()) == [0.75, 0.5]
    assert figure._repr_png_().startswith(b"\x89PNG")


def test_a_missing_extra_gives_its_install_line(monkeypatch):
    monkeypatch.setitem(sys.modules, "pandas", None)
    with pytest.raises(SetupError, match=r"\[evals\]"):
        report([1]).to_pandas()
