"""Who may take a thread: to begin a run, to resume one with answers, or to cancel it. Each is one transaction."""

import time
from collections.abc import Mapping
from dataclasses import replace
from secrets import token_hex
from typing import Any

from sqlalchemy import Row, update

from teamgraph.checkpoints.database import Transaction
from teamgraph.checkpoints.lease import Lease
from teamgraph.checkpoints.runs import RunRecord, Runs, is_live
from teamgraph.state.answers import ACTIONS, Answer
from teamgraph.state.errors import InvalidAnswer, ThreadBusy, ThreadUnfinished, WrongUser, choices
from teamgraph.state.records import Entry, Line


def begin(transaction: Transaction, lease: Lease, run: RunRecord, *, abandon: bool) -> RunRecord | None:
    """Take the lease, or return the run that has this key already."""
    runs, connection = lease.runs, transaction.flushed()
    row = runs.thread_row(connection, run.thread)
    assert row is not None  # every write creates its thread's row
    lease.has_plan, lease.last_step = row.has_plan, row.last_step
    if row.epoch == lease.epoch:  # the last try committed, and only its acknowledgement was lost
        lease.take(transaction, run)
        return None
    check_owner(row, run.user)
    refuse_if_live(row)
    if run.key and (earlier := runs.by_key(connection, row, run.key)):
        return earlier
    if row.run and row.status != "done":
        _close(transaction, runs, runs.current(connection, row), abandon)
    lease.parts = dict.fromkeys(runs.codec.loads(row.data).get("parts", ()) if row.run else ())
    lease.take(transaction, run if row.has_steps else replace(run, detail=run.detail | {"first": True}))
    return None


def resume(
    transaction: Transaction,
    lease: Lease,
    run_id: str,
    answers: Mapping[str, Answer],
    by: str | None,
    limits: dict[str, Any],
) -> RunRecord | None:
    """Take the lease and all the answers, or neither. Returns the run if it is done, and there is nothing to take."""
    runs, connection = lease.runs, transaction.flushed()
    row = runs.known_row(connection, lease.thread)
    run, lease.has_plan, lease.last_step = runs.current(connection, row), row.has_plan, row.last_step
    if row.epoch != lease.epoch:  # else the last try committed, and only its acknowledgement was lost
        refuse_if_live(row)
        entries = check_answers(run, answers)
        if run.id != run_id:
            raise ThreadBusy(f"Another runner has begun a new run on thread {run.thread!r}.")
        if run.status == "done":
            return run
        for entry, answer in entries:
            item = entry.as_pending(run.thread)
            detail = {"pending": vars(item), "action": answer.action, "value": answer.value, "by": by}
            detail |= {"call": entry.id, "began": entry.at}
            line = run.ledger[item.id] = Line(item.id, "answer", entry.agent, time.time(), entry.task, detail=detail)
            transaction.add(*runs.line_row(run.thread, run.id, line))
            runs.save_entry(transaction, run, entry.answered(answer))
        for entry in list(run.journal.values()):
            if entry.state == "started":  # by a runner that is gone
                runs.save_entry(transaction, run, replace(entry, state="waiting"))
    lease.parts = dict.fromkeys(run.detail.get("parts", ()))
    kept = {name: value for name, value in run.detail.items() if name not in ("reason", "summary")}
    lease.take(transaction, replace(run, status="running", detail=kept | {"limits": kept.get("limits", {}) | limits}))
    return None


def cancel(transaction: Transaction, runs: Runs, thread: str) -> int | None:
    """Ask a live run to stop, and return its epoch. Stop any other at once, and withdraw what it asks."""
    threads, connection = runs.tables.threads, transaction.flushed()
    row, change = runs.known_row(connection, thread), update(threads).where(threads.c.thread == thread)
    if is_live(row):
        connection.execute(change.values(cancel=True))
        return int(row.epoch)
    if (run := runs.current(connection, row)).status != "done":
        runs.save_run(transaction, runs.cancelled(transaction, run))
        connection.execute(change.values(epoch=None))  # a frozen holder must not wake and go on
        transaction.threads[thread].epoch = None
    return None


def check_answers(run: RunRecord, answers: Mapping[str, Answer]) -> list[tuple[Entry, Answer]]:
    """Pair each answer with the call that it is for."""
    waiting = {entry.pending: entry for entry in run.journal.values() if entry.pending}
    for item, answer in answers.items():
        if item not in waiting:
            line = run.ledger.get(item)
            problem = "was answered already" if line and line.kind == "answer" else "is not pending"
            raise InvalidAnswer(f"{item!r} {problem} on thread {run.thread!r}. Pending: {choices(waiting)}.")
        kind = waiting[item].as_pending(run.thread).kind
        if not isinstance(answer, Answer) or answer.action not in ACTIONS[kind]:
            given = f"{answer.action}()" if isinstance(answer, Answer) else f"{answer!r:.60}"
            valid = ", ".join(f"{action}()" for action in ACTIONS[kind])
            raise InvalidAnswer(f"{given} does not answer the {kind} {item!r}. Use one of: {valid}.")
    return [(waiting[item], answer) for item, answer in answers.items()]


def refuse_if_live(row: Row[Any]) -> None:
    if is_live(row):
        raise ThreadBusy(f"Thread {row.thread!r} is running elsewhere. Wait for it, or cancel() it.")


def new_run_id() -> str:
    return token_hex(8)


def _close(transaction: Transaction, runs: Runs, run: RunRecord, abandon: bool) -> None:
    """A new message ends the run before it for good."""
    if not abandon and (run.pending or run.status in ("crashed", "waiting")):
        waits = f"waits for {choices(f'{item.kind} of {item.tool}' for item in run.pending)}"
        raise ThreadUnfinished(
            f"The last run on thread {run.thread!r} {waits if run.pending else 'is unfinished'}. "
            "Call resume(), or send the message with abandon=True."
        )
    for entry in list(run.journal.values()):
        if entry.pending:
            runs.save_entry(transaction, run, entry.done("unknown", None) if entry.unsettled else entry.opened())
    if run.status in ("crashed", "waiting"):
        runs.save_run(transaction, replace(run, status="stopped", detail=run.detail | {"reason": "abandoned"}))


def check_owner(row: Row[Any], user: str | None) -> None:
    if (row.run or row.owner) and row.owner != user:
        raise WrongUser(f"Thread {row.thread!r} does not belong to user={user!r}. It stays with its first user.")
