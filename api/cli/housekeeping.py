"""The commands that change threads, and need the database alone."""

from collections.abc import Sized
from functools import partial
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from teamgraph.cli.databases import opened
from teamgraph.cli.options import PREFIX, Db, Prefix, Schema, Thread, Yes, age
from teamgraph.cli.terminal import confirm, one_line, say
from teamgraph.state.errors import InvalidInput, choices

if TYPE_CHECKING:
    from teamgraph.checkpoints import SQLCheckpointer


def cancel(thread: Thread, db: Db = None, schema: Schema = None, prefix: Prefix = PREFIX) -> None:
    """Stop a thread's run, in whichever process it is."""
    with opened(db, schema, prefix) as saver:
        status = saver.cancel(thread)
    say(f"Thread {one_line(thread)} " + ("was asked to stop." if status == "running" else f"is {status}."))


def fork(
    thread: Thread,
    at: Annotated[str | None, Option(metavar="STEP", help="A step's number or id. Default: the last.")] = None,
    to: Annotated[str | None, Option(metavar="THREAD", help="The new thread's id.")] = None,
    db: Db = None,
    schema: Schema = None,
    prefix: Prefix = PREFIX,
) -> None:
    """Copy a thread up to a step, and print the copy's id."""
    with opened(db, schema, prefix) as saver:
        numbered = [step.id for step in saver.history(thread) if str(step.number) == at] if at else []
        if len(numbered) > 1:
            raise InvalidInput(f"Thread {thread!r} has several steps numbered {at}. Give an id: {choices(numbered)}.")
        say(one_line(saver.fork(thread, at=numbered[0] if numbered else at, to=to)))


def delete(
    threads: Annotated[list[str], Argument(metavar="THREAD...")],
    yes: Yes = False,
    db: Db = None,
    schema: Schema = None,
    prefix: Prefix = PREFIX,
) -> None:
    """Delete threads, with all that they own."""
    with opened(db, schema, prefix) as saver:
        _require_known(saver, threads)
        confirm(f"Delete {choices(threads, most=len(threads))} for good?", yes)
        for thread in dict.fromkeys(threads):
            saver.delete_thread(thread)
            say(f"Deleted {one_line(thread)}.")


def prune(
    threads: Annotated[list[str] | None, Argument(metavar="[THREAD]...")] = None,
    every: Annotated[bool, Option("--all", help="Prune every thread.")] = False,
    yes: Yes = False,
    db: Db = None,
    schema: Schema = None,
    prefix: Prefix = PREFIX,
) -> None:
    """Drop threads' earlier steps, and keep their present state."""
    if bool(threads) == every:
        raise InvalidInput("Name the threads to prune, or else pass --all.")
    with opened(db, schema, prefix) as saver:
        _require_known(saver, threads or [])
        chosen = list(dict.fromkeys(threads or (info.thread for info in saver.threads())))
        confirm(f"Drop the earlier steps of {count(chosen)} for good?", yes)
        saver.prune(chosen)
    say(f"Pruned {count(chosen)}.")


def expire(
    older_than: Annotated[str, Option(metavar="AGE", help="Such as 30d, 12h or 8w.")],
    yes: Yes = False,
    db: Db = None,
    schema: Schema = None,
    prefix: Prefix = PREFIX,
) -> None:
    """Delete unused threads, except running, crashed and paused ones."""
    with opened(db, schema, prefix) as saver:
        if idle := saver.threads(older_than=age(older_than)):
            confirm(f"Delete up to {count(idle)}, unused for {older_than}, for good?", yes)
        say(f"Deleted {count(saver.expire(age(older_than)) if idle else [])}.")


def _require_known(saver: "SQLCheckpointer", threads: list[str]) -> None:
    """A mistyped name raises before anything is changed."""
    for thread in threads:
        saver.database.read(partial(saver.runs.require, thread=thread))


def count(threads: Sized) -> str:
    return "1 thread" if len(threads) == 1 else f"{len(threads)} threads"
