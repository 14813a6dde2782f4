"""A result too large for a prompt becomes an artifact, and the model gets a preview."""

import asyncio
from hashlib import sha256

from langchain_core.messages import ToolMessage

from teamgraph.checkpoints.shelf import MOST_BYTES
from teamgraph.nodes.scope import Scope
from teamgraph.nodes.sharing import Hand, provenance
from teamgraph.state.records import Entry
from teamgraph.state.shared import REFERENCE

PREVIEW_CHARS = 1_500


async def spilled(scope: Scope, entry: Entry, result: ToolMessage, most_chars: int) -> ToolMessage:
    if len(text := "".join(result.text)) <= most_chars:
        return result
    # Named by its content, so that a prompt is the same on every run, and nobody can guess the name.
    name = f"{entry.tool}-{sha256(text.encode(errors='replace')).hexdigest()[:10]}"
    calls, read = provenance(e for e in scope.run.inside(entry) if e.parent == entry.id) if entry.worker else ([], [])
    kept = text[: MOST_BYTES["artifact"] // 4]
    hand = Hand(scope, entry.worker or entry.agent, entry)
    await asyncio.wrap_future(hand.begin_put("artifact", name, kept, calls=[*calls, entry.id], artifacts=read))
    part = "all" if len(kept) == len(text) else f"the first {len(kept):,}"
    preview = (
        f"This result has {len(text):,} characters. read_artifact can search and read {part} of them as "
        f"{REFERENCE}{name}. It begins:\n{text[: min(PREVIEW_CHARS, most_chars // 2)]}"
    )
    files = (
        []
        if isinstance(result.content, str)
        else [b for b in result.content if isinstance(b, dict) and b["type"] != "text"]
    )
    return result.model_copy(update={"content": [{"type": "text", "text": preview}, *files] if files else preview})
