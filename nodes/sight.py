"""Which part of the log an agent may see.

Each handoff decides, once and for good, what its receiver gets of the stretch of the log that it missed. That is a
*grant*: `[agent, end, shown, findable]`, the last two being lists of `[start, stop]` ranges of the log and
`[position, message]` substitutes. An agent sees its grants, and then all that came after them.
"""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile
from typing import Any, NamedTuple, TypeAlias

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolMessage, convert_to_messages

from teamgraph.nodes import prompts
from teamgraph.nodes.contracts import Handoff
from teamgraph.nodes.names import made_usable
from teamgraph.nodes.progress import is_request
from teamgraph.state.schema import GRANTS, SUMMARIES

Placed: TypeAlias = list[tuple[int, BaseMessage]]
SHOWN, FINDABLE = 2, 3
TAKING_OVER = "You are taking over a conversation. Its earlier messages are not shown."
SUMMARY = "Here is a summary of the earlier conversation. search_log finds its exact words.\n\n"


class Summary(NamedTuple):
    covered: int = 0
    """How many of the messages seen it stands for."""
    text: str = ""
    errand: str = ""
    """The request in its own words, shown for as long as the turn that began at `turn_start` lasts."""
    turn_start: int = 0


@dataclass(frozen=True)
class Sight:
    agent: str
    values: Mapping[str, Any]
    inherited: Sequence[BaseMessage]
    """What came with the task, before its own log."""

    @cached_property
    def log(self) -> list[BaseMessage]:
        return [*self.inherited, *self.values["messages"]] if self.inherited else self.values["messages"]

    @cached_property
    def seen(self) -> list[BaseMessage]:
        """All that the agent may be shown, before compaction. It only ever grows."""
        return [message for _, message in self.placed(SHOWN)] if self.values.get(GRANTS) else self.log

    @property
    def findable(self) -> list[BaseMessage]:
        return [message for _, message in self.placed(FINDABLE)]

    @cached_property
    def summary_key(self) -> str:
        """Agents that see the whole log share one summary. Any other would learn from it what was hidden."""
        return "" if self._whole_prefix == len(self.log) == len(self.seen) else self.agent

    @cached_property
    def summary(self) -> Summary:
        summaries = {key: Summary(*stored) for key, stored in (self.values.get(SUMMARIES) or {}).items()}
        shared = summaries[""] if "" in summaries and summaries[""].covered <= self._whole_prefix else Summary()
        return summaries.get(self.agent, shared) if summaries and self.summary_key else shared

    @cached_property
    def turn_start(self) -> int:
        """Where in the log the current request is."""
        return next((index for index in reversed(range(len(self.log))) if is_request(self.log[index])), 0)

    @cached_property
    def messages(self) -> list[BaseMessage]:
        """What the agent is shown now."""
        notes, start = self.outline
        return [*notes, *self.seen[start:]]

    @cached_property
    def outline(self) -> tuple[list[BaseMessage], int]:
        """The notes that `messages` begins with, and where in `seen` it goes on."""
        covered, text, errand, turn_start = self.summary
        if not covered:
            return [] if isinstance(self.seen[0], HumanMessage) else [prompts.note(TAKING_OVER)], 0
        if errand and turn_start == self.turn_start:
            text += f"\n\nThe request that you are working on:\n{errand}"
        orphans = takewhile(lambda message: isinstance(message, ToolMessage), self.seen[covered:])
        results = [prompts.note(f"A result of {message.name}: {message.text}") for message in orphans]
        return [prompts.note(SUMMARY + text), *results], covered + len(results)

    @property
    def can_search(self) -> bool:
        return bool(self.summary[0]) or any(grant[FINDABLE] is not None for grant in self._grants)

    @property
    def granted_up_to(self) -> int:
        return int(self._grants[-1][1]) if self._grants else 0

    def placed(self, track: int) -> Placed:
        """Messages with their positions in the log."""
        found: Placed = []
        pieces = [piece for grant in self._grants for piece in grant[track] or grant[SHOWN]]
        for start, rest in [*pieces, (self.granted_up_to, len(self.log))]:
            found += enumerate(self.log[start:rest], start) if isinstance(rest, int) else [(start, rest)]
        return found

    @cached_property
    def _grants(self) -> list[list[Any]]:
        return [grant for grant in self.values.get(GRANTS) or () if grant[0] == self.agent]

    @cached_property
    def _whole_prefix(self) -> int:
        if self.seen is self.log:
            return len(self.log)
        pairs = zip(self.seen, self.log, strict=False)
        return next(
            (n for n, (seen, logged) in enumerate(pairs) if seen is not logged), min(len(self.seen), len(self.log))
        )


def grants(sender: Sight, receiver: str, edge: Handoff, call: str) -> list[list[Any]]:
    """The grants that a handoff makes. The sender's log must end with the results of the reply that holds it."""
    log, since = sender.log, Sight(receiver, sender.values, sender.inherited).granted_up_to
    shown, findable = ([pair for pair in sender.placed(track) if pair[0] >= since] for track in (SHOWN, FINDABLE))
    if edge.view:
        shown = [] if isinstance(edge.view, type) else _through(edge.view, shown, log)
    shown = _with_handoff(_repaired(shown), log, call)
    hidden = (edge.searchable or not edge.view) and findable != shown
    return [
        [sender.agent, len(log), [[sender.granted_up_to, len(log)]], None],
        [receiver, len(log), _pieces(shown, log), _pieces(findable, log) if hidden else None],
    ]


def _through(function: Any, placed: Placed, log: list[BaseMessage]) -> Placed:
    """The function gets copies, since it may edit them. Those that come back unchanged are stored as ranges."""
    copies = deepcopy([message for _, message in placed])
    origin = {id(copy): pair for copy, pair in zip(copies, placed, strict=True)}
    position, result = placed[0][0], []
    if (given := function(list(copies))) is None:
        raise TypeError(f"The view {function!r} must return messages or text, and returned None.")
    for message in [given] if isinstance(given, str | BaseMessage) else given:
        position, original = origin.get(id(message), (position, None))
        result.append((position, original if original is not None and message == original else _plain(message)))
    return result


def _plain(given: Any) -> BaseMessage:
    [message] = convert_to_messages([given])
    if isinstance(message, AIMessage):  # its provider's own blocks may hold what the function took out
        return AIMessage(
            "".join(message.text), tool_calls=message.tool_calls, name=message.name and made_usable(message.name)
        )
    if isinstance(message, HumanMessage | ToolMessage):
        return message.model_copy(update={"name": message.name and made_usable(message.name)})
    return prompts.note("".join(message.text))


def _repaired(placed: Placed) -> Placed:
    """A valid history: each call with one result right after it, and no empty turns."""
    results = {message.tool_call_id: (at, message) for at, message in placed if isinstance(message, ToolMessage)}
    repaired: Placed = []
    for position, message in placed:
        calls = message.tool_calls if isinstance(message, AIMessage) else []
        answered = [(call, results.pop(str(call["id"]))) for call in calls if call["id"] in results]
        kept = message
        if len(answered) < len(calls):
            kept = AIMessage("".join(message.text), tool_calls=[call for call, _ in answered], name=message.name)
        has_content = kept.text.strip() or (
            isinstance(kept, HumanMessage) and not isinstance(kept.content, str) and kept.content
        )
        if answered or (has_content and not isinstance(kept, ToolMessage)):
            repaired += [(position, kept), *(result for _, result in answered)]
    return repaired


def _with_handoff(placed: Placed, log: list[BaseMessage], call: str) -> Placed:
    """The view ends with the handoff's reply, whatever it was made of."""
    for _, message in reversed(placed):
        if not isinstance(message, ToolMessage):
            break
        if message.tool_call_id == call:
            return placed
    at, reply = next((n, log[n]) for n in reversed(range(len(log))) if not isinstance(log[n], ToolMessage))
    assert isinstance(reply, AIMessage)
    result = next((n, log[n]) for n in range(at, len(log)) if getattr(log[n], "tool_call_id", None) == call)
    alone = AIMessage("", tool_calls=[item for item in reply.tool_calls if item["id"] == call], name=reply.name)
    return [
        *_repaired([pair for pair in placed if getattr(pair[1], "tool_call_id", None) != call]),
        (at, alone),
        result,
    ]


def _pieces(placed: Placed, log: list[BaseMessage]) -> list[list[Any]]:
    pieces: list[list[Any]] = []
    for position, message in placed:
        if message is not log[position]:
            pieces.append([position, message])
        elif pieces and isinstance(pieces[-1][1], int) and pieces[-1][1] == position:
            pieces[-1][1] += 1
        else:
            pieces.append([position, position + 1])
    return pieces
