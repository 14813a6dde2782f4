"""One task: a member's graph, with a log of its own, in a checkpoint namespace of its own.

Supervisors and patterns both work by tasks. A task's entry in the journal is its result.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import aclosing, asynccontextmanager
from dataclasses import dataclass, replace
from typing import Any

from langchain_core.messages import BaseMessage, HumanMessage
from langgraph.errors import GraphInterrupt
from pydantic import BaseModel, ValidationError

from teamgraph.checkpoints.task_saver import TASK
from teamgraph.nodes import prompts
from teamgraph.nodes.scope import Running, Scope, TaskFailed, pause
from teamgraph.state.errors import StorageError, TeamChanged, ThreadBusy, explain
from teamgraph.state.events import TaskFinished, TaskStarted
from teamgraph.state.records import Entry, TaskResult
from teamgraph.state.schema import CHANGES, INPUT, OUTPUT, Values

FINDINGS_CHARS = 4_000


@dataclass(frozen=True)
class Job:
    worker: str
    input: Any
    state: Values
    inherited: Sequence[BaseMessage] = ()
    check: Callable[..., Any] | None = None
    delegated: bool = False
    """Whether a model asked for it, as against a pattern."""
    again: bool = False
    """Whether it has failed, and is to go on from where it did."""


def task_entry(entry: Entry, job: Job) -> Entry:
    text = job.input.text if isinstance(job.input, HumanMessage) else prompts.as_text(job.input)
    return entry if entry.worker else replace(entry, worker=job.worker, args={"task": "".join(text)})


async def run_task(scope: Scope, entry: Entry, job: Job) -> Entry:
    """Take the task to its end and return its entry, or pause. On a resume it goes on from its last step."""
    if entry.state == "done":
        return entry
    run, entry = scope.run, task_entry(entry, job)
    # Each level has its own slots, or supervisors that wait for their workers could hold them all.
    async with run.slots(scope.depth, run.limits.concurrency):
        inner = Scope(
            run,
            scope.spans,
            replace(entry, at=entry.at or time.time()),
            scope.delegations + job.delegated,
            job.again,
            job.inherited,
            job.check,
            dict(job.state),
        )
        inner.pause_if_stopped()
        with scope.spans.task(entry, by_agent=job.delegated, to_agent=job.worker in run.crew.roles) as spans:
            return await _work(replace(inner, spans=spans), job)


async def _work(scope: Scope, job: Job) -> Entry:
    run, entry, began = scope.run, scope.within, time.monotonic()
    assert entry
    own = run.crew.roles[job.worker].own_limits if job.worker in run.crew.roles else {}
    limit = "seconds" if "seconds" in own else "task_seconds"
    seconds, values = own.get(limit, run.limits.task_seconds), _first_values(entry, job)
    fresh = not (entry.id in run.journal and run.journal[entry.id].at)
    if fresh or job.again:
        run.lease.save(entry)
        run.emit(TaskStarted(job.worker, entry.id, entry.args["task"]))

    def so_far(found: str | None) -> Entry:
        return replace(entry, found=found, seconds=entry.seconds + time.monotonic() - began)

    try:
        graph: Any = run.crew.graphs[job.worker]
        config, paused = run.config({TASK: entry.id}), False
        if fresh or not await run.crew.task_saver.aget_tuple(config):
            config = await run.crew.task_saver.begin(config, values, job.worker)
        steps = graph.astream(None, config, context=scope, stream_mode="values", durability="sync", version="v2")
        async with asyncio.timeout(seconds) as timeout, keeping_background(scope), aclosing(steps):
            async for step in steps:
                values, paused = step["data"], paused or bool(step["interrupts"])
        if paused:
            pause()
    except (GraphInterrupt, asyncio.CancelledError):
        run.lease.save(so_far(findings(scope, values)))
        raise
    except (StorageError, ThreadBusy, TeamChanged):
        raise  # the run's trouble, not this worker's
    except Exception as error:
        scope.spans.fail(error)
        problem = str(error) if isinstance(error, TaskFailed) else explain(error)
        if timeout.expired():
            run.log_limit(job.worker, problem := f"it reached Limits({limit}={seconds:g})", scope.path)
        return fail_task(run, so_far(findings(scope, values)), problem)
    changes = tuple(values.get(CHANGES, ()))
    return _finish(run, so_far(None).done("ok", answer_of(values), author=values["agent"], updates=changes))


async def side_by_side(work: Iterable[Awaitable[object]]) -> None:
    """No failure or pause cancels the others, which would lose their outcomes."""
    outcomes = await asyncio.gather(*work, return_exceptions=True)
    if errors := [outcome for outcome in outcomes if isinstance(outcome, BaseException)]:
        raise min(errors, key=lambda error: isinstance(error, GraphInterrupt))


def fail_task(run: Running, entry: Entry, problem: str) -> Entry:
    """End a task that is no longer running, and withdraw what it asked."""
    inside = run.inside(entry)
    if any(other.unsettled for other in inside):
        pause()  # told that the task failed, a supervisor would order the same effect again
    for other in inside:
        if other.pending:
            run.lease.save(other.opened())
    return _finish(run, entry.done("error", problem))


async def halt(run: Running, entries: Sequence[Entry], workers: Sequence[asyncio.Task[Any]], grace: float) -> None:
    """Stop tasks. A tool with side effects has `grace` seconds to end first, so that its outcome is known."""
    ids, deadline = {entry.id for entry in entries}, time.monotonic() + grace
    run.halted |= ids
    try:
        while time.monotonic() < deadline and any(
            e.state == "started" and ids.intersection(e.task.split("/")) for e in list(run.journal.values())
        ):
            await asyncio.sleep(0.01)
    finally:
        for worker in workers:
            worker.cancel()
        await asyncio.gather(*workers, return_exceptions=True)
        run.halted -= ids


@asynccontextmanager
async def keeping_background(scope: Scope) -> AsyncIterator[None]:
    """A conversation that pauses waits for its background tasks to end or pause too. One that breaks off stops them."""
    try:
        yield
        if scope.background:
            await asyncio.wait(scope.background.values())
    finally:
        workers = [scope.background.pop(task) for task in list(scope.background)]
        for worker in workers:
            worker.cancel()
        outcomes = await asyncio.gather(*workers, return_exceptions=True)
    for outcome in outcomes:
        if isinstance(outcome, Exception) and not isinstance(outcome, GraphInterrupt):
            raise outcome


def answer_of(values: Values) -> Any:
    """An agent's answer is the log's last message. Other members may have an object for theirs."""
    return values[OUTPUT][0] if values.get(OUTPUT) else "".join(values["messages"][-1].text)


def typed(answer: Any, agent: str | None, outputs: Mapping[str, type[BaseModel]]) -> Any:
    """Typed answers are stored as the JSON that the model gave, so that a thread outlives the class."""
    if (model := outputs.get(agent or "")) is None or not isinstance(answer, str):
        return answer
    try:
        return model.model_validate_json(answer)
    except ValidationError as error:
        raise TeamChanged(f"The stored answer of {agent!r} is not a valid {model.__name__}: {explain(error)}") from None


def findings(scope: Scope, values: Values) -> str | None:
    """What an unfinished worker had read and said: the beginning of each of its last messages."""
    if scope.check or scope.run.guardrails.at("result"):
        return None  # nothing has passed the check
    said = [message.text.strip() for message in values["messages"][1:] if not isinstance(message, HumanMessage)]
    latest = [text for text in said if text][-20:]
    return "\n".join(text[: FINDINGS_CHARS // len(latest)] for text in latest) or None


def task_result(entry: Entry, outputs: Mapping[str, type[BaseModel]]) -> TaskResult:
    result = TaskResult(entry.id, entry.worker or "", entry.args["task"], "partial", entry.found, parent=entry.parent)
    if entry.outcome == "ok":
        return replace(result, status="done", output=typed(entry.result, entry.author, outputs))
    return replace(result, status="failed", error=entry.result) if entry.outcome else result


def _first_values(entry: Entry, job: Job) -> Values:
    content = (
        job.input.content if isinstance(job.input, HumanMessage) else entry.args["task"].strip() and entry.args["task"]
    )
    value = (
        {} if isinstance(job.input, HumanMessage) or (isinstance(job.input, str) and content) else {INPUT: [job.input]}
    )
    return {"messages": [HumanMessage(content or "(empty)")], "agent": job.worker} | value


def _finish(run: Running, entry: Entry) -> Entry:
    run.lease.save(entry)
    if run.listener:
        run.emit(TaskFinished(entry.worker or "", entry.id, task_result(entry, run.crew.outputs)))
    return entry
