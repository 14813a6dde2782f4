"""Reads from the log whether a turn is getting anywhere. It keeps no state, so a resume changes nothing."""

import json
from collections import Counter
from collections.abc import Sequence
from itertools import takewhile
from typing import NamedTuple

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolMessage

from teamgraph.nodes.replies import accepted_calls, refusals

WARN_AT = 3
STOP_AT = 4
STOP_ERRORS_AT = 6
WARNING = (
    "\n\nWarning: you are repeating this call and getting the same result. "
    "Do something else or give your answer now, or the run will be stopped."
)


class Repeats(NamedTuple):
    level: int
    """To compare with WARN_AT and STOP_AT."""
    times: int
    tool: str


def is_request(message: BaseMessage) -> bool:
    """Whether it begins a turn: a message from the user, or a task."""
    return isinstance(message, HumanMessage) and not message.response_metadata.get("note")


def current_turn(log: Sequence[BaseMessage]) -> list[BaseMessage]:
    """What has happened since the user's message, or since the task was given."""
    since = takewhile(lambda message: not is_request(message), reversed(log))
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


def repeats(turn: Sequence[BaseMessage]) -> Repeats:
    """How often the most repeated call of the last reply has had the same result, with nothing new in between."""
    results = {message.tool_call_id: message for message in turn if isinstance(message, ToolMessage)}
    totals: Counter[tuple[str | None, str, str, str]] = Counter()
    streaks: Counter[tuple[str | None, str, str, str]] = Counter()
    made = set()
    for reply in turn:
        if isinstance(reply, AIMessage):
            made = {
                (reply.name, tool, json.dumps(args, sort_keys=True, default=str), _result(results[call]))
                for _, call, tool, args in accepted_calls(reply)
            }
            if not made <= totals.keys():
                streaks.clear()
            streaks.update(made)
            totals.update(made)

    def level(call: tuple[str | None, str, str, str]) -> int:
        """The same error counts with other calls in between too, but stops the run later."""
        errors = totals[call] if call[3].startswith("Error") else 0
        return max(streaks[call], STOP_AT if errors >= STOP_ERRORS_AT else min(errors, WARN_AT))

    if not made:
        return Repeats(0, 0, "")
    worst = max(made, key=lambda call: (level(call), call[1]))
    return Repeats(level(worst), totals[worst], worst[1])


def warned(result: ToolMessage) -> ToolMessage:
    content = result.content
    longer = content + WARNING if isinstance(content, str) else [*content, {"type": "text", "text": WARNING}]
    return result.model_copy(update={"content": longer})


def _result(message: ToolMessage) -> str:
    if isinstance(message.content, str):
        return message.content.removesuffix(WARNING)
    return str([block for block in message.content if block != {"type": "text", "text": WARNING}])
