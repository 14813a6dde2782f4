"""Tasks that a supervisor starts, leaves running, and collects or cancels later."""

import asyncio
from dataclasses import replace
from typing import Any

from teamgraph.nodes import prompts
from teamgraph.nodes.role import COLLECT_TASK, Role
from teamgraph.nodes.scope import Scope
from teamgraph.nodes.tasks import Job, fail_task, halt, task_entry
from teamgraph.nodes.worker_step import delegate
from teamgraph.state.records import Entry
from teamgraph.state.schema import Values

TASK = "-task"
"""A background task's id is that of the call that started it, with this ending."""


def start(scope: Scope, role: Role, entry: Entry, values: Values, step: str) -> None:
    """Call this for a reply's calls in order: that is what numbers the tasks."""
    if entry.state == "done":
        return
    if (task := scope.run.journal.get(entry.id + TASK)) is None:
        model = role.arguments.get(entry.tool)
        job = Job(role.starters[entry.tool], model.model_validate(entry.args) if model else entry.args["task"], {})
        order = {"number": len(started(scope)) + 1, "args": entry.args, "step": step}
        scope.run.lease.save(task := replace(task_entry(replace(entry, id=entry.id + TASK), job), background=order))
    assert task.background
    scope.run.lease.save(entry.done("ok", f"Started task {task.background['number']}."))
    revive(scope, role, values)


def revive(scope: Scope, role: Role, values: Values) -> None:
    """Set going the unfinished tasks that are not running, as after a resume."""
    for task in started(scope) if role.starters else ():
        if task.state != "done" and task.id not in scope.background and task.tool in role.starters and task.background:
            work = delegate(
                scope, role, task, task.background["args"], scope.run.schema.own(values), task.background["step"]
            )
            scope.background[task.id] = asyncio.create_task(work)


async def settle(scope: Scope, entry: Entry) -> None:
    """Collect or cancel. The call stays open while the task waits for a person."""
    run = scope.run
    if entry.state == "done":
        return
    task = next(task for task in started(scope) if number(task) == entry.args["number"])
    worker = scope.background.get(task.id)
    if entry.tool == COLLECT_TASK and task.state != "done" and worker:
        await asyncio.wait([worker])
        task = worker.result()
    elif task.state != "done":
        await halt(run, [task], [worker] if worker else [], gently=True)
        if (task := run.journal[task.id]).state != "done":
            task = fail_task(run, task, "it was cancelled")
    outcome: Any = "ok" if task.outcome == "ok" else "error"
    run.lease.save(entry.done(outcome, prompts.as_content(task.result), collects=task.id, updates=task.updates))


def started(scope: Scope) -> list[Entry]:
    return [entry for entry in list(scope.run.journal.values()) if entry.background and entry.task == scope.path]


def outstanding(scope: Scope) -> list[int]:
    """The numbers of the tasks that have been neither collected nor cancelled."""
    settled = {entry.collects for entry in list(scope.run.journal.values())}
    return sorted(number(task) for task in started(scope) if task.id not in settled)


def number(task: Entry) -> Any:
    return (task.background or {}).get("number")
