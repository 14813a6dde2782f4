"""Reads of many checkpoints at once: listings, and the ancestry that a `DeltaChannel` is rebuilt from."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import CheckpointTuple, DeltaChannelHistory
from sqlalchemy import Connection, select

from teamgraph.checkpoints.columns import run_key
from teamgraph.checkpoints.items import row_limit
from teamgraph.checkpoints.steps import Saved, Steps, locate
from teamgraph.checkpoints.values import length
from teamgraph.state.records import Step

PAGE = 128


def listing(
    steps: Steps,
    config: RunnableConfig | None,
    wanted: Mapping[str, Any],
    before: RunnableConfig | None,
    limit: int | None,
) -> Iterator[CheckpointTuple]:
    """Newest first. No transaction stays open while the caller holds the iterator."""
    table = steps.database.tables.checkpoints
    query = select(table.c.thread, table.c.ns, table.c.id).where(~table.c.hidden).order_by(table.c.id.desc())
    if config and "thread_id" in config.get("configurable", {}):
        thread, ns, checkpoint = locate(config)
        query = query.where(table.c.thread == thread)
        if config["configurable"].get("checkpoint_ns") is not None:
            query = query.where(table.c.ns == ns)
        if checkpoint:
            query = query.where(table.c.id == checkpoint)
    if before and (newest := before["configurable"].get("checkpoint_id")):
        query = query.where(table.c.id < newest)
    if wanted.get("run_id"):
        query = query.where(table.c.run == run_key(wanted["run_id"]))
    if limit is not None and not wanted:
        query = query.limit(row_limit(max(limit, 0)))
    keys = steps.database.read(lambda connection: connection.execute(query).all())

    def load(connection: Connection) -> list[tuple[Saved, Any, Any]]:
        groups = defaultdict(list)
        for thread, ns, checkpoint in page:
            groups[thread, ns].append(checkpoint)
        found = [
            saved
            for (thread, ns), ids in groups.items()
            for saved in steps.find_many(connection, thread, ns, ids)
            if all(saved.metadata.get(key) == value for key, value in wanted.items())  # it may be encrypted
        ]
        kept = defaultdict(list)
        for saved in sorted(found, key=lambda saved: saved.id)[-left:]:
            kept[saved.thread, saved.ns].append(saved)
        loaded = []
        for (thread, _), group in kept.items():
            value, writes = steps.values.reader(connection, thread), steps.writes_of(connection, group)
            loaded += [
                (saved, {name: value(ref) for name, ref in saved.refs.items()}, writes[saved.id]) for saved in group
            ]
        return sorted(loaded, key=lambda parts: parts[0].id, reverse=True)

    left = len(keys) if limit is None else limit
    for start in range(0, len(keys), PAGE):
        if left <= 0:
            return
        page = keys[start : start + PAGE]
        for parts in steps.database.read(load):
            left -= 1
            yield steps.decode(*parts)


def ancestors(steps: Steps, connection: Connection, start: Saved) -> Iterator[Saved]:
    """Parent first, hidden ones included, a page at a time."""
    table = steps.database.tables.checkpoints
    query = steps.rows.where(table.c.thread == start.thread, table.c.ns == start.ns).order_by(table.c.id.desc())
    page: dict[str, Any] = {}
    parent, seen = start.parent, {start.id}
    while parent and parent not in seen:
        seen.add(parent)
        if parent not in page:
            page = {row.id: row for row in connection.execute(query.where(table.c.id <= parent).limit(PAGE)).all()}
            if parent not in page:
                return
        saved = steps.parse(page[parent])
        yield saved
        parent = saved.parent


def delta_history(
    steps: Steps, connection: Connection, config: RunnableConfig, channels: Sequence[str]
) -> dict[str, DeltaChannelHistory]:
    histories: dict[str, DeltaChannelHistory] = {channel: {"writes": []} for channel in channels}
    if not channels or (start := steps.find(connection, *locate(config))) is None:
        return histories
    path: list[tuple[Saved, frozenset[str]]] = []
    unseeded, load = frozenset(channels), steps.values.reader(connection, start.thread)
    for saved in ancestors(steps, connection, start):
        path.append((saved, unseeded))
        if seeded := unseeded & saved.refs.keys():
            for channel in seeded:
                value = load(saved.refs[channel])
                histories[channel]["seed"] = steps.codec.join(value.shape, value.items)
            if not (unseeded := unseeded - seeded):
                break
    path.reverse()
    for first in range(0, len(path), 4 * PAGE):
        part = path[first : first + 4 * PAGE]
        writes = steps.writes_of(connection, [saved for saved, _ in part])
        for saved, needed in part:
            for _, task, channel, data in writes[saved.id]:
                if channel in needed:
                    histories[channel]["writes"].append((task, channel, steps.codec.loads(data)))
    return histories


def outline(steps: Steps, connection: Connection, thread: str) -> list[Step]:
    """The top-level steps, oldest first, without loading their values."""
    table = steps.database.tables.checkpoints
    query = steps.rows.where(table.c.thread == thread, table.c.ns == "", ~table.c.hidden).order_by(table.c.id)
    return [
        Step(
            id=saved.id,
            number=saved.metadata.get("step", 0),
            at=datetime.fromisoformat(saved.body["ts"]),
            run=saved.metadata.get("run_id"),
            messages=length(saved.refs["messages"]) if "messages" in saved.refs else 0,
            next=saved.next,
        )
        for saved in map(steps.parse, connection.execute(query).all())
    ]
