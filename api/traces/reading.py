"""Reads a thread's trace from the database alone."""

import json
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

from teamgraph.checkpoints import SQLCheckpointer
from teamgraph.checkpoints.archive import Archive
from teamgraph.checkpoints.runs import RunRecord
from teamgraph.nodes.progress import is_request
from teamgraph.state.records import Usage
from teamgraph.state.shape import Edge, Node, Shape
from teamgraph.traces.data import Event, Stretch, Trace, TracedRun
from teamgraph.traces.events import Events
from teamgraph.traces.rebuilding import Rebuilder

COPIED = "The thread began as a fork or a copy. Its earlier model calls, handoffs and answers are in the original."
LOST_STEPS = "Some steps were deleted, or never saved, so some prompts or handoffs are shown without their messages."
LOST_MEMORIES = "Memories that have been changed or forgotten since are left out of the prompts that held them."


def read_trace(saver: SQLCheckpointer, thread: str) -> Trace:
    """The thread as it stands, also while it runs and after a crash. No team and none of its classes are needed."""
    return saver.database.read(lambda connection: _read(Archive(saver, connection, thread)))


def _read(archive: Archive) -> Trace:
    records = archive.runs()
    ledger = [line for record in records for line in record.ledger.values()]
    askers = {call["id"]: line for line in ledger if "reply" in line.detail for call in line.detail["reply"].tool_calls}
    rebuilder = Rebuilder(archive, askers)
    events = [Events(record, rebuilder, askers).all() for record in records]
    shape = next((record.detail["shape"] for record in reversed(records) if "shape" in record.detail), None)
    gaps = {
        COPIED: not records[0].detail.get("first"),
        LOST_STEPS: rebuilder.lost_steps,
        LOST_MEMORIES: rebuilder.lost_memories,
    }
    return Trace(
        thread=archive.thread,
        user=records[-1].user,
        runs=_runs(records, events, rebuilder.log(None)),
        events=tuple(event for part in events for event in part),
        messages=rebuilder.pool,
        artifacts=tuple(archive.artifacts()),
        shape=_shape(*json.loads(rebuilder.parts[shape])) if shape else None,
        usage=Usage.of(ledger),
        gaps=tuple(gap for gap, applies in gaps.items() if applies),
    )


def _runs(records: list[RunRecord], events: list[list[Event]], log: list[Any]) -> tuple[TracedRun, ...]:
    """Their inputs and outputs are in the log, which is read from its end backwards."""
    runs, end = [], len(log)
    for record, own in zip(reversed(records), reversed(events), strict=True):
        request, output = record.detail.get("input"), None
        if request is not None:  # it is kept until the graph first returns, and may have entered the log already
            start = _request_before(log, end)
            end = start if own and start is not None and log[start].content == request.content else end
        elif (start := _request_before(log, stop := record.detail.get("end", end))) is not None and stop <= end:
            request, output, end = log[start], log[stop - 1] if record.status == "done" else None, start
        stretches = tuple(_stretches(record, own))
        runs.append(
            TracedRun(
                id=record.id,
                input="".join(request.text) if request else "",
                at=stretches[0].at if stretches else datetime.fromtimestamp(record.started_at, UTC),
                status=record.status,
                reason=record.reason,
                output="".join(output.text) if output else None,
                seconds=sum(stretch.seconds for stretch in stretches),
                stretches=stretches,
                usage=Usage.of(record.ledger.values()),
            )
        )
    return tuple(reversed(runs))


def _request_before(log: list[Any], end: int) -> int | None:
    return next((index for index in reversed(range(min(end, len(log)))) if is_request(log[index])), None)


def _stretches(record: RunRecord, events: list[Event]) -> Iterator[Stretch]:
    """One that was never closed lasted, as far as is known, until the last thing that it did."""
    stored = record.detail.get("stretches", [])
    forked_at = datetime.fromtimestamp(record.started_at, UTC)
    if taken_over := [event for event in events if event.at < forked_at]:
        seconds = (min(max(event.end for event in taken_over), forked_at) - taken_over[0].at).total_seconds()
        yield Stretch(taken_over[0].at, seconds, "stopped", "before the fork")
    starts = [datetime.fromtimestamp(stretch[0], UTC) for stretch in stored]
    for number, (at, (_, *ending)) in enumerate(zip(starts, stored, strict=True), 1):
        if ending:
            yield Stretch(at, *ending)
            continue
        until = starts[number] if number < len(starts) else datetime.max.replace(tzinfo=UTC)
        moments = (moment for event in events for moment in (event.at, event.end) if moment < until)
        seconds = max((max(moments, default=at) - at).total_seconds(), 0)
        yield Stretch(at, seconds, "running" if number == len(starts) and record.status == "running" else "crashed")


def _shape(entry: str, nodes: list[Any], edges: list[Any]) -> Shape:
    members = (Node(name, kind, description, tuple(tools)) for name, kind, description, tools in nodes)
    return Shape(entry, tuple(members), tuple(Edge(*edge) for edge in edges))
