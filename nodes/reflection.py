"""Reflection: a model condenses memories into a few insights.

Each insight links to all that the model was shown. Links that it chose itself could miss a source, and forgetting
that source would then leave its content behind.
"""

import asyncio
import re
from collections.abc import Awaitable, Callable, Iterator

from langchain_core.messages import AIMessage, HumanMessage

from teamgraph.checkpoints.memories import MOST_CHARS, Memories
from teamgraph.nodes import prompts
from teamgraph.nodes.models import Model
from teamgraph.nodes.replies import is_cut
from teamgraph.state.errors import TeamError, explain
from teamgraph.state.memory import Recollection

MOST_INSIGHTS = 5
BATCH_CHARS = 12_000
INSTRUCTIONS = (
    f"Condense the memories that you are given into at most {MOST_INSIGHTS} insights: lasting facts and patterns that "
    "they support. Where they disagree, the later one is right. Write one insight a line, each worded to stand alone, "
    "and nothing else."
)


async def reflect(
    memories: Memories, notes: list[Recollection], ask: Callable[[HumanMessage], Awaitable[AIMessage]]
) -> list[Recollection]:
    stored: list[Recollection] = []
    for batch in _batches(notes):
        reply = await ask(HumanMessage("\n".join(map(listed, batch))))
        stored += await asyncio.to_thread(memories.condense, batch, _insights(reply))
    return stored


def listed(note: Recollection) -> str:
    return f"- {' '.join(note.text.split())}"


async def reflect_outside_a_run(memories: Memories, models: list[Model], seconds: float) -> list[Recollection]:
    async def ask(request: HumanMessage) -> AIMessage:
        for model in models:
            try:
                async with asyncio.timeout(seconds):
                    return await model.reply(
                        prompts.prompt(INSTRUCTIONS, [request], "", ""), [], model.output_cap, None
                    )
            except Exception as error:
                failure = error
        raise TeamError(f"Reflection failed: {explain(failure)}") from failure

    return await reflect(memories, await asyncio.to_thread(memories.uncondensed), ask)


def _batches(notes: list[Recollection]) -> Iterator[list[Recollection]]:
    """Small enough for any model's window. A note that is left alone waits for company."""
    batch: list[Recollection] = []
    for note in notes:
        if sum(len(one.text) for one in (*batch, note)) > BATCH_CHARS:
            yield batch
            batch = []
        batch.append(note)
    if len(batch) > 1:
        yield batch


def _insights(reply: AIMessage) -> list[str]:
    lines = reply.text.splitlines()
    if is_cut(reply) or reply.response_metadata.get("cut"):
        lines = lines[:-1]
    bare = (re.sub(r"^\s*([-*•]|\d+[.)])\s", "", line).strip() for line in lines)
    return [line for line in bare if 0 < len(line) <= MOST_CHARS and not line.endswith(":")][:MOST_INSIGHTS]
