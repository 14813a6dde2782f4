"""One writer for each thread. Every write of a run checks the lease's epoch in its own transaction."""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace
from functools import partial
from hashlib import blake2b
from secrets import randbits
from threading import Lock, Thread
from typing import Any, TypeVar

from sqlalchemy import bindparam, select, update

from teamgraph.checkpoints import engines, liveness
from teamgraph.checkpoints.database import Transaction
from teamgraph.checkpoints.runs import DROPPED, HELD, RunRecord, Runs
from teamgraph.state.errors import StorageError, ThreadBusy
from teamgraph.state.records import Entry, Line, Status

T = TypeVar("T")
LEASE = "__teamgraph_lease"
"""The key in `configurable` under which the saver finds the lease."""
WATCH_SECONDS = 0.2
PARTS_PASSED_ON = 12
"""How many digests a run leaves to the next, which is then spared writing the same instructions and tools again."""


class Lease:
    """The right to write to a thread, with the run's journal and ledger mirrored in `run`."""

    run: RunRecord

    def __init__(self, keeper: "Keeper", thread: str, seconds: float, shape: str) -> None:
        self._shape = shape
        self.keeper, self.runs, self.thread, self.seconds = keeper, keeper.runs, thread, seconds
        self.epoch = randbits(62)  # random, so that it is not reused after the thread is deleted
        self.failure: BaseException | None = None
        self.on_interrupt: Callable[[], object] = lambda: None
        """Called from any thread when the lease is lost or the run is cancelled."""
        self.cancelled = self._released = False
        self.late_results = 0
        self.has_plan = False
        """Whether the thread had a plan or decisions when it was taken. Most have none, and are spared a read."""
        self.last_step: str | None = None
        """The id of the thread's last top-level step when it was taken."""
        self.taken_at = self.renewed_at = time.monotonic()
        self.began = 0.0
        self.parts: dict[str, None] = {}
        """The digests of parts that the thread is known to have, the last used last."""

    @property
    def elapsed(self) -> float:
        """The run's running time, over all its resumes."""
        return self.run.seconds + time.monotonic() - self.taken_at

    def take(self, transaction: Transaction, run: RunRecord) -> None:
        """Call this in the transaction that found the thread free."""
        self.began = self.began or time.time()  # not sooner, or opening the database would count as running
        earlier = [stretch for stretch in run.detail.get("stretches", ()) if stretch[0] != self.began]
        shape = self._keep(self._shape, transaction.add)
        run = replace(run, detail=run.detail | {"stretches": [*earlier, [self.began]], "shape": shape})
        self.run, self.taken_at, self.renewed_at = run, time.monotonic(), time.monotonic()
        HELD.add(self.epoch)
        holder = {"new_epoch": self.epoch, "new_holder": liveness.this_process(), "seconds": self.seconds}
        transaction.add(self.keeper.hand_over, {"name": self.thread, "new_run": run.id, "user": run.user} | holder)
        transaction.threads[self.thread].epoch = self.epoch
        transaction.after_commit[self] = lambda: self.keeper.watch(self)
        self.runs.save_run(transaction, run)

    def write(self, work: Callable[[Transaction], T], *, linger: bool = False) -> Future[T]:
        def fenced(transaction: Transaction) -> T:
            self._check(transaction)
            if self.failure:  # no step may be stored ahead of a journal or ledger row that failed
                raise self.failure
            return work(transaction)

        return self.runs.database.write(self.thread, fenced, linger=linger)

    def queue(self, work: Callable[[Transaction], T], *, linger: bool = True) -> Future[T]:
        """A write that need not be waited for: if it fails, so does every later one."""

        def remember_failure(future: Future[T]) -> None:
            self.failure = self.failure or future.exception()

        future = self.write(work, linger=linger)
        future.add_done_callback(remember_failure)
        return future

    def save(self, entry: Entry) -> Future[None]:
        """Journal a call. It commits before any later step; only an intent has to be waited for."""
        row = self.runs.entry_row(self.thread, self.run.id, entry)
        self.run.journal[entry.id] = entry
        if entry.state == "waiting" and f"asked-{entry.pending}" not in self.run.ledger:
            detail = {"pending": vars(entry.as_pending(self.thread)), "call": entry.id}
            self.log(Line(f"asked-{entry.pending}", "pause", entry.agent, time.time(), entry.task, detail=detail))
        return self._record(*row, linger=entry.state != "started")

    def log(self, line: Line) -> None:
        """Add a line to the ledger, or replace it. It commits before any later step."""
        row = self.runs.line_row(self.thread, self.run.id, line)
        self.run.ledger[line.id] = line
        self._record(*row, linger=True)

    def keep(self, part: Any) -> str:
        """Store a value once on the thread, and return the digest by which lines of the ledger refer to it."""
        return self._keep(part, partial(self._record, linger=True))

    def save_late(self, lost: Entry, settled: Entry) -> None:
        """Journal the result of a call that was given up on, even if the run has ended since."""
        journal, run = self.runs.tables.journal, self.run
        detail = {"call": lost.id, "outcome": settled.outcome, "result": settled.result}
        line = Line(f"late-{lost.pending}", "late_result", lost.agent, time.time(), lost.task, detail=detail)

        def mirror() -> None:
            self.late_results += 1  # first, so that the runner never finds an item gone for no reason
            run.journal[lost.id] = settled

        def settle(transaction: Transaction) -> None:
            if not self._released:  # a holder that was replaced writes nothing
                self._check(transaction)
            query = select(journal.c.pending).where(journal.c.thread == self.thread, journal.c.id == lost.id)
            if not (found := transaction.flushed().execute(query).first()):
                raise StorageError(f"Thread {self.thread!r} was deleted.")
            transaction.add(*self.runs.line_row(self.thread, run.id, line))
            if found.pending == lost.pending:  # else a person has answered, and that stands
                transaction.add(*self.runs.entry_row(self.thread, run.id, settled))
                transaction.after_commit[lost.id] = mirror

        with suppress(RuntimeError):  # the interpreter is shutting down
            self.runs.database.write(self.thread, settle)

    def renew(self) -> None:
        self.renewed_at = time.monotonic()

        def renew(transaction: Transaction) -> None:
            if transaction.threads[self.thread].epoch == self.epoch:
                transaction.add(self.keeper.extend, {"name": self.thread, "seconds": self.seconds})
                transaction.add(self.keeper.progress, {"name": self.thread, "run": self.run.id, "spent": self.elapsed})

        self.runs.database.write(self.thread, renew, touch=False)

    async def release(self, status: Status, **detail: Any) -> None:
        """End this stretch of the run. Raises if the lease was lost; the process lets go of it either way.

        The write is queued at once, so a caller that is cancelled meanwhile still gives the thread back.
        """
        ended: RunRecord | None = None

        def release(transaction: Transaction) -> RunRecord:
            nonlocal ended
            if ended and transaction.threads[self.thread].epoch != self.epoch:
                return ended  # the last try committed, and only its acknowledgement was lost
            self._check(transaction)
            if self.failure and status != "failed":
                raise self.failure
            kept = {name: value for name, value in (self.run.detail | detail).items() if value is not None}
            stretch = [self.began, time.time() - self.began, status, kept.get("reason")]
            kept["stretches"] = [*kept["stretches"][:-1], stretch]
            kept["parts"] = [] if self.failure else list(self.parts)[-PARTS_PASSED_ON:]
            ended = replace(self.run, status=status, seconds=self.elapsed, detail=kept)
            if status in ("waiting", "stopped") and self._is_cancelled(transaction):
                ended = self.runs.cancelled(transaction, ended)
            self.runs.save_run(transaction, ended)
            transaction.add(self.keeper.let_go, {"name": self.thread})
            transaction.threads[self.thread].epoch = None
            return ended

        def let_go(future: Future[RunRecord]) -> None:
            self._released = self._released or not future.exception()
            self.drop()

        future = self.runs.database.write(self.thread, release)
        future.add_done_callback(let_go)
        self.run = await asyncio.wrap_future(future)

    def drop(self) -> None:
        if self.epoch in HELD and not self._released:
            DROPPED.add(self.epoch)
        HELD.discard(self.epoch)
        self.keeper.forget(self)

    def _keep(self, part: Any, write: Callable[[Any, dict[str, Any]], object]) -> str:
        data = self.runs.codec.dumps(part, "a prompt")
        if (digest := blake2b(data, digest_size=8).hexdigest()) in self.parts:
            del self.parts[digest]
        else:
            write(self.runs.put_part, {"thread": self.thread, "digest": digest, "data": data})
        self.parts[digest] = None
        return digest

    def _check(self, transaction: Transaction) -> None:
        if transaction.threads[self.thread].epoch != self.epoch:
            raise ThreadBusy(f"Thread {self.thread!r} was taken over by another runner, or deleted.")

    def _is_cancelled(self, transaction: Transaction) -> bool:
        """A run may pause before the keeper has seen the request."""
        threads = self.runs.tables.threads
        return bool(transaction.flushed().scalar(select(threads.c.cancel).where(threads.c.thread == self.thread)))

    def _record(self, statement: Any, row: dict[str, Any], *, linger: bool) -> Future[None]:
        return self.queue(lambda transaction: transaction.add(statement, row), linger=linger)


class Keeper:
    """Renews a database's leases and watches for `cancel`, on a thread of its own: an event loop can be blocked."""

    def __init__(self, runs: Runs) -> None:
        self.runs, threads = runs, runs.tables.threads
        self._leases: set[Lease] = set()
        self._lock = Lock()
        self._thread: Thread | None = None
        watched = threads.c.thread.in_(bindparam("names", expanding=True))
        self._cancels = select(threads.c.epoch, threads.c.cancel).where(watched)
        change = update(threads).where(threads.c.thread == bindparam("name"))
        self.extend = change.values(expires_at=engines.clock(runs.database.engine) + bindparam("seconds"))
        own = runs.tables.runs.c.thread == bindparam("name"), runs.tables.runs.c.id == bindparam("run")
        self.progress = update(runs.tables.runs).where(*own).values(seconds=bindparam("spent"))
        self.let_go = change.values(epoch=None, holder=None, expires_at=None, cancel=False)
        self.hand_over = self.extend.values(
            run=bindparam("new_run"),
            owner=bindparam("user"),
            epoch=bindparam("new_epoch"),
            holder=bindparam("new_holder"),
            cancel=False,
        )

    def watch(self, lease: Lease) -> None:
        with self._lock:
            if self._thread is None or not self._thread.is_alive():
                self._leases.clear()  # any that are left were a forked parent's
                self._thread = Thread(target=self._keep, name="teamgraph-leases", daemon=True)
                self._thread.start()
            self._leases.add(lease)

    def forget(self, lease: Lease) -> None:
        with self._lock:
            self._leases.discard(lease)

    def _keep(self) -> None:
        while True:
            time.sleep(WATCH_SECONDS)
            with self._lock:
                if not (leases := list(self._leases)):
                    self._thread = None
                    return
            with suppress(StorageError, RuntimeError):  # a run's own writes report a database that is down
                self._look_after([lease for lease in leases if time.monotonic() - lease.taken_at > WATCH_SECONDS])

    def _look_after(self, leases: list[Lease]) -> None:
        if not leases:
            return
        names = {"names": [lease.thread for lease in leases]}
        cancels = dict(self.runs.database.glance(lambda connection: connection.execute(self._cancels, names).all()))
        for lease in leases:
            if lease.epoch not in cancels:
                self.forget(lease)
                lease.on_interrupt()  # its next write finds the lease gone, unless it has just been released
                continue
            if cancels[lease.epoch] and not lease.cancelled:
                lease.cancelled = True
                lease.on_interrupt()
            if time.monotonic() - lease.renewed_at > lease.seconds / 3:
                lease.renew()
