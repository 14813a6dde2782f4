"""A supervisor's delegation, started by `Send`."""

import asyncio
from contextlib import nullcontext
from typing import Any

from langchain_core.messages import BaseMessage
from langgraph.runtime import Runtime
from langgraph.types import Command

from teamgraph.checkpoints.steps import address
from teamgraph.checkpoints.task_saver import namespace
from teamgraph.nodes.role import Role
from teamgraph.nodes.scope import Scope, unpack
from teamgraph.nodes.sight import Sight
from teamgraph.nodes.tasks import Job, run_task
from teamgraph.state.errors import TeamChanged
from teamgraph.state.records import Entry
from teamgraph.state.schema import Values


async def worker_step(task: Values, runtime: Runtime[Scope]) -> Command[str]:
    """This runs again from its top on every resume."""
    scope, step, _ = unpack(runtime)
    call, supervisor, tool, args = task["call"]
    entry = scope.entry(call, supervisor, tool, args, step, *task["position"])
    if entry.state != "done":
        await delegate(scope, scope.run.crew.roles[supervisor], entry, args, task["state"], step)
    return Command(goto=f"{supervisor}.results")


async def delegate(scope: Scope, role: Role, entry: Entry, args: dict[str, Any], state: Values, step: str) -> Entry:
    """Run the task that a call asks for, on its delegation's terms. `step` is the checkpoint that holds the call."""
    terms, cap = role.terms[entry.tool], role.own_limits.get("concurrency")
    given = terms.input.model_validate(args) if terms.input else args["task"]
    inherited = await _trace(scope, role, step) if terms.trace else ()
    job = Job((role.workers | role.starters)[entry.tool], given, state, inherited, terms.check, delegated=True)
    async with scope.run.slots((scope.path, role.name), cap) if cap else nullcontext():
        return await run_task(scope, entry, job)


async def _trace(scope: Scope, role: Role, step: str) -> list[BaseMessage]:
    """What the supervisor saw. It is read from the supervisor's checkpoint, once, and never stored again."""

    async def load() -> list[BaseMessage]:
        if not (
            found := await scope.run.crew.saver.aget_tuple(address(scope.run.lease.thread, namespace(scope.task), step))
        ):
            raise TeamChanged(f"A task needs the trace of {role.name!r}, whose step has been pruned.")
        return Sight(role.name, found.checkpoint["channel_values"], scope.inherited).messages[:-1]

    if step not in scope.run.loading:
        scope.run.loading[step] = asyncio.ensure_future(load())
    return await asyncio.shield(scope.run.loading[step])  # type: ignore[no-any-return]
