"""Writes and reads checkpoints and their tasks' writes."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from threading import Lock
from typing import Any, NamedTuple, TypeAlias, cast

from cachetools import LRUCache
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    EXCLUDED_METADATA_KEYS,
    WRITES_IDX_MAP,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
)
from langgraph.checkpoint.serde.types import ERROR, TASKS
from sqlalchemy import Connection, Row, bindparam, func, select

from teamgraph.checkpoints import engines
from teamgraph.checkpoints.codec import Codec
from teamgraph.checkpoints.columns import check_name, run_key
from teamgraph.checkpoints.database import Database, Transaction
from teamgraph.checkpoints.logs import LOG, Logs
from teamgraph.checkpoints.values import JOIN, Ref, Value, Values, length

AnyRow: TypeAlias = Row[*tuple[Any, ...]]

CACHE_BYTES = 64 * 2**20
CACHE_ENTRIES = 2_048
BRANCH = "branch:to:"
DELTAS = "counters_since_delta_snapshot"
"""The key in a checkpoint's metadata that names the delta channels."""


@dataclass(frozen=True, slots=True)
class Saved:
    """A checkpoint's row, with its values named but not loaded."""

    thread: str
    ns: str
    id: str
    parent: str | None
    generation: int
    body: dict[str, Any]
    metadata: dict[str, Any]
    refs: dict[str, Ref]

    @property
    def next(self) -> tuple[str, ...]:
        """The nodes that a `StateGraph` would run from here."""
        nodes = [name.removeprefix(BRANCH) for name in self.refs if name.startswith(BRANCH) or name == "__start__"]
        for name, ref in self.refs.items():
            if name.startswith(JOIN):
                _, awaited, node = name.split(":", 2)
                arrived = Codec().join(*ref)
                arrived = arrived[0] if isinstance(arrived, tuple) else arrived  # a deferred node's comes with a flag
                nodes += [node] if len("+".join(arrived)) == len(awaited) else []
        return tuple(sorted(set(nodes))) + (("Send",) if TASKS in self.refs and length(self.refs[TASKS]) else ())


@dataclass(frozen=True, slots=True)
class Head:
    """A checkpoint's values as bytes: what the next one is compared with."""

    id: str
    generation: int
    versions: ChannelVersions
    values: dict[str, Value]
    number: int
    has_deltas: bool


class Last(NamedTuple):
    """The step that a team's next run goes on from."""

    id: str
    number: int
    values: dict[str, Any]


class Steps:
    def __init__(self, database: Database) -> None:
        self.database, self.codec, self.values = database, database.codec, Values(database)
        self._heads: LRUCache[tuple[str, str], Head] = LRUCache(CACHE_BYTES, _footprint)
        self._heads_lock, self._logs = Lock(), Logs(self.codec)

        steps, writes, threads = database.tables.checkpoints, database.tables.writes, database.tables.threads
        self.insert = engines.upsert(database.engine, steps, replace=True)
        self._add_write = engines.upsert(database.engine, writes)
        self._replace_write = engines.upsert(database.engine, writes, replace=True, keep="path")
        self.rows = select(
            steps.c.thread, steps.c.ns, steps.c.id, steps.c.parent, threads.c.generation, steps.c.data
        ).join(threads, threads.c.thread == steps.c.thread)
        visible = self.rows.where(steps.c.thread == bindparam("thread"), steps.c.ns == bindparam("ns"), ~steps.c.hidden)
        own = writes.c.thread == steps.c.thread, writes.c.ns == steps.c.ns, writes.c.checkpoint == steps.c.id
        one = visible.add_columns(select(writes.c.idx).where(*own).limit(1).scalar_subquery().label("a_write"))
        self._latest = one.order_by(steps.c.id.desc()).limit(1)
        self._by_id = one.where(steps.c.id == bindparam("id"))
        self._by_ids = visible.where(steps.c.id.in_(bindparam("ids", expanding=True))).order_by(steps.c.id)
        # An imported task has a made-up path that keeps its place, and gets its real one as well when it resumes.
        first_path = func.min(writes.c.path).over(partition_by=[writes.c.checkpoint, writes.c.task])
        self.writes = (
            select(writes.c.checkpoint, writes.c.task, writes.c.channel, writes.c.data)
            .where(writes.c.thread == bindparam("thread"), writes.c.ns == bindparam("ns"))
            .where(writes.c.checkpoint.in_(bindparam("ids", expanding=True)))
            .order_by(first_path, writes.c.task, writes.c.idx)
        )

    def put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        changed: ChannelVersions,
        *,
        ours: bool = False,
    ) -> Callable[[Transaction], RunnableConfig]:
        """Encode now, before the caller can change anything, and return the work that stores the result.

        `ours` marks a team's graph, whose messages never change.
        """
        thread, ns, parent = locate(config)
        live, versions = dict(checkpoint["channel_values"]), dict(checkpoint["channel_versions"])
        encoded = {
            name: self.codec.split(live[name], name) for name in changed if name in live and not (ours and name == LOG)
        }
        if ours and LOG in changed:
            head = self._cached(thread, ns)
            logged = head.values.get(LOG) if head and head.id == parent else None
            encoded[LOG] = self._logs.split(live[LOG], logged.items if logged else [])
        metadata = _with_labels(metadata, config)
        body = {key: value for key, value in checkpoint.items() if key not in ("id", "channel_values")}
        front = self.codec.dumps(body, "checkpoint") + self.codec.dumps(metadata, "metadata")
        row = {"thread": thread, "ns": ns, "id": checkpoint["id"], "parent": parent, "hidden": False}
        row["run"] = run_key(metadata.get("run_id"))

        def store(transaction: Transaction) -> RunnableConfig:
            before = self._parent(transaction, thread, ns, parent)
            values = {}
            for name in versions | live:
                old = before.values.get(name) if before else None
                if before and old and name not in changed and before.versions.get(name) == versions.get(name):
                    values[name] = old
                elif name in live:
                    shape, items = encoded.get(name) or self.codec.split(live[name], name)
                    values[name] = self.values.store(transaction, thread, name, shape, items, old)
            transaction.add(self.insert, row | {"data": self.row_data(front, values)})
            generation = transaction.threads[thread].generation
            head = Head(checkpoint["id"], generation, versions, values, metadata.get("step", 0), DELTAS in metadata)
            transaction.heads[thread, ns] = head
            transaction.after_commit[self, thread, ns] = lambda: self._remember(thread, ns, head)
            return address(thread, ns, checkpoint["id"])

        return store

    def row_data(self, front: bytes, values: dict[str, Value]) -> bytes:
        """Three MessagePack values: the body and the metadata, which are `front`, and the refs."""
        return front + self.codec.dumps({name: value.ref for name, value in values.items()}, "checkpoint")

    def put_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task: str, path: str
    ) -> Callable[[Transaction], None]:
        thread, ns, checkpoint = locate(config)
        place = {"thread": thread, "ns": ns, "checkpoint": checkpoint, "task": task, "path": path}
        rows = []
        for index, (channel, value) in enumerate(writes):
            is_exception = channel == ERROR and isinstance(value, BaseException)
            data = self.codec.dumps(repr(value) if is_exception else value, channel)
            statement = self._replace_write if channel in WRITES_IDX_MAP else self._add_write
            rows.append(
                (statement, place | {"idx": WRITES_IDX_MAP.get(channel, index), "channel": channel, "data": data})
            )

        def store(transaction: Transaction) -> None:
            for statement, row in rows:
                transaction.add(statement, row)

        return store

    def checkpoint_follows(self, config: RunnableConfig, writes: Sequence[tuple[str, Any]]) -> bool:
        """Whether LangGraph is likely to save the next checkpoint without waiting for these writes."""
        head = self._cached(*locate(config)[:2])
        return bool(head and not head.has_deltas) and not any(channel in WRITES_IDX_MAP for channel, _ in writes)

    def find(self, connection: Connection, thread: str, ns: str = "", checkpoint: str | None = None) -> Saved | None:
        """That checkpoint's row, or the latest."""
        row = self._row(connection, thread, ns, checkpoint)
        return self.parse(row) if row else None

    def find_many(self, connection: Connection, thread: str, ns: str, ids: list[str]) -> list[Saved]:
        """Those checkpoints' rows, oldest first."""
        return [
            self.parse(row) for row in connection.execute(self._by_ids, {"thread": thread, "ns": ns, "ids": ids}).all()
        ]

    def parse(self, row: AnyRow) -> Saved:
        body, metadata, refs = self.codec.loads_all(row.data)
        return Saved(row.thread, row.ns, row.id, row.parent, row.generation, body, metadata, refs)

    def get(self, connection: Connection, config: RunnableConfig, *, ours: bool = False) -> CheckpointTuple | None:
        if (row := self._row(connection, *locate(config))) is None:
            return None
        head = self._head(connection, saved := self.parse(row))
        self._remember(saved.thread, saved.ns, head)
        writes = () if row.a_write is None else self.writes_of(connection, [saved])[saved.id]
        return self.decode(saved, head.values, writes, ours=ours)

    def fetch(self, config: RunnableConfig, *, ours: bool = False) -> CheckpointTuple | None:
        """`get`, in one statement for a new thread and for one that this process has just run to its end."""
        thread, ns, checkpoint = locate(config)
        if (row := self.database.glance(lambda connection: self._row(connection, thread, ns, checkpoint))) is None:
            return None
        if row.a_write is None and (head := self._cached(thread, ns)):
            saved = self.parse(row)
            if saved.refs == {name: value.ref for name, value in head.values.items()}:
                return self.decode(saved, head.values, (), ours=ours)
        return self.database.read(lambda connection: self.get(connection, config, ours=ours))

    def remembered(self, thread: str, checkpoint: str) -> Last | None:
        """That top-level step with no read, if it is the last that this process has stored or loaded."""
        if (head := self._cached(thread, "")) is None or head.id != checkpoint:
            return None
        return Last(head.id, head.number, self._decoded(thread, head.values, share_log=True))

    def writes_of(self, connection: Connection, steps: list[Saved]) -> dict[str, list[AnyRow]]:
        """The write rows of checkpoints that share a namespace, by checkpoint."""
        grouped = defaultdict(list)
        where = {"thread": steps[0].thread, "ns": steps[0].ns, "ids": [saved.id for saved in steps]}
        for row in connection.execute(self.writes, where).all():
            grouped[row[0]].append(row)
        return grouped

    def decode(
        self, saved: Saved, values: dict[str, Value], writes: Iterable[AnyRow], *, ours: bool = False
    ) -> CheckpointTuple:
        """Every call makes new objects, so a caller may change them; but not, with `ours`, the messages."""
        decoded = self._decoded(saved.thread, values, share_log=ours and not saved.ns)
        versions = dict(saved.body["channel_versions"])  # LangGraph changes this one in place, and a head keeps it
        return CheckpointTuple(
            config=address(saved.thread, saved.ns, saved.id),
            checkpoint=cast(
                Checkpoint, saved.body | {"id": saved.id, "channel_values": decoded, "channel_versions": versions}
            ),
            metadata=cast(CheckpointMetadata, saved.metadata),
            parent_config=address(saved.thread, saved.ns, saved.parent) if saved.parent else None,
            pending_writes=[(task, channel, self.codec.loads(data)) for _, task, channel, data in writes],
        )

    def _decoded(self, thread: str, values: dict[str, Value], *, share_log: bool) -> dict[str, Any]:
        return {
            name: self._logs.join(thread, value.items)
            if share_log and name == LOG
            else self.codec.join(value.shape, value.items)
            for name, value in values.items()
        }

    def _row(self, connection: Connection, thread: str, ns: str, checkpoint: str | None) -> AnyRow | None:
        statement = self._by_id if checkpoint else self._latest
        return connection.execute(statement, {"thread": thread, "ns": ns, "id": checkpoint}).first()

    def _head(self, connection: Connection, saved: Saved) -> Head:
        cached, load = self._cached(saved.thread, saved.ns), self.values.reader(connection, saved.thread)
        values = {}
        for name, ref in saved.refs.items():
            known = cached.values.get(name) if cached else None
            values[name] = known if known and known.ref == ref else load(ref)
        versions, metadata = saved.body["channel_versions"], saved.metadata
        return Head(saved.id, saved.generation, versions, values, metadata.get("step", 0), DELTAS in metadata)

    def _parent(self, transaction: Transaction, thread: str, ns: str, parent: str | None) -> Head | None:
        if parent is None:
            return None
        head = transaction.heads.get((thread, ns)) or self._cached(thread, ns)
        if head and head.id == parent and head.generation == transaction.threads[thread].generation:
            return head
        saved = self.find(connection := transaction.flushed(), thread, ns, parent)
        return self._head(connection, saved) if saved else None

    def _cached(self, thread: str, ns: str) -> Head | None:
        with self._heads_lock:
            return self._heads.get((thread, ns))

    def _remember(self, thread: str, ns: str, head: Head) -> None:
        with self._heads_lock:
            if _footprint(head) <= CACHE_BYTES:
                self._heads[thread, ns] = head


def locate(config: RunnableConfig) -> tuple[str, str, str | None]:
    where = config["configurable"]
    return (
        check_name(str(where["thread_id"]), "A thread id"),
        where.get("checkpoint_ns") or "",
        where.get("checkpoint_id"),
    )


def address(thread: str, ns: str = "", checkpoint: str | None = None) -> RunnableConfig:
    return {"configurable": {"thread_id": thread, "checkpoint_ns": ns, "checkpoint_id": checkpoint}}


def _with_labels(metadata: CheckpointMetadata, config: RunnableConfig) -> CheckpointMetadata:
    """Add the config's `metadata`. Unlike LangGraph's savers, leave out `configurable`: people keep API keys there."""
    labels = {
        key: value
        for key, value in (config.get("metadata") or {}).items()
        if isinstance(value, str | int | float) and key not in EXCLUDED_METADATA_KEYS and not key.startswith("__")
    }
    return cast(CheckpointMetadata, labels | metadata)


def _footprint(head: Head) -> int:
    held = sum(value.size + 48 * len(value.items) for value in head.values.values())
    return max(held, CACHE_BYTES // CACHE_ENTRIES)
