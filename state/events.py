"""What `Team.stream` yields, from every depth of the team."""

from dataclasses import dataclass
from typing import Any

from teamgraph.state.answers import Pending
from teamgraph.state.records import TaskResult


@dataclass(frozen=True)
class Event:
    agent: str
    task: str | None
    """The delegated task that the agent is working on; None in the conversation itself."""


@dataclass(frozen=True)
class Token(Event):
    """A piece of a reply's text."""

    text: str


@dataclass(frozen=True)
class Retrying(Event):
    """The agent's last attempt is void, and with it the tokens it sent."""

    reason: str


@dataclass(frozen=True)
class ToolStarted(Event):
    call: str
    tool: str
    args: dict[str, Any]


@dataclass(frozen=True)
class ToolFinished(Event):
    call: str
    tool: str
    result: Any
    ok: bool


@dataclass(frozen=True)
class HandedOff(Event):
    to: str


@dataclass(frozen=True)
class Compacted(Event):
    """Older messages were summed up, to keep the agent's prompt inside its window."""

    messages: int


@dataclass(frozen=True)
class TaskStarted(Event):
    input: str


@dataclass(frozen=True)
class TaskFinished(Event):
    result: TaskResult


@dataclass(frozen=True)
class Paused(Event):
    pending: Pending


@dataclass(frozen=True)
class Answered(Event):
    """An agent's final answer, whole. A forwarded or typed answer comes as this event alone, without tokens."""

    text: str
