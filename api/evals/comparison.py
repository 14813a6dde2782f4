"""Teams side by side, and whether what sets them apart is more than chance."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from teamgraph.evals import statistics
from teamgraph.evals.display import Shown
from teamgraph.evals.report import Report, differences
from teamgraph.state.errors import InvalidInput, choices


class Difference(NamedTuple):
    """Of one team from the first, case by case."""

    success: float | None
    better: int
    worse: int
    cases: int
    p: float
    """The chance of so large a difference between equal teams, times the number of teams set against the first."""

    @property
    def beyond_noise(self) -> bool:
        return self.p <= 1 - statistics.CONFIDENCE


@dataclass(frozen=True, repr=False)
class Comparison(Shown):
    """`comparison["name"]` is a team's `Report`."""

    _reports: Sequence[Report]

    @property
    def reports(self) -> Sequence[Report]:
        return self._reports

    def __getitem__(self, name: str) -> Report:
        if name not in (by_name := {report.name: report for report in self.reports}):
            raise InvalidInput(f"No team is named {name!r:.60}. Choose from: {choices(by_name)}.")
        return by_name[name]

    def difference(self, name: str) -> Difference:
        changes = list(differences(self[name].scores, self.reports[0].scores).values())
        return Difference(
            success=float(sum(changes) / len(changes)) if changes else None,
            better=sum(change > 0 for change in changes),
            worse=sum(change < 0 for change in changes),
            cases=len(changes),
            p=min(1, statistics.p_value(changes) * (len(self.reports) - 1)),
        )

    def notes(self) -> list[str]:
        first, notes = self.reports[0], []
        for report in self.reports[1:]:
            found = self.difference(report.name)
            if found.success is None:
                notes.append(f"{report.name} against {first.name}: no case was scored for both.")
                continue
            verdict = "That is beyond noise" if found.beyond_noise else "These cases cannot tell that from noise"
            notes += [
                f"{report.name} against {first.name}: {found.success * 100:+.1f} points of success; "
                f"better on {found.better} and worse on {found.worse} of {found.cases} cases.",
                f"{verdict} (p = {found.p:.2g}).",
            ]
        return notes
