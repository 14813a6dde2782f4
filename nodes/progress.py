"""Reads from the log whether a turn is getting anywhere. It keeps no state, so a resume changes nothing."""

import json
from collections import Counter
from collections.abc import Sequence
from itertools import takewhile

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolMessage

from teamgraph.nodes.replies import calls_of, refusals

WARN_AT = 3
STOP_AT = 4
WARNING = (
    "\n\nWarning: you are repeating this call and getting the same result. "
    "Do something else or give your answer now, or the run will be stopped."
)


def current_turn(log: Sequence[BaseMessage]) -> list[BaseMessage]:
    """What has happened since the user's message, or since the task was given."""
    since = takewhile(lambda m: not isinstance(m, HumanMessage) or m.response_metadata.get("note"), reversed(log))
    return list(since)[::-1]


def attempts(turn: Sequence[BaseMessage]) -> list[str | None]:
    """For each reply so far: what was wrong with it, or None if any of its calls was accepted."""
    found: list[str | None] = []
    for message in turn:
        if isinstance(message, AIMessage) and message.tool_calls:
            refused = refusals(message)
            found.append(next(iter(refused.values())) if len(refused) == len(message.tool_calls) else None)
        elif message.response_metadata.get("mistake"):
            found.append(message.text)
    return found


def repeats(turn: Sequence[BaseMessage]) -> tuple[int, str]:
    """How often the most repeated call of the last reply has had the same result, with nothing new in between."""
    results = {message.tool_call_id: message for message in turn if isinstance(message, ToolMessage)}
    seen: set[tuple[str | None, str, str, str]] = set()
    counts: Counter[tuple[str | None, str, str, str]] = Counter()
    most = 0, ""
    for reply in turn:
        if not isinstance(reply, AIMessage):
            continue
        made = {
            (reply.name, tool, json.dumps(args, sort_keys=True, default=str), _result(results[call]))
            for call, tool, args in calls_of(reply)
            if call not in refusals(reply)
        }
        if not made <= seen:
            seen |= made
            counts.clear()
        counts.update(made)
        most = max(((counts[call], call[1]) for call in made), default=(0, ""))
    return most


def warned(result: ToolMessage) -> ToolMessage:
    content = result.content
    longer = content + WARNING if isinstance(content, str) else [*content, {"type": "text", "text": WARNING}]
    return result.model_copy(update={"content": longer})


def _result(message: ToolMessage) -> str:
    if isinstance(message.content, str):
        return message.content.removesuffix(WARNING)
    return str([block for block in message.content if block != {"type": "text", "text": WARNING}])
