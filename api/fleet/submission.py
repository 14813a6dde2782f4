"""`Submission`: the handle of a message or of answers that a worker is to take."""

import asyncio
import time
from dataclasses import dataclass, field
from typing import Any, Generic, Literal

from sqlalchemy import Connection

from teamgraph.blocking import Job
from teamgraph.checkpoints.database import Transaction
from teamgraph.checkpoints.runs import RunRecord
from teamgraph.checkpoints.submissions import Item
from teamgraph.fleet.queue import Queue
from teamgraph.fleet.turns import was_interrupted
from teamgraph.nodes.agent import OutputT
from teamgraph.run import Run
from teamgraph.snapshots import Snapshots
from teamgraph.state import errors
from teamgraph.state.records import Status
from teamgraph.state.schema import StateT


@dataclass(frozen=True)
class Submission(Generic[StateT, OutputT]):
    """Any process gets it back with `team.submission(id)`."""

    id: str
    thread: str
    _queue: Queue = field(repr=False, compare=False)
    _snapshots: Snapshots = field(repr=False, compare=False)

    @property
    def status(self) -> Status | Literal["queued"]:
        """`queued` whenever it needs a worker and has none; else its run's status, or `failed` if it was refused."""
        return self._queue.database.read(self._look)[0]

    def result(self, timeout: float | None = None) -> Run[StateT, OutputT]:
        """Wait until the run is done, waiting or stopped. A failure raises `TeamError`, as from `run`.

        After `timeout` seconds this raises `TimeoutError`. Neither that nor Ctrl+C stops the work.
        """
        return Job(self.aresult(timeout)).result()

    async def aresult(self, timeout: float | None = None) -> Run[StateT, OutputT]:
        database, began = self._queue.database, time.monotonic()
        while True:
            waited = time.monotonic() - began
            last_look = timeout is not None and waited >= timeout
            if last_look or await asyncio.to_thread(database.glance, self._is_closed):
                status, item, record = await database.aread(self._look)
                if status not in ("queued", "running"):
                    return await self._outcome(item, record)
                if last_look:
                    advice = f" Is a worker running for the queue {item.queue!r}?" if status == "queued" else ""
                    raise TimeoutError(f"Submission {self.id!r} is still {status} after {timeout:g} s.{advice}")
            await asyncio.sleep(min(0.01 + waited / 20, 0.5))

    def cancel(self) -> None:
        """Withdraw it or, if it has begun, stop its run as `team.cancel` does. Other submissions stay."""

        def work(transaction: Transaction) -> None:
            self._queue.submissions.cancel(transaction, self.id)
            self._queue.wake(transaction, self.thread)

        self._queue.change(self.thread, work).result()

    async def acancel(self) -> None:
        await asyncio.to_thread(self.cancel)

    def _is_closed(self, connection: Connection) -> bool:
        return self._queue.submissions.is_closed(connection, self.id)

    def _look(self, connection: Connection) -> tuple[Status | Literal["queued"], Item, RunRecord | None]:
        submissions = self._queue.submissions
        item = submissions.get(connection, self.id)
        record = submissions.run_of(connection, item)
        if "error" in item.data:
            return "failed", item, record
        if record is None:
            return "queued", item, None
        if record.status == "running":
            return "running", item, record
        first = submissions.peek(connection, self.thread)
        goes_on = (
            record.status != "done"
            and first
            and submissions.is_last(connection, item)
            and (was_interrupted(record) or submissions.resumes(connection, self.thread))
        )
        return "queued" if goes_on or not item.closed else record.status, item, record

    async def _outcome(self, item: Item, record: RunRecord | None) -> Run[Any, Any]:
        if record is None or "error" in item.data:
            raise getattr(errors, item.data["error"], errors.TeamError)(item.data["reason"])
        values = await self._snapshots.values_after(record) or await self._snapshots.values(self.thread)
        run = self._snapshots.describe(record, values)
        if run.status == "failed":
            failure = errors.TeamError(f"The run on thread {self.thread!r} failed: {run.reason}")
            failure.run = run
            raise failure
        return run
