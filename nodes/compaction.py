"""Keeps a prompt inside the model's window. Older messages are summed up once; the log stays whole."""

from langchain_core.messages import BaseMessage, HumanMessage, ToolMessage

from teamgraph.nodes import prompts
from teamgraph.nodes.model_call import ModelCall
from teamgraph.nodes.progress import is_request
from teamgraph.nodes.role import Role
from teamgraph.nodes.scope import Scope
from teamgraph.nodes.sight import Sight
from teamgraph.state.events import Compacted
from teamgraph.state.schema import SUMMARIES, Values

# Shares of the window. The gap between the first two is why compaction is rare, and prompt caches keep hitting.
FULL = 0.7
KEPT = 0.25
READ_AT_ONCE = 0.5
SUMMARY = 0.1
LONGEST_SUMMARY = 4_000

INSTRUCTIONS = (
    "Summarise this conversation for the agent that must carry it on, in at most {words} words. Keep what the user "
    "wants, the facts found, names, numbers and artifact references, the actions taken and their outcomes, and what "
    "is still open. Reply with the summary alone."
)


async def compact(scope: Scope, role: Role, sight: Sight, node: str, window: int, keep: int) -> Values | None:
    """The update that sums up one more stretch, leaving `keep` tokens at the least. None if nothing can go."""
    (start, summary), seen = sight.summary, sight.seen
    if (end := _cut(seen, start, keep, window)) <= start:
        return None
    room = max(int(window * READ_AT_ONCE) * prompts.BYTES_PER_TOKEN - _size(summary), window // 2)
    longest, lines = room // 2, list[str]()
    for message in seen[start:end]:
        line = _shortened(prompts.transcript_line(message), longest)
        if (room := room - _size(line) - 1) < 0:
            break
        lines.append(line)

    tokens = min(int(window * SUMMARY), LONGEST_SUMMARY)
    transcript = HumanMessage("\n".join([f"Summary so far: {summary}", *lines] if summary else lines))
    call = ModelCall(
        scope, role, f"{node}/summary", INSTRUCTIONS.format(words=tokens // 2), [transcript], purpose="compaction"
    )
    text = (await call.reply()).text.strip() or summary or "(The model gave no summary.)"
    scope.run.emit(Compacted(role.name, scope.task, len(lines)))
    latest = [start + len(lines), _shortened(text, tokens * prompts.BYTES_PER_TOKEN)]
    return {SUMMARIES: (sight.values.get(SUMMARIES) or {}) | {sight.summary_key: latest}}


def _cut(seen: list[BaseMessage], start: int, keep: int, window: int) -> int:
    """Where the kept messages begin. The last reply and its results stay if they can, and the last request always."""
    cut, size = len(seen), 0
    for index in reversed(range(start, len(seen))):
        size += prompts.estimate([seen[index]], 0)
        if isinstance(seen[index], ToolMessage) or seen[index].response_metadata.get("note"):
            continue
        if cut == len(seen) and (is_request(seen[index]) or size <= window * READ_AT_ONCE):
            cut = index
        if size > keep:
            return cut
        cut = index
    return start if size <= keep else cut


def _shortened(text: str, size: int) -> str:
    data = text.encode(errors="replace")
    return text if len(data) <= size else f"{data[:size].decode(errors='ignore')} [...]"


def _size(text: str) -> int:
    return len(text.encode(errors="replace"))
