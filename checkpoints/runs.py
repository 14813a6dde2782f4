"""The rows of a run: its own, its journal and its ledger."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import MISSING, dataclass, field, fields, replace
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from time import time
from typing import Any, get_args

from sqlalchemy import Connection, Row, and_, bindparam, exists, func, or_, select

from teamgraph.checkpoints import engines, liveness
from teamgraph.checkpoints.codec import Codec
from teamgraph.checkpoints.columns import check_name
from teamgraph.checkpoints.database import Database, Transaction
from teamgraph.state.answers import Answer, Decision, Pending
from teamgraph.state.errors import InvalidInput, UnknownThread, choices
from teamgraph.state.records import Entry, Line, Status, ThreadInfo

HELD: set[int] = set()
"""The epochs of the leases that this process holds."""
DROPPED: set[int] = set()
"""Those that it could not release. A snapshot may still show a released one, whose run has not crashed."""
liveness.tidy_at_exit(HELD)

_ENTRY_DEFAULTS = {spec.name: spec.default for spec in fields(Entry)}


@dataclass
class RunRecord:
    thread: str
    id: str
    user: str | None = None
    key: str | None = None
    status: Status = "running"
    started_at: float = field(default_factory=time)
    seconds: float = 0
    detail: dict[str, Any] = field(default_factory=dict)
    """The input until it is in the log, the limits given on resume, the reason, its stretches, and so on."""
    journal: dict[str, Entry] = field(default_factory=dict)
    ledger: dict[str, Line] = field(default_factory=dict)

    @property
    def pending(self) -> list[Pending]:
        return pending_among(self.journal.values(), self.thread, live=self.status == "running")

    @property
    def reason(self) -> str | None:
        return reason_for(self.status, self.detail, self.pending)

    @property
    def decisions(self) -> list[Decision]:
        return [
            Decision(
                Pending(**line.detail["pending"]),
                Answer(line.detail["action"], line.detail["value"]),
                line.detail["by"],
                datetime.fromtimestamp(line.at, UTC),
            )
            for line in self.ledger.values()
            if line.kind == "answer"
        ]


class Runs:
    def __init__(self, database: Database, codec: Codec) -> None:
        self.database, self.codec, self.tables = database, codec, database.tables
        threads, runs, journal, ledger = self.tables.threads, self.tables.runs, self.tables.journal, self.tables.ledger
        self._put_run, self._put_entry, self._put_line = (
            engines.upsert(database.engine, table, replace=True) for table in (runs, journal, ledger)
        )
        self.put_part = engines.upsert(database.engine, self.tables.parts)
        self._threads = select(
            threads,
            (threads.c.expires_at > engines.clock(database.engine)).label("fresh"),
            *runs.c["key", "status", "started_at", "seconds", "data"],
        ).outerjoin(runs, and_(runs.c.thread == threads.c.thread, runs.c.id == threads.c.run))
        steps, shelf = self.tables.checkpoints, self.tables.shelf
        has_steps = exists().where(steps.c.thread == threads.c.thread).label("has_steps")
        planned = shelf.c.thread == threads.c.thread, or_(shelf.c.kind == "plan", shelf.c.kind == "decision")
        top = select(steps.c.id).where(steps.c.thread == threads.c.thread, steps.c.ns == "", ~steps.c.hidden)
        last_step = top.order_by(steps.c.id.desc()).limit(1).scalar_subquery().label("last_step")
        has_plan = exists().where(*planned).label("has_plan")
        self._thread = self._threads.add_columns(has_steps, last_step, has_plan).where(
            threads.c.thread == bindparam("thread")
        )
        self._journal, self._ledger = (
            select(table).where(table.c.thread == bindparam("thread"), table.c.run == bindparam("run"))
            for table in (journal, ledger)
        )

    def save_run(self, transaction: Transaction, run: RunRecord) -> None:
        row = {name: getattr(run, name) for name in ("thread", "id", "key", "status", "started_at", "seconds")}
        transaction.add(self._put_run, row | {"data": self.codec.dumps(run.detail, "input")})

    def save_entry(self, transaction: Transaction, run: RunRecord, entry: Entry) -> None:
        run.journal[entry.id] = entry
        transaction.add(*self.entry_row(run.thread, run.id, entry))

    def cancelled(self, transaction: Transaction, run: RunRecord) -> RunRecord:
        """The run as stopped, with its approvals and questions withdrawn. An unknown outcome stays."""
        run = replace(run, status="stopped", detail=run.detail | {"reason": "cancelled"}, journal=dict(run.journal))
        for entry in list(run.journal.values()):
            if entry.pending and not entry.unsettled:
                self.save_entry(transaction, run, entry.opened())
        return run

    def entry_row(self, thread: str, run: str, entry: Entry) -> tuple[Any, dict[str, Any]]:
        given = {name: value for name, value in vars(entry).items() if value is not _ENTRY_DEFAULTS.get(name, MISSING)}
        took_effect = (entry.effect or entry.approved) and entry.outcome in ("ok", "dropped", "unknown")
        row = {name: getattr(entry, name) for name in ("id", "step", "state", "pending")}
        row |= {"thread": thread, "run": run, "succeeded": entry.fingerprint if took_effect else None}
        return self._put_entry, row | {"data": self.codec.dumps(given, entry.tool)}

    def line_row(self, thread: str, run: str, line: Line) -> tuple[Any, dict[str, Any]]:
        row = {name: value for name, value in vars(line).items() if name not in ("task", "detail")}
        row |= {"thread": thread, "run": run, "cost": None if line.cost is None else str(line.cost)}
        return self._put_line, row | {"data": self.codec.dumps([line.task, line.detail], line.kind)}

    def thread_row(self, connection: Connection, thread: str) -> Row[Any] | None:
        """The thread with its current run."""
        return connection.execute(self._thread, {"thread": check_name(thread, "A thread id")}).first()

    def known_row(self, connection: Connection, thread: str) -> Row[Any]:
        row = self.thread_row(connection, thread)
        if row is None or not (row.run or row.has_steps):
            threads, queued = self.tables.threads, self.tables.submissions.c
            if connection.scalar(select(exists().where(queued.thread == thread, queued.closed_at.is_(None)))):
                raise UnknownThread(f"No run has begun on thread {thread!r} yet. A submitted one waits for a worker.")
            recent = select(threads.c.thread).where(threads.c.updated_at > 0).order_by(threads.c.updated_at.desc())
            known = choices(connection.scalars(recent.where(threads.c.thread != thread).limit(6)).all(), most=5)
            raise UnknownThread(f"There is no thread {thread!r} in {self.database.engine.url!r}. The latest: {known}.")
        return row

    def require(self, connection: Connection, thread: str) -> None:
        """Unlike `known_row`, this accepts a thread whose first message is still queued."""
        if not ((row := self.thread_row(connection, thread)) and row.updated_at):
            self.known_row(connection, thread)

    def current(self, connection: Connection, row: Row[Any]) -> RunRecord:
        """The current run of the thread in `row`, with its journal and ledger."""
        if row.run is None:
            raise UnknownThread(f"Thread {row.thread!r} was saved by a plain graph; no team has run on it.")
        return self._record(connection, row, row.run, row, status_of(row))

    def by_key(self, connection: Connection, thread: Row[Any], key: str) -> RunRecord | None:
        runs = self.tables.runs
        row = connection.execute(select(runs).where(runs.c.thread == thread.thread, runs.c.key == key)).first()
        if row is None:
            return None
        return self._record(connection, thread, row.id, row, status_of(thread) if row.id == thread.run else row.status)

    def journal(self, connection: Connection, thread: str, run: str) -> dict[str, Entry]:
        rows = connection.execute(self._journal, {"thread": thread, "run": run}).all()
        return {row.id: self.entry(row.data) for row in rows}

    def journal_around(self, connection: Connection, thread: str, calls: list[str]) -> dict[str, Entry]:
        """The journal of whichever run made these calls."""
        journal = self.tables.journal
        run = connection.scalar(
            select(journal.c.run).where(journal.c.thread == thread, journal.c.id.in_(calls)).limit(1)
        )
        return self.journal(connection, thread, run) if run else {}

    def journal_of_last_step(self, connection: Connection, thread: str) -> dict[str, Entry]:
        """The calls made since the thread's latest top-level checkpoint."""
        journal, steps = self.tables.journal, self.tables.checkpoints
        latest = select(func.max(steps.c.id)).where(steps.c.thread == thread, steps.c.ns == "").scalar_subquery()
        rows = connection.execute(select(journal).where(journal.c.thread == thread, journal.c.step == latest)).all()
        return {row.id: self.entry(row.data) for row in rows}

    def entry(self, data: bytes) -> Entry:
        return Entry(**self.codec.loads(data))

    def line(self, row: Row[Any]) -> Line:
        task, detail = self.codec.loads(row.data)
        amounts = row.input_tokens, row.output_tokens, None if row.cost is None else Decimal(row.cost)
        return Line(row.id, row.kind, row.agent, row.at, task, *amounts, row.estimated, detail)

    def same_calls(self, connection: Connection, thread: str, entry: Entry) -> list[Entry]:
        """Earlier calls on the thread with this tool and these arguments, which had their effect or may have."""
        journal = self.tables.journal
        query = select(journal.c.data).where(journal.c.thread == thread, journal.c.succeeded == entry.fingerprint)
        return [self.entry(data) for data in connection.scalars(query).all()]

    def pending(self, connection: Connection) -> list[Pending]:
        threads, journal = self.tables.threads, self.tables.journal
        asking = threads.c.thread.in_(select(journal.c.thread).where(journal.c.pending.is_not(None)))
        return [item for info in reversed(self._list(connection, [asking])) for item in info.pending]

    def listing(
        self,
        connection: Connection,
        status: Status | None,
        user: str | None,
        older_than: timedelta | None,
        limit: int | None,
    ) -> list[ThreadInfo]:
        threads, runs = self.tables.threads, self.tables.runs
        conditions = [threads.c.updated_at > 0]
        if status is not None:
            if status not in get_args(Status):
                raise InvalidInput(f"{status!r} is not a status. Choose from: {choices(get_args(Status))}.")
            conditions.append(runs.c.status == ("running" if status == "crashed" else status))
        if user is not None:
            conditions.append(threads.c.owner == check_name(user, "A user"))
        if older_than is not None:
            conditions.append(threads.c.updated_at < time() - older_than.total_seconds())
        # Only the holder's liveness tells these two apart, and SQL cannot see that.
        found = self._list(connection, conditions, None if status in ("running", "crashed") else limit)
        return [info for info in found if status in (None, info.status)][:limit]

    def _list(self, connection: Connection, conditions: list[Any], limit: int | None = None) -> list[ThreadInfo]:
        threads, journal = self.tables.threads, self.tables.journal
        query = self._threads.where(*conditions).order_by(threads.c.updated_at.desc()).limit(limit)
        asking = select(journal.c.thread, journal.c.data).where(journal.c.pending.is_not(None))
        entries = defaultdict(list)
        for thread, data in connection.execute(
            asking.where(journal.c.thread.in_(query.with_only_columns(threads.c.thread)))
        ).all():
            entries[thread].append(self.entry(data))
        found = []
        for row in connection.execute(query).all():
            status = status_of(row) if row.run else None
            pending = pending_among(entries.get(row.thread, ()), row.thread, live=status == "running")
            reason = reason_for(status, self.codec.loads(row.data) if status in ("stopped", "failed") else {}, pending)
            updated_at = datetime.fromtimestamp(row.updated_at, UTC)
            found.append(ThreadInfo(row.thread, status, row.owner, updated_at, reason, tuple(pending)))
        return found

    def _record(self, connection: Connection, thread: Row[Any], run: str, row: Row[Any], status: Status) -> RunRecord:
        lines = connection.execute(self._ledger, {"thread": thread.thread, "run": run})
        ledger = {line.id: self.line(line) for line in sorted(lines, key=lambda line: line.at)}
        journal, detail = self.journal(connection, thread.thread, run), self.codec.loads(row.data)
        return RunRecord(
            thread.thread, run, thread.owner, row.key, status, row.started_at, row.seconds, detail, journal, ledger
        )


def is_live(row: Row[Any]) -> bool:
    """Whether somebody holds the thread's lease."""
    if row.epoch is None or not row.fresh:
        return False
    return row.epoch not in DROPPED if row.holder == liveness.this_process() else not liveness.is_dead(row.holder)


def status_of(row: Row[Any]) -> Status:
    return "crashed" if row.status == "running" and not is_live(row) else row.status


def reason_for(status: Status | None, detail: dict[str, Any], pending: list[Pending]) -> str | None:
    """What a run waits for is not stored, since a late result changes it."""
    if status == "waiting":
        items = ", ".join(f"{item.kind} of {item.tool}" for item in pending[:10])
        return items or "a late result has come; resume() goes on"
    return "the process that ran it is gone" if status == "crashed" else detail.get("reason")


def pending_among(entries: Iterable[Entry], thread: str, *, live: bool) -> list[Pending]:
    """A started call is under way while its run lives. After that, its outcome is unknown."""
    asking = [entry for entry in entries if entry.pending and not (live and entry.state == "started")]
    return [entry.as_pending(thread) for entry in sorted(asking, key=lambda entry: entry.order)]
