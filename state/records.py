"""What the journal, the ledger and the thread list hold."""

import zlib
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from datetime import datetime
from decimal import Decimal
from secrets import token_hex
from typing import Any, Literal, NamedTuple, TypeAlias

from teamgraph.state.answers import Answer, Pending, PendingKind

Status: TypeAlias = Literal["done", "waiting", "stopped", "failed", "running", "crashed"]
DRAINED = "its process was shut down; another goes on"
"""The reason of a run that a server or a worker stopped only to hand it over."""
Outcome: TypeAlias = Literal["ok", "error", "rejected", "unknown", "dropped"]
"""How a call ended. `dropped`: it succeeded, but its state updates could not be merged."""


@dataclass(frozen=True)
class Entry:
    """The journal's account of one tool call or delegated task."""

    id: str
    agent: str
    tool: str
    args: dict[str, Any]
    step: str
    """The top-level checkpoint that the call began under."""
    task: str = ""
    """The ids of the delegations that led to it, each followed by a slash."""
    position: tuple[int, ...] = ()
    """Sorts the calls of one step into the order in which they were made."""
    worker: str | None = None
    author: str | None = None
    """Who gave a task's answer: the worker, or an agent that it handed off to."""
    found: str | None = None
    """What the worker of an unfinished task had found."""
    tries: int = 0
    decisive: bool = False
    """Whether this task's failure made its pattern fail, so that it is what a resume should try again."""
    background: dict[str, Any] | None = None
    """Of a background task: its number, its arguments, and the state and trace that it began from."""
    collects: str | None = None
    """The background task that this call collected or cancelled."""
    at: float = 0
    seconds: float = 0
    state: Literal["open", "waiting", "started", "done"] = "open"
    pending: str | None = None
    kind: PendingKind | None = None
    question: Any = None
    note: str = ""
    answers: tuple[Any, ...] = ()
    fingerprint: str | None = None
    """Equal for calls of one tool with the same arguments."""
    approved: bool = False
    rejected: PendingKind | None = None
    edited: bool = False
    effect: bool = False
    """Whether a tool with side effects was started."""
    outcome: Outcome | None = None
    result: Any = None
    updates: tuple[dict[str, Any], ...] = ()

    @property
    def parent(self) -> str | None:
        """The task within which the call was made."""
        return _innermost(self.task)

    @property
    def order(self) -> tuple[str, tuple[int, ...]]:
        return self.step, self.position

    @property
    def unsettled(self) -> bool:
        """Whether the call may or may not have had its effect."""
        return self.kind == "unknown_outcome"

    def asking(self, kind: PendingKind, *, question: Any = None, note: str = "") -> "Entry":
        return replace(self, state="waiting", pending=token_hex(6), kind=kind, question=question, note=note)

    def started(self) -> "Entry":
        """The intent to run. It is already the item that a person sees if the outcome is lost."""
        note = "The run ended while this call was under way. Check whether it took effect."
        return replace(self.asking("unknown_outcome", note=note), state="started", effect=True)

    def opened(self, **changes: Any) -> "Entry":
        return replace(self, state="open", pending=None, kind=None, question=None, note="", **changes)

    def done(self, outcome: Outcome, result: Any, **changes: Any) -> "Entry":
        return replace(self.opened(), state="done", outcome=outcome, result=result, **changes)

    def answered(self, answer: Answer) -> "Entry":
        match answer.action:
            case "approve":
                args = {**self.args, **(answer.value or {})}
                return self.opened(approved=True, args=args, edited=args != self.args)
            case "retry":
                return self.opened()
            case "respond" if self.unsettled:
                return self.done("ok", answer.value)
            case "respond":
                return self.opened(answers=(*self.answers, answer.value))
            case "reject":
                return self.done("rejected", answer.value, rejected=self.kind)

    def as_pending(self, thread: str) -> Pending:
        assert self.pending and self.kind
        return Pending(self.pending, self.kind, thread, self.agent, self.tool, self.args, self.question, self.note)


@dataclass(frozen=True)
class Line:
    """One line of the ledger."""

    id: str
    kind: Literal["call", "fault", "handoff", "pause", "answer", "retry", "limit", "late_result", "forget", "span"]
    agent: str
    at: float
    task: str = ""
    input_tokens: int = 0
    output_tokens: int = 0
    cost: Decimal | None = None
    estimated: bool = False
    detail: dict[str, Any] = field(default_factory=dict)

    @property
    def parent(self) -> str | None:
        return _innermost(self.task)


class Place(NamedTuple):
    """How far a conversation had come, as a line of the ledger notes it."""

    length: int
    last: int
    """The checksum of the last message. A log whose latest steps were deleted may have grown again differently."""
    grants: int
    inherited: str | list[str] | None
    """What came with its task: the part that lists the messages' parts or, in a list, the call that delegated."""


def _innermost(path: str) -> str | None:
    return path[:-1].rpartition("/")[2] or None


def checksum(text: str) -> int:
    return zlib.crc32(text.encode(errors="replace"))


@dataclass(frozen=True)
class Usage:
    """What model calls used. `cost` is in US dollars, and None if a model has no known price."""

    calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cost: Decimal | None = Decimal(0)
    estimated: bool = False
    """Whether a call reported no usage, and was charged what it had reserved."""
    by_agent: dict[str, "Usage"] = field(default_factory=dict)

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    @classmethod
    def of(cls, ledger: Iterable[Line]) -> "Usage":
        def total(lines: list[Line]) -> Usage:
            costs = [line.cost for line in lines if line.cost is not None]
            return cls(
                calls=len(lines),
                input_tokens=sum(line.input_tokens for line in lines),
                output_tokens=sum(line.output_tokens for line in lines),
                cost=sum(costs, Decimal(0)) if len(costs) == len(lines) else None,
                estimated=any(line.estimated for line in lines),
            )

        calls = [line for line in ledger if line.kind == "call"]
        by_agent = defaultdict(list)
        for line in calls:
            by_agent[line.agent].append(line)
        return replace(total(calls), by_agent={agent: total(lines) for agent, lines in by_agent.items()})


@dataclass(frozen=True)
class Call:
    """A tool call, delegation or handoff that a model asked for."""

    id: str
    agent: str
    tool: str
    args: dict[str, Any]


@dataclass(frozen=True)
class TaskResult:
    """What a worker made of one task."""

    task: str
    agent: str
    input: str
    status: Literal["done", "failed", "partial"]
    output: Any = None
    """The answer; of an unfinished task, what the worker had found so far."""
    error: str | None = None
    parent: str | None = None
    """The task within which this one was delegated."""


@dataclass(frozen=True)
class ThreadInfo:
    """A line of the thread list. `status` is None for the thread of a plain LangGraph graph."""

    thread: str
    status: Status | None
    user: str | None
    updated_at: datetime
    reason: str | None = None
    pending: tuple[Pending, ...] = ()


@dataclass(frozen=True)
class Step:
    """A saved top-level step of a thread."""

    id: str
    number: int
    at: datetime
    run: str | None
    messages: int
    """How long the log was."""
    next: tuple[str, ...]
    """The nodes that were to run next; none at the end of a run."""
