"""What a review returns."""

from dataclasses import dataclass, field
from itertools import groupby

from teamgraph.apps.quoting import code, prose


@dataclass(frozen=True)
class Finding:
    path: str
    line: int
    blocking: bool
    message: str
    by: str


@dataclass(frozen=True)
class Tests:
    command: str
    passed: bool
    output: str


@dataclass(frozen=True)
class Comment:
    """As text, it is Markdown to post as it is."""

    revision: str
    files: int
    """How many had lines to review."""
    findings: list[Finding]
    failures: list[str]
    """The reviewers that failed, and the findings that were set aside."""
    skipped: dict[str, str]
    """Why each of these files was not reviewed."""
    tests: Tests | None = None
    notes: list[tuple[str, str]] = field(default_factory=list)
    """Each file's changes that no line shows, such as that of its mode."""

    @property
    def blocking(self) -> bool:
        """Also when a check failed: what was not reviewed must not pass a gate."""
        failed = self.failures or (self.tests and not self.tests.passed)
        return bool(failed) or any(finding.blocking for finding in self.findings)

    @property
    def exit_status(self) -> int:
        """For `teamgraph run`, which keeps 1 and 2 for a run that gives no comment."""
        return 3 if self.blocking else 0

    def __str__(self) -> str:
        blocks = [f"## Review of {code(self.revision)}", self._summary()]
        if self.tests:
            blocks.append(f"{code(self.tests.command)} {'passed.' if self.tests.passed else '**failed**:'}")
            if not self.tests.passed:
                blocks.append("\n".join(f"    {_printable(row)}" for row in self.tests.output.splitlines()))
        blocked = {finding.path for finding in self.findings if finding.blocking}
        ordered = sorted(self.findings, key=lambda f: (f.path not in blocked, f.path, not f.blocking, f.line))
        for path, findings in groupby(ordered, lambda finding: finding.path):
            rows = (
                f"- {'**Blocking**, line' if f.blocking else 'Line'} {f.line} ({f.by}): {prose(f.message)}"
                for f in findings
            )
            blocks += [f"### {code(path)}", "\n".join(rows)]
        if self.notes:
            blocks += ["### Other changes", "\n".join(f"- {code(path)}: {prose(note)}" for path, note in self.notes)]
        missed = [f"- Failed: {prose(failure)}" for failure in self.failures]
        missed += [f"- {code(path)}: {prose(reason)}" for path, reason in self.skipped.items()]
        return "\n\n".join([*blocks, "### Not reviewed", "\n".join(missed)] if missed else blocks)

    def _summary(self) -> str:
        if not (self.files or self.notes or self.skipped or self.failures):
            return "No lines have changed."
        blocking = sum(finding.blocking for finding in self.findings)
        counts = f"Files: {self.files}. Blocking findings: {blocking}. Other findings: {len(self.findings) - blocking}."
        return f"**This review is incomplete.** {counts}" if self.failures or self.skipped else counts


def _printable(row: str) -> str:
    return "".join(filter(str.isprintable, row.expandtabs()))
