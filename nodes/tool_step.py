"""The step that runs a reply's tool calls, side by side."""

import asyncio

from langgraph.runtime import Runtime
from langgraph.types import Command

from teamgraph.nodes.replies import calls_of, refusals
from teamgraph.nodes.results import results_step
from teamgraph.nodes.role import Role
from teamgraph.nodes.scope import Scope, pause, unpack
from teamgraph.nodes.tool_call import ToolRun
from teamgraph.state.schema import Values


async def tool_step(role: Role, values: Values, runtime: Runtime[Scope]) -> Command[str]:
    scope, step, _ = unpack(runtime)
    log, limits = values["messages"], role.limits(scope.run.limits)
    accepted = [(index, *call) for index, call in enumerate(calls_of(log[-1])) if call[0] not in refusals(log[-1])]
    entries = [
        scope.entry(call, role.name, tool, args, step, len(log), index)
        for index, call, tool, args in accepted
        if tool in role.tools
    ]
    slots = asyncio.Semaphore(limits.concurrency)

    async def advance(index: int) -> None:
        async with slots:
            await ToolRun(scope, role.tools[entries[index].tool], values, limits).advance(entries[index])

    # No call's failure cancels another, which would lose that one's outcome.
    for error in await asyncio.gather(*map(advance, range(len(entries))), return_exceptions=True):
        if error:
            raise error
    if any(scope.run.journal[entry.id].state != "done" for entry in entries):
        pause()
    if any(tool in role.workers for _, _, tool, _ in accepted):
        return Command(goto=f"{role.name}.results")
    return await results_step(role, values, runtime)
