"""What a team did on one thread, as plain data. None of it needs the team, its classes or the database."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from decimal import Decimal
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeAlias, TypeVar, overload

from teamgraph.state.answers import Action, PendingKind
from teamgraph.state.records import Outcome, Status, Usage
from teamgraph.state.shape import Shape
from teamgraph.state.shared import Artifact

Purpose: TypeAlias = Literal["reply", "compaction", "reflection", "summary"]
CallStatus: TypeAlias = Outcome | Literal["refused", "waiting", "running", "not_run"]
"""`refused`: a model's mistake or a guardrail kept it from running. `unknown`: it may have had its effect.

`not_run`: the run ended first. A tool that is safe to repeat may have been under way."""


class Request(NamedTuple):
    """A tool call as a model's message holds it. Its `id` is that of a `ToolCall` or `Task`, or a `Handoff.call`."""

    id: str
    tool: str
    args: dict[str, Any]


class ToolSpec(NamedTuple):
    name: str
    description: str
    parameters: dict[str, Any]
    """A JSON schema."""


@dataclass(frozen=True, slots=True)
class Message:
    role: Literal["system", "user", "assistant", "tool", "gone"]
    """`gone` stands in for what is no longer stored, and its text says why."""
    text: str
    name: str | None = None
    """The agent that said it, or the tool that returned it."""
    calls: tuple[Request, ...] = ()
    answers: str | None = None
    """The id of the call whose result this is."""
    blocks: tuple[Any, ...] = field(default=(), repr=False)
    """The content, if it was a list of blocks, such as pictures or reasoning. `text` is then their text."""
    note: bool = False
    """Whether the runtime wrote it, although its role is `user`: a summary, news, or a word on a mistake."""


@dataclass(frozen=True, eq=False, slots=True)
class Messages(Sequence[Message]):
    """Some of `Trace.messages`, by reference, so that a long thread's prompts take no room of their own."""

    pool: Sequence[Message] = ()
    ranges: tuple[range, ...] = ()
    """Positions in the pool, which is `Trace.messages`."""

    @classmethod
    def of(cls, *messages: Message) -> "Messages":
        return cls(messages, (range(len(messages)),))

    def __len__(self) -> int:
        return sum(map(len, self.ranges))

    def __iter__(self) -> Iterator[Message]:
        return map(self.pool.__getitem__, chain.from_iterable(self.ranges))

    @overload
    def __getitem__(self, index: int) -> Message: ...
    @overload
    def __getitem__(self, index: slice) -> list[Message]: ...
    def __getitem__(self, index: int | slice) -> Message | list[Message]:
        if isinstance(index, slice):
            return list(self)[index]
        index = range(len(self))[index]
        for part in self.ranges:
            if index < len(part):
                break
            index -= len(part)
        return self.pool[part[index]]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and list(self) == list(other)

    def __hash__(self) -> int:
        return len(self)

    def __repr__(self) -> str:
        return f"<{len(self)} messages>"


@dataclass(frozen=True, kw_only=True)
class Event:
    id: str
    """Unique on the thread, and the same each time that the trace is read."""
    run: str
    agent: str
    """Who acted. Of a `Task`, its worker."""
    task: str | None = None
    """The id of the `Task` that it happened within; None in the conversation itself."""
    at: datetime
    seconds: float = 0
    """How long it took. Zero for a moment, and for what has not ended."""

    @property
    def end(self) -> datetime:
        return self.at + timedelta(seconds=self.seconds)


@dataclass(frozen=True, kw_only=True)
class ModelCall(Event):
    """One request to a model. Each further try is an event of its own."""

    model: str
    purpose: Purpose = "reply"
    status: Literal["ok", "error", "running", "lost"] = "ok"
    """`lost`: the run crashed or was stopped while it waited for the reply."""
    prompt: Messages = Messages()
    """Exactly what the model was sent, beginning with the instructions."""
    tools: tuple[ToolSpec, ...] = field(default=(), repr=False)
    """The tools on offer. Calls that were offered the same ones share this tuple."""
    reply: Message | None = None
    error: str | None = None
    attempt: int = 1
    """Above 1, this is a retry of the agent's call before it, perhaps with a fallback model."""
    input_tokens: int = 0
    output_tokens: int = 0
    cost: Decimal | None = None
    """US dollars. None if the model has no known price."""
    estimated: bool = False
    """Whether it reported no usage, and was charged what it had reserved."""
    charged: bool = True
    """False if the provider refused the request. It then counts in no `Usage`."""

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens


@dataclass(frozen=True, kw_only=True)
class ToolCall(Event):
    """A call of a tool or of a handoff's callback, or any call that was refused."""

    tool: str
    args: dict[str, Any] = field(default_factory=dict)
    status: CallStatus = "ok"
    result: Any = None
    """What it returned, or why it failed or was rejected or refused."""
    effect: bool = False
    """Whether a tool with side effects was started."""
    edited: bool = False
    """Whether an approver changed the arguments. `args` are those that it ran with."""
    asked_by: str | None = None
    """The id of the `ModelCall` whose reply asked for it."""


@dataclass(frozen=True, kw_only=True)
class Task(Event):
    """Work that a supervisor or a pattern gave to a member. The events within it have its id as their `task`."""

    caller: str
    """The supervisor or the pattern."""
    input: str = ""
    status: Literal["done", "failed", "running", "unfinished"] = "done"
    output: Any = None
    """The answer; of a task that is not done, what the worker had found."""
    error: str | None = None
    background: bool = False
    collected: bool = True
    """False for a background task whose result its supervisor has not fetched."""
    asked_by: str | None = None
    """The id of the `ModelCall` whose reply asked for it. None for a pattern's task."""


@dataclass(frozen=True, kw_only=True)
class Handoff(Event):
    """Control moved from `agent` to `to`."""

    to: str
    call: str = ""
    """The id of the request for it."""
    args: dict[str, Any] = field(default_factory=dict)
    """What the model passed, such as a brief."""
    crossed: Messages = Messages()
    """What the receiver was given, of all that was said since it last had control."""
    left_out: Messages = Messages()
    """The rest of that. A message that a view changed is here as it was, and in `crossed` as it became."""
    asked_by: str | None = None


@dataclass(frozen=True, kw_only=True)
class Pause(Event):
    """A call waited for a person: from `at`, and for `seconds` if it has been answered."""

    kind: PendingKind
    call: str
    tool: str
    args: dict[str, Any] = field(default_factory=dict)
    question: Any = None
    note: str = ""
    status: Literal["waiting", "answered", "withdrawn"] = "waiting"
    """`withdrawn`: it was cancelled or abandoned, or a late result settled it."""
    action: Action | None = None
    value: Any = None
    """What came with the answer: changed arguments, a reason or a response."""
    by: str | None = None


@dataclass(frozen=True, kw_only=True)
class Retry(Event):
    """Something went wrong and was tried again: a model's or a tool's passing fault, or a model's mistake."""

    kind: Literal["model", "tool", "mistake"]
    of: str
    """The id of the `ModelCall` or `ToolCall`."""
    reason: str


@dataclass(frozen=True, kw_only=True)
class LimitReached(Event):
    """A limit stopped the run or, if `task` is set, failed that task."""

    limit: str
    """The field of `Limits`, or `loop`."""
    reason: str


class Stretch(NamedTuple):
    """A run's work from its start or a resume, until it ended, paused or crashed."""

    at: datetime
    seconds: float
    status: Status
    reason: str | None = None


@dataclass(frozen=True, kw_only=True)
class TracedRun:
    """One input, with all its resumes."""

    id: str
    input: str
    at: datetime
    status: Status
    reason: str | None = None
    output: Any = None
    """The answer, if it is done. A typed one is its JSON."""
    seconds: float = 0
    """Running time, without the waits between stretches."""
    stretches: tuple[Stretch, ...] = ()
    usage: Usage = field(default_factory=Usage)


class AgentTotals(NamedTuple):
    usage: Usage
    model_seconds: float = 0
    tool_calls: int = 0
    tool_seconds: float = 0
    errors: int = 0
    """Its model calls, tool calls and tasks that failed or were refused."""

    @property
    def seconds(self) -> float:
        """Calls that ran side by side each count in full."""
        return self.model_seconds + self.tool_seconds


class Hop(NamedTuple):
    """An edge of the `Shape` that was taken."""

    source: str
    target: str
    event: str
    """The id of the `Handoff` or the `Task`."""


@dataclass(frozen=True)
class Finding:
    """Something that a rule saw in the trace."""

    rule: str
    category: str | None
    """Its name in the MAST failure taxonomy, if one fits."""
    text: str
    agent: str | None = None
    events: tuple[str, ...] = ()
    """The ids of the events concerned."""


E = TypeVar("E", bound=Event)


@dataclass(frozen=True, kw_only=True, repr=False)
class Trace:
    """All that a team did on one thread. It draws itself in a notebook."""

    thread: str
    user: str | None = None
    runs: tuple[TracedRun, ...] = ()
    """Oldest first."""
    events: tuple[Event, ...] = ()
    """In the order in which they began."""
    messages: Sequence[Message] = ()
    """The pool that all prompts and handoffs refer to. Its order means nothing.

    One object may be in it once for each agent that was shown it in other company, as through a view.
    """
    artifacts: tuple[Artifact, ...] = ()
    """Every version, oldest first, with its provenance. The content of one over 64 KB is None."""
    shape: Shape | None = None
    """The team's wiring in its latest run. None if no run has recorded it, as in a new fork."""
    usage: Usage = field(default_factory=Usage)
    """Of all the runs, with every worker."""
    gaps: tuple[str, ...] = ()
    """A sentence on each thing that the trace cannot show, as after pruning or a fork."""

    @property
    def status(self) -> Status | None:
        return self.runs[-1].status if self.runs else None

    @property
    def seconds(self) -> float:
        """Running time, without waits for people."""
        return sum(run.seconds for run in self.runs)

    def of(self, kind: type[E]) -> list[E]:
        """The events of one kind, as in `trace.of(Handoff)`."""
        return [event for event in self.events if isinstance(event, kind)]

    @cached_property
    def by_id(self) -> dict[str, Event]:
        return {event.id: event for event in self.events}

    @cached_property
    def path(self) -> list[Hop]:
        """The handoffs and tasks, in order."""
        return [
            Hop(event.agent, event.to, event.id)
            if isinstance(event, Handoff)
            else Hop(event.caller, event.agent, event.id)
            for event in self.events
            if isinstance(event, Handoff | Task)
        ]

    @cached_property
    def agents(self) -> dict[str, AgentTotals]:
        """Tokens, cost and time of each member that did something, in order of appearance."""
        acts: dict[str, list[Event]] = {}
        for event in self.events:
            acts.setdefault(event.agent, []).append(event)
        return {agent: _totals(self.usage.by_agent.get(agent, Usage()), events) for agent, events in acts.items()}

    @cached_property
    def findings(self) -> list[Finding]:
        from teamgraph.traces.diagnosis import diagnose

        return diagnose(self)

    def html(self) -> str:
        """One page that needs no network."""
        from teamgraph.traces.page import render

        return render(self)

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write `html()` to a file."""
        (path := Path(path)).write_text(self.html(), encoding="utf-8", errors="replace")
        return path

    def _repr_html_(self) -> str:
        from teamgraph.traces.notebook import trace_html

        return trace_html(self)

    def __repr__(self) -> str:
        counts = f"runs={len(self.runs)}, events={len(self.events)}, tokens={self.usage.tokens}"
        return f"Trace(thread={self.thread!r}, status={self.status!r}, {counts})"

    def __str__(self) -> str:
        lines = [f"Thread {self.thread!r}, {self.status}: {_spent(self.usage)}"]
        lines += [f"  {agent}: {_spent(usage)}" for agent, usage in self.usage.by_agent.items()]
        return "\n".join([*lines, *self.gaps])


def _totals(usage: Usage, events: list[Event]) -> AgentTotals:
    tools = [event for event in events if isinstance(event, ToolCall)]
    return AgentTotals(
        usage,
        model_seconds=sum(event.seconds for event in events if isinstance(event, ModelCall)),
        tool_calls=len(tools),
        tool_seconds=sum(call.seconds for call in tools),
        errors=sum(getattr(event, "status", None) in ("error", "refused", "failed") for event in events),
    )


def _spent(usage: Usage) -> str:
    cost = "cost unknown" if usage.cost is None else f"${usage.cost:.4f}"
    return f"{usage.calls:,} model call{'s' * (usage.calls != 1)}, {usage.tokens:,} tokens, {cost}"
