"""What the nodes of one run share in memory. LangGraph passes it as the context, so it is never stored."""

import asyncio
import re
import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from secrets import token_hex
from typing import TYPE_CHECKING, Any, NoReturn

from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.runnables import RunnableConfig
from langgraph.errors import GraphInterrupt
from langgraph.pregel import Pregel
from langgraph.runtime import Runtime
from langgraph.types import Command, Interrupt
from pydantic import BaseModel

from teamgraph.checkpoints import SQLCheckpointer
from teamgraph.checkpoints.lease import LEASE, Lease
from teamgraph.checkpoints.shelf import Shelf
from teamgraph.checkpoints.task_saver import TaskSaver
from teamgraph.nodes.budget import Budget
from teamgraph.nodes.remembering import Remembering
from teamgraph.nodes.telemetry import Conversation
from teamgraph.state.errors import SetupError
from teamgraph.state.events import Event
from teamgraph.state.limits import Limits
from teamgraph.state.records import Entry, Line
from teamgraph.state.schema import CHANGES, StateSchema, Values
from teamgraph.state.shape import Shape
from teamgraph.state.shared import Item

if TYPE_CHECKING:
    from teamgraph.nodes.guardrails import Guardrails
    from teamgraph.nodes.role import Role

STEPS = 10**9  # LangGraph's own bound is never the one that ends a run: Limits.turns is


class TaskFailed(Exception):
    """Ends a task as a failed result, or at the top level the run."""


@dataclass(frozen=True)
class Crew:
    """A team as it was built: what all its runs have in common."""

    roles: Mapping[str, "Role"]
    outputs: Mapping[str, type[BaseModel]]
    descriptions: Mapping[str, str]
    name_of: Callable[[Any], str]
    graphs: Mapping[str, Pregel[Any, Any, Any, Any]]
    """Of the entry, and of the members that can be given a task."""
    schema: StateSchema[Any]
    guardrails: "Guardrails"
    saver: SQLCheckpointer
    task_saver: TaskSaver
    shelf: Shelf
    remembering: Remembering
    has_views: bool
    shape: Shape


class Running:
    """One stretch of a run, from taking the lease to releasing it."""

    def __init__(
        self, crew: Crew, lease: Lease, limits: Limits, deps: Any, listener: Callable[[Event], None] | None
    ) -> None:
        self.crew, self.lease, self.limits, self.deps, self.listener = crew, lease, limits, deps, listener
        self.schema, self.guardrails, ledger = crew.schema, crew.guardrails, lease.run.ledger.values()
        self.budget = Budget(limits, ledger)
        self.replies: dict[str, AIMessage] = {
            line.detail["node"]: line.detail["reply"] for line in ledger if "reply" in line.detail
        }
        self.handoffs: dict[str, set[str]] = defaultdict(set)
        for line in ledger:
            if line.kind == "handoff":
                self.handoffs[line.agent].add(line.id)
        self.stop_reason: str | None = None
        self.out_of_budget = False
        self.halted: set[str] = set()
        """The tasks that must begin nothing new."""
        self.went_on: set[str] = set()
        """The conversations that have had a reply in this stretch."""
        self.loading: dict[Any, asyncio.Task[Any]] = {}
        """Reads that parallel tasks share."""
        self.posts: dict[tuple[str, str], list[Item]] = {}
        self.inherited: dict[str, str | list[str]] = {}
        """For each task, how the ledger refers to the messages that came with it."""
        self._inside: dict[str, list[str]] = defaultdict(list)
        self._indexed = 0
        self._slots: dict[Any, asyncio.Semaphore] = {}

    @property
    def journal(self) -> dict[str, Entry]:
        return self.lease.run.journal

    def inside(self, task: Entry) -> list[Entry]:
        """The calls and tasks within a task, at any depth. They are indexed, since thousands may fail at once."""
        for call in islice(reversed(self.journal), len(self.journal) - self._indexed):
            for outer in self.journal[call].task.split("/")[:-1]:
                self._inside[outer].append(call)
        self._indexed = len(self.journal)
        return [self.journal[call] for call in self._inside.get(task.id, ())]

    def config(self, extra: Mapping[str, Any] | None = None) -> RunnableConfig:
        return {
            "configurable": {"thread_id": self.lease.thread, LEASE: self.lease, **(extra or {})},
            "metadata": {"run_id": self.lease.run.id},
            "recursion_limit": STEPS,
        }

    def emit(self, event: Event) -> None:
        if self.listener:
            self.listener(event)

    def log_limit(self, agent: str, reason: str, task: str = "") -> None:
        """Note a limit in the ledger. A reason names its limit, unless that was a loop."""
        named = re.search(r"Limits\((\w+)=", reason)
        detail = {"limit": named[1] if named else "loop", "reason": reason}
        self.lease.log(Line(token_hex(6), "limit", agent, time.time(), task, detail=detail))

    def posted(self, item: Item) -> None:
        if item.kind in ("plan", "decision", "topic"):
            self.posts.setdefault((item.kind, item.name), []).append(item)

    def slots(self, key: Any, size: int) -> asyncio.Semaphore:
        return self._slots.get(key) or self._slots.setdefault(key, asyncio.Semaphore(size))

    def stop(self, reason: str) -> NoReturn:
        """Stop the whole run. Calls in flight finish and are saved; nothing new begins."""
        self.stop_reason = self.stop_reason or reason
        pause()


@dataclass(frozen=True)
class Scope:
    """Where in the run a node is: in the conversation, or in a task."""

    run: Running
    spans: Conversation
    within: Entry | None = None
    delegations: int = 0
    """How many of the tasks around it were asked for by a model."""
    again: bool = False
    """Whether it had stopped or failed, and was told to go on. That earns it one more try."""
    inherited: Sequence[BaseMessage] = ()
    check: Callable[..., Any] | None = None
    state: Values = field(default_factory=dict)
    """The user's fields as the task has them, after so many of its own changes as `state[CHANGES]` says."""
    background: dict[str, asyncio.Task[Entry]] = field(default_factory=dict)

    @property
    def path(self) -> str:
        return f"{self.within.task}{self.within.id}/" if self.within else ""

    @property
    def task(self) -> str | None:
        return self.within.id if self.within else None

    @property
    def depth(self) -> int:
        return self.path.count("/")

    @property
    def is_stopped(self) -> bool:
        return bool(self.run.stop_reason or (self.run.halted and self.run.halted.intersection(self.path.split("/"))))

    def pause_if_stopped(self) -> None:
        if self.is_stopped:
            pause()

    def with_state(self, values: Values) -> Values:
        """A task's graph stores no copy of the user's fields, so they are added here."""
        if not (self.within and self.run.schema.fields):
            return values
        changes, applied = values.get(CHANGES) or [], self.state.get(CHANGES, 0)
        if len(changes) > applied:
            self.state.update(
                self.run.schema.apply(self.run.schema.own(self.state), changes[applied:]), **{CHANGES: len(changes)}
            )
        return values | self.run.schema.own(self.state)

    def opening(self, member: str, values: Values) -> Values:
        """What a member's first step stores: that it has control, and the defaults of fields that have no value yet."""
        return self.run.schema.missing(values) | ({} if values.get("agent") == member else {"agent": member})

    def command(self, updates: list[Values], goto: Any = ()) -> Command[str]:
        return Command(update=self.run.schema.writes(updates), goto=goto)

    def give_up(self, reason: str) -> NoReturn:
        """A task fails alone. The conversation stops, and can be resumed."""
        if self.within:
            raise TaskFailed(reason)
        self.run.stop(reason)

    def reached(self, agent: str, reason: str, *, whole_run: bool = False) -> NoReturn:
        """Give up at a limit. Of the many workers that may meet the run's own, the first is noted."""
        if not whole_run:
            self.run.log_limit(agent, reason, self.path)
            self.give_up(reason)
        if not self.run.stop_reason:
            self.run.log_limit(agent, reason)
        self.run.stop(reason)

    def log_retry(self, agent: str, kind: str, of: str, reason: str) -> None:
        detail = {"kind": kind, "of": of, "reason": reason[:500]}
        self.run.lease.log(Line(token_hex(6), "retry", agent, time.time(), self.path, detail=detail))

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
