"""The one code path of every run: take the thread, drive the graph, record how it ended, let go."""

import asyncio
import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, TypeAlias, TypeVar

from langchain_core.messages import AIMessage
from langchain_core.runnables import RunnableConfig
from langgraph.errors import GraphInterrupt

from teamgraph.checkpoints import SQLCheckpointer, admission
from teamgraph.checkpoints.database import Transaction
from teamgraph.checkpoints.lease import Lease
from teamgraph.checkpoints.runs import RunRecord
from teamgraph.checkpoints.stalls import end_stalled
from teamgraph.inputs import opening_values
from teamgraph.nodes import telemetry
from teamgraph.nodes.scope import Crew, Running, Scope, TaskFailed
from teamgraph.nodes.summary import sum_up
from teamgraph.nodes.tasks import answer_of, keeping_background
from teamgraph.run import Run
from teamgraph.snapshots import Snapshots
from teamgraph.state.answers import Answer
from teamgraph.state.errors import StorageError, TeamError, ThreadBusy, explain
from teamgraph.state.events import Event, Token
from teamgraph.state.limits import Limits
from teamgraph.state.records import DRAINED, Status
from teamgraph.state.schema import Values

T = TypeVar("T")
Listener: TypeAlias = Callable[[Event], None] | None


@dataclass(frozen=True)
class Runner:
    snapshots: Snapshots
    crew: Crew
    limits: Limits
    lease_seconds: float
    running: set[Running] = field(default_factory=set)
    guard: Callable[[Transaction], None] = lambda _: None
    """Runs first in the transaction that takes a thread, and may raise to prevent that."""

    @property
    def saver(self) -> SQLCheckpointer:
        return self.crew.saver

    @cached_property
    def _shape(self) -> str:
        return json.dumps(self.crew.shape)

    async def begin(self, record: RunRecord, deps: Any, abandon: bool, listener: Listener) -> Run[Any, Any]:
        lease = Lease(self.saver.keeper, record.thread, self.lease_seconds, self._shape)
        earlier = await self._take(lease, partial(admission.begin, lease=lease, run=record, abandon=abandon))
        if earlier is None:
            return await self._drive(lease, deps, listener, begun=False, after_stop=False)
        latest = await self.snapshots.latest(record.thread)
        if latest.record.id != earlier.id:
            return self.snapshots.describe(earlier, await self.snapshots.values_after(earlier) or latest.values)
        if earlier.status in ("crashed", "failed"):  # the caller is trying again
            return await self.resume(record.thread, {}, None, {}, deps, listener, earlier.id)
        return self.snapshots.describe(latest.record, latest.values)

    async def resume(
        self,
        thread: str,
        answers: Mapping[str, Answer],
        by: str | None,
        limits: dict[str, Any],
        deps: Any,
        listener: Listener,
        run_id: str | None = None,
    ) -> Run[Any, Any]:
        before = await self.saver.database.aread(
            lambda connection: self.snapshots.resumable(connection, thread, answers)
        )
        lease, record = Lease(self.saver.keeper, thread, self.lease_seconds, self._shape), before.record
        if await self._take(
            lease, lambda work: admission.resume(work, lease, run_id or record.id, answers, by, limits)
        ):
            latest = await self.snapshots.latest(thread)
            return self.snapshots.describe(latest.record, latest.values)
        after_stop = record.status in ("stopped", "failed")
        return await self._drive(lease, deps, listener, begun=before.begun, after_stop=after_stop)

    def drain(self) -> None:
        """Stop the runs of this process at their next step. Calls in flight finish and are saved."""
        for run in list(self.running):
            run.stop_reason = run.stop_reason or DRAINED

    async def _take(self, lease: Lease, work: Callable[[Transaction], T]) -> T:
        """Run the transaction that may take the lease. If the caller gives up meanwhile, give the lease back."""

        def guarded(transaction: Transaction) -> T:
            self.guard(transaction)
            return work(transaction)

        try:
            taking = asyncio.wrap_future(lease.runs.database.write(lease.thread, guarded))
            while not (await asyncio.wait([taking], timeout=self.lease_seconds))[0]:
                with suppress(StorageError):  # the write reports a database that is down
                    await asyncio.to_thread(end_stalled, lease.runs.database, self.lease_seconds)
            return taking.result()
        except asyncio.CancelledError:
            taking.cancel()  # or asyncio would report a refusal as never read; the write itself goes on
            with suppress(TeamError):  # it was not taken
                await lease.release("stopped", reason="interrupted")
            raise
        except BaseException:
            lease.drop()
            raise

    async def _drive(
        self, lease: Lease, deps: Any, listener: Listener, *, begun: bool, after_stop: bool
    ) -> Run[Any, Any]:
        limits = self.limits.under(lease.run.detail.get("limits", {}))
        self.running.add(run := Running(self.crew, lease, limits, deps, listener and partial(_tell, listener)))
        try:
            try:
                with telemetry.stretch(lease, self.crew.shape.entry) as spans:
                    scope = Scope(run, spans, again=after_stop)
                    status, detail, values = await self._until_stopped(scope, begun)
                    await lease.release(status, **detail)
                    spans.span.set_attribute("teamgraph.run.status", lease.run.status)
            except Exception as error:
                raise await self._failure(lease, error) from (
                    error.__cause__ if isinstance(error, TaskFailed) else error
                )
        except (asyncio.CancelledError, KeyboardInterrupt, SystemExit):
            with suppress(TeamError):
                await lease.release("stopped", reason="interrupted")
            raise
        finally:
            self.running.discard(run)
            lease.drop()
        return self.snapshots.describe(
            lease.run, await self.snapshots.values(lease.thread) if values is None else values
        )

    async def _until_stopped(self, scope: Scope, begun: bool) -> tuple[Status, Values, Values | None]:
        run, lease, loop = scope.run, scope.run.lease, asyncio.get_running_loop()

        def cut_short() -> None:
            with suppress(RuntimeError):  # it has ended already
                timeout.reschedule(0)

        try:
            async with asyncio.timeout(run.limits.seconds - lease.elapsed) as timeout:
                lease.on_interrupt = lambda: loop.is_closed() or loop.call_soon_threadsafe(cut_short)
                if lease.cancelled:
                    cut_short()
                return await self._until_paused(scope, begun)
        except TimeoutError:
            if not timeout.expired():
                raise
        finally:
            lease.on_interrupt = lambda: None
        reason = "cancelled" if lease.cancelled else f"the run reached Limits(seconds={run.limits.seconds:g})"
        if not lease.cancelled:
            run.log_limit(self.crew.shape.entry, reason)
        return "stopped", {"reason": reason}, None

    async def _until_paused(self, scope: Scope, begun: bool) -> tuple[Status, Values, Values | None]:
        run, lease, graph = scope.run, scope.run.lease, self.crew.graphs[self.crew.shape.entry]
        try:
            config = run.config() if begun else await self._take_input(scope)
        except GraphInterrupt:  # the input guardrail
            return "stopped", {"reason": run.stop_reason}, None
        while True:
            settled_late = lease.late_results
            async with keeping_background(scope):
                result = await graph.ainvoke(None, config, context=scope, durability="sync", version="v2")
            if not result.interrupts or run.stop_reason or lease.late_results == settled_late:
                break
            config = run.config()

        values, detail = result.value, dict[str, Any](input=None, state=None, end=len(result.value["messages"]))
        if run.stop_reason:
            role = self.crew.roles.get(values.get("agent"))
            summary = await sum_up(scope, role, values) if role and role.workers and run.out_of_budget else None
            return "stopped", detail | {"reason": run.stop_reason, "summary": summary}, None
        if lease.run.pending or (result.interrupts and lease.late_results):
            return "waiting", detail, None
        last = values["messages"][-1]
        if result.interrupts or not isinstance(last, AIMessage) or last.tool_calls:
            raise TaskFailed("the graph ended without an answer. Only a tool or a member may call interrupt()")
        # A key may bring a caller back to this run after later ones, and after its steps are pruned.
        return "done", detail | {"answer": (answer_of(values), last.name) if lease.run.key else None}, values

    async def _take_input(self, scope: Scope) -> RunnableConfig:
        """Put the run's message in the log, for whoever had the last word."""
        lease = scope.run.lease
        before = await self.snapshots.last(lease.thread, lease.last_step) if lease.last_step else None
        stored = before.values if before else {}
        if stored and self.crew.schema.fields and "state" not in lease.run.detail:  # which may mend it
            self.snapshots.describe(lease.run, stored)  # raises if the stored state no longer validates
        values, member = await opening_values(scope, stored), self.snapshots.next_to_speak(stored)
        return await self.crew.task_saver.begin(scope.run.config(), values, member, before)

    async def _failure(self, lease: Lease, error: Exception) -> TeamError:
        """Record the failure, if the database allows, and make the error that carries the run."""
        reason = str(error) if isinstance(error, TaskFailed) else explain(error)
        kind = type(error) if isinstance(error, TeamError) else TeamError
        failure = kind(f"The run on thread {lease.thread!r} failed: {reason}")
        try:
            await lease.release("failed", reason=reason)
        except ThreadBusy as lost:
            return lost
        except StorageError:
            return failure
        with suppress(TeamError):
            failure.run = self.snapshots.describe(lease.run, await self.snapshots.values(lease.thread))
        return failure


def _tell(listener: Callable[[Event], None], event: Event) -> None:
    """An event's arguments and results are the log's and the journal's own, and its reader may edit them."""
    listener(event if isinstance(event, Token) else deepcopy(event))
