"""Reads where a thread stands, as this team understands it."""

import asyncio
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection

from teamgraph import resuming
from teamgraph.checkpoints import admission
from teamgraph.checkpoints.runs import RunRecord
from teamgraph.checkpoints.steps import Last, address
from teamgraph.checkpoints.task_saver import namespace
from teamgraph.graphs.conversation import Graph
from teamgraph.graphs.roster import Roster
from teamgraph.nodes.scope import Crew
from teamgraph.run import Run, describe
from teamgraph.state.answers import Answer
from teamgraph.state.errors import TeamChanged, UnknownClass, choices
from teamgraph.state.schema import Values


@dataclass(frozen=True)
class Snapshot:
    record: RunRecord
    values: Values
    begun: bool
    """Whether the run's input has reached the graph."""


class Snapshots:
    def __init__(self, roster: Roster, crew: Crew, graph: Graph) -> None:
        self._roster, self._schema, self._saver, self._nodes = roster, crew.schema, crew.saver, graph.nodes

    def take(self, connection: Connection, thread: str) -> Snapshot:
        with _loading(thread):
            record = self._saver.exact_runs.current(connection, self._saver.runs.known_row(connection, thread))
            step = self._saver.steps.get(connection, address(thread), ours=True)
        begun = bool(step and step.metadata.get("run_id") == record.id) or "input" not in record.detail
        return Snapshot(record, step.checkpoint["channel_values"] if step else {}, begun)

    def resumable(self, connection: Connection, thread: str, answers: Mapping[str, Answer]) -> Snapshot:
        """`take`, unless the answers or the team do not fit the stored work."""
        snapshot = self.take(connection, thread)
        record, step = snapshot.record, self._saver.steps.find(connection, thread)
        admission.check_answers(record, answers)
        if record.status == "running":
            admission.refuse_if_live(self._saver.runs.known_row(connection, thread))
        if step and snapshot.begun and record.status != "done":
            unfinished = (entry for entry in record.journal.values() if entry.worker and entry.state != "done")
            tasks = [(task, self._task_values(connection, thread, task.id)) for task in unfinished]
            resuming.check_work(self._roster, record, snapshot.values, tasks)
            if missing := {node.partition(".")[0] for node in step.next if node not in self._nodes}:
                reachable = self._roster.reachable(self._roster.entry)
                raise resuming.gone(record, choices(missing), f"It can reach: {choices(reachable)}")
        resuming.check_edits(self._roster, record, answers)
        self.describe(record, snapshot.values)  # raises if the stored state no longer validates
        return snapshot

    def describe(self, record: RunRecord, values: Values) -> Run[Any, Any]:
        active = (record.status != "done" and values.get("agent")) or self.next_to_speak(values)
        return describe(record, values, self._schema, self._roster.outputs, active)

    def next_to_speak(self, values: Values) -> str:
        """A new message goes to whoever had the last word, unless that agent has left the team."""
        return str(values["agent"]) if values.get("agent") in self._nodes else self._roster.entry

    async def latest(self, thread: str) -> Snapshot:
        return await self._saver.database.aread(lambda connection: self.take(connection, thread))

    async def last(self, thread: str, known_id: str | None = None) -> Last | None:
        """A caller that holds the thread knows the step's id, which usually saves a read."""
        with _loading(thread):
            if known_id and (last := self._saver.steps.remembered(thread, known_id)):
                return last
            step = await asyncio.to_thread(self._saver.steps.fetch, address(thread), ours=True)
        return step and Last(step.checkpoint["id"], step.metadata["step"], step.checkpoint["channel_values"])

    async def values(self, thread: str) -> Values:
        return last.values if (last := await self.last(thread)) else {}

    async def values_after(self, record: RunRecord) -> Values | None:
        """Where an earlier run ended, unless its steps have been pruned."""
        async for step in self._saver.alist(address(record.thread), filter={"run_id": record.id}, limit=1):
            return step.checkpoint["channel_values"]
        return None

    def _task_values(self, connection: Connection, thread: str, task: str) -> Values:
        with _loading(thread):
            step = self._saver.steps.get(connection, address(thread, namespace(task)))
        return step.checkpoint["channel_values"] if step else {}


@contextmanager
def _loading(thread: str) -> Iterator[None]:
    try:
        yield
    except UnknownClass as error:
        raise TeamChanged(f"Thread {thread!r} cannot be loaded. {error}") from error
