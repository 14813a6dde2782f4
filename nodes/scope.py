"""What the nodes of one run share in memory. LangGraph passes it as the context, so it is never stored."""

import asyncio
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NoReturn

from langchain_core.messages import AIMessage
from langgraph.errors import GraphInterrupt
from langgraph.runtime import Runtime
from langgraph.types import Command, Interrupt
from pydantic import BaseModel

from teamgraph.checkpoints.lease import Lease
from teamgraph.nodes.budget import Budget
from teamgraph.state.errors import SetupError
from teamgraph.state.events import Event
from teamgraph.state.limits import Limits
from teamgraph.state.records import Entry
from teamgraph.state.schema import StateSchema, Values

if TYPE_CHECKING:
    from teamgraph.nodes.guardrails import Guardrails


class TaskFailed(Exception):
    """Ends a delegated task as a failed result, or at the top level the run."""


@dataclass
class Running:
    """One stretch of a run, from taking the lease to releasing it."""

    lease: Lease
    limits: Limits
    schema: StateSchema[Any]
    guardrails: "Guardrails"
    outputs: dict[str, type[BaseModel]]
    deps: Any
    listener: Callable[[Event], None] | None
    after_stop: bool
    """Whether a person chose to go on after a stop or a failure, which earns each task one more model call."""
    stop_reason: str | None = None
    out_of_budget: bool = False
    went_on: set[str] = field(default_factory=set)

    def __post_init__(self) -> None:
        ledger = self.lease.run.ledger.values()
        self.budget = Budget(self.limits, ledger)
        self.replies: dict[str, AIMessage] = {
            line.detail["node"]: line.detail["reply"] for line in ledger if "reply" in line.detail
        }
        self._slots: dict[Any, asyncio.Semaphore] = {}
        self.handoffs: dict[str, set[str]] = defaultdict(set)
        for line in ledger:
            if line.kind == "handoff":
                self.handoffs[line.agent].add(line.id)

    @property
    def journal(self) -> dict[str, Entry]:
        return self.lease.run.journal

    def emit(self, event: Event) -> None:
        if self.listener:
            self.listener(event)

    def slots(self, key: Any, size: int) -> asyncio.Semaphore:
        return self._slots.get(key) or self._slots.setdefault(key, asyncio.Semaphore(size))

    def stop(self, reason: str) -> NoReturn:
        """Stop the whole run. Calls in flight finish and are saved; nothing new begins."""
        self.stop_reason = self.stop_reason or reason
        pause()

    def pause_if_stopped(self) -> None:
        if self.stop_reason:
            pause()


@dataclass(frozen=True)
class Scope:
    """Where in the run a node is: in the conversation, or in a delegated task."""

    run: Running
    within: Entry | None = None

    @property
    def path(self) -> str:
        return f"{self.within.task}{self.within.id}/" if self.within else ""

    @property
    def task(self) -> str | None:
        return self.within.id if self.within else None

    @property
    def depth(self) -> int:
        return self.path.count("/")

    def command(self, updates: list[Values], goto: Any = ()) -> Command[str]:
        return Command(update=self.run.schema.writes(updates), goto=goto)

    def give_up(self, reason: str) -> NoReturn:
        """A worker fails alone. The conversation stops, and can be resumed."""
        if self.within:
            raise TaskFailed(reason)
        self.run.stop(reason)

    def entry(self, call: str, agent: str, tool: str, args: dict[str, Any], step: str, *position: int) -> Entry:
        """The journal's entry for a call, or a new one."""
        if known := self.run.journal.get(call):
            return known
        step, position = (self.within.step, self.within.position + position) if self.within else (step, position)
        return Entry(call, agent, tool, args, step, self.path, position)


def unpack(runtime: Runtime[Scope]) -> tuple[Scope, str, str]:
    """A node's scope, its checkpoint, and an id that is the same each time this step of this node runs."""
    if not isinstance(runtime.context, Scope) or runtime.execution_info is None:
        raise SetupError("team.graph is for inspecting and drawing. Use team.run(), or team.as_node() in a graph.")
    return runtime.context, runtime.execution_info.checkpoint_id, runtime.execution_info.task_id


def pause() -> NoReturn:
    """Leave this step unfinished without cancelling its siblings. Answers come through the journal, not LangGraph."""
    raise GraphInterrupt([Interrupt(None, "paused")])
