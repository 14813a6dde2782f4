"""The one way to the database: snapshot reads, and writes that share a commit.

Every piece of SQL is written once, as a plain function of a connection. Sync callers run it or wait for it;
async callers await it on another thread.
"""

import asyncio
import os
import re
import time
import weakref
from collections import defaultdict, deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from secrets import randbits
from threading import Condition, Lock, current_thread, local, main_thread
from typing import Any, TypeVar

from sqlalchemy import URL, Connection, Engine, Executable, Insert, case, func
from sqlalchemy import literal_column as sql
from sqlalchemy.exc import DBAPIError, SQLAlchemyError
from tenacity import Retrying, retry_if_exception, stop_after_delay, wait_random_exponential

from teamgraph.checkpoints import engines, migrations
from teamgraph.checkpoints.codec import Codec
from teamgraph.checkpoints.columns import Cipher
from teamgraph.checkpoints.sending import Sender
from teamgraph.checkpoints.tables import Tables
from teamgraph.state.errors import SetupError, StorageError

T = TypeVar("T")
PATIENCE = 30
"""Seconds for which a passing fault, such as a restart or a held lock, is waited out."""
LINGER = 0.003
"""Seconds for which a write that is in no hurry waits for another to share its commit."""


@dataclass
class Locked:
    """A thread's row, which the transaction has locked."""

    generation: int
    """Changes when stored values are removed, and so tells whether a cache still holds."""
    epoch: int | None


@dataclass
class Transaction:
    _connection: Connection
    _sender: Sender
    threads: dict[str, Locked]
    heads: dict[tuple[str, str], Any] = field(default_factory=dict)
    """The newest checkpoint that this transaction wrote in each thread and namespace."""
    after_commit: dict[object, Callable[[], object]] = field(default_factory=dict)
    _rows: dict[Executable, list[dict[str, Any]]] = field(default_factory=lambda: defaultdict(list))

    def add(self, statement: Executable, row: dict[str, Any]) -> None:
        """Queue a row, to be sent with the other rows of the same statement."""
        self._rows[statement].append(row)

    def flushed(self) -> Connection:
        """The connection, once it has seen the queued rows."""
        self._sender.send(self._connection, self._rows)
        self._rows.clear()
        return self._connection


@dataclass
class _Write:
    thread: str
    work: Callable[[Transaction], Any]
    touch: bool
    future: Future[Any] = field(default_factory=Future)


class Database:
    batch_size = 500
    """The most writes in one commit."""
    _writer: ThreadPoolExecutor
    _draining: bool

    def __init__(
        self, target: str | URL | Engine, *, schema: str | None, prefix: str, key: str | bytes | None, codec: Codec
    ) -> None:
        if not re.fullmatch(r"([a-z_][a-z0-9_]{0,31})?", prefix):
            raise SetupError(f"prefix must be up to 32 lower-case letters, digits and underscores, not {prefix!r}.")
        self.engine, self.codec = engines.open_engine(target), codec
        if schema is not None and self.engine.name == "sqlite":
            raise SetupError(f"SQLite has no schemas, so {schema!r} cannot be one. Use `prefix`.")
        self._cipher = None if key is None else Cipher(key)
        self.tables = Tables(prefix, schema, self._cipher) if self._cipher else _plain_tables(prefix, schema)
        self._ours, self._in_memory = self.engine is not target, engines.in_memory(self.engine.url)
        self._ready = False
        self._lock_threads, self._sender = self._locking_statement(), Sender(self.engine)
        self._start()
        _open.add(self)
        if self._ours:
            weakref.finalize(self, self.engine.dispose)

    def read(self, work: Callable[[Connection], T]) -> T:
        return self._transact(work, "read")

    def glance(self, work: Callable[[Connection], T]) -> T:
        """`read` for a single statement, which needs no transaction around it."""
        return self._transact(work, "glance")

    def write(
        self, thread: str, work: Callable[[Transaction], T], *, touch: bool = True, linger: bool = False
    ) -> Future[T]:
        """Queue `work`, which may run more than once. The future is set when it is durable.

        Writes commit in the order they were queued. `touch` marks the thread as used now.
        With `linger`, the write waits a moment for one without.
        """
        write = _Write(thread, work, touch)
        write.future.set_running_or_notify_cancel()  # a waiter that gives up must not drop the write
        with self._queued:
            if not self._draining:
                self._writer.submit(self._drain)
                self._draining = True
            self._queue.append(write)
            if not linger:
                self._hurried = True
                self._queued.notify()
        return write.future

    def write_and_wait(self, thread: str, work: Callable[[Transaction], T], *, linger: bool = False) -> T:
        """`write` for a sync caller, which commits the queue itself: waking the writer would cost more than that."""
        if self._in_memory or current_thread() is main_thread():  # Ctrl+C must not land in others' commit
            return self.write(thread, work, linger=linger).result()
        self._queue.append(write := _Write(thread, work, True))
        if linger:
            with suppress(TimeoutError):
                write.future.exception(LINGER)
        while not write.future.done():
            self._commit_next(unless=write.future)
        return write.future.result()  # type: ignore[no-any-return]

    def write_alone(self, threads: Iterable[str], work: Callable[[Transaction], T]) -> T:
        """Run housekeeping in a transaction of its own, since it may remove the rows that others have locked."""
        return self._commit(dict.fromkeys(threads, False), work)

    async def aread(self, work: Callable[[Connection], T]) -> T:
        return await asyncio.to_thread(self.read, work)

    def connect(self) -> None:
        """Open the database, and migrate it if need be. Every read and write begins with this."""
        if not self._ready:
            self._run(self._prepare)

    def close(self) -> None:
        """Finish the queued writes and, unless the engine is the caller's, close its connections."""
        dispose: Callable[[], None] = self.engine.dispose if self._ours else lambda: None
        with self._queued:
            writer, self._writer = self._writer, self._new_writer()
        try:
            writer.submit(dispose).result()
        except RuntimeError:  # the interpreter is exiting, and has waited for the writer already
            dispose()
        writer.shutdown()
        self._ready = False

    def _start(self) -> None:
        self._queue: deque[_Write] = deque()
        self._queued, self._committing, self._setup_lock, self._here = Condition(), Lock(), Lock(), local()
        self._draining = self._hurried = False
        self._writer = self._new_writer()

    def _new_writer(self) -> ThreadPoolExecutor:
        """Its thread starts with the first write."""
        return ThreadPoolExecutor(1, "teamgraph-writer", setattr, (self._here, "is_writer", True))

    def _drain(self) -> None:
        while True:
            with self._queued:
                if not self._queue:
                    self._draining = False
                    return
                self._queued.wait_for(lambda: self._hurried, LINGER)
                self._hurried = len(self._queue) > self.batch_size
            self._commit_next()

    def _commit_next(self, unless: Future[Any] | None = None) -> None:
        with self._committing:
            if self._queue and not (unless and unless.done()):
                self._commit_batch([self._queue.popleft() for _ in range(min(len(self._queue), self.batch_size))])

    def _commit_batch(self, batch: list[_Write]) -> None:
        threads = {write.thread: False for write in batch} | {write.thread: True for write in batch if write.touch}
        try:
            results = self._commit(threads, lambda transaction: [write.work(transaction) for write in batch])
        except BaseException as error:
            if len(batch) == 1 or engines.is_passing(error.__cause__ or error):
                for write in batch:
                    write.future.set_exception(error)
            else:  # halve the batch until the bad write fails alone
                self._commit_batch(batch[: len(batch) // 2])
                self._commit_batch(batch[len(batch) // 2 :])
        else:
            for write, result in zip(batch, results, strict=True):
                write.future.set_result(result)

    def _commit(self, threads: dict[str, bool], work: Callable[[Transaction], T]) -> T:
        def attempt(connection: Connection) -> tuple[Transaction, T]:
            now = time.time()
            rows = [  # locked in one order everywhere, so that two batches cannot deadlock
                {"thread": thread, "generation": randbits(62), "updated_at": now if touch else 0}
                for thread, touch in sorted(threads.items())
            ]
            locked = self._sender.returning(connection, self._lock_threads, rows) if rows else ()
            transaction = Transaction(connection, self._sender, {row[0]: Locked(row[1], row[2]) for row in locked})
            result = work(transaction)
            transaction.flushed()
            return transaction, result

        transaction, result = self._transact(attempt, "write")
        for callback in transaction.after_commit.values():
            callback()
        return result

    def _locking_statement(self) -> Insert:
        threads = self.tables.threads
        statement = engines.insert(self.engine, threads)
        new, old = statement.excluded.updated_at, threads.c.updated_at
        statement = statement.on_conflict_do_update(
            index_elements=threads.primary_key, set_={"updated_at": case((new > old, new), else_=old)}
        )
        returned: list[Any] = [threads.c.thread, threads.c.generation, threads.c.epoch]
        if self.engine.name == "postgresql":  # a process frozen in mid-transaction must not hold its rows for ever
            returned.append(func.set_config(sql("'idle_in_transaction_session_timeout'"), sql("'20s'"), sql("true")))
        return statement.returning(*returned)

    def _transact(self, work: Callable[[Connection], T], mode: engines.Mode) -> T:
        def attempt() -> T:
            with engines.transaction(self.engine, mode) as connection:
                return work(connection)

        self.connect()
        return self._run(attempt)

    def _prepare(self) -> None:
        with self._setup_lock:
            with engines.transaction(self.engine, "read") as connection:
                current = migrations.is_current(connection, self.tables, self._cipher)
            if self._ours and self.engine.name == "sqlite":
                with self.engine.connect() as connection:
                    connection.exec_driver_sql("PRAGMA journal_mode = WAL")
            if not current:
                with engines.transaction(self.engine, "write") as connection:
                    migrations.upgrade(connection, self.tables, self._cipher)
            self._ready = True

    def _run(self, attempt: Callable[[], T]) -> T:
        if self._in_memory and not hasattr(self._here, "is_writer"):  # each thread would see a database of its own
            return self._writer.submit(self._run, attempt).result()
        try:
            try:
                return attempt()
            except DBAPIError as error:
                # A server that has never answered is more likely a wrong URL than a restart.
                if not engines.is_passing(error) or not (self._ready or self.engine.name == "sqlite"):
                    raise
            return _patiently()(attempt)
        except SQLAlchemyError as error:
            cause = error.orig if isinstance(error, DBAPIError) else error
            raise StorageError(f"The database {self.engine.url!r} failed: {cause}") from error


@lru_cache(16)
def _plain_tables(prefix: str, schema: str | None) -> Tables:
    """Describing the tables is most of the cost of making a saver."""
    return Tables(prefix, schema, None)


def _patiently() -> Retrying:
    wait = wait_random_exponential(multiplier=0.02, max=1)
    return Retrying(
        retry=retry_if_exception(engines.is_passing), stop=stop_after_delay(PATIENCE), wait=wait, reraise=True
    )


def _before_fork() -> None:
    """A child that inherits an open SQLite file believes that it holds its parent's locks, and loses writes."""
    for database in list(_open):
        if database._ours and database.engine.name == "sqlite" and not database._in_memory:
            database.engine.dispose()


def _after_fork() -> None:
    """A child process has neither its parent's writer thread nor the right to its connections."""
    for database in _open:
        database.engine.dispose(close=False)
        database._start()


_open: weakref.WeakSet[Database] = weakref.WeakSet()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_child=_after_fork)
