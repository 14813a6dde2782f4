"""All that a thread's runs have left in the database, read on one snapshot and with none of the users' classes."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, Row, Table, func, select

from teamgraph.checkpoints.items import Items
from teamgraph.checkpoints.runs import RunRecord, status_of
from teamgraph.checkpoints.saver import SQLCheckpointer
from teamgraph.checkpoints.scopes import KINDS, Owner
from teamgraph.checkpoints.shelf import Shelf
from teamgraph.checkpoints.task_saver import namespace
from teamgraph.state.errors import UnknownThread
from teamgraph.state.shared import Artifact

ARTIFACT_BYTES = 64 * 2**10


@dataclass(frozen=True)
class Archive:
    """Use it within the read that `connection` belongs to."""

    saver: SQLCheckpointer
    connection: Connection
    thread: str

    def runs(self) -> list[RunRecord]:
        """Oldest first. A fork's first run also has the calls that it took over from earlier ones."""
        runs, tables = self.saver.runs, self.saver.database.tables
        if (thread := runs.known_row(self.connection, self.thread)).run is None:
            raise UnknownThread(f"Thread {self.thread!r} was saved by a plain graph; no team has run on it.")
        records = {}
        for row in sorted(self._rows(tables.runs), key=lambda row: (row.id == thread.run, row.started_at)):
            status, detail = status_of(thread) if row.id == thread.run else row.status, runs.codec.loads(row.data)
            records[row.id] = RunRecord(
                self.thread, row.id, thread.owner, row.key, status, row.started_at, row.seconds, detail
            )
        first = next(iter(records.values()))
        for row in self._rows(tables.journal):
            records.get(row.run, first).journal[row.id] = runs.entry(row.data)
        for row in sorted(self._rows(tables.ledger), key=lambda row: row.at):
            records[row.run].ledger[row.id] = runs.line(row)
        return list(records.values())

    def parts(self) -> dict[str, Any]:
        return {
            row.digest: self.saver.runs.codec.loads(row.data) for row in self._rows(self.saver.database.tables.parts)
        }

    def latest(self, *channels: str) -> dict[str | None, dict[str, Any]]:
        """Those channels as they stand in each task and, under None, in the conversation itself."""
        steps, table = self.saver.steps, self.saver.database.tables.checkpoints
        mine = table.c.thread == self.thread
        last = select(table.c.ns, func.max(table.c.id).label("id")).where(mine, ~table.c.hidden).group_by(table.c.ns)
        heads = last.subquery()
        query = steps.rows.join(heads, (heads.c.ns == table.c.ns) & (heads.c.id == table.c.id)).where(mine)
        load = steps.values.reader(self.connection, self.thread)
        found: dict[str | None, dict[str, Any]] = defaultdict(dict)
        for row in self.connection.execute(query).all():
            if "|" not in row.ns and namespace(task := row.ns.partition(":")[2] or None) == row.ns:
                refs = steps.parse(row).refs
                for name, value in ((name, load(refs[name])) for name in channels if name in refs):
                    found[task][name] = self.saver.runs.codec.join(value.shape, value.items)
        return found

    def artifacts(self) -> list[Artifact]:
        return Shelf(self.saver.database).artifacts(self.connection, self.thread, ARTIFACT_BYTES)

    def memories(self, owner: Owner, id: str) -> list[str]:
        """What the memory with this id says now, if there is one."""
        items = Items(self.saver.database)
        found = (items.get(self.connection, (*owner.namespace, kind), id) for kind in KINDS)
        return [item.value["text"] for item in found if item]

    def _rows(self, table: Table) -> Sequence[Row[Any]]:
        return self.connection.execute(select(table).where(table.c.thread == self.thread)).all()
