"""What research returns."""

from dataclasses import dataclass

from teamgraph.apps.passages import Checked
from teamgraph.apps.quoting import line

MOST_NAMED = 50


@dataclass(frozen=True)
class Statement:
    text: str
    citations: list[Checked]

    @property
    def verified(self) -> bool:
        """Whether it has citations, and every quote is in its source. Whether they prove it is not checked."""
        return bool(self.citations) and not any(citation.problem for citation in self.citations)

    def __str__(self) -> str:
        lines = [f"- {line(self.text)}"]
        for cited in self.citations:
            page = f", page {cited.page}" if cited.page else ""
            failure = f"FAILED, {cited.problem}: " if cited.problem else ""
            lines.append("    " + line(f'{failure}"{cited.quote}" ({cited.source}{page})'))
        return "\n".join(lines if self.citations else [*lines, "    FAILED, it has no citation"])


@dataclass(frozen=True)
class Report:
    question: str
    verified: list[Statement]
    unverified: list[Statement]
    gaps: list[str]
    """The lines of inquiry that failed or found nothing, and the notes that were set aside."""
    unread: dict[str, str]
    """Why each of these files was not read, or not all of it."""

    def __str__(self) -> str:
        unread = [f"- {line(name)}: {line(problem)}" for name, problem in self.unread.items()]
        if len(unread) > MOST_NAMED:
            unread[MOST_NAMED:] = [f"- and {len(unread) - MOST_NAMED:,} more, which are listed in Report.unread"]
        sections = {
            line(self.question): list(map(str, self.verified)) or ["No answer with a verified citation was found."],
            "Not verified:": list(map(str, self.unverified)),
            "Gaps:": [f"- {line(gap)}" for gap in self.gaps],
            "Not read:": unread,
        }
        return "\n\n".join("\n".join([title, *lines]) for title, lines in sections.items() if lines)
