"""A thread's artifacts, blackboard, topics, plan and decisions. All are names whose versions are only ever added."""

import time
from collections.abc import Callable, Iterable
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from sqlalchemy import Connection, Row, Select, case, func, null, select, type_coerce

from teamgraph.checkpoints.database import Database, Transaction
from teamgraph.state.errors import InvalidInput, WriteConflict
from teamgraph.state.records import Entry
from teamgraph.state.shared import Artifact, Item, Kind

MOST_BYTES: dict[Kind, int] = {
    "artifact": 64 * 2**20,
    "board": 64 * 2**10,
    "topic": 4_000,
    "plan": 4_000,
    "decision": 1_000,
}


class Shelf:
    def __init__(self, database: Database) -> None:
        self.database, self.codec, self.table = database, database.codec, database.tables.shelf
        self._insert = self.table.insert()

    def append(
        self, thread: str, item: Item, op: str, step: str, expected: int | None
    ) -> Callable[[Transaction], Item]:
        """The work that adds the next version, unless `op` has done so already, as before a crash."""
        most = MOST_BYTES[item.kind]
        too_long = isinstance(item.value, str | bytes) and len(item.value) > most
        if too_long or len(value := self.codec.dumps(item.value, item.name)) > most + 5:
            raise InvalidInput(f"The {item.kind} {item.name!r} is over the limit of {most:,} bytes.")
        about = self.codec.dumps([item.agent, item.task, item.call, item.sources], item.name)
        row = {"thread": thread, "kind": item.kind, "name": item.name, "op": op, "step": step}

        def work(transaction: Transaction) -> Item:
            connection, versions = transaction.flushed(), self._versions(thread, item.kind, item.name, values=False)
            for repeat in connection.execute(
                self._versions(thread, item.kind, item.name).order_by(None).where(self.table.c.op == op)
            ).all():
                if repeat.value == value or expected is not None:  # a compare-and-set that has won is not made again
                    return self._item(repeat)
            latest = connection.execute(versions.limit(1)).first()
            if expected is not None and expected != (latest.version if latest else 0):
                current = self.get(connection, thread, item.kind, item.name)
                raise WriteConflict(item.name, current.value if current else None, current.version if current else 0)
            added = replace(item, version=latest.version + 1 if latest else 1, at=time.time())
            transaction.add(
                self._insert, row | {"version": added.version, "at": added.at, "value": value, "data": about}
            )
            return added

        return work

    def get(
        self, connection: Connection, thread: str, kind: Kind, name: str, version: int | None = None
    ) -> Item | None:
        query = self._versions(thread, kind, name)
        row = connection.execute((query.where(self.table.c.version == version) if version else query).limit(1)).first()
        return self._item(row) if row else None

    def last(self, connection: Connection, thread: str, kind: Kind, name: str, count: int | None) -> list[Item]:
        """The latest versions of a name, oldest first."""
        rows = connection.execute(self._versions(thread, kind, name).limit(count)).all()
        return [self._item(row) for row in reversed(rows)]

    def listing(self, connection: Connection, thread: str, kind: Kind) -> list[Item]:
        """Every version of every name, oldest first, without the values."""
        query = self._select(thread, kind, values=False).order_by(self.table.c.at, self.table.c.version)
        return [self._item(row) for row in connection.execute(query).all()]

    def artifacts(self, connection: Connection, thread: str, most_bytes: int) -> list[Artifact]:
        """Every version, oldest first, with its content unless that is larger."""
        c = self.table.c
        small = type_coerce(case((func.length(c.value) <= most_bytes, c.value)), c.value.type).label("value")
        columns: list[Any] = [c.kind, c.name, c.version, c.at, c.data, small]
        query = select(*columns).where(c.thread == thread, c.kind == "artifact")
        return [as_artifact(self._item(row)) for row in connection.execute(query.order_by(c.at, c.version)).all()]

    def entries(self, connection: Connection, thread: str, calls: Iterable[str]) -> dict[str, Entry]:
        """The journal's entries for the calls that an item rests on."""
        journal = self.database.tables.journal
        query = select(journal.c.id, journal.c.data).where(journal.c.thread == thread, journal.c.id.in_(list(calls)))
        return {call: Entry(**self.codec.loads(data)) for call, data in connection.execute(query).all()}

    def _select(self, thread: str, kind: Kind, *, values: bool) -> Select[Any]:
        c = self.table.c
        columns: list[Any] = [c.kind, c.name, c.version, c.at, c.data, c.value if values else null().label("value")]
        return select(*columns).where(c.thread == thread, c.kind == kind)

    def _versions(self, thread: str, kind: Kind, name: str, *, values: bool = True) -> Select[Any]:
        query = self._select(thread, kind, values=values).where(self.table.c.name == name)
        return query.order_by(self.table.c.version.desc())

    def _item(self, row: Row[Any]) -> Item:
        agent, task, call, sources = self.codec.loads(row.data)
        value = None if row.value is None else self.codec.loads(row.value)
        return Item(row.kind, row.name, value, agent, task, call, row.version, row.at, sources)


def as_artifact(item: Item) -> Artifact:
    calls, artifacts = (tuple(item.sources.get(kind, ())) for kind in ("calls", "artifacts"))
    at = datetime.fromtimestamp(item.at, UTC)
    return Artifact(item.name, item.version, item.value, item.agent, item.task, item.call, at, calls, artifacts)
