"""What a pattern is written against. Checkpoints, approvals, limits and streaming all come with its tasks.

`play` is an ordinary async function. On a resume it runs again from its top, and the tasks that it has finished
return at once from the journal. So it must ask for the same tasks in the same order each time.
"""

import asyncio
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from hashlib import sha256
from math import inf
from typing import TYPE_CHECKING, Any, Generic, NoReturn

from langchain_core.messages import BaseMessage
from langgraph.errors import GraphInterrupt
from typing_extensions import TypeVar

from teamgraph.nodes import prompts
from teamgraph.nodes.results import effects_of, merge
from teamgraph.nodes.scope import Running, Scope, TaskFailed, pause
from teamgraph.nodes.tasks import Job, fail_task, halt, run_task, task_entry, task_result
from teamgraph.state.errors import SetupError, TeamChanged
from teamgraph.state.outcomes import Result
from teamgraph.state.records import Entry
from teamgraph.state.schema import Values

if TYPE_CHECKING:
    from teamgraph.nodes.agent import Part

OutputT = TypeVar("OutputT", default=Any, covariant=True)
MOST_TASKS = 10_000
ENOUGH = "enough others had finished"


class Pattern(ABC, Generic[OutputT]):
    """A way for members to work together. It is a member itself, so it nests in any other."""

    def __init__(self, members: Sequence["Part"], name: str | None, description: str) -> None:
        if not members:
            raise SetupError(f"{type(self).__name__} needs at least one member.")
        self.members, self.name, self.description = list(members), name, description

    @abstractmethod
    async def play(self, flow: "Flow", input: Any) -> OutputT: ...

    def signature(self, of: Callable[[Any], tuple[Any, Any]]) -> tuple[Any, Any]:
        """The types that it takes and gives, from those `of` its members. Raises if theirs do not fit together."""
        return Any, Any


class Flow:
    """A pattern's hold on its run."""

    def __init__(self, scope: Scope, name: str, values: Values, step: str, node: str) -> None:
        self._scope, self._name, self._values, self._step, self._node = scope, name, values, step, node
        self._asked, self._entries = 0, dict[int, tuple[Result, str]]()
        self.updates: list[Values] = []

    @property
    def failures(self) -> list[Result]:
        return [result for result, _ in self._entries.values() if not result.ok]

    def name(self, member: Any) -> str:
        return self._scope.run.crew.name_of(member)

    def describe(self, member: Any) -> str:
        return self._scope.run.crew.descriptions[self.name(member)]

    def is_agent(self, member: Any) -> bool:
        return self.name(member) in self._scope.run.crew.roles

    def room(self, member: Any) -> float:
        """Characters of input that leave half of the member's window free."""
        role = self._scope.run.crew.roles.get(self.name(member))
        window = role and role.window(self._scope.run.limits)
        return window * prompts.BYTES_PER_TOKEN / 2 if window else inf

    async def run(self, member: Any, input: Any, *, after: Sequence[BaseMessage] = ()) -> Result:
        """One task. An agent is shown `after` before its input."""
        [result] = await self._gather([self._job(member, input, after)], None, None, None, 0)
        return result

    async def output(self, member: Any, input: Any) -> Any:
        """The output of a task without which the pattern cannot go on."""
        if not (result := await self.run(member, input)).ok:
            self.fail(f"{result.member} failed: {str(result.error).removeprefix(f'{result.member} failed: ')}", result)
        return result.output

    async def gather(
        self,
        tasks: Sequence[tuple[Any, Any]],
        *,
        concurrency: int | None = None,
        enough: int | None = None,
        seconds: float | None = None,
        retries: int = 0,
    ) -> list[Result]:
        """Members with their inputs, side by side. The rest are stopped once `enough` have succeeded, or time is up."""
        if len(tasks) > MOST_TASKS:
            self.fail(f"{len(tasks):,} tasks are more than the limit of {MOST_TASKS:,}")
        return await self._gather([self._job(*task) for task in tasks], concurrency, enough, seconds, retries)

    def finished_at(self, result: Result) -> float:
        entry = self._scope.run.journal[self._entries[id(result)][1]]
        return entry.at + entry.seconds

    def fail(self, reason: str, *causes: Result) -> NoReturn:
        """End the pattern as a failure. If it is resumed or retried, the `causes` go on from where they failed."""
        run = self._scope.run
        for cause in causes:
            run.lease.save(replace(run.journal[self._entries[id(cause)][1]], decisive=True))
        raise TaskFailed(f"{self._name}: {reason}")

    def stop(self, reason: str) -> NoReturn:
        self._scope.give_up(f"{self._name}: {reason}")

    def _job(self, member: Any, input: Any, after: Sequence[BaseMessage] = ()) -> tuple[Entry, Job]:
        scope, self._asked = self._scope, self._asked + 1
        job = Job(self.name(member), deepcopy(input), scope.run.schema.own(self._values), after)
        task = sha256(f"{self._node}/{self._asked}".encode()).hexdigest()[:12]
        entry = scope.entry(task, self._name, job.worker, {}, self._step, len(self._values["messages"]), self._asked)
        if entry.worker not in (None, job.worker):
            raise TeamChanged(f"{self._name!r} had given a task to {entry.worker!r} where it now asks {job.worker!r}.")
        if scope.again and entry.decisive:
            return _reopened(entry), replace(job, again=True)
        return task_entry(entry, job), job

    async def _gather(
        self,
        jobs: list[tuple[Entry, Job]],
        concurrency: int | None,
        enough: int | None,
        seconds: float | None,
        retries: int,
    ) -> list[Result]:
        run, slots = self._scope.run, asyncio.Semaphore(concurrency or MOST_TASKS)
        succeeded, decided = 0, asyncio.Event()

        async def work(entry: Entry, job: Job) -> None:
            nonlocal succeeded
            async with slots:
                entry = await run_task(self._scope, entry, job)
                while entry.outcome == "error" and entry.tries < retries and not _was_refused(run, entry):
                    entry = await run_task(self._scope, _reopened(entry, entry.tries + 1), replace(job, again=True))
            if (succeeded := succeeded + (entry.outcome == "ok")) == enough:
                run.halted |= {entry.id for entry, _ in jobs}
                decided.set()

        for entry, job in jobs:
            if job.again:
                run.lease.save(entry)
        if enough and sum(entry.outcome == "ok" for entry, _ in jobs) >= enough:
            stopped = {entry.id: ENOUGH for entry, _ in jobs}
        else:
            workers = {entry.id: asyncio.create_task(work(entry, job)) for entry, job in jobs}
            stopped = await self._until_decided([entry for entry, _ in jobs], workers, decided, seconds)
        for entry in (run.journal.get(entry.id, entry) for entry, _ in jobs):
            if entry.state != "done" and entry.id in stopped:
                with suppress(GraphInterrupt):  # for an unknown outcome
                    fail_task(run, replace(entry, tries=retries), f"it was stopped: {stopped[entry.id]}")
        entries = [run.journal.get(entry.id, entry) for entry, _ in jobs]
        if any(entry.state != "done" for entry in entries):
            pause()
        return self._merged(entries)

    async def _until_decided(
        self,
        entries: list[Entry],
        workers: dict[str, asyncio.Task[None]],
        decided: asyncio.Event,
        seconds: float | None,
    ) -> dict[str, str]:
        """Wait for the workers. Returns why each task that is not to go on was stopped."""
        everyone = asyncio.gather(*workers.values(), return_exceptions=True)
        deadline = time.monotonic() + (seconds or inf)
        everyone.add_done_callback(lambda _: decided.set())
        stopped, grace = {}, 0.0
        try:
            async with asyncio.timeout(seconds):
                await decided.wait()
            if workers.keys() & self._scope.run.halted:
                stopped, grace = dict.fromkeys(workers, ENOUGH), deadline - time.monotonic()
        except TimeoutError:  # a task that waits for a person is not late
            late = (task for task, worker in workers.items() if not worker.done())
            stopped = dict.fromkeys(late, f"the deadline of {seconds:g} seconds had passed")
        finally:
            await halt(self._scope.run, [e for e in entries if e.id in stopped], list(workers.values()), grace)
        for outcome in await everyone:
            if isinstance(outcome, Exception) and not isinstance(outcome, GraphInterrupt):
                raise outcome
        return stopped

    def _merged(self, entries: list[Entry]) -> list[Result]:
        run = self._scope.run
        updates, failed = merge(run.schema, self._values, entries)
        for entry in failed:
            run.lease.save(entry)
        self.updates += updates
        self._values = run.schema.apply(self._values, updates) if updates else self._values
        results = []
        for entry in entries:
            task = task_result(run.journal[entry.id], run.crew.outputs)
            results.append(
                Result(task.agent, deepcopy(task.output))
                if task.status == "done"
                else Result(task.agent, None, f"{task.error}{effects_of(entry, run.inside(entry))}")
            )
            self._entries[id(results[-1])] = results[-1], entry.id
        return results


def _reopened(entry: Entry, tries: int = 0) -> Entry:
    return entry.opened(outcome=None, result=None, decisive=False, tries=tries)


def _was_refused(run: Running, task: Entry) -> bool:
    """A person's no is not a fault to retry."""
    return any(entry.outcome == "rejected" for entry in run.inside(task))
