"""The step that runs a reply's tool calls, side by side."""

import asyncio

from langgraph.runtime import Runtime
from langgraph.types import Command

from teamgraph.nodes import background
from teamgraph.nodes.replies import accepted_calls
from teamgraph.nodes.results import results_step
from teamgraph.nodes.role import Role
from teamgraph.nodes.scope import Scope, pause, unpack
from teamgraph.nodes.tasks import side_by_side
from teamgraph.nodes.tool_call import ToolRun
from teamgraph.state.records import Entry
from teamgraph.state.schema import Values


async def tool_step(role: Role, values: Values, runtime: Runtime[Scope]) -> Command[str]:
    scope, step, _ = unpack(runtime)
    log, limits = values["messages"], role.limits(scope.run.limits)
    accepted = accepted_calls(log[-1])
    entries = [
        scope.entry(call, role.name, tool, args, step, len(log), index)
        for index, call, tool, args in accepted
        if tool in role.tools or role.runs_in_background(tool)
    ]
    background.revive(scope, role)
    for entry in entries:
        if entry.tool in role.starters:
            background.start(scope, role, entry, values)
    slots = asyncio.Semaphore(limits.concurrency)

    async def advance(entry: Entry) -> None:
        async with slots:
            if entry.tool in role.tools:
                await ToolRun(scope, role.tools[entry.tool], values, limits).advance(entry)
            elif entry.tool not in role.starters:
                await background.settle(scope, entry)

    await side_by_side(map(advance, entries))
    if any(scope.run.journal[entry.id].state != "done" for entry in entries):
        pause()
    if any(tool in role.workers for _, _, tool, _ in accepted):
        return Command(goto=f"{role.name}.results")
    return await results_step(role, values, runtime)
