"""A supervisor's delegation, started by `Send`."""

import asyncio
from contextlib import nullcontext

from langchain_core.messages import BaseMessage
from langgraph.runtime import Runtime
from langgraph.types import Command

from teamgraph.checkpoints.steps import address
from teamgraph.checkpoints.task_saver import namespace
from teamgraph.nodes.arguments import validated
from teamgraph.nodes.role import Role
from teamgraph.nodes.scope import Scope, unpack
from teamgraph.nodes.sight import Sight
from teamgraph.nodes.tasks import Job, run_task
from teamgraph.state.records import Entry
from teamgraph.state.schema import Values


async def worker_step(task: Values, runtime: Runtime[Scope]) -> Command[str]:
    """This runs again from its top on every resume."""
    scope, step, _ = unpack(runtime)
    call, supervisor, tool, args = task["call"]
    entry = scope.entry(call, supervisor, tool, args, step, *task["position"])
    if entry.state != "done":
        role = scope.run.crew.roles[supervisor]
        needed = scope.run.schema.fields or role.terms[tool].trace
        values = await _supervisors_values(scope, step) if needed else {}
        await delegate(scope, role, entry, args, **starting_point(scope, role, tool, values))
    return Command(goto=f"{supervisor}.results")


def starting_point(scope: Scope, role: Role, tool: str, values: Values) -> Values:
    """What a task takes from its supervisor, whose log in `values` ends with the reply that asks for it."""
    trace = Sight(role.name, values, scope.inherited).messages[:-1] if role.terms[tool].trace else []
    return {"state": scope.run.schema.own(values), "trace": trace}


async def delegate(
    scope: Scope, role: Role, entry: Entry, args: Values, state: Values, trace: list[BaseMessage]
) -> Entry:
    """Run the task that a call asks for, on its delegation's terms."""
    terms, cap = role.terms[entry.tool], role.own_limits.get("concurrency")
    given = validated(terms.input, args) if terms.input else args["task"]
    job = Job((role.workers | role.starters)[entry.tool], given, state, trace, terms.check, delegated=True)
    async with scope.run.slots((scope.path, role.name), cap) if cap else nullcontext():
        return await run_task(scope, entry, job)


async def _supervisors_values(scope: Scope, step: str) -> Values:
    """Read from the checkpoint that the tasks start from, once for all of them, so that none has to store them."""

    async def load() -> Values:
        found = await scope.run.crew.saver.aget_tuple(address(scope.run.lease.thread, namespace(scope.task), step))
        assert found  # a step is committed before the next begins, and pruning keeps the latest
        return scope.with_state(found.checkpoint["channel_values"])

    if (shared := scope.run.loading.get(("step", scope.path))) is None or shared.get_name() != step:
        shared = scope.run.loading["step", scope.path] = asyncio.create_task(load(), name=step)
    return await asyncio.shield(shared)  # type: ignore[no-any-return]
