"""Runs as somebody outside sees them: found by their key, and read without their thread's log."""

from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, Row, Select, bindparam, func, or_, select

from teamgraph.checkpoints import engines
from teamgraph.checkpoints.runs import Runs, pending_among, status_of
from teamgraph.state.answers import Pending
from teamgraph.state.records import Entry, Status


@dataclass(frozen=True)
class KeyedRun:
    thread: str
    user: str | None
    key: str
    id: str
    status: Status
    is_latest: bool
    changed_at: float
    detail: dict[str, Any]
    pending: list[Pending]


class KeyedRuns:
    def __init__(self, runs: Runs) -> None:
        self.runs, tables = runs, runs.tables
        self._threads, self._runs, ledger, journal = tables.threads, tables.runs, tables.ledger, tables.journal
        in_run = ledger.c.thread == self._runs.c.thread, ledger.c.run == self._runs.c.id
        self._all: Select[Any] = (
            select(
                *self._threads.c["thread", "owner", "run", "epoch", "holder"],
                (self._threads.c.expires_at > engines.clock(runs.database.engine)).label("fresh"),
                *self._runs.c["id", "key", "status", "started_at", "seconds"],
                select(func.max(ledger.c.at)).where(*in_run).scalar_subquery().label("last_line"),
            )
            .join(self._runs, self._runs.c.thread == self._threads.c.thread)
            .where(self._runs.c.key.is_not(None))
        )
        self._one: Select[Any] = self._all.add_columns(self._runs.c.data).where(
            self._runs.c.thread == bindparam("thread"), self._runs.c.key == bindparam("key")
        )
        self._asking, self._answers = (
            select(table.c.data).where(table.c.thread == bindparam("thread"), table.c.run == bindparam("run"), wanted)
            for table, wanted in ((journal, journal.c.pending.is_not(None)), (ledger, ledger.c.kind == "answer"))
        )

    def find(self, connection: Connection, thread: str, key: str) -> KeyedRun | None:
        if (row := connection.execute(self._one, {"thread": thread, "key": key}).first()) is None:
            return None
        status, pending = status_of(row), []
        if status not in ("done", "running"):
            asking = connection.scalars(self._asking, {"thread": thread, "run": row.id}).all()
            pending = pending_among(map(self.runs.entry, asking), thread, live=False)
        detail = self.runs.codec.loads(row.data)
        return KeyedRun(thread, row.owner, key, row.id, status, row.id == row.run, _changed_at(row), detail, pending)

    def answerers(self, connection: Connection, run: KeyedRun) -> list[str | None]:
        """The `by` of each answer that the run has taken."""
        lines = connection.scalars(self._answers, {"thread": run.thread, "run": run.id}).all()
        return [self.runs.codec.loads(data)[1]["by"] for data in lines]

    def of_user(
        self, connection: Connection, user: str | None, thread: str | None, done: bool | None
    ) -> list[tuple[float, str, str]]:
        """When each of the user's runs last changed, with its thread and key."""
        query, is_done = self._all.where(self._threads.c.owner == user), self._runs.c.status == "done"
        if thread:
            query = query.where(self._runs.c.thread == thread)
        if done is not None:
            query = query.where(is_done if done else ~is_done)
        return [(_changed_at(row), row.thread, row.key) for row in connection.execute(query)]

    def halted(self, connection: Connection, since: float) -> list[tuple[str | None, str, str]]:
        """The user, thread and key of the latest runs that have crashed, or have paused or stopped since a time."""
        status = self._runs.c.status
        query = self._all.where(
            status.in_(["running", "stopped", "waiting"]),
            or_(status == "running", self._threads.c.updated_at >= since),
            self._runs.c.id == self._threads.c.run,
        )
        return [(row.owner, row.thread, row.key) for row in connection.execute(query) if status_of(row) != "running"]


def last_entry(runs: Runs, connection: Connection, thread: str, prefix: str) -> Entry | None:
    """Of the thread's journal entries whose ids begin with the prefix, the one whose id sorts last."""
    journal = runs.tables.journal
    query = select(journal.c.data).where(journal.c.thread == thread, journal.c.id > prefix, journal.c.id < f"{prefix}~")
    data = connection.scalar(query.order_by(journal.c.id.desc()).limit(1))
    return runs.entry(data) if data else None


def _changed_at(row: Row[Any]) -> float:
    return float(max(row.started_at + row.seconds, row.last_line or 0))
