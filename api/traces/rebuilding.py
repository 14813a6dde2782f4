"""Rebuilds prompts, and what crossed handoffs, from the references that `nodes/recording.py` has stored.

A *span* is a list of messages with a range of it. Each list enters the pool once for each way in which it was shown,
so that a prompt is a few ranges however long the thread is.
"""

import json
from bisect import bisect_left
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache
from operator import is_
from typing import Any, TypeAlias

from langchain_core.messages import BaseMessage, ChatMessage, HumanMessage

from teamgraph.checkpoints.archive import Archive
from teamgraph.checkpoints.scopes import Owner
from teamgraph.nodes import prompts
from teamgraph.nodes.sight import SHOWN
from teamgraph.state.records import Line, Place, checksum
from teamgraph.state.schema import GRANTS
from teamgraph.traces.data import Message, Messages, Request, ToolSpec

Spans: TypeAlias = list[tuple[list[BaseMessage], range]]

ROLES: dict[str, Any] = {"system": "system", "ai": "assistant", "tool": "tool"}
GONE: list[BaseMessage] = [
    ChatMessage(content="These messages are not stored: their steps were deleted, or never saved.", role="gone")
]
FORGOTTEN = "(a memory that has since been changed or forgotten)"


class _Gone(Exception):
    """A log no longer reaches a place."""


@dataclass
class _Granted:
    """All that handoffs have given one agent in one conversation."""

    messages: list[BaseMessage] = field(default_factory=list)
    marks: list[tuple[int, int, int]] = field(default_factory=lambda: [(-1, 0, 0)])
    """After each grant: its place among the grants, how far it covers the log, and how many messages there were."""

    def before(self, grant: int) -> tuple[int, int]:
        return self.marks[bisect_left(self.marks, (grant,)) - 1][1:]


class Rebuilder:
    def __init__(self, archive: Archive, askers: dict[str, Line]) -> None:
        self.parts, self._askers, self._values = archive.parts(), askers, archive.latest("messages", GRANTS)
        self.pool: list[Message] = []
        self.lost_steps = False
        self.lost_memories: set[str] = set()
        """The digests of the parts that quote a memory which is gone."""
        self._memories, self.tools, self._part = cache(archive.memories), cache(self._tools), cache(self._one)
        self._system, self._inherited = cache(self._instructions), cache(self._handed_down)
        self._converted: dict[int, tuple[BaseMessage, Message]] = {}
        self._offsets: dict[tuple[int, str, str], int] = {}
        self._granted: dict[tuple[str | None, str], _Granted] = {}
        self._handed_off: dict[tuple[str | None, str], int] = {}
        self._requests = {
            call["id"]: (task, position)
            for task in self._values
            for position, message in enumerate(self.log(task))
            for call in getattr(message, "tool_calls", ())
        }

    def log(self, task: str | None) -> list[Any]:
        return self._values.get(task, {}).get("messages") or []

    def reply_with(self, call: str) -> Any:
        """The logged message that asks for a call, if there is one."""
        task, position = self._requests.get(call, (None, -1))
        return self.log(task)[position] if position >= 0 else None

    def prompt(self, line: Line) -> Messages:
        refs = line.detail["prompt"]
        system = self._system(refs["system"])
        spans = [*_whole(system), *self._or_gone(line), *self._parts(refs.get("after", ()))]
        return self._pooled(spans, line.agent, line.detail["model"])

    def handoff(self, line: Line) -> tuple[Messages, Messages]:
        """What crossed, and what was left out. Call this for a conversation's handoffs in order."""
        task, to, place = line.parent, line.detail["to"], Place(*line.detail["place"])
        try:
            log = self._log_at(task, place)
        except _Gone:
            return self._pooled(_whole(GONE)), Messages()
        self._handed_off[task, line.agent] = _length(log)
        if not line.detail["granted"]:
            return self._pooled(_cut(log, self._handed_off.get((task, to), 0))), Messages()
        granted, own = self._granted_to(task, to, place), place.grants + 1  # the sender's grant comes first
        (since, start), (_, stop) = granted.before(own), granted.before(own + 1)
        crossed = granted.messages[start:stop]
        same, pieces = {id(message) for message in crossed}, self._values[task][GRANTS][own][SHOWN]
        copies = {position: self.message(piece) for position, piece in pieces if not isinstance(piece, int)}
        left_out = [
            (source, range(index, index + 1))
            for position, (source, index) in enumerate(_each(_cut(log, since)), since)
            if id(source[index]) not in same and self.message(source[index]) != copies.get(position)
        ]
        return self._pooled([(granted.messages, range(start, stop))]), self._pooled(left_out)

    def message(self, raw: Any) -> Message:
        if id(raw) not in self._converted:
            self._converted[id(raw)] = (
                raw,
                Message(  # with `raw`, so that its id is not used again
                    role="gone" if raw is GONE[0] else ROLES.get(raw.type, "user"),
                    text=raw.content if type(raw.content) is str else "".join(raw.text),
                    name=raw.name,
                    calls=tuple(Request(c["id"], c["name"], c["args"]) for c in raw.tool_calls)
                    if raw.type == "ai"
                    else (),
                    answers=raw.tool_call_id if raw.type == "tool" else None,
                    blocks=() if isinstance(raw.content, str) else tuple(raw.content),
                    note=bool(raw.response_metadata.get("note")),
                ),
            )
        return self._converted[id(raw)][1]

    def _or_gone(self, line: Line) -> Spans:
        try:
            return self._sight(line)
        except _Gone:
            return _whole(GONE)

    def _sight(self, line: Line) -> Spans:
        """What `Sight.messages` was for a call."""
        if "place" not in (refs := line.detail["prompt"]):
            return []
        seen = self._log_at(line.parent, place := Place(*refs["place"]))
        if place.grants:
            granted = self._granted_to(line.parent, line.agent, place)
            covered, count = granted.before(place.grants)
            seen = [(granted.messages, range(count)), *_cut(seen, covered)]
        return [*self._parts(refs.get("before", ())), *_cut(seen, refs.get("start", 0))]

    def _log_at(self, task: str | None, place: Place) -> Spans:
        log = self.log(task)
        if len(log) < place.length or checksum(self.message(log[place.length - 1]).text) != place.last:
            self.lost_steps = True
            raise _Gone
        return [*self._inherited_at(place), (log, range(place.length))]

    def _inherited_at(self, place: Place) -> Spans:
        if isinstance(place.inherited, list):
            return self._inherited(*place.inherited)
        return self._parts(self.parts[place.inherited]) if place.inherited else []

    def _handed_down(self, call: str) -> Spans:
        """What the supervisor saw, and the news that entered its log with the reply that delegated."""
        if call not in self._requests:
            self.lost_steps = True
            raise _Gone
        asker, (task, position) = self._askers[call], self._requests[call]
        return [*self._sight(asker), (self.log(task), range(Place(*asker.detail["prompt"]["place"]).length, position))]

    def _granted_to(self, task: str | None, agent: str, place: Place) -> _Granted:
        if (task, agent) not in self._granted:
            granted = self._granted[task, agent] = _Granted()
            log = [source[index] for source, index in _each(self._inherited_at(place))] + self.log(task)
            for number, grant in enumerate(self._values[task].get(GRANTS, ())):
                if grant[0] == agent:
                    for start, rest in grant[SHOWN]:
                        granted.messages += log[start:rest] if isinstance(rest, int) else [rest]
                    granted.marks.append((number, grant[1], len(granted.messages)))
        return self._granted[task, agent]

    def _pooled(self, spans: Spans, agent: str = "", model: str = "") -> Messages:
        ranges: list[range] = []
        for source, part in spans:
            if part:
                start = self._offset(source, agent, model) + part.start
                joined = ranges.pop().start if ranges and ranges[-1].stop == start else start
                ranges.append(range(joined, start + len(part)))
        return Messages(self.pool, tuple(ranges))

    def _offset(self, source: list[BaseMessage], agent: str, model: str) -> int:
        """Where the list begins in the pool, as that agent's model is sent it or, with no agent, as it is logged."""
        if (key := (id(source), agent, model)) not in self._offsets:
            shown = prompts.shown(source, agent, model) if agent else source
            if agent and all(map(is_, shown, source)):
                self._offsets[key] = self._offset(source, "", "")
            else:
                self._offsets[key] = len(self.pool)
                self.pool += map(self.message, shown)
        return self._offsets[key]

    def _parts(self, digests: Iterable[str]) -> Spans:
        return [(self._part(digest), range(1)) for digest in digests]

    def _one(self, digest: str) -> list[BaseMessage]:
        return [part if isinstance(part := self.parts[digest], BaseMessage) else HumanMessage(self.text(digest))]

    def _instructions(self, digest: str) -> list[BaseMessage]:
        return prompts.system(self.text(digest))

    def text(self, digest: str) -> str:
        def quote(prefix: str, owner: list[Any], memory: str, was: int) -> str:
            for text in self._memories(Owner(*owner), memory):
                if checksum(said := " ".join(text.split())) == was:
                    return prefix + said
            self.lost_memories.add(digest)
            return prefix + FORGOTTEN

        if isinstance(part := self.parts[digest], str):
            return part
        return "\n".join(line if isinstance(line, str) else quote(*line) for line in part)

    def _tools(self, digest: str | None) -> tuple[ToolSpec, ...]:
        specs = [json.loads(text)["function"] for text in self.parts[digest]] if digest else []
        return tuple(ToolSpec(spec["name"], spec.get("description", ""), spec.get("parameters", {})) for spec in specs)


def _whole(source: list[BaseMessage]) -> Spans:
    return [(source, range(len(source)))]


def _length(spans: Spans) -> int:
    return sum(len(part) for _, part in spans)


def _each(spans: Spans) -> Iterable[tuple[list[BaseMessage], int]]:
    return ((source, index) for source, part in spans for index in part)


def _cut(spans: Spans, start: int) -> Spans:
    """Without the first so many messages."""
    kept = []
    for source, part in spans:
        kept.append((source, part[start:]))
        start = max(start - len(part), 0)
    return kept
