"""The runs that this server drives. They outlive the requests that began them."""

import asyncio
import logging
from collections import Counter
from collections.abc import AsyncIterator
from typing import Any

from cachetools import TTLCache

from teamgraph.a2a.tickets import Ticket
from teamgraph.state import events
from teamgraph.state.errors import InvalidInput, ThreadBusy, ThreadUnfinished
from teamgraph.stream import Start
from teamgraph.team import Team

logger = logging.getLogger("teamgraph")
DRAIN_SECONDS = 20
STUCK_SECONDS = 60


class Job:
    """One stretch of a run, with the text of the reply that the team is writing to its caller."""

    def __init__(self, start: Start[Any], *, streaming: bool) -> None:
        self._draft: list[str] = []
        self._changed = asyncio.Event()
        self.task = asyncio.create_task(start(self._hear if streaming else None))  # type: ignore[arg-type]
        self.task.add_done_callback(lambda _: self._changed.set())

    @property
    def error(self) -> BaseException | None:
        return None if self.task.cancelled() else self.task.exception()

    async def text(self) -> AsyncIterator[tuple[str, bool]]:
        """Until the job ends: what is new, and whether it goes on from the piece before. A slow reader gets fewer."""
        draft, seen = self._draft, 0
        while not self.task.done():
            if draft is not self._draft:
                draft, seen = self._draft, 0
            if seen < len(draft):
                start, seen = seen, len(draft)
                yield "".join(draft[start:]), start > 0
            else:
                await self._changed.wait()

    def _hear(self, event: events.Event) -> None:
        if isinstance(event, events.Token):
            if event.task is None:
                self._draft.append(event.text)
                self._changed.set()
                self._changed.clear()
        elif isinstance(event, events.TaskStarted) or (event.task is None and not isinstance(event, events.Answered)):
            self._draft = []  # what was said so far was not the answer


class Jobs:
    def __init__(self, team: Team[Any, Any, Any], deps: Any) -> None:
        self._team, self._deps, self.closing = team, deps, False
        self._jobs: dict[Ticket, list[Job]] = {}
        self.busy = Counter[str | None]()
        """By caller."""
        self.stuck: TTLCache[Ticket, bool] = TTLCache(100_000, STUCK_SECONDS)
        """The tasks that could not be resumed lately, as when the team no longer fits their stored work."""

    def of(self, ticket: Ticket) -> Job | None:
        return next((job for job in self._jobs.get(ticket, ()) if not job.task.done()), None)

    def start(self, ticket: Ticket, input: Any, *, streaming: bool, **options: Any) -> Job:
        """Begin a run or, with no input, resume it. Of two jobs for one thread, the lease lets one go on."""
        start = self._team._either(input, options | {"thread": ticket.thread, "deps": self._deps})
        self._jobs.setdefault(ticket, []).append(job := Job(start, streaming=streaming))
        self.busy[ticket.caller] += 1
        job.task.add_done_callback(lambda _: self._forget(ticket, job))
        return job

    def revive(self, ticket: Ticket) -> None:
        def note_failure(_: object) -> None:
            if job.error and not isinstance(job.error, ThreadBusy):
                self.stuck[ticket] = True

        if not (self.closing or self.of(ticket) or ticket in self.stuck):
            job = self.start(ticket, None, streaming=True)
            job.task.add_done_callback(note_failure)

    async def drain(self) -> None:
        """Let the calls in flight finish and be saved. The next server goes on from there."""
        self.closing, deadline = True, asyncio.get_running_loop().time() + DRAIN_SECONDS
        while tasks := [job.task for jobs in self._jobs.values() for job in jobs]:
            self._team._runner.drain()  # again, for a run that had not yet taken its thread
            if asyncio.get_running_loop().time() > deadline:
                for task in tasks:
                    task.cancel()
            await asyncio.wait(tasks, timeout=0.5)

    def _forget(self, ticket: Ticket, job: Job) -> None:
        self._jobs[ticket].remove(job)
        if not self._jobs[ticket]:
            del self._jobs[ticket]
        self.busy -= Counter([ticket.caller])
        if job.error and not isinstance(job.error, ThreadBusy | ThreadUnfinished | InvalidInput):
            logger.error("The A2A task on thread %r failed: %r", ticket.thread, str(job.error))
