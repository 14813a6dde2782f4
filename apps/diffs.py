"""A change as its reviewers see it: numbered lines, in parts that fit a prompt."""

import io
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from difflib import SequenceMatcher

from teamgraph.apps.repository import Repository

CONTEXT_LINES = 15
PART_CHARS = 16_000
MOST_PARTS = 100


@dataclass(frozen=True)
class Part:
    path: str
    text: str
    lines: list[int]
    """The numbers that the text shows."""


@dataclass(frozen=True)
class Source:
    """A Python file on both sides of the change."""

    path: str
    before: list[str]
    after: list[str]


@dataclass
class Change:
    revision: str
    commit: str | None
    """The new side, or None for the working tree."""
    parts: list[Part] = field(default_factory=list)
    sources: list[Source] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)
    notes: list[tuple[str, str]] = field(default_factory=list)
    """Each file's changes that no line shows."""


def read_change(repository: Repository, revision: str) -> Change:
    old, new = repository.ends(revision)
    change = Change(revision, new)
    subjects = "".join(f"Commit: {subject[:200]}\n" for subject in repository.subjects(old, new))
    for source, target, modes in repository.changed(old, new):
        path = os.fsencode(target or source or "").decode(errors="replace")
        if modes:
            change.notes.append((path, f"its mode changed from {modes[0]} to {modes[1]}"))
        try:
            if len(change.parts) >= MOST_PARTS:
                raise ValueError(f"the change has more than {MOST_PARTS} parts")
            was, now = repository.read(source, old) if source else b"", repository.read(target, new) if target else b""
            before, after = ([], []) if was == now else (lines_of(was), lines_of(now))
        except (OSError, ValueError) as error:
            change.skipped[path] = str(error)
            continue
        if before == after:
            if not (source and target):
                change.notes.append((path, f"it is empty, and was {'added' if target else 'deleted'}"))
            elif source != target:
                change.skipped[path] = f"it was only renamed, from {source!r}"
            elif was != now:
                change.notes.append((path, "only its line endings or its encoding changed"))
            continue
        kind = (
            "deleted" if not target else "new" if not source else "changed" if source == target else f"was {source!r}"
        )
        change.parts += _parts(path, f"{subjects}File: {path} ({kind})", before, after)
        if after and path.endswith((".py", ".pyi")):
            change.sources.append(Source(path, before, after))
    return change


def lines_of(content: bytes) -> list[str]:
    if b"\0" in content:
        raise ValueError("it is binary")
    # Not splitlines(), which also breaks at a form feed, and so numbers lines unlike an editor.
    return [line.rstrip("\n") for line in io.TextIOWrapper(io.BytesIO(content), "utf-8-sig", "replace")]


def _parts(path: str, heading: str, before: list[str], after: list[str]) -> list[Part]:
    groups: list[list[tuple[int | None, str]]] = []
    size = PART_CHARS
    for number, row in _rows(before, after):
        if (size := size + len(row) + 1) > PART_CHARS:
            groups.append([])
            size = len(row)
        groups[-1].append((number, row))
    return [
        Part(path, "\n".join([heading, *(row for _, row in group)]), [number for number, _ in group if number])
        for group in groups
    ]


def _rows(before: list[str], after: list[str]) -> Iterator[tuple[int | None, str]]:
    """Lines have their numbers in the new file. A removed line has that of the line that is now in its place."""
    for hunk in SequenceMatcher(None, before, after).get_grouped_opcodes(CONTEXT_LINES):
        yield None, "..."
        for kind, old_start, old_end, start, end in hunk:
            for index in range(old_start, old_end) if kind != "equal" else ():
                number = min(start + 1, len(after)) if after else index + 1
                yield number, f"{number} - {before[index]}"
            for index in range(start, end):
                yield index + 1, f"{index + 1} {' ' if kind == 'equal' else '+'} {after[index]}"
