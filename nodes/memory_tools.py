"""The tools of an agent with a memory. Each is safe to repeat, so a crash never leaves one for a person to settle."""

import time
from typing import Annotated, Any

from pydantic import Field

from teamgraph.checkpoints.memories import MOST_CHARS
from teamgraph.nodes.context import Context
from teamgraph.nodes.tools import Tool, tool
from teamgraph.state.errors import InvalidInput
from teamgraph.state.memory import Recollection
from teamgraph.state.records import Line

Text = Annotated[str, Field(max_length=MOST_CHARS)]
Importance = Annotated[int, Field(ge=1, le=10)]


@tool(idempotent=True)
def remember(ctx: Context, text: Text, importance: Importance = 5, core: bool = False) -> str:
    """Keep one fact for later, worded to stand alone. A core memory is always shown to you; there is room for few."""
    return f"Remembered as {ctx.memory.remember(text, importance=importance, core=core).id}."


@tool(idempotent=True)
def recall(ctx: Context, query: str, limit: Annotated[int, Field(ge=1, le=20)] = 5) -> str:
    """Search your memories, best first. An empty query gives the recent ones."""
    found = ctx.memory.recall(query, limit=limit)
    return "\n".join(f"{shown(memory)} ({memory.updated_at:%Y-%m-%d})" for memory in found) or "No memory matches."


@tool(idempotent=True)
def update_memory(
    ctx: Context, id: str, text: Text | None = None, importance: Importance | None = None, core: bool | None = None
) -> str:
    """Change a memory, or move it into or out of the core. A new text removes the insights drawn from the old."""
    return f"It now reads: {shown(ctx.memory.update(id, text, importance=importance, core=core))}"


@tool(idempotent=True)
async def forget(ctx: Context, id: str) -> str:
    """Delete a memory for good, with any insights drawn from it."""
    lease, receipt = ctx.memory.lease, f"forget-{ctx.idempotency_key}"
    assert lease
    if receipt not in lease.run.ledger:  # after a crash, this tells a memory that it deleted from one that never was
        if not await ctx.memory.aget(id):
            raise InvalidInput(f"No memory that can be changed here has the id {id!r:.60}.")
        lease.log(Line(receipt, "forget", ctx.agent, time.time(), detail={"memory": id}))
    await ctx.memory.aforget(id)
    return "Forgotten, with any insights drawn from it."


TOOLS: tuple[Tool[..., Any], ...] = remember, recall, update_memory, forget


def shown(memory: Recollection) -> str:
    """On one line, so that no memory can pass for two, or for the end of the list."""
    kind = ", read-only" if not (memory.user or memory.thread) else ", insight" if memory.sources else ""
    return f"[{memory.id}{kind}] {' '.join(memory.text.split())}"
