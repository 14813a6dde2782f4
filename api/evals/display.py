"""Reports as a table, a DataFrame and a CSV. What users and models wrote stays text in each."""

import csv
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from decimal import Decimal
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rich.cells import cell_len, set_cell_size

from teamgraph.cli.terminal import one_line
from teamgraph.evals.trial import Trial, total
from teamgraph.nodes.prompts import as_text
from teamgraph.state.errors import needing_extra
from teamgraph.state.records import Usage

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame

    from teamgraph.evals.report import Report

MOST_FAILURES, MOST_LINES = 10, 30
_FORMULA = re.compile(r"[\t\r\n]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20]")


class Shown(ABC):
    """It prints as a table, and draws itself as one in a notebook."""

    @property
    @abstractmethod
    def reports(self) -> Sequence["Report"]: ...

    @abstractmethod
    def notes(self) -> list[str]:
        """The lines below the table."""

    def plot(self) -> "Figure":
        """Success, pass^k, spending, latency and errors. Save it with `savefig`."""
        with needing_extra("evals", "A plot"):
            from teamgraph.evals.plotting import plot
        return plot(self.reports)

    def to_pandas(self) -> "DataFrame":
        """A row for each trial. What is not known is missing, and never zero."""
        with needing_extra("evals", "A DataFrame"):
            from pandas import DataFrame
        costs = dict.fromkeys(["cost", "judge_cost", "simulator_cost"], "float64")
        return DataFrame(self._rows()).astype(costs | {"passed": "boolean"})

    def to_csv(self, path: str | os.PathLike[str]) -> None:
        """The same rows. Text that a spreadsheet would take for a formula begins with an apostrophe."""
        rows = self._rows()
        with Path(path).open("w", encoding="utf-8-sig", newline="") as file:
            # Quoted, so that a spreadsheet that splits at semicolons cannot begin a cell inside the text.
            writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
            writer.writerow(rows[0])
            writer.writerows([as_cell(v) if isinstance(v, str) else v for v in row.values()] for row in rows)

    def __repr__(self) -> str:
        rows = [[one_line(cell) for cell in row] for row in self._table()]
        widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
        lines = ["   ".join(map(set_cell_size, row, widths)).rstrip() for row in rows]
        return "\n".join([*lines, "", *map(one_line, self.notes())]).rstrip()

    def _repr_html_(self) -> str:
        def row(cells: list[str], tag: str) -> str:
            head, *rest = (escape(one_line(cell)) for cell in cells)
            return f'<tr><th style="text-align:left">{head}</th>{"".join(f"<{tag}>{c}</{tag}>" for c in rest)}</tr>'

        names, *rows = self._table()
        body = "".join(row(cells, "td") for cells in rows)
        notes = escape("\n".join(map(one_line, self.notes())))
        return (
            '<div class="tex2jax_ignore mathjax_ignore">'  # dollars are not mathematics
            f"<table><thead>{row(names, 'th')}</thead><tbody>{body}</tbody></table>"
            f'<pre style="white-space:pre-wrap">{notes}</pre></div>'
        )

    def _table(self) -> list[list[str]]:
        columns = [_figures(report) for report in self.reports]
        labels = [label for label in columns[0] if any(column[label] for column in columns)]
        rows = [[label, *(column[label] or "-" for column in columns)] for label in labels]
        for agent in dict.fromkeys(agent for report in self.reports for agent in report.errors):
            rows.append([f"errors of {agent}", *(str(report.errors.get(agent, "-")) for report in self.reports)])
        return [["", *(report.name for report in self.reports)], *rows]

    def _rows(self) -> list[dict[str, Any]]:
        agents = dict.fromkeys(agent for report in self.reports for agent in report.errors)
        return [
            {name: _encodable(value) if isinstance(value, str) else value for name, value in row.items()}
            for report in self.reports
            for trial in report.trials
            for row in [{"team": report.name} | _row(trial) | {f"errors_{a}": trial.errors.get(a, 0) for a in agents}]
        ]


def as_cell(text: str) -> str:
    return f"'{text}" if _FORMULA.match(text) else text


def failures(trials: Sequence[Trial]) -> list[str]:
    """The first trial of each case that did not pass, with its reasons."""
    cases: dict[str, list[Trial]] = {}
    for trial in trials:
        if not trial.passed:
            cases.setdefault(trial.case.id, []).append(trial)
    lines = []
    for id, (first, *others) in list(cases.items())[:MOST_FAILURES]:
        why = [f"  {line[:200]}" for line in first.why.split("\n")]
        lines.append(
            f"{'Not scored' if first.passed is None else 'Failed'}: {id}"
            + f" ({len(others) + 1} trials)" * bool(others)
        )
        lines += why[:MOST_LINES] + ["  ..."] * (len(why) > MOST_LINES)
    return lines + [f"And {len(cases) - MOST_FAILURES} more cases."] * (len(cases) > MOST_FAILURES)


def dollars(cost: Decimal | None) -> str:
    if cost is None:
        return "unknown"
    return f"${cost:,.{max(2, 2 - cost.adjusted()) if cost else 2}f}"


def _figures(report: "Report") -> dict[str, str]:
    trials, about = report.trials, "about " * report.usage.estimated
    judges, users = total(t.judge_usage for t in trials), total(t.simulator_usage for t in trials)
    return {
        "cases x repeats": f"{len(trials) // report.repeats} x {report.repeats}",
        "success": _percent(report.success),
        "95% interval": " to ".join(map(_percent, report.interval)),
        f"pass^{report.repeats}": _percent(report.pass_k(report.repeats)) if report.repeats > 1 else "",
        "tokens per task": f"{about}{report.tokens:,.0f}",
        "cost per task": about * (report.cost is not None) + dollars(report.cost),
        "latency p50": f"{report.latency(50):.2f} s",
        "latency p99": f"{report.latency(99):.2f} s",
        "trials not scored": str(report.unscored or ""),
        "trials reused": str(sum(trial.reused for trial in trials) or ""),
        "judges, in all": _spent(judges),
        "simulated users, in all": _spent(users),
    }


def _row(trial: Trial) -> dict[str, Any]:
    return {
        "case": trial.case.id,
        "repeat": trial.repeat,
        "passed": trial.passed,
        "status": trial.status,
        "why": trial.why,
        "output": "" if trial.output is None else as_text(trial.output),
        "calls": trial.usage.calls,
        "tokens": trial.usage.tokens,
        "cost": trial.usage.cost,
        "estimated": trial.usage.estimated,
        "seconds": round(trial.seconds, 4),
        "judge_cost": trial.judge_usage.cost,
        "simulator_cost": trial.simulator_usage.cost,
        "threads": " ".join(trial.threads),
    }


def _percent(rate: float | None) -> str:
    return "unknown" if rate is None else f"{rate:.1%}"


def _spent(usage: Usage) -> str:
    return f"{usage.tokens:,} tokens, {'cost ' * (usage.cost is None)}{dollars(usage.cost)}" if usage.calls else ""


def _encodable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()
