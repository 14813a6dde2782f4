"""One job: take a thread's submissions in order, until there are none or the next has to wait.

A job may be delivered twice, also at the same moment. The lease admits one runner, and a run's key makes it one run.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace
from functools import partial
from threading import Event
from typing import Any, TypeVar

from sqlalchemy import Connection

from teamgraph.checkpoints import admission
from teamgraph.checkpoints.database import Transaction
from teamgraph.checkpoints.runs import RunRecord
from teamgraph.checkpoints.submissions import Item
from teamgraph.fleet.queue import Queue
from teamgraph.run import Run
from teamgraph.runner import Runner
from teamgraph.state.answers import Answer
from teamgraph.state.errors import (
    InvalidAnswer,
    StorageError,
    TeamChanged,
    TeamError,
    ThreadBusy,
    ThreadUnfinished,
    WrongUser,
)
from teamgraph.state.records import DRAINED

T = TypeVar("T")
SHARE_SECONDS = 10
"""After so long, a thread with more turns goes back into the queue, so that busy threads cannot starve the rest."""


def was_interrupted(run: RunRecord | Run[Any, Any]) -> bool:
    """Whether the run lacks nothing but a process."""
    return run.status == "crashed" or run.reason == DRAINED or (run.status == "waiting" and not run.pending)


@dataclass(frozen=True)
class Turns:
    queue: Queue
    route: str
    """The name of the queue that this worker serves."""
    runner: Runner
    deps: Any
    draining: Event = field(default_factory=Event)

    async def serve(self, submission: str) -> None:
        queue, submissions, began = self.queue, self.queue.submissions, time.monotonic()
        thread = await asyncio.to_thread(queue.database.glance, lambda c: submissions.thread_of(c, submission))

        def look(connection: Connection) -> tuple[Item, str | None, RunRecord | None, bool] | None:
            first = submissions.first(connection, thread)
            return first and (*first, *submissions.unfinished(connection, thread))

        def close(transaction: Transaction, item: Item, refusal: TeamError | None = None) -> bool:
            """Whether the thread has more. If not, its next submission brings a job of its own."""
            submissions.close(transaction, item, refusal)
            return submissions.peek(transaction.flushed(), thread) is not None

        async def change(work: Callable[..., T], **arguments: Any) -> T:
            return await asyncio.wrap_future(queue.change(thread, partial(work, **arguments)))

        more = True
        while more and (found := await queue.database.aread(look)):
            item, route, last, cancel_missed = found
            if route != self.route or self.draining.is_set() or time.monotonic() - began > SHARE_SECONDS:
                return await change(submissions.hold, id=item.id)
            try:
                if cancel_missed:
                    await asyncio.to_thread(queue.saver.cancel, thread)
                elif await (self._message if item.key else self._resume)(item, last):
                    more = await change(close, item=item)
            except (ThreadBusy, ThreadUnfinished) as wait:
                return await change(submissions.hold, id=item.id, needs_answers=isinstance(wait, ThreadUnfinished))
            except (InvalidAnswer, WrongUser) as refusal:
                more = await change(close, item=item, refusal=refusal)
        return None

    async def _message(self, item: Item, last: RunRecord | None) -> bool:
        """Do one stretch of a run. True if the item has ended."""
        own, data = last is not None and last.key == item.key, item.data
        if last and was_interrupted(last) and (own or not data["abandon"]):  # a new message would end it for good
            return (
                await _ended(self._runner_for(item).resume(item.thread, {}, None, {}, self.deps, None, last.id)) and own
            )
        record = RunRecord(item.thread, admission.new_run_id(), data["user"], item.key, detail=data["detail"])
        if await _ended(self._runner_for(item).begin(record, self.deps, data["abandon"], None)):
            return True
        return not await self.queue.database.aread(partial(self.queue.submissions.is_last, item=item))

    async def _resume(self, item: Item, last: RunRecord | None) -> bool:
        data, is_last = item.data, last is not None and last.id == item.run
        run = last if is_last else await self.queue.database.aread(lambda c: self.queue.submissions.run_of(c, item))
        assert run is not None
        answers = {id: Answer(*answer) for id, answer in data["answers"].items()}
        taken = {made.pending.id: made.answer.action for made in run.decisions if made.by == data["by"]}
        if all(taken.get(id) == answer.action for id, answer in answers.items()):  # by an earlier delivery, or none
            if not is_last or (answers and run.status != "running" and not was_interrupted(run)):
                return True
            answers = {}
        admission.check_answers(run, answers)
        resume = self._runner_for(item).resume(
            item.thread, answers, data["by"], data["limits"], self.deps, None, item.run
        )
        return await _ended(resume)

    def _runner_for(self, item: Item) -> Runner:
        """One that begins nothing if the item was cancelled, or its thread deleted, since it was read."""

        def still_open(transaction: Transaction) -> None:
            if self.queue.submissions.is_closed(transaction.flushed(), item.id):
                raise ThreadBusy(f"Submission {item.id!r} has ended.")

        return replace(self.runner, guard=still_open)


async def _ended(stretch: Awaitable[Run[Any, Any]]) -> bool:
    try:
        run = await stretch
    except TeamError as error:
        if error.run is None or type(error) in (StorageError, TeamChanged):  # no fault of this turn, so it is kept
            raise
        return True
    return run.status != "running" and not was_interrupted(run)
