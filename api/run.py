"""`Run`: where one input, with all its resumes, stands."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Generic

from langchain_core.messages import BaseMessage
from pydantic import BaseModel

from teamgraph.checkpoints.runs import RunRecord
from teamgraph.nodes.agent import OutputT
from teamgraph.nodes.progress import is_request
from teamgraph.nodes.results import finished_stages
from teamgraph.nodes.tasks import answer_of, task_result, typed
from teamgraph.state.answers import Decision, Pending
from teamgraph.state.errors import InvalidState, TeamChanged
from teamgraph.state.records import Status, TaskResult, Usage
from teamgraph.state.schema import StateSchema, StateT, Values


@dataclass(frozen=True)
class Run(Generic[StateT, OutputT]):
    thread: str
    status: Status
    reason: str | None
    """Why the run is waiting, stopped or failed."""
    output: OutputT | None
    """None unless the run is done."""
    agent: str
    """Who takes the next message."""
    pending: list[Pending]
    usage: Usage = field(repr=False)
    state: StateT = field(repr=False)
    results: list[TaskResult] = field(repr=False)
    """Of the workers at every depth, in call order, finished or not."""
    summary: str | None = field(repr=False)
    """What the supervisor made of the results, if the budget stopped its workers."""
    decisions: list[Decision] = field(repr=False)
    """The answers that this run took."""
    updates: list[Values] = field(repr=False)
    """What this run's tools and workers changed in the state, in order."""
    user: str | None = field(repr=False)
    id: str = field(repr=False)

    @property
    def messages(self) -> list[BaseMessage]:
        """The whole thread's log."""
        return self.state.messages

    def _repr_html_(self) -> str:
        from teamgraph.traces.notebook import run_html

        return run_html(self)


def describe(
    record: RunRecord, values: Values, schema: StateSchema[Any], outputs: Mapping[str, type[BaseModel]], agent: str
) -> Run[Any, Any]:
    try:
        if record.status != "done" and schema.fields and any(map(is_request, values.get("messages", [])[-1:])):
            values = schema.apply(values, finished_stages(schema, values, record.journal))
        state = schema.read(values | {"agent": agent})
    except InvalidState as error:
        raise TeamChanged(f"The stored state of thread {record.thread!r} no longer fits. {error}") from error
    output = None
    if record.status == "done" and state.messages:
        answer, author = record.detail.get("answer") or (answer_of(values), state.messages[-1].name)
        output = typed(answer, author, outputs)
    entries = sorted(record.journal.values(), key=lambda entry: entry.order)
    return Run(
        thread=record.thread,
        status=record.status,
        reason=record.reason,
        output=output,
        agent=agent,
        pending=record.pending,
        usage=Usage.of(record.ledger.values()),
        state=state,
        results=[task_result(entry, outputs) for entry in entries if entry.worker],
        summary=record.detail.get("summary"),
        decisions=record.decisions,
        updates=[update for entry in entries if not (entry.task or entry.background) for update in entry.updates],
        user=record.user,
        id=record.id,
    )
