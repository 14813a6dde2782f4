"""A supervisor's delegations to one worker, side by side."""

from contextlib import nullcontext

from langchain_core.messages import BaseMessage
from langgraph.runtime import Runtime
from langgraph.types import Command

from teamgraph.nodes.arguments import validated
from teamgraph.nodes.replies import accepted_calls
from teamgraph.nodes.role import Role
from teamgraph.nodes.scope import Scope, unpack
from teamgraph.nodes.sight import Sight
from teamgraph.nodes.tasks import Job, run_task, side_by_side
from teamgraph.state.records import Entry
from teamgraph.state.schema import Values


async def worker_step(worker: str, values: Values, runtime: Runtime[Scope]) -> Command[str]:
    """This runs again from its top on every resume. A `Send` for each task would cost more than the task does."""
    scope, step, _ = unpack(runtime)
    role, log, tool = scope.run.crew.roles[values["agent"]], values["messages"], f"delegate_to_{worker}"
    start = starting_point(scope, role, tool, values)
    await side_by_side(
        delegate(scope, role, scope.entry(call, role.name, tool, args, step, len(log), index), args, **start)
        for index, call, name, args in accepted_calls(log[-1])
        if name == tool
    )
    return Command(goto=f"{role.name}.results")


def starting_point(scope: Scope, role: Role, tool: str, values: Values) -> Values:
    """What a task takes from its supervisor, whose log in `values` ends with the reply that asks for it."""
    trace = Sight(role.name, values, scope.inherited).messages[:-1] if role.terms[tool].trace else []
    return {"state": scope.run.schema.own(values), "trace": trace}


async def delegate(
    scope: Scope, role: Role, entry: Entry, args: Values, state: Values, trace: list[BaseMessage]
) -> Entry:
    """Run the task that a call asks for, on its delegation's terms."""
    if entry.state == "done":  # a validator might no longer accept its input, since the task has had its effects
        return entry
    terms, cap = role.terms[entry.tool], role.own_limits.get("concurrency")
    given = validated(terms.input, args) if terms.input else args["task"]
    job = Job((role.workers | role.starters)[entry.tool], given, state, trace, terms.check, delegated=True)
    async with scope.run.slots((scope.path, role.name), cap) if cap else nullcontext():
        return await run_task(scope, entry, job)
