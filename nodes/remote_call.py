"""One journaled call of a remote agent.

Only the sending of a message is a side effect whose outcome can be lost. Once the agent has named its task, the journal
holds that id, and any later stretch of the run reattaches. So the task is left to go on when the run only breaks off,
and is cancelled when nobody wants its result.
"""

import asyncio
import re
import time
from collections.abc import Coroutine, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from hashlib import sha256
from typing import Any

from teamgraph.checkpoints.keyed import last_entry
from teamgraph.checkpoints.runs import Runs
from teamgraph.nodes import prompts
from teamgraph.nodes.context import Context
from teamgraph.nodes.remote import Channel, Forgotten, Lost, Refused, Remote, Report
from teamgraph.nodes.scope import Scope
from teamgraph.state.errors import TeamError
from teamgraph.state.events import Paused, ToolFinished, ToolStarted
from teamgraph.state.records import Entry

LINK = "remote_task"
"""The tool of the journal entries whose result is a `Link`."""
TURN = "remote-turn:"
"""Begins the id of a link in the conversation itself. The step follows, so the latest sorts last."""
FIRST_WAIT, LONGEST_WAIT = 0.02, 1.0
CHECK = "Check whether it took effect."


@dataclass(frozen=True)
class Link:
    """What ties a call to its remote task."""

    thread: str
    context: str = ""
    task: str = ""
    over: bool = False
    asked: str = ""
    """The mark of the last question."""
    answered: int = 0
    """How many of the call's answers have been dealt with."""

    @property
    def is_open(self) -> bool:
        return bool(self.task) and not self.over


class RemoteCall:
    def __init__(self, scope: Scope, remote: Remote, entry: Entry, input: Any) -> None:
        self.scope, self.lease, self.remote, self.entry, self.input = scope, scope.run.lease, remote, entry, input
        self._link_id = f"{entry.id}/link" if scope.within else TURN + entry.step
        stored = scope.run.journal.get(self._link_id)
        self.link = Link(**stored.result) if stored else Link(self.lease.thread)

    async def advance(self) -> None:
        """Take the call as far as it can go: to its end, or to a question for a person."""
        if self.link.thread != self.lease.thread:
            self._leave_to_source()
        if self.entry.outcome == "ok" or (self.entry.unsettled and not self.link.is_open):
            return
        self.scope.pause_if_stopped()
        async with self.remote.connect(self.lease.run.user) as channel:
            if self.entry.outcome:
                await _call_off(channel, self.link)
                if not self.scope.again:
                    self._keep(over=True)
                    return
                self._start_afresh()
            await self._attempt(channel)

    async def _attempt(self, channel: Channel) -> None:
        self.entry = entry = replace(self.entry, at=self.entry.at or time.time())
        began, failure = time.monotonic(), None
        with self.scope.spans.tool(entry.agent, entry.id, entry.tool, entry.args, by_agent=False) as span:
            try:
                ending = await self._converse(channel)
            except (Refused, Lost) as error:
                ending, failure = self._after(error), error
            except asyncio.CancelledError:
                if self.lease.cancelled or self.scope.run.halted.intersection(self.scope.path.split("/")):
                    await _despite_cancels(self._stop(channel))
                elif self.scope.within and self.link.is_open and not self.entry.pending:
                    # Else a task that is out of time would fail, and its supervisor might order the same again.
                    self._save(self._unknown(f"The wait was cut short. {self._going_on}"))
                raise
            span.ended_with(ending or self.entry, failure)
        if ending:
            self._save(replace(ending, seconds=ending.seconds + time.monotonic() - began))

    async def _converse(self, channel: Channel) -> Entry | None:
        """The entry to journal, unless it stays as it is."""
        if self.entry.pending and not await self._has_moved_on(channel):
            return None
        entry = self.entry
        self.scope.run.emit(ToolStarted(entry.agent, self.scope.task, entry.id, entry.tool, entry.args))
        if not self.link.task:
            report = await self._begin(channel)
        elif (report := await channel.look(self.link.task)).state == "cancelled":
            self._start_afresh()
            return self._unknown(f"Its task was cancelled part-way. {CHECK} retry() sends it anew.")
        answered = None
        if len(self.entry.answers) > self.link.answered:
            if report.state == "asking" and report.mark == self.link.asked:
                try:
                    answered, report = report.mark, await self._send(channel, self.entry.answers[-1])
                except Refused as error:
                    return self._asking(report, f"The answer was not taken: {error}")
            self._keep(answered=len(self.entry.answers))
        wait = FIRST_WAIT
        while report.state == "working" or report.mark == answered:  # an agent may take a moment to notice its answer
            await asyncio.sleep(wait := min(wait * 1.3, LONGEST_WAIT))
            if self.scope.run.stop_reason:
                return self.entry
            report = await channel.look(self.link.task)
        return self._asking(report, report.note) if report.state == "asking" else await self._ended(report)

    async def _has_moved_on(self, channel: Channel) -> bool:
        """Whether no person is needed after all: the task is in sight again, or its own operator has answered it."""
        with suppress(Refused, Lost):
            report = await channel.look(self.link.task, patiently=False)
            if report.state != "asking" or report.mark != self.link.asked:
                self.lease.save(entry := self.entry.opened())
                self.entry = entry
        return not self.entry.pending

    async def _begin(self, channel: Channel) -> Report:
        """A task has a context of its own. The conversation's turns share one, which a fork leaves to its source."""
        await channel.reach()
        if not (self.scope.within or self.link.context):
            runs, thread = self.lease.runs, self.lease.thread
            last = await runs.database.aread(lambda connection: last_entry(runs, connection, thread, TURN))
            if last and last.agent == self.entry.agent and (earlier := Link(**last.result)).thread == thread:
                await _call_off(channel, earlier)
                self.link = replace(self.link, context=earlier.context)
        return await self._send(channel, self.input)

    async def _send(self, channel: Channel, content: Any) -> Report:
        """The message's id is the same on a retry, so an agent that knows its messages by id takes it once."""
        before, link = self.entry, self.link
        message_id = sha256(repr((self.lease.thread, before.id, before.tries, len(before.answers))).encode())
        try:
            await asyncio.wrap_future(self.lease.save(intent := before.started()))
        except asyncio.CancelledError:
            self.lease.save(before)
            raise
        self.entry = intent
        try:
            report = await channel.send(message_id.hexdigest()[:32], content, link.context, link.task)
        except Refused:
            self.entry = before
            raise
        self._keep(task=link.task or report.task, context=report.context or link.context, answered=len(before.answers))
        if self.link.task:  # a bare message cannot be fetched again, so the intent stands until that is journaled
            self.entry = intent.opened()
            self.lease.save(self.entry)
        return report

    def _asking(self, report: Report, note: str) -> Entry:
        self._keep(asked=report.mark, answered=len(self.entry.answers))
        return self.entry.asking("question", question=report.content, note=note)

    async def _ended(self, report: Report) -> Entry:
        self._keep(over=True)
        if report.state != "done":
            return self.entry.done("error", report.content)
        answer, artifacts = report.content, Context[Any, Any](self.scope, {}, self.entry.agent, self.entry).artifacts
        for filename, content in report.files:
            name = f"{self.remote.name}/{re.sub(r'[^A-Za-z0-9_.-]', '_', filename)[-100:]}"
            saved = await asyncio.to_thread(artifacts.write, name, content)
            answer = f"{prompts.as_text(answer)}\n\nIt sent the file {saved.ref}".strip()
        if isinstance(answer, str) and not answer.strip():
            return self.entry.done("error", "it completed its task, but gave no answer")
        return self.entry.done("ok", answer)

    def _after(self, error: Refused | Lost) -> Entry:
        if isinstance(error, Forgotten):
            self._start_afresh()
            return self._unknown(f"{error} {CHECK} retry() sends it anew.")
        if self.link.task:
            return self._unknown(f"{error} {self._going_on}")
        return self._unknown(f"{error} {CHECK}") if isinstance(error, Lost) else self.entry.done("error", str(error))

    async def _stop(self, channel: Channel) -> None:
        """The run was cancelled, or this task given up, so the remote task is to stop too."""
        with suppress(TeamError):  # another runner has taken the thread, and the remote task with it
            await asyncio.wrap_future(self.lease.save(self.entry))
            if not await _call_off(channel, self.link) or self.entry.unsettled:
                self._save(self._unknown(f"It was stopped here, but may be going on there. {CHECK}"))

    def _leave_to_source(self) -> None:
        """A fork must neither answer nor cancel the task of the thread that it was copied from."""
        was_open = self.link.is_open
        self._keep(thread=self.lease.thread, context="", over=True)
        if was_open and not self.entry.outcome:
            self._start_afresh()
            self.entry = self._unknown("Its task stays with the thread that this is a fork of. retry() sends it anew.")
            self._save(self.entry)

    def _start_afresh(self) -> None:
        """The next message is a new one, for a new task."""
        self._keep(task="", over=False, asked="", answered=0)
        self.entry = self.entry.opened(outcome=None, result=None, rejected=None, answers=(), tries=self.entry.tries + 1)

    @property
    def _going_on(self) -> str:
        return f"Its task {self.link.task!r} may be going on. retry() reattaches to it, and reject() cancels it."

    def _unknown(self, note: str) -> Entry:
        return self.entry.asking("unknown_outcome", note=note)

    def _keep(self, **changes: Any) -> None:
        if (link := replace(self.link, **changes)) != self.link:
            entry, self.link = self.entry, link
            kept = Entry(
                self._link_id, entry.agent, LINK, {}, entry.step, entry.task, (*entry.position, 0), at=entry.at
            )
            self.lease.save(kept.done("ok", asdict(link)))

    def _save(self, entry: Entry) -> None:
        self.lease.save(entry)
        run, task = self.scope.run, self.scope.task
        if entry.outcome:
            run.emit(ToolFinished(entry.agent, task, entry.id, entry.tool, entry.result, entry.outcome == "ok"))
        elif entry.pending:
            run.emit(Paused(entry.agent, task, entry.as_pending(self.lease.thread)))


async def call_off_all(remotes: Mapping[str, Remote], runs: Runs, thread: str) -> None:
    """Cancel the remote tasks of a thread's run, if it was cancelled. One that was at work has done that itself."""

    async def call_off(remote: Remote, link: Link) -> None:
        async with remote.connect(run.user) as channel:
            await _call_off(channel, link)

    run = await runs.database.aread(lambda connection: runs.current(connection, runs.known_row(connection, thread)))
    links = [(e.agent, Link(**e.result)) for e in run.journal.values() if e.tool == LINK and e.agent in remotes]
    if run.reason == "cancelled":
        await asyncio.gather(*(call_off(remotes[name], link) for name, link in links if link.thread == thread))


async def _call_off(channel: Channel, link: Link) -> bool:
    """Whether the task is known not to go on."""
    try:
        if link.is_open:
            await channel.cancel(link.task)
    except (Refused, Lost):
        return False
    return True


async def _despite_cancels(work: Coroutine[Any, Any, None]) -> None:
    """Each graph around a node cancels it once more."""
    task = asyncio.create_task(work)
    while not task.done():
        with suppress(asyncio.CancelledError):
            await asyncio.wait([task])
    task.result()
