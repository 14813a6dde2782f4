"""The messages and answers that were submitted for a worker. PostgreSQL only.

They are kept beside their thread, not in the queue, so that they are encrypted like it and deleted with it.
Every change is made in a transaction that has locked the thread. A thread with open submissions has a job in the
queue, or else is *held*: one of its rows has a `wake_at`.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from sqlalchemy import Connection, Executable, Row, bindparam, delete, exists, func, select, update

from teamgraph.checkpoints import admission, engines
from teamgraph.checkpoints.database import Transaction
from teamgraph.checkpoints.runs import RunRecord, Runs, status_of
from teamgraph.state.errors import InvalidAnswer, TeamError, WrongUser, choices

KEPT_SECONDS = 7 * 86_400
"""How long a closed submission can still be found by its id."""


class UnknownSubmission(TeamError, LookupError):
    """The database holds no such submission."""

    def __init__(self, id: str) -> None:
        super().__init__(f"There is no submission {id!r}. It goes with its thread, or a week after it has ended.")


@dataclass(frozen=True)
class Item:
    """A message, which names its run by `key`, or a resume, which names it by `run`."""

    id: str
    thread: str
    queue: str
    key: str | None = None
    run: str | None = None
    data: dict[str, Any] = field(default_factory=dict)
    """The arguments while it is open. Once it is closed, the error that refused it, if any."""
    closed: bool = False


class Submissions:
    def __init__(self, runs: Runs) -> None:
        self.runs, self.database, self.tables = runs, runs.database, runs.tables
        self.table = table = self.tables.submissions
        routes, self.now = self.tables.routes, engines.clock(self.database.engine)
        self._is_open, order = (
            table.c.closed_at.is_(None),
            (table.c.run.nulls_last(), table.c.position),
        )  # resumes first
        self._route = select(routes.c.queue).where(routes.c.name == table.c.queue).scalar_subquery().label("route")
        self._by_id = select(table).where(table.c.id == bindparam("id"))
        self._outline = self._by_id.with_only_columns(*table.c["thread", "closed_at"])
        self._open = select(table).where(table.c.thread == bindparam("thread"), self._is_open).order_by(*order)
        self._first = self._open.add_columns(self._route).limit(1)
        self._first_outline = self._first.with_only_columns(table.c.id, self._route)
        self._insert = engines.upsert(self.database.engine, table, replace=True, keep="position")
        self._change = update(table).where(table.c.id == bindparam("which"), self._is_open)
        self._close = self._change.values(closed_at=self.now, needs_answers=False, data=bindparam("ending"))

    def get(self, connection: Connection, id: str) -> Item:
        return self._item(_one(connection, self._by_id, id))

    def thread_of(self, connection: Connection, id: str) -> str:
        return str(_one(connection, self._outline, id).thread)

    def is_closed(self, connection: Connection, id: str) -> bool:
        return _one(connection, self._outline, id).closed_at is not None

    def first(self, connection: Connection, thread: str) -> tuple[Item, str | None] | None:
        """What the thread takes next, and the queue that its route leads to, if it has one yet."""
        row = connection.execute(self._first, {"thread": thread}).first()
        return (self._item(row), row.route) if row else None

    def peek(self, connection: Connection, thread: str) -> Row[str, str | None] | None:
        """The id and the route of `first`."""
        return connection.execute(self._first_outline, {"thread": thread}).first()

    def resumes(self, connection: Connection, thread: str) -> list[Item]:
        """The open ones."""
        query = self._open.where(self.table.c.run.is_not(None))
        return [self._item(row) for row in connection.execute(query, {"thread": thread})]

    def run_of(self, connection: Connection, item: Item) -> RunRecord | None:
        """None until a message has begun its run."""
        runs, thread = self.tables.runs, self.runs.thread_row(connection, item.thread)
        assert thread is not None
        if item.key:
            return self.runs.by_key(connection, thread, item.key)
        if item.run == thread.run:
            return self.runs.current(connection, thread)
        row = connection.execute(select(runs).where(runs.c.thread == item.thread, runs.c.id == item.run)).one()
        return self.runs._record(connection, thread, row.id, row, row.status)

    def is_last(self, connection: Connection, item: Item) -> bool:
        """Whether the item's run is still the thread's last."""
        row = self.runs.thread_row(connection, item.thread)
        return row is not None and (row.key == item.key if item.key else row.run == item.run)

    def unfinished(self, connection: Connection, thread: str) -> tuple[RunRecord | None, bool]:
        """The thread's last run unless it is done, and whether it has a `cancel` that no holder saw."""
        row = self.runs.thread_row(connection, thread)
        if not (row and row.run) or row.status == "done":
            return None, False
        return self.runs.current(connection, row), row.cancel and status_of(row) == "crashed"

    def add_message(self, transaction: Transaction, item: Item) -> tuple[str, bool]:
        """Returns the submission's id, which is an earlier one's if that has the key, and whether it needs a job."""
        connection, table, threads, user = transaction.flushed(), self.table, self.tables.threads, item.data["user"]
        row, ahead = self.runs.thread_row(connection, item.thread), self.peek(connection, item.thread)
        assert row is not None  # every write creates its thread's row
        admission.check_owner(row, user)
        if user and not row.owner:  # from now on, so that `erase_user` finds it
            if ahead:
                raise WrongUser(f"Thread {item.thread!r} was begun with no user, so it cannot belong to {user!r}.")
            connection.execute(update(threads).where(threads.c.thread == item.thread).values(owner=user))
        if item.key != item.id or ahead:
            same = select(table).where(table.c.thread == item.thread, table.c.key == item.key)
            if earlier := connection.execute(same).first():
                run = self.run_of(connection, item)
                if earlier.closed_at is None or (run and run.status not in ("failed", "crashed")):
                    return earlier.id, False
                self._put(connection, replace(item, id=earlier.id))  # the caller is trying again
                return earlier.id, self.end_hold(connection, item.thread) or not ahead
        self._put(connection, item)
        return item.id, not ahead

    def add_resume(self, transaction: Transaction, item: Item) -> tuple[str, bool]:
        self.runs.known_row(connection := transaction.flushed(), item.thread)
        for other in self.resumes(connection, item.thread):
            if other.id != item.id and (twice := other.data["answers"].keys() & item.data["answers"].keys()):
                raise InvalidAnswer(f"{choices(twice)} was answered already, in submission {other.id!r}.")
        ahead = self.peek(connection, item.thread)
        self._put(connection, item)
        return item.id, self.end_hold(connection, item.thread) or not ahead

    def close(self, transaction: Transaction, item: Item, refusal: TeamError | None = None) -> None:
        """The arguments are dropped, since the run has them now.

        A hold stays: a worker that closes a held submission may have lost its job, and nobody would take over from it.
        """
        ending = {"error": type(refusal).__name__, "reason": str(refusal)} if refusal else {}
        transaction.add(self._close, {"which": item.id, "ending": self.runs.codec.dumps(ending, "submission")})

    def cancel(self, transaction: Transaction, id: str) -> None:
        item = self.get(connection := transaction.flushed(), id)
        run, row = self.run_of(connection, item), self.runs.thread_row(connection, item.thread)
        assert row is not None
        if run is None and not item.closed:  # so that its handle and its key have a run to give
            stopped = RunRecord(item.thread, admission.new_run_id(), row.owner, item.key, "stopped")
            stopped.detail["reason"] = "cancelled"
            self.runs.save_run(transaction, stopped)
        live = run and run.id == row.run and admission.cancel(transaction, self.runs, item.thread)
        if not (live and item.key):  # a message stays open until its run has stopped, in case its worker is dead
            self.close(transaction, item)

    def hold(self, transaction: Transaction, id: str, *, seconds: float = 0, needs_answers: bool = False) -> None:
        """Leave the submission's thread without a job until it is free, and `seconds` have passed."""
        thread = self.thread_of(connection := transaction.flushed(), id)
        if first := self.peek(connection, thread):
            held = self._change.values(wake_at=self.now + seconds, needs_answers=needs_answers and first.id == id)
            connection.execute(held, {"which": first.id})

    def due(self, connection: Connection, queue: str) -> Sequence[Row[str, str]]:
        """The id and thread of what is held, but need not be."""
        table, threads, journal = self.table, self.tables.threads, self.tables.journal
        busy = exists().where(threads.c.thread == table.c.thread, threads.c.epoch.is_not(None))
        asks = exists().where(journal.c.thread == table.c.thread, journal.c.pending.is_not(None))
        query = select(table.c.id, table.c.thread).where(
            self._route == queue,
            table.c.wake_at <= self.now,
            ~(table.c.needs_answers & asks),
            ~busy.where(threads.c.expires_at > self.now),
        )
        return connection.execute(query.limit(500)).all()

    def end_hold(self, connection: Connection, thread: str) -> bool:
        """Whether the thread was held, and so needs a job now."""
        held = update(self.table).where(self.table.c.thread == thread, self.table.c.wake_at.is_not(None))
        return bool(connection.execute(held.values(wake_at=None)).rowcount)

    def backlog(self, connection: Connection) -> Sequence[Row[str, int]]:
        """How many submissions are open in each queue."""
        queue = func.coalesce(self._route, self.table.c.queue).label("name")
        return connection.execute(select(queue, func.count()).where(self._is_open).group_by("name")).all()

    def forget_old(self, connection: Connection) -> None:
        """A thread with open ones keeps them all, since its job may name any."""
        table, other = self.table, self.table.alias()
        working = exists().where(other.c.thread == table.c.thread, other.c.closed_at.is_(None))
        cutoff = select(self.now - KEPT_SECONDS).scalar_subquery()  # computed once, so that the index is used
        old = select(table.c.id).where(table.c.closed_at < cutoff, ~working).with_for_update(skip_locked=True)
        connection.execute(delete(table).where(table.c.id.in_(old.limit(10_000))))

    def _put(self, connection: Connection, item: Item) -> None:
        row = {name: getattr(item, name) for name in ("id", "thread", "queue", "key", "run")}
        connection.execute(self._insert, row | {"data": self.runs.codec.dumps(item.data, "input")})

    def _item(self, row: Row[Any]) -> Item:
        data = self.runs.codec.loads(row.data)
        return Item(row.id, row.thread, row.queue, row.key, row.run, data, row.closed_at is not None)


def _one(connection: Connection, query: Executable, id: str) -> Row[Any]:
    if (row := connection.execute(query, {"id": id}).first()) is None:
        raise UnknownSubmission(id)
    return row
