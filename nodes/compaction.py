"""Keeps a prompt inside the model's window. Older messages are summed up once; the log stays whole."""

from langchain_core.messages import BaseMessage, HumanMessage, ToolMessage

from teamgraph.nodes import prompts
from teamgraph.nodes.model_call import ModelCall
from teamgraph.nodes.progress import is_request
from teamgraph.nodes.sight import Sight, Summary
from teamgraph.state.events import Compacted
from teamgraph.state.schema import SUMMARIES, Values

# Shares of the room: the window without the instructions and tools. The gap between the first two is why compaction
# is rare, and prompt caches keep hitting.
FULL = 0.7
KEPT = 0.25
LAST_REPLY = 0.4
SUMMARY = 0.1
PINNED = 0.15
LONGEST_SUMMARY = 4_000
LEAST_ROOM = 300

INSTRUCTIONS = (
    "Summarise this conversation for the agent that must carry it on, in at most {words} words. Keep what the user "
    "wants, the facts found, names, numbers and artifact references, the actions taken and their outcomes, and what "
    "is still open. Reply with the summary alone."
)


async def compact(call: ModelCall, sight: Sight, window: int, *, forced: bool) -> Values | None:
    """The update that sums up one more stretch of what `call` would send. None if that is not needed, or no help."""
    size = prompts.estimate(sight.messages)
    room, (start, summary), seen = window - (call.size - size), sight.summary[:2], sight.seen
    if room < LEAST_ROOM or not (forced or size > FULL * room):
        return None
    if (end := _cut(seen, start, min(KEPT * room, size / 3), LAST_REPLY * room)) <= start:
        return None
    left = max(window // 2 * prompts.BYTES_PER_TOKEN - prompts.size_of(summary), window // 2)
    longest, lines = left // 2, list[str]()
    for message in seen[start:end]:
        line = _shortened(prompts.transcript_line(message), longest)
        if (left := left - prompts.size_of(line) - 1) < 0:
            break
        lines.append(line)

    tokens, end = min(int(room * SUMMARY), LONGEST_SUMMARY), start + len(lines)
    transcript = HumanMessage("\n".join([f"Summary so far: {summary}", *lines] if summary else lines))
    instructions = INSTRUCTIONS.format(words=tokens // 2)
    reply = await ModelCall(
        call.scope, call.role, f"{call.node}/summary", instructions, [transcript], purpose="compaction"
    ).reply()
    call.scope.run.emit(Compacted(call.role.name, call.scope.task, len(lines)))
    text = _shortened(reply.text.strip() or summary or "(The model gave no summary.)", tokens * prompts.BYTES_PER_TOKEN)
    pinned = _shortened(_errand(sight, end), int(room * PINNED) * prompts.BYTES_PER_TOKEN)
    latest = Summary(end, text, pinned, sight.turn_start)
    return {SUMMARIES: (sight.values.get(SUMMARIES) or {}) | {sight.summary_key: list(latest)}}


def _errand(sight: Sight, end: int) -> str:
    """What the agent is working on, as far as it is among the messages summed up: the request, and its handoff."""
    request, summed_up = sight.log[sight.turn_start], sight.seen[:end]
    shown = [message for message in summed_up if is_request(message)][-1:]
    parts: list[str] = [
        message.text for message in shown if message is request or (message.id and message.id == request.id)
    ]
    handoffs = [
        call
        for message in sight.log[sight.turn_start :]
        for call in getattr(message, "tool_calls", ())
        if call["name"] == f"transfer_to_{sight.agent}" and call["args"]
    ]
    made = {call["id"]: call for message in summed_up for call in getattr(message, "tool_calls", ())}
    parts += [f"It was handed to you with: {made[call['id']]['args']}" for call in handoffs[-1:] if call["id"] in made]
    return "\n".join(parts)


def _cut(seen: list[BaseMessage], start: int, keep: float, last_reply: float) -> int:
    """Where the kept messages begin. The last reply and its results stay if they can, and the last request always."""
    cut, size = len(seen), 0
    for index in reversed(range(start, len(seen))):
        size += prompts.estimate([seen[index]])
        if isinstance(seen[index], ToolMessage) or seen[index].response_metadata.get("note"):
            continue
        if cut == len(seen) and (is_request(seen[index]) or size <= last_reply):
            cut = index
        if size > keep:
            return cut
        cut = index
    return start if size <= keep else cut


def _shortened(text: str, size: int) -> str:
    """Its beginning and its end, which is where a request's conditions tend to be."""
    if len(data := text.encode(errors="replace")) <= size:
        return text
    return f"{data[: size * 2 // 3].decode(errors='ignore')} [...] {data[-(size // 3) :].decode(errors='ignore')}"
