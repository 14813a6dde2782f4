"""Tasks that a supervisor starts, leaves running, and collects or cancels later."""

import asyncio
from dataclasses import replace
from math import inf
from typing import Any

from teamgraph.nodes import prompts
from teamgraph.nodes.arguments import validated
from teamgraph.nodes.results import dropped
from teamgraph.nodes.role import COLLECT_TASK, Role
from teamgraph.nodes.scope import Scope
from teamgraph.nodes.tasks import Job, fail_task, halt, task_entry
from teamgraph.nodes.worker_step import delegate, starting_point
from teamgraph.state.errors import choices
from teamgraph.state.records import Entry
from teamgraph.state.schema import Values

TASK = "-task"
"""A background task's id is that of the call that started it, with this ending."""


def start(scope: Scope, role: Role, entry: Entry, values: Values) -> None:
    """Call this for a reply's calls in order: that is what numbers the tasks."""
    if entry.state == "done":
        return
    if (task := scope.run.journal.get(entry.id + TASK)) is None:
        model = role.arguments.get(entry.tool)
        job = Job(role.starters[entry.tool], validated(model, entry.args) if model else entry.args["task"], {})
        order = {"number": len(started(scope)) + 1, "args": entry.args}
        order |= starting_point(scope, role, entry.tool, values)
        scope.run.lease.save(task := replace(task_entry(replace(entry, id=entry.id + TASK), job), background=order))
    assert task.background
    scope.run.lease.save(entry.done("ok", f"Started task {task.background['number']}."))
    revive(scope, role)


def revive(scope: Scope, role: Role) -> None:
    """Set going the unfinished tasks that are not running, as after a resume."""
    for task in started(scope) if role.starters else ():
        if task.state != "done" and task.id not in scope.background and task.tool in role.starters and task.background:
            work = delegate(scope, role, task, *(task.background[part] for part in ("args", "state", "trace")))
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
        await halt(run, [task], [worker] if worker else [], inf)
        if (task := run.journal[task.id]).state != "done":
            task = fail_task(run, task, "it was cancelled")
    if clash := _written_meanwhile(scope, task, entry):
        run.lease.save(task := dropped(task, f"{choices(clash)} had been set since it began, and has no reducer"))
    outcome: Any = "ok" if task.outcome == "ok" else "error"
    run.lease.save(entry.done(outcome, prompts.as_content(task.result), collects=task.id, updates=task.updates))


def _written_meanwhile(scope: Scope, task: Entry, collecting: Entry) -> list[str]:
    """The task's fields that an earlier reply has set since the task took its copy. Its own reply is merged later."""
    began, now = ((entry.step, entry.position[:-1]) for entry in (task, collecting))
    others = [e for e in list(scope.run.journal.values()) if e.task == scope.path and not e.background]
    since = {
        name for e in others if began <= (e.step, e.position[:-1]) < now for update in e.updates for name in update
    }
    return sorted({name for update in task.updates for name in update} & since - scope.run.schema.reducers.keys())


def started(scope: Scope) -> list[Entry]:
    return [entry for entry in list(scope.run.journal.values()) if entry.background and entry.task == scope.path]


def outstanding(scope: Scope) -> list[int]:
    """The numbers of the tasks that have been neither collected nor cancelled."""
    settled = {entry.collects for entry in list(scope.run.journal.values())}
    return sorted(number(task) for task in started(scope) if task.id not in settled)


def number(task: Entry) -> Any:
    return (task.background or {}).get("number")
