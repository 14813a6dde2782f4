"""One journaled tool call: its approval, its intent, its run and its outcome."""

import asyncio
import inspect
import logging
import time
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, replace
from typing import Any

from langgraph.errors import GraphInterrupt
from langgraph.types import Command

from teamgraph.nodes import faults, prompts
from teamgraph.nodes.context import Context
from teamgraph.nodes.functions import Died, Invocation, Outcome
from teamgraph.nodes.guardrails import objection
from teamgraph.nodes.questions import with_answers
from teamgraph.nodes.scope import Scope
from teamgraph.nodes.tools import Tool
from teamgraph.state.errors import UnstorableValue, explain
from teamgraph.state.events import Paused, Retrying, ToolFinished, ToolStarted
from teamgraph.state.limits import Limits
from teamgraph.state.records import Call, Entry
from teamgraph.state.schema import Values

logger = logging.getLogger("teamgraph")


@dataclass(frozen=True)
class ToolRun:
    scope: Scope
    tool: Tool[..., Any]
    values: Values
    limits: Limits
    keep: Callable[[Any], Any] = prompts.as_content
    """Turns what the function returned into what the journal stores."""

    async def advance(self, entry: Entry) -> None:
        """Take the call as far as it can go: to its end, or to a question for a person."""
        if entry.state != "open":
            return
        self.scope.pause_if_stopped()
        if not self.tool.idempotent or self.tool.options["approval"]:
            entry = replace(entry, fingerprint=self.tool.fingerprint(entry.args))
        call = Call(entry.id, entry.agent, entry.tool, entry.args)
        if entry.edited and (reason := await objection(self.scope, "tool_call", call, self.values, entry.agent)):
            self._save(entry.done("error", f"The approver changed the arguments, and they are not allowed: {reason}"))
        elif not (entry.approved or entry.effect or entry.answers) and (note := self._approval_note(entry)) is not None:
            await self._ask_approval(entry, note)
        else:
            await self._run(replace(entry, at=time.time()))

    def _approval_note(self, entry: Entry) -> str | None:
        try:
            return "" if self.tool.needs_approval(entry.args, Context(self.scope, self.values, entry.agent)) else None
        except Exception as error:
            return f"The approval rule could not decide ({explain(error)}). "

    async def _ask_approval(self, entry: Entry, note: str) -> None:
        lease = self.scope.run.lease
        earlier = await lease.runs.database.aread(
            lambda connection: lease.runs.same_calls(connection, lease.thread, entry)
        )
        twins = [e for e in lease.run.journal.values() if e.fingerprint == entry.fingerprint and e.id != entry.id]
        if any(twin.outcome == "rejected" and not twin.effect and not _same_reply(twin, entry) for twin in twins):
            return self._save(
                entry.done("rejected", "It was rejected earlier in this run, so do not propose it again.")
            )
        outcomes = {same.outcome for same in earlier + twins if same.effect or same.approved}
        if outcomes & {"ok", "dropped"}:
            note += "The same call already succeeded on this thread."
        elif "unknown" in outcomes:
            note += "The same call was made earlier on this thread, and its outcome is unknown."
        elif any(twin.state != "done" for twin in twins):
            note += "The same call is also waiting or under way in this run."
        return self._save(entry.asking("approval", note=note.strip()))

    async def _run(self, entry: Entry) -> None:
        run = self.scope.run
        if not self.tool.idempotent:
            before, entry = entry, entry.started()
            try:
                await asyncio.wrap_future(run.lease.save(entry))
            except asyncio.CancelledError:
                run.lease.save(before)  # the intent will be committed, but the tool never ran
                raise
        run.emit(ToolStarted(entry.agent, self.scope.task, entry.id, entry.tool, entry.args))
        for attempt in range(self.limits.retries + 1):
            by_agent = entry.agent in run.crew.roles
            with self.scope.spans.tool(entry.agent, entry.id, entry.tool, entry.args, by_agent=by_agent) as span:
                settled, error = await self._attempt(entry)
                span.ended_with(settled or run.journal[entry.id], error)
            if not (error and self.tool.idempotent and faults.is_passing(error)) or attempt == self.limits.retries:
                break
            run.emit(Retrying(entry.agent, self.scope.task, f"{entry.tool}: {explain(error)}"))
            self.scope.log_retry(entry.agent, "tool", entry.id, explain(error))
            await asyncio.sleep(min(faults.retry_after(error) or faults.backoff(attempt), faults.LONGEST_WAIT))
        if settled:
            self._save(settled)

    async def _attempt(self, entry: Entry) -> tuple[Entry | None, BaseException | None]:
        """The entry to journal, unless that is done already, and the error if there was one."""
        context, seconds = (
            Context(self.scope, self.values, entry.agent, entry),
            self.tool.timeout or self.limits.tool_seconds,
        )
        invocation: Invocation | None = None
        value = None
        error: Exception | None = None
        try:
            async with asyncio.timeout(seconds) as timeout:
                invocation = self.tool.invocation(entry.id, entry.args, context)
                value = await with_answers(invocation.result, entry.answers)
        except (Exception, asyncio.CancelledError) as raised:
            if (task := asyncio.current_task()) and task.cancelling():  # whatever the tool turned that into
                self._give_up(entry, invocation, context, "It was stopped while it was under way.")
                raise asyncio.CancelledError from raised
            error = raised if isinstance(raised, Exception) else Died(repr(raised))
            error = TimeoutError(f"no result within {seconds:g} seconds") if timeout.expired() else error
            if timeout.expired() and not self.tool.idempotent:
                self._give_up(entry, invocation, context, f"It gave {error}, and may still be running.")
                return None, error
        return self._settled(entry, (value, error), context), error

    def _give_up(self, entry: Entry, invocation: Invocation | None, context: Context[Any, Any], why: str) -> None:
        """Nothing can stop a sync tool. If it ends after all, its result settles the question."""
        if self.tool.idempotent:
            return
        self._save(replace(entry, state="waiting", note=f"{why} Check whether it took effect."))

        def settle_late(future: Future[Outcome]) -> None:
            settled = self._settled(entry, future.result(), context)
            if settled.state == "done" and not inspect.isawaitable(future.result()[0]):
                self.scope.run.lease.save_late(entry, settled)

        if invocation:
            invocation.in_thread.add_done_callback(settle_late)

    def _settled(self, entry: Entry, outcome: Outcome, context: Context[Any, Any]) -> Entry:
        (value, error), entry = outcome, replace(entry, seconds=entry.seconds + time.time() - entry.at)
        if isinstance(value, Command):
            error = TypeError("A tool cannot return a Command. Use `handoffs` and `Context.update`.")
        if error is None:
            return entry.done("ok", self.keep(value), updates=tuple(context.updates))
        if isinstance(error, GraphInterrupt) and error.args and error.args[0]:
            return entry.asking("question", question=error.args[0][0].value)
        logger.info("The tool %s raised", entry.tool, exc_info=error)
        if not self.tool.idempotent and faults.outcome_is_lost(error):
            return replace(entry, state="waiting", note=f"It raised {explain(error)}. Check whether it took effect.")
        return entry.done("error", explain(error))

    def _save(self, entry: Entry) -> None:
        run = self.scope.run
        try:
            run.lease.save(entry)
        except UnstorableValue as error:
            outcome: Any = "dropped" if entry.outcome == "ok" else "error"
            run.lease.save(
                entry := entry.done(outcome, f"It ran, but what it gave back could not be kept. {error}", updates=())
            )
        if entry.state == "done":
            run.emit(
                ToolFinished(entry.agent, self.scope.task, entry.id, entry.tool, entry.result, entry.outcome == "ok")
            )
        else:
            run.emit(Paused(entry.agent, self.scope.task, entry.as_pending(run.lease.thread)))


def _same_reply(one: Entry, other: Entry) -> bool:
    return (one.step, one.position[:-1]) == (other.step, other.position[:-1])
