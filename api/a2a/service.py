"""What a caller can do with tasks. The database is the only truth, so any number of servers can share it."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Callable, Collection
from contextlib import asynccontextmanager, suppress
from contextvars import Context
from functools import partial
from typing import Any, NoReturn

from a2a.types import Message, Task, TaskState
from a2a.utils import errors
from a2a.utils.constants import TERMINAL_TASK_STATES
from sqlalchemy import Connection

from teamgraph.a2a import tickets
from teamgraph.a2a.jobs import Job, Jobs
from teamgraph.a2a.parts import input_of
from teamgraph.a2a.tasks import TaskView, is_cut_short
from teamgraph.a2a.tickets import Ticket
from teamgraph.checkpoints.keyed import KeyedRun, KeyedRuns
from teamgraph.nodes.remote_call import call_off_all
from teamgraph.state.answers import PendingKind
from teamgraph.state.errors import InvalidAnswer, InvalidInput, ThreadBusy, ThreadUnfinished, explain
from teamgraph.team import Team

logger = logging.getLogger("teamgraph")
SWEEP_SECONDS = 5
CLOCK_SKEW = 60
BUSY = "The context is busy, or waits for the agent's operator. Try again later, or use a new context."


class Service:
    def __init__(
        self, team: Team[Any, Any, Any], name: str, deps: Any, grants: Collection[PendingKind], max_tasks: int
    ) -> None:
        self.name, self._team, self._max_tasks = name, team, max_tasks
        self.jobs, self.view = Jobs(team, deps), TaskView(team._crew, grants)
        self.runs, self.read = KeyedRuns(team.checkpointer.runs), team.checkpointer.database.aread

    @asynccontextmanager
    async def lifespan(self, _: object) -> AsyncIterator[None]:
        await asyncio.to_thread(self._team.checkpointer.database.connect)
        self.jobs.closing = False
        sweeper = asyncio.create_task(self._sweep(), context=Context())
        try:
            yield
        finally:
            sweeper.cancel()
            await asyncio.wait([sweeper])
            await self.jobs.drain()

    async def get(self, ticket: Ticket) -> Task:
        """The task as it stands. If its run was cut short, it goes on."""
        run, task = await self._look(ticket)
        if is_cut_short(run):
            self.jobs.revive(ticket)
        return task

    async def begin(self, ticket: Ticket, message: Message, *, streaming: bool, blocking: bool) -> Task:
        if await self.read(partial(self._is_new, ticket)):
            start = partial(self._start, ticket, input_of(message.parts), streaming, user=ticket.caller, key=ticket.key)
            return await self._once_taken(ticket, start(), lambda connection, run: True, blocking)
        return await self.get(ticket)

    async def answer(self, ticket: Ticket, message: Message, *, streaming: bool, blocking: bool) -> Task:
        """The ledger records who gave each answer, and with which message, so that a repeat is known."""
        by = f"{ticket.caller or 'a local caller'} (A2A message {tickets.digest_of(message)})"

        def is_taken(connection: Connection, run: KeyedRun) -> bool:
            return by in self.runs.answerers(connection, run)

        run, task = await self._look(ticket)
        if await self.read(partial(is_taken, run=run)):
            return await self.get(ticket)
        if (item := self.view.asked(run)) is None:
            raise errors.UnsupportedOperationError(f"The task {_standing(task)}, so it takes no message.")
        job = self._start(ticket, None, streaming, answers={item.id: self.view.answer(item, message.parts)}, by=by)
        return await self._once_taken(ticket, job, is_taken, blocking)

    async def cancel(self, ticket: Ticket) -> Task:
        saver, (run, task) = self._team.checkpointer, await self._look(ticket)
        for _ in range(2):  # a job that was about to resume the run undoes the first
            if task.status.state in TERMINAL_TASK_STATES:
                break
            await asyncio.to_thread(saver.cancel, ticket.thread)
            if job := self.jobs.of(ticket):
                await asyncio.wait([job.task], timeout=0.5)
            _, task = await self._look(ticket)
        if run.status != "running":
            await call_off_all(self._team._roster.remotes, saver.runs, ticket.thread)
        if task.status.state in TERMINAL_TASK_STATES - {TaskState.TASK_STATE_CANCELED}:
            raise errors.TaskNotCancelableError(f"The task {_standing(task)}.")
        return task

    def find(self, connection: Connection, ticket: Ticket, *, artifacts: bool = True) -> tuple[KeyedRun, Task]:
        run = self.runs.find(connection, ticket.thread, ticket.key)
        if run is None or run.user != ticket.caller:
            raise errors.TaskNotFoundError
        task = self.view.task(ticket, run, stuck=ticket in self.jobs.stuck)
        task.artifacts.extend(self.view.artifacts(connection, run) if artifacts else ())
        return run, task

    async def _look(self, ticket: Ticket) -> tuple[KeyedRun, Task]:
        return await self.read(partial(self.find, ticket=ticket))

    def _is_new(self, ticket: Ticket, connection: Connection) -> bool:
        """Whether the message has no run yet. Raises if its context cannot take one."""
        row = self.runs.runs.thread_row(connection, ticket.thread)
        if row is None or not (row.run or row.has_steps):
            return True
        latest = tickets.for_run(self.name, row.owner, row.thread, row.key)
        if not (latest or self.tickets_of(connection, ticket.caller, ticket.context)):  # it was made by other means
            raise errors.InvalidParamsError("This context id is not available.")
        if self.runs.find(connection, ticket.thread, ticket.key):
            return False
        if latest and row.status != "done":
            _, task = self.find(connection, latest, artifacts=False)
            if task.status.state not in TERMINAL_TASK_STATES:
                raise errors.UnsupportedOperationError(
                    f"The context's task {task.id} {_standing(task)}. A context has one task at a time: "
                    "answer that one by its id, wait for it, or cancel it."
                )
        return True

    def tickets_of(
        self, connection: Connection, caller: str | None, context: str, done: bool | None = None
    ) -> list[tuple[float, Ticket]]:
        """The caller's tasks, in one context or in all, with when they last changed."""
        runs = self.runs.of_user(connection, caller, context and tickets.thread_of(self.name, caller, context), done)
        return [(at, ticket) for at, *run in runs if (ticket := tickets.for_run(self.name, caller, *run))]

    def _start(self, ticket: Ticket, input: Any, streaming: bool, **options: Any) -> Job:
        if self.jobs.busy[ticket.caller] >= self._max_tasks:
            raise errors.UnsupportedOperationError(
                f"A caller can have {self._max_tasks} tasks at work. Try again later."
            )
        try:
            return self.jobs.start(ticket, input, streaming=streaming, **options)
        except InvalidInput as error:
            raise errors.InvalidParamsError(str(error)) from None

    async def _once_taken(
        self, ticket: Ticket, job: Job, is_taken: Callable[[Connection, KeyedRun], bool], blocking: bool
    ) -> Task:
        """The task, once the message is in the database. No caller is told of a task that a crash could lose."""

        def taken(connection: Connection) -> Task | None:
            with suppress(errors.TaskNotFoundError):
                run, task = self.find(connection, ticket)
                return task if is_taken(connection, run) else None
            return None

        wait = 0.002
        while True:
            ended, _ = await asyncio.wait([job.task], timeout=None if blocking else (wait := min(wait * 2, 0.5)))
            if task := await self.read(taken):
                return task
            if ended:
                _refuse(job.error)

    async def _sweep(self) -> None:
        """Go on with the tasks that a server left behind, although no caller asks after them."""

        def cut_short(connection: Connection) -> list[Ticket]:
            ours = filter(None, (tickets.for_run(self.name, *run) for run in self.runs.halted(connection, since)))
            return [t for t in ours if (run := self.runs.find(connection, t.thread, t.key)) and is_cut_short(run)]

        since = 0.0
        while True:
            try:
                now = time.time()
                for ticket in await self.read(cut_short):
                    self.jobs.revive(ticket)
                since = now - CLOCK_SKEW
            except Exception as error:
                logger.warning("Unfinished A2A tasks could not be looked for: %s", explain(error))
            await asyncio.sleep(SWEEP_SECONDS)


def _refuse(error: BaseException | None) -> NoReturn:
    if isinstance(error, ThreadBusy | ThreadUnfinished):
        raise errors.UnsupportedOperationError(BUSY)
    if isinstance(error, InvalidAnswer):
        raise errors.UnsupportedOperationError("That has been answered already.")
    raise errors.InternalError


def _standing(task: Task) -> str:
    if task.status.state == TaskState.TASK_STATE_AUTH_REQUIRED:
        return "waits for the agent's operator"
    if task.status.state == TaskState.TASK_STATE_INPUT_REQUIRED:
        return "waits for input"
    return "has ended" if task.status.state in TERMINAL_TASK_STATES else "is at work"
