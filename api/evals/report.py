"""What one team's trials add up to."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from functools import cached_property
from math import nan
from pathlib import Path

from teamgraph.evals import files, statistics
from teamgraph.evals.display import Shown, as_cell, failures
from teamgraph.evals.statistics import Score
from teamgraph.evals.trial import Trial, total
from teamgraph.state.errors import InvalidInput, choices
from teamgraph.state.records import Usage

ROUNDING = 1e-12


@dataclass(frozen=True, repr=False)
class Report(Shown):
    """Figures "per task" are means over the trials. A figure that is not known is None."""

    name: str
    trials: Sequence[Trial]

    @property
    def reports(self) -> Sequence["Report"]:
        return [self]

    @cached_property
    def scores(self) -> dict[str, Score]:
        """By case, without the trials that could not be scored."""
        return _scores([(trial.case.id, trial.passed) for trial in self.trials])

    @cached_property
    def success(self) -> float | None:
        return statistics.success(list(self.scores.values())) if self.scores else None

    @cached_property
    def interval(self) -> tuple[float, float]:
        """Of `success`, at 95%. It allows for every unscored trial to have failed, or to have passed."""
        worst, best = (
            _scores([(t.case.id, guess if t.passed is None else t.passed) for t in self.trials])
            for guess in (False, True)
        )
        return statistics.interval(list(worst.values()))[0], statistics.interval(list(best.values()))[1]

    @cached_property
    def repeats(self) -> int:
        return max(trial.repeat for trial in self.trials)

    @property
    def unscored(self) -> int:
        return sum(trial.passed is None for trial in self.trials)

    @cached_property
    def usage(self) -> Usage:
        """The team's, over all trials, without judges and simulated users."""
        return total(trial.usage for trial in self.trials)

    @property
    def tokens(self) -> float:
        return self.usage.tokens / self._played

    @property
    def cost(self) -> Decimal | None:
        return None if self.usage.cost is None else self.usage.cost / self._played

    @cached_property
    def errors(self) -> dict[str, int]:
        """By agent, over all trials."""
        errors = Counter[str]()
        for trial in self.trials:
            errors.update(trial.errors)
        return dict(errors)

    def pass_k(self, k: int) -> float | None:
        """The chance that k tries of one case all pass."""
        if not (isinstance(k, int) and 1 <= k <= self.repeats):
            raise InvalidInput(f"pass^k needs a k from 1 to repeats={self.repeats}, not {k!r}.")
        return statistics.pass_k(list(self.scores.values()), k)

    def latency(self, percent: float) -> float:
        """The team's running seconds per task, at a percentile."""
        if not 0 <= percent <= 100:
            raise InvalidInput(f"A percentile is from 0 to 100, not {percent!r}.")
        return statistics.percentile([trial.seconds for trial in self.trials if trial.run] or [0], percent)

    def require(
        self,
        *,
        success: float | None = None,
        pass_k: float | None = None,
        tokens: float | None = None,
        cost: Decimal | float | None = None,
        p99: float | None = None,
        baseline: "Report | str | os.PathLike[str] | None" = None,
        tolerance: float = 0,
    ) -> None:
        """Raise `AssertionError` unless every trial was scored and every bound holds. With none, all must pass.

        Args:
            success: The least rate, from 0 to 1. `pass_k` likewise, with k the number of repeats.
            tokens: The most per task. `cost` and `p99` likewise.
            baseline: An earlier report, or the file from its `to_csv`. Success on the cases that both have may be
                lower by `tolerance` at most.
        """
        __tracebackhide__ = True
        if all(bound is None for bound in (success, pass_k, tokens, cost, p99, baseline)):
            success = 1
        if wrong := [rate for rate in (success, pass_k, tolerance) if rate is not None and not 0 <= rate <= 1]:
            raise InvalidInput(f"A rate is from 0 to 1, not {wrong[0]!r}.")
        problems = [f"{self.unscored} of the trials could not be scored."] if self.unscored else []
        problems += [
            *_missed("success", self.success, least=success),
            *_missed(f"pass^{self.repeats}", self.pass_k(self.repeats), least=pass_k),
            *_missed("tokens per task", self.tokens, most=tokens),
            *_missed("cost per task", self.cost, most=cost),
            *_missed("p99 latency", self.latency(99), most=p99),
        ]
        if baseline is not None:
            before = baseline.scores if isinstance(baseline, Report) else self._read(baseline)
            problems += self._regression(before, tolerance)
        if problems:
            raise AssertionError("\n".join([*problems, "", str(self)]))

    def notes(self) -> list[str]:
        return failures(self.trials)

    @property
    def _played(self) -> int:
        return sum(bool(trial.run) for trial in self.trials) or 1

    def _regression(self, before: Mapping[str, Score], tolerance: float) -> list[str]:
        if not (changes := differences(self.scores, before)):
            return ["The baseline has none of the cases that were scored."]
        if (drop := -sum(changes.values()) / len(changes)) <= tolerance + ROUNDING:
            return []
        chance, worse = statistics.p_value(list(changes.values())), (id for id in changes if changes[id] < 0)
        return [f"success is {drop * 100.0:.1f} points below the baseline (p = {chance:.2g}). Worse: {choices(worse)}."]

    def _read(self, path: str | os.PathLike[str]) -> dict[str, Score]:
        ids = {as_cell(id).strip().replace("\r\n", "\n"): id for id in self.scores}
        results: list[tuple[str, bool | None]] = []
        rows = list(files.rows(Path(path), "passed"))
        several = len({row.get("team") for _, row in rows}) > 1
        for where, row in rows:
            if (passed := row.get("passed", "").lower()) not in ("true", "false", ""):
                raise InvalidInput(f"{where}: `passed` must be True, False or empty, not {passed!r:.60}.")
            if row.get("case") in ids and passed and (not several or row.get("team") == as_cell(self.name)):
                results.append((ids[row["case"]], passed == "true"))
        return _scores(results)


def differences(scores: Mapping[str, Score], reference: Mapping[str, Score]) -> dict[str, Fraction]:
    """In the rate of each case that both have."""
    return {id: score.rate - reference[id].rate for id, score in scores.items() if id in reference}


def _missed(
    what: str, value: Decimal | float | None, *, least: float | None = None, most: Decimal | float | None = None
) -> Iterator[str]:
    """An unknown value meets no bound."""
    number = nan if value is None else float(value)
    shown = "unknown" if value is None else f"{number:g}"
    if least is not None and not number >= least - ROUNDING:
        yield f"{what} is {shown}, and must be at least {least}."
    if most is not None and not number <= float(most) + ROUNDING:
        yield f"{what} is {shown}, and must be at most {most}."


def _scores(results: list[tuple[str, bool | None]]) -> dict[str, Score]:
    by_case = defaultdict(list)
    for id, passed in results:
        if passed is not None:
            by_case[id].append(passed)
    return {id: Score(sum(passes), len(passes)) for id, passes in by_case.items()}
