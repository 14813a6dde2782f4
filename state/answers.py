"""What a paused run waits for, and the answers that a person can give."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal, TypeAlias

PendingKind: TypeAlias = Literal["approval", "question", "unknown_outcome"]
Action: TypeAlias = Literal["approve", "reject", "respond", "retry"]

# An unknown outcome takes no `approve`, so that an approve-everything loop cannot pay twice.
ACTIONS: dict[PendingKind, tuple[Action, ...]] = {
    "approval": ("approve", "reject"),
    "question": ("respond", "reject"),
    "unknown_outcome": ("retry", "respond", "reject"),
}


@dataclass(frozen=True)
class Pending:
    """A call that cannot go on until a person answers."""

    id: str
    kind: PendingKind
    thread: str
    agent: str
    tool: str
    args: dict[str, Any]
    question: Any = None
    note: str = ""
    """What the person should know first, such as that the same call already succeeded."""


@dataclass(frozen=True)
class Answer:
    """Made by `approve`, `reject`, `respond` or `retry`."""

    action: Action
    value: Any = None


@dataclass(frozen=True)
class Decision:
    """An answer that was taken: to what, by whom and when."""

    pending: Pending
    answer: Answer
    by: str | None
    at: datetime


def approve(args: Mapping[str, Any] | None = None) -> Answer:
    """Let a call run. Arguments in `args` replace the model's; the others stay."""
    return Answer("approve", args)


def reject(reason: str = "") -> Answer:
    """Refuse a call or a question, or say that a call with an unknown outcome did not happen."""
    return Answer("reject", reason)


def respond(value: Any) -> Answer:
    """Answer a question, or give the result of a call with an unknown outcome."""
    return Answer("respond", value)


def retry() -> Answer:
    """Run a call with an unknown outcome again, with the same `idempotency_key`."""
    return Answer("retry")
