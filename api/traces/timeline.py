"""Where events lie on the timeline: along an axis that shortens the waits, and in a lane for each agent and task."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple, TypeAlias

from teamgraph.traces.data import Event, Handoff, ModelCall, Pause, Task, ToolCall, Trace

LaneKey: TypeAlias = tuple[str | None, str]
"""A task and an agent."""
USER: LaneKey = (None, "")
WAIT, ALL_WAITS = 0.1, 0.2
"""The widths of one wait and of all together, as shares of the working time."""
MOMENT = 0.001


class Piece(NamedTuple):
    """A time of unbroken work."""

    at: float
    seconds: float
    worked: float
    """The seconds of work before it."""
    x: float


class Axis:
    """Maps times to the range from 0 to 1."""

    def __init__(self, trace: Trace) -> None:
        spans = [(part.at.timestamp(), part.seconds) for run in trace.runs for part in run.stretches]
        spans += [(run.at.timestamp(), 0) for run in trace.runs]
        spans += [(e.at.timestamp(), 0 if isinstance(e, Pause | Task) else e.seconds) for e in trace.events]
        busy: list[list[float]] = []
        for at, seconds in sorted(spans) or [(0, 0)]:
            if busy and at <= busy[-1][1] + MOMENT:
                busy[-1][1] = max(busy[-1][1], at + seconds)
            else:
                busy.append([at, at + max(seconds, MOMENT)])

        waiting = any(pause.status == "waiting" for pause in trace.of(Pause))
        self.tail = "running" if trace.status == "running" else "waiting" if waiting else None
        """What goes on beyond the last event, and gets the room of a wait."""
        work, waits = sum(end - at for at, end in busy), len(busy) - 1 + bool(self.tail)
        wait = work * min(WAIT, ALL_WAITS / max(waits, 1))
        self.scale = 1 / (work + wait * waits)
        """The width of a second of work."""
        self.wait = wait * self.scale
        self.pieces: list[Piece] = []
        worked = 0.0
        for n, (at, end) in enumerate(busy):
            self.pieces.append(Piece(at, end - at, worked, worked * self.scale + n * self.wait))
            worked += end - at

    def piece(self, time: float) -> Piece:
        return self.pieces[max(bisect_right(self.pieces, time, key=lambda piece: piece.at) - 1, 0)]

    def x(self, time: float) -> float:
        """A time within a wait, such as that of an answer, lies at the end of the wait."""
        piece = self.piece(time)
        within = min(max(time - piece.at, 0), piece.seconds)
        return min(piece.x + within * self.scale + self.wait * (time > piece.at + piece.seconds + MOMENT), 1)


def lane_of(event: Event) -> LaneKey:
    return event.id if isinstance(event, Task) else event.task, event.agent


def lanes(trace: Trace) -> dict[LaneKey, int]:
    """The lanes from the top down, each with its depth. A task's are beneath that of its caller."""
    agents: dict[str | None, dict[str, None]] = defaultdict(dict)
    tasks: dict[LaneKey, list[str]] = defaultdict(list)
    for event in trace.events:
        task, agent = lane_of(event)
        agents[task][agent] = None
        if isinstance(event, Handoff):
            agents[task][event.to] = None
        elif isinstance(event, Task):
            agents[event.task][event.caller] = None
            tasks[event.task, event.caller].append(event.id)

    def within(task: str | None, depth: int) -> Iterator[tuple[LaneKey, int]]:
        for agent in agents.pop(task, ()):
            yield (task, agent), depth
            for inner in tasks[task, agent]:
                yield from within(inner, depth + 1)

    found = {USER: 0} | dict(within(None, 0))
    while agents:  # tasks that began before what is stored
        found.update(within(next(iter(agents)), 1))
    return found


def ends(trace: Trace, axis: Axis) -> dict[str, float]:
    """Where each event ends. A task spans all that is within it."""
    found: dict[str, float] = {}
    for event in reversed(trace.events):
        found[event.id] = end = max(_end(event, axis), found.get(event.id, 0))
        if event.task:
            found[event.task] = max(end, found.get(event.task, 0))
    return found


def _end(event: Event, axis: Axis) -> float:
    match event:
        case (
            ModelCall(status="running") | ToolCall(status="running") | Task(status="running") | Pause(status="waiting")
        ):
            return 1
        case ModelCall(status="lost"):
            piece = axis.piece(event.at.timestamp())
            return axis.x(piece.at + piece.seconds)
    return axis.x(event.end.timestamp())
