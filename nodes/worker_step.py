"""One delegated task: a child graph with a clean context, in a checkpoint namespace of its own."""

import asyncio
import time
from collections.abc import Callable, Mapping
from contextlib import aclosing, nullcontext
from dataclasses import dataclass, replace
from typing import Any

from langchain_core.messages import HumanMessage
from langgraph.errors import GraphInterrupt
from langgraph.pregel import Pregel
from langgraph.runtime import Runtime
from langgraph.types import Command
from pydantic import BaseModel, ValidationError

from teamgraph.nodes.role import Role
from teamgraph.nodes.scope import Scope, TaskFailed, pause, unpack
from teamgraph.state.errors import StorageError, TeamChanged, ThreadBusy, explain
from teamgraph.state.events import TaskFinished, TaskStarted
from teamgraph.state.records import Entry, TaskResult
from teamgraph.state.schema import CHANGES, OUTPUT, Values

FINDINGS_CHARS = 4_000


@dataclass(frozen=True)
class Worker:
    name: str
    graph: Callable[[], Pregel[Any, Any, Any, Any]]
    """A function, because a worker's graph may hold this very worker."""
    roles: Mapping[str, Role]


async def worker_step(worker: Worker, task: Values, runtime: Runtime[Scope]) -> Command[str]:
    """This runs again from its top on every resume; the child graph goes on from its last step."""
    scope, step, _ = unpack(runtime)
    call, supervisor, tool, args = task["call"]
    run, entry = scope.run, scope.entry(call, supervisor, tool, args, step, *task["position"])
    if entry.state != "done":
        own_cap = worker.roles[supervisor].own_limits.get("concurrency")
        own_slots = run.slots((scope.path, supervisor), own_cap) if own_cap else nullcontext()
        # Each level has its own slots, or supervisors that wait for their workers could hold them all.
        async with own_slots, run.slots(scope.depth, run.limits.concurrency):
            run.pause_if_stopped()
            await _work(
                Scope(run, replace(entry, worker=worker.name, at=entry.at or time.time())), worker, task["state"]
            )
    return Command(goto=f"{supervisor}.results")


async def _work(scope: Scope, worker: Worker, state: Values) -> None:
    run, entry = scope.run, scope.within
    assert entry
    own = worker.roles[worker.name].own_limits if worker.name in worker.roles else {}
    limit = "seconds" if "seconds" in own else "task_seconds"
    seconds, began = own.get(limit, run.limits.task_seconds), time.monotonic()
    if entry.id not in run.journal:
        run.lease.save(entry)
        run.emit(TaskStarted(worker.name, entry.id, entry.args["task"]))

    values = state | {"messages": [HumanMessage(entry.args["task"])], "agent": worker.name, CHANGES: []}
    try:
        async with asyncio.timeout(seconds) as timeout:
            steps: Any = worker.graph().astream(values, context=scope, stream_mode="values")
            async with aclosing(steps):
                async for latest in steps:
                    values = latest
        ended = entry.done(
            "ok", answer_of(values), found=None, author=values["agent"], updates=tuple(values.get(CHANGES, ()))
        )
    except (GraphInterrupt, asyncio.CancelledError):
        run.lease.save(replace(entry, found=findings(values), seconds=entry.seconds + time.monotonic() - began))
        raise
    except (StorageError, ThreadBusy, TeamChanged):
        raise  # the run's trouble, not this worker's
    except Exception as error:
        inside = [other for other in run.journal.values() if other.task.startswith(scope.path)]
        if any(other.unsettled for other in inside):
            pause()  # told that the task failed, the supervisor would order the same effect again
        for other in inside:
            if other.pending:
                run.lease.save(other.opened())
        problem = str(error) if isinstance(error, TaskFailed) else explain(error)
        problem = f"it reached Limits({limit}={seconds:g})" if timeout.expired() else problem
        ended = entry.done("error", problem, found=findings(values))
    run.lease.save(ended := replace(ended, seconds=entry.seconds + time.monotonic() - began))
    if run.listener:
        run.emit(TaskFinished(worker.name, entry.id, task_result(ended, run.outputs)))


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


def findings(values: Values) -> str | None:
    """What an unfinished worker had read and said: the beginning of each of its last messages."""
    said = [message.text.strip() for message in values["messages"][1:] if not isinstance(message, HumanMessage)]
    latest = [text for text in said if text][-20:]
    return "\n".join(text[: FINDINGS_CHARS // len(latest)] for text in latest) or None


def task_result(entry: Entry, outputs: Mapping[str, type[BaseModel]]) -> TaskResult:
    result = TaskResult(entry.id, entry.worker or "", entry.args["task"], "partial", entry.found, parent=entry.parent)
    if entry.outcome == "ok":
        return replace(result, status="done", output=typed(entry.result, entry.author, outputs))
    return replace(result, status="failed", error=entry.result) if entry.outcome else result
