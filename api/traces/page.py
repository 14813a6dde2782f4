"""A trace as one HTML file, which may run its own script and load nothing."""

from base64 import b64encode
from collections import Counter, defaultdict
from collections.abc import Iterator
from datetime import datetime
from hashlib import sha256
from importlib.resources import files
from itertools import pairwise
from typing import Any

from markupsafe import Markup

from teamgraph.state.shape import Edge, Shape
from teamgraph.traces.cards import Card, Cards
from teamgraph.traces.data import Handoff, Task, Trace
from teamgraph.traces.drawing import Taken, draw
from teamgraph.traces.formats import TEMPLATES, duration, readable, tokens, tone
from teamgraph.traces.timeline import USER, Axis, LaneKey, ends, lane_of, lanes

SCRIPTS = "elements.js", "details.js", "timeline.js", "page.js"


def render(trace: Trace) -> str:
    style, script = _inlined("page.css"), _inlined(*SCRIPTS)
    policy = (
        f"default-src 'none'; script-src {_digest(script)}; style-src {_digest(style)}; img-src data:; "
        "base-uri 'none'; form-action 'none'"
    )
    graph = draw(trace.shape, _taken(trace, trace.shape)) if trace.shape else None
    return TEMPLATES.get_template("page.html").render(
        trace=trace, graph=graph, data=_Data(trace).whole(), policy=policy, style=style, script=script
    )


class _Data:
    """What the script reads. Cards name each other, and their lanes, by position."""

    def __init__(self, trace: Trace) -> None:
        self._trace, self._cards, self._axis, self._lanes = trace, Cards(trace), Axis(trace), lanes(trace)
        for artifact in trace.artifacts:
            self._lanes.setdefault((artifact.task, artifact.agent), 0)
        self._lane_numbers = {lane: n for n, lane in enumerate(self._lanes)}

    def whole(self) -> dict[str, Any]:
        trace, axis, pool = self._trace, self._axis, self._cards.pool
        entries = sorted(self._entries(), key=lambda entry: entry[1]["at"])
        entries += [
            (self._cards.finding(finding), {"id": f"finding-{n}", "agent": finding.agent})
            for n, finding in enumerate(trace.findings)
        ]
        positions = {place["id"]: n for n, (_, place) in enumerate(entries)}
        flagged = defaultdict(list)
        for n, finding in enumerate(trace.findings):
            for event in finding.events:
                flagged[event].append(f"finding-{n}")

        def plain(card: Card, place: dict[str, Any]) -> dict[str, Any]:
            named = card.links | {"Findings": flagged.get(place["id"], [])}
            links = {heading: [positions[to] for to in ids if to in positions] for heading, ids in named.items()}
            found = place | {
                "kind": card.kind,
                "title": readable(card.title),
                "summary": card.summary,
                "status": card.status and card.status.replace("_", " "),
                "tone": tone(card.status),
                "flagged": place["id"] in flagged or None,
                "facts": [(name, readable(value)) for name, value in card.facts.items() if value],
                "parts": [*filter(None, card.parts), *((name, "links", to) for name, to in links.items() if to)],
            }
            return {name: value for name, value in found.items() if value is not None}

        waits = [duration(after.at - before.at - before.seconds) for before, after in pairwise(axis.pieces)]
        return {
            "cards": [plain(*entry) for entry in entries],
            "lanes": [self._lane(*lane) for lane in self._lanes.items()],
            "axis": {
                "scale": axis.scale,
                "wait": axis.wait,
                "pieces": [piece._asdict() for piece in axis.pieces],
                "waits": [*waits, axis.tail] if axis.tail else waits,
            },
            "messages": pool.messages,
            "tools": pool.tools,
            "texts": list(pool.texts),
        }

    def _entries(self) -> Iterator[tuple[Card, dict[str, Any]]]:
        trace, cards = self._trace, self._cards
        for number, run in enumerate(trace.runs, 1):
            last = run.stretches[-1] if run.stretches else None
            end = self._axis.x(last.at.timestamp() + last.seconds) if last else 0
            yield cards.run(run, number), self._place(run.id, USER, run.at, run.seconds, end)
        end_of = ends(trace, self._axis)
        for event in trace.events:
            card = cards.event(event)
            seconds = 0 if card.status in ("running", "unfinished") else event.seconds
            place = self._place(event.id, lane_of(event), event.at, seconds, end_of[event.id])
            if isinstance(event, Handoff):
                place["to"] = self._lane_numbers[event.task, event.to]
            yield card, place
        for artifact in trace.artifacts:
            yield cards.artifact(artifact), self._place(artifact.ref, (artifact.task, artifact.agent), artifact.at)

    def _place(self, name: str, lane: LaneKey, at: datetime, seconds: float = 0, end: float = 0) -> dict[str, Any]:
        x = self._axis.x(at.timestamp())
        return {
            "id": name,
            "agent": lane[1] or None,
            "lane": self._lane_numbers[lane],
            "at": round(at.timestamp() * 1000, 3),
            "took": duration(seconds) if seconds else None,
            "x": round(x, 7),
            "end": round(max(x, end), 7),
        }

    def _lane(self, lane: LaneKey, depth: int) -> dict[str, Any]:
        task = self._trace.by_id.get(lane[0] or "")
        about = task.input if isinstance(task, Task) else ""
        return {"agent": lane[1], "depth": depth, "about": self._cards.pool.text(about)}


def _taken(trace: Trace, shape: Shape) -> Taken:
    kinds, edges = {node.name: node.kind for node in shape.nodes}, Counter[Edge]()
    for source, target, event in trace.path:
        if isinstance(trace.by_id[event], Handoff):
            edges[Edge(source, target, "handoff")] += 1
        else:
            edges[Edge(source, target, "part" if kinds.get(source) == "pattern" else "worker")] += 1
    members: dict[str, str] = {name: kinds.get(name, "") for edge in edges for name in edge[:2]}
    for name, (usage, *_) in trace.agents.items():
        spent = f"{tokens(usage.tokens, usage.estimated)} tokens" if usage.calls else None
        members[name] = spent or kinds.get(name, "")
    return Taken(members, edges)


def _inlined(*names: str) -> Markup:
    return Markup("\n".join((files(__package__) / "templates" / name).read_text("utf-8") for name in names))


def _digest(source: str) -> str:
    return f"'sha256-{b64encode(sha256(source.encode()).digest()).decode()}'"
