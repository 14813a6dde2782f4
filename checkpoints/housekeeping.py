"""Deleting, pruning and expiring. What a kept checkpoint needs is kept with it."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import timedelta
from secrets import randbits
from time import time
from typing import Any

from sqlalchemy import Connection, bindparam, delete, exists, select, update

from teamgraph.checkpoints import scopes
from teamgraph.checkpoints.admission import refuse_if_live
from teamgraph.checkpoints.columns import run_key
from teamgraph.checkpoints.database import Transaction
from teamgraph.checkpoints.fulltext import FullText
from teamgraph.checkpoints.items import Items
from teamgraph.checkpoints.runs import Runs, status_of
from teamgraph.checkpoints.steps import DELTAS, Saved, Steps
from teamgraph.checkpoints.values import Value

BATCH = 200
"""How many threads one statement deletes."""


class Housekeeping:
    def __init__(self, steps: Steps, runs: Runs) -> None:
        self.steps, self.runs, self.database, self.tables = steps, runs, steps.database, steps.database.tables
        self.items = Items(self.database)

    def delete(self, thread: str) -> None:
        def work(transaction: Transaction) -> None:
            if row := self.runs.thread_row(connection := transaction.flushed(), thread):
                refuse_if_live(row)
            self._delete(connection, [thread])

        self.database.write_alone([thread], work)

    def erase_user(self, user: str) -> None:
        query = select(self.tables.threads.c.thread).where(self.tables.threads.c.owner == user)

        def work(transaction: Transaction) -> bool:
            threads = (connection := transaction.flushed()).scalars(query).all()
            if set(threads) != transaction.threads.keys():  # one has come or gone since they were listed
                return False
            for thread in threads:
                if row := self.runs.thread_row(connection, thread):
                    refuse_if_live(row)
            self._delete(connection, threads)
            self.items.clear(connection, scopes.of_user(user))
            FullText(self.items).purge(connection)
            return True

        while not self.database.write_alone(self.database.read(lambda c: c.scalars(query).all()), work):
            pass

    def expire(self, older_than: timedelta) -> list[str]:
        threads, runs, cutoff = self.tables.threads, self.tables.runs, time() - older_than.total_seconds()
        query = select(threads.c.thread).where(threads.c.updated_at < cutoff)
        idle = self.database.read(lambda connection: connection.scalars(query).all())
        current = (runs.c.thread == threads.c.thread) & (runs.c.id == threads.c.run)
        submissions = self.tables.submissions
        queued = exists().where(submissions.c.thread == threads.c.thread, submissions.c.closed_at.is_(None))
        states = select(threads.c.thread, threads.c.updated_at, runs.c.status).outerjoin(runs, current).where(~queued)

        def work(transaction: Transaction) -> list[str]:
            connection = transaction.flushed()
            expired = [
                row
                for row in connection.execute(states.where(threads.c.thread.in_(transaction.threads))).all()
                if row.updated_at < cutoff and (row.status == "done" or self._is_over(connection, row.thread))
            ]
            self._delete(connection, [row.thread for row in expired])
            return [row.thread for row in expired if row.updated_at]  # the others were only ever locked

        return [thread for batch in _batches(idle) for thread in self.database.write_alone(batch, work)]

    def keep_latest(self, thread: str) -> None:
        self._keep(thread, lambda visible: {saved.ns: saved for saved in visible}.values())

    def delete_runs(self, run_ids: Sequence[str]) -> None:
        table, doomed = self.tables.checkpoints, {str(run) for run in run_ids}
        query = select(table.c.thread).where(table.c.run.in_([run_key(run) for run in doomed])).distinct()
        for thread in self.database.read(lambda connection: connection.scalars(query).all()):
            self._keep(thread, lambda visible: [s for s in visible if str(s.metadata.get("run_id")) not in doomed])

    def _all_steps(self, connection: Connection, thread: str) -> tuple[list[Saved], set[tuple[str, str]]]:
        """A thread's checkpoints, oldest first, and the keys of the hidden ones."""
        table = self.tables.checkpoints
        query = self.steps.rows.add_columns(table.c.hidden).where(table.c.thread == thread).order_by(table.c.id)
        rows = connection.execute(query).all()
        return [self.steps.parse(row) for row in rows], {(row.ns, row.id) for row in rows if row.hidden}

    def _rewrite(self, transaction: Transaction, thread: str, kept: list[Saved], hidden: set[tuple[str, str]]) -> None:
        """Queue checkpoints with new value rows, which hold nothing that these do not need."""
        load, codec = self.steps.values.reader(transaction.flushed(), thread), self.steps.codec
        previous: dict[tuple[str, str], Value] = {}
        for saved in kept:
            values = {}
            for name, ref in saved.refs.items():
                value, old = load(ref), previous.get((saved.ns, name))
                value = self.steps.values.store(transaction, thread, name, value.shape, value.items, old)
                values[name] = previous[saved.ns, name] = value
            front = codec.dumps(saved.body, "checkpoint") + codec.dumps(saved.metadata, "metadata")
            run = run_key(saved.metadata.get("run_id"))
            row: dict[str, Any] = {"thread": thread, "ns": saved.ns, "id": saved.id, "parent": saved.parent, "run": run}
            row |= {"hidden": (saved.ns, saved.id) in hidden, "data": self.steps.row_data(front, values)}
            transaction.add(self.steps.insert, row)

    def _keep(self, thread: str, choose: Callable[[list[Saved]], Iterable[Saved]]) -> None:
        """Keep the chosen checkpoints, and hidden behind them the ancestors that their delta channels replay."""
        tables = self.tables

        def work(transaction: Transaction) -> None:
            connection = transaction.flushed()
            steps, hidden = self._all_steps(connection, thread)
            if not steps:
                unused = tables.threads.c.thread == thread, tables.threads.c.updated_at == 0
                connection.execute(delete(tables.threads).where(*unused))  # the row that locking it has just made
                return
            chosen = {(s.ns, s.id) for s in choose([s for s in steps if (s.ns, s.id) not in hidden])}
            needed = _replayed(steps, chosen)
            kept = [saved for saved in steps if (saved.ns, saved.id) in chosen or (saved.ns, saved.id) in needed]
            gone = [
                {"ns": s.ns, "id": s.id} for s in steps if (s.ns, s.id) not in chosen and (s.ns, s.id) not in needed
            ]
            self._rewrite(transaction, thread, kept, needed - chosen)
            connection.execute(delete(tables.values).where(tables.values.c.thread == thread))  # the new rows are queued
            for table, key in (tables.checkpoints, "id"), (tables.writes, "checkpoint"):
                match = table.c.thread == thread, table.c.ns == bindparam("ns"), table.c[key] == bindparam("id")
                if gone:
                    connection.execute(delete(table).where(*match), gone)
            renew = update(tables.threads).where(tables.threads.c.thread == thread).values(generation=randbits(62))
            connection.execute(renew)

        self.database.write_alone([thread], work)

    def _is_over(self, connection: Connection, thread: str) -> bool:
        if (row := self.runs.thread_row(connection, thread)) and row.run:
            return status_of(row) in ("done", "stopped", "failed") and not self.runs.current(connection, row).pending
        latest = self.steps.find(connection, thread)
        return latest is None or not (latest.next or self.steps.writes_of(connection, [latest]))

    def _delete(self, connection: Connection, doomed: Sequence[str]) -> None:
        threads = self.tables.threads
        for batch in _batches(doomed):
            owners = connection.execute(select(threads.c.thread, threads.c.owner).where(threads.c.thread.in_(batch)))
            # Memories may have been put there before the thread had an owner.
            prefixes = {scopes.of_thread(user, thread) for thread, owner in owners for user in (owner, None)}
            self.items.clear(connection, *prefixes)
            for table in (*self.tables.owned, self.tables.submissions, threads):
                connection.execute(delete(table).where(table.c.thread.in_(batch)))


def _batches(threads: Sequence[str]) -> Iterator[Sequence[str]]:
    return (threads[start : start + BATCH] for start in range(0, len(threads), BATCH))


def _replayed(steps: list[Saved], chosen: set[tuple[str, str]]) -> set[tuple[str, str]]:
    """The ancestors of the chosen checkpoints, back to a snapshot of each delta channel that lacks one."""
    by_key = {(saved.ns, saved.id): saved for saved in steps}
    visited: dict[tuple[str, str], set[str]] = defaultdict(set)
    for key in chosen:
        saved = by_key[key]
        counted = saved.metadata.get(DELTAS, {})
        channels = {name for name in counted if name in saved.body["channel_versions"]} - saved.refs.keys()
        while channels and (key := (saved.ns, saved.parent or "")) in by_key:
            channels -= visited[key]
            visited[key] |= channels
            saved = by_key[key]
            channels -= saved.refs.keys()
    return set(visited)
