"""Copies of threads: whole, forked at a step, or imported from another saver."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import islice
from time import time
from typing import Any

from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple
from sqlalchemy import Connection, Table, bindparam, literal, select, update

from teamgraph.checkpoints import carrying, engines
from teamgraph.checkpoints.admission import new_run_id, refuse_if_live
from teamgraph.checkpoints.columns import check_name
from teamgraph.checkpoints.database import Transaction
from teamgraph.checkpoints.history import ancestors
from teamgraph.checkpoints.housekeeping import Housekeeping
from teamgraph.checkpoints.items import Stored
from teamgraph.checkpoints.runs import RunRecord
from teamgraph.checkpoints.steps import Saved, address
from teamgraph.checkpoints.task_saver import namespace
from teamgraph.state.errors import InvalidInput, ThreadUnfinished, choices


class Copying:
    def __init__(self, housekeeping: Housekeeping) -> None:
        self.steps, self.runs = housekeeping.steps, housekeeping.runs
        self.database, self.tables = housekeeping.database, housekeeping.tables
        self.items = housekeeping.items

    def copy(self, source: str, target: str) -> None:
        """The checkpoints alone. A copy of an approval could be answered a second time."""

        def work(transaction: Transaction) -> None:
            connection = transaction.flushed()
            row = self.runs.thread_row(connection, source)
            self._refuse_if_used(connection, target)
            for table in self.tables.checkpoints, self.tables.values, self.tables.writes, self.tables.shelf:
                self._insert(connection, table, _rows(connection, table, source), target)
            if row and row.has_steps:
                self._label(connection, target, owner=row.owner)

        self.database.write_alone([check_name(source, "A thread id"), check_name(target, "A thread id")], work)

    def fork(self, source: str, at: str | None, target: str) -> None:
        def work(transaction: Transaction) -> None:
            connection = transaction.flushed()
            row = self.runs.known_row(connection, source)
            self._refuse_if_used(connection, target)
            if (start := self.steps.find(connection, source, "", at)) is None:
                raise InvalidInput(f"Thread {source!r} has no top-level step {at!r}. history() lists its steps.")
            load = self.steps.values.reader(connection, source)
            for ref in start.refs.values():
                load(ref)  # raises if it is corrupt, since the rows are copied unread
            path = [*reversed(list(ancestors(self.steps, connection, start))), start]
            # A subgraph with `checkpointer=True` remembers between calls, in a namespace that names no task.
            steps = self.tables.checkpoints
            lasting = steps.c.ns > "", ~steps.c.ns.contains(":"), steps.c.id <= start.id
            memories = self._steps_where(connection, source, *lasting)
            # From the latest step, the fork also has what was done since, or it would do that a second time.
            until = (
                "~" if row.run and start.id == getattr(self.steps.find(connection, source), "id", None) else start.id
            )
            earlier = [(saved.ns, saved.id) for saved in memories + path[:-1]]
            _copy_rows(connection, self.tables.writes, source, target, earlier)
            shelved = _rows(connection, self.tables.shelf, source)
            self._insert(connection, self.tables.shelf, (item for item in shelved if item["step"] < until), target)
            remembered = carrying.of_thread(self.items, connection, row.owner, source)
            carrying.give_to_thread(self.items, connection, remembered, row.owner, target)
            run, tasks = self._fork_run(transaction, start, until, target) if row.run else (None, [])
            in_tasks = [saved for task in tasks for saved in self._fork_task(connection, source, task, target)]
            self._copy_steps(connection, source, target, memories + path + in_tasks)
            self._label(connection, target, owner=row.owner, run=run)

        self.database.write_alone([check_name(source, "A thread id"), check_name(target, "A thread id")], work)

    def import_from(self, source: BaseCheckpointSaver[Any], thread: str, checkpoints: list[tuple[str, str]]) -> bool:
        """Store the checkpoints, given oldest first, through the saver contract."""

        def work(transaction: Transaction) -> bool:
            if self._is_used(transaction.flushed(), thread):
                return False
            for ns, checkpoint in checkpoints:
                if found := source.get_tuple(address(thread, ns, checkpoint)):
                    self._import_step(transaction, thread, ns, found)
            self._label(transaction.flushed(), thread)
            return True

        return self.database.write_alone([check_name(thread, "A thread id")], work)

    def move_in(self, source: "Copying", thread: str) -> bool:
        """Take a thread from another teamgraph database, with its runs, journal, ledger and memories."""

        def read(connection: Connection) -> tuple[Any, list[list[dict[str, Any]]], list[Stored]]:
            refuse_if_live(row := source.runs.known_row(connection, thread))
            memories = carrying.of_thread(source.items, connection, row.owner, thread)
            return row, [list(_rows(connection, table, thread)) for table in source.tables.owned], memories

        row, contents, memories = source.database.read(read)

        def work(transaction: Transaction) -> bool:
            if self._is_used(connection := transaction.flushed(), thread):
                return False
            for table, rows in zip(self.tables.owned, contents, strict=True):
                self._insert(connection, table, rows, thread)
            carrying.give_to_thread(self.items, connection, memories, row.owner, thread)
            self._label(connection, thread, owner=row.owner, run=row.run, updated_at=row.updated_at)
            return True

        return self.database.write_alone([thread], work)

    def _fork_run(self, transaction: Transaction, start: Saved, until: str, target: str) -> tuple[str, list[str]]:
        """Keep the journal up to the step, and give the run with the tasks whose steps it needs.

        The ledger is left behind, so the budget is new.
        """
        rows = [
            (row["run"], self.runs.entry(row["data"]))
            for row in _rows(transaction.flushed(), self.tables.journal, start.thread)
        ]
        if unsettled := [entry.tool for _, entry in rows if entry.unsettled]:
            raise ThreadUnfinished(
                f"Thread {start.thread!r} has calls whose outcome is not known yet: {choices(unsettled)}. "
                "Settle them before you fork, or the fork could repeat them."
            )
        tasks = []
        for run_id, entry in rows:
            if entry.step >= until:
                continue
            kept = entry if entry.state == "done" else entry.opened(approved=False)
            if entry.worker and entry.state != "done" and until == start.id:  # its steps since cannot be told apart
                kept = entry.done("error", "the thread was forked while it ran")
            elif entry.worker and (entry.state != "done" or entry.decisive):
                tasks.append(entry.id)
            transaction.add(*self.runs.entry_row(target, run_id, kept))
        run = RunRecord(target, start.metadata.get("run_id") or new_run_id(), status="done")
        if start.next:
            run.status, run.detail = "stopped", {"reason": f"forked from {start.thread!r}; resume() goes on from here"}
        self.runs.save_run(transaction, run)
        return run.id, tasks

    def _fork_task(self, connection: Connection, source: str, task: str, target: str) -> list[Saved]:
        """Copy a task's writes, and give its steps."""
        writes = self.tables.writes
        self._insert(connection, writes, _rows(connection, writes, source, _under(writes, task)), target)
        return self._steps_where(connection, source, _under(self.tables.checkpoints, task))

    def _steps_where(self, connection: Connection, thread: str, *conditions: Any) -> list[Saved]:
        query = self.steps.rows.where(self.tables.checkpoints.c.thread == thread, *conditions)
        return [self.steps.parse(row) for row in connection.execute(query).all()]

    def _copy_steps(self, connection: Connection, source: str, target: str, steps: list[Saved]) -> None:
        """With the value rows that they rest on, and no later ones."""
        values = self.tables.values
        links = connection.execute(select(*values.c["chain", "id", "base"]).where(values.c.thread == source))
        bases, needed = {(chain, number): base for chain, number, base in links}, set()
        for ref in (ref for saved in steps for ref in saved.refs.values()):
            key = tuple(ref[2:])  # empty for a value inside its checkpoint
            while key in bases and key not in needed:
                needed.add(key)
                key = key[0], bases[key]
        _copy_rows(connection, values, source, target, needed)
        _copy_rows(connection, self.tables.checkpoints, source, target, [(saved.ns, saved.id) for saved in steps])

    def _import_step(self, transaction: Transaction, thread: str, ns: str, found: CheckpointTuple) -> None:
        parent = found.parent_config["configurable"]["checkpoint_id"] if found.parent_config else None
        versions = found.checkpoint["channel_versions"]
        config = self.steps.put(address(thread, ns, parent), found.checkpoint, found.metadata, versions)(transaction)
        by_task = defaultdict(list)
        for task, channel, value in found.pending_writes or ():
            by_task[task].append((channel, value))
        for order, (task, writes) in enumerate(by_task.items()):  # savers do not return paths, only their order
            self.steps.put_writes(config, writes, task, f"{order:08}")(transaction)
        transaction.flushed()

    def _insert(self, connection: Connection, table: Table, rows: Iterable[dict[str, Any]], thread: str) -> None:
        rows = iter(rows)
        while batch := [row | {"thread": thread} for row in islice(rows, 1_000)]:
            connection.execute(engines.upsert(self.database.engine, table), batch)

    def _label(self, connection: Connection, thread: str, **values: Any) -> None:
        threads = self.tables.threads
        connection.execute(update(threads).where(threads.c.thread == thread).values({"updated_at": time()} | values))

    def _is_used(self, connection: Connection, thread: str) -> bool:
        row = self.runs.thread_row(connection, thread)
        return bool(row and (row.run or row.has_steps))

    def _refuse_if_used(self, connection: Connection, thread: str) -> None:
        if self._is_used(connection, thread):
            raise InvalidInput(f"Thread {thread!r} exists already. Choose another name, or delete it first.")


def _under(table: Table, task: str) -> Any:
    """The task's namespace, and those of its subgraphs."""
    ns, own = table.c.ns, namespace(task)
    return (ns == own) | ((ns > own + "|") & (ns < own + "}"))


def _copy_rows(connection: Connection, table: Table, source: str, target: str, keys: Iterable[Any]) -> None:
    """Inside the database, the rows whose primary key goes on from the thread with one of these pairs."""
    thread, first, second, *_ = table.primary_key
    columns = [literal(target, thread.type) if column is thread else column for column in table.c]
    rows = select(*columns).where(thread == source, first == bindparam("first"), second == bindparam("second"))
    if pairs := [{"first": one, "second": two} for one, two in sorted(keys)]:
        connection.execute(engines.upsert(connection.engine, table).from_select(list(table.c), rows), pairs)


def _rows(connection: Connection, table: Table, thread: str, *conditions: Any) -> list[dict[str, Any]]:
    query = select(table).where(table.c.thread == thread, *conditions)
    return [dict(row) for row in connection.execute(query).mappings()]
