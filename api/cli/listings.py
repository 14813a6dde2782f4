"""The commands that only read the database."""

from collections.abc import Callable, Sequence
from datetime import datetime
from typing import Annotated, Any, TypeVar

from typer import Option

from teamgraph.cli.databases import opened
from teamgraph.cli.display import call_text
from teamgraph.cli.options import PREFIX, Db, Json, Prefix, Schema, Thread, age
from teamgraph.cli.terminal import as_json, one_line, say, table
from teamgraph.state.answers import Pending
from teamgraph.state.records import Status

T = TypeVar("T")


def pending(json: Json = False, db: Db = None, schema: Schema = None, prefix: Prefix = PREFIX) -> None:
    """List all that waits for a person, on every thread."""
    with opened(db, schema, prefix) as saver:
        items = saver.pending()
    headings = "id", "kind", "thread", "agent", "what"
    _show(items, json, "Nothing is pending.", headings, lambda p: (p.id, p.kind, p.thread, p.agent, _what(p)))


def threads(
    status: Annotated[Status | None, Option(help="Only threads in this state.")] = None,
    user: Annotated[str | None, Option(help="Only this user's threads.")] = None,
    older_than: Annotated[str | None, Option(metavar="AGE", help="Only those unused for so long, such as 30d.")] = None,
    limit: Annotated[int | None, Option(min=1, max=2**31 - 1, help="At most so many.")] = None,
    json: Json = False,
    db: Db = None,
    schema: Schema = None,
    prefix: Prefix = PREFIX,
) -> None:
    """List threads, the most recently used first."""
    with opened(db, schema, prefix) as saver:
        found = saver.threads(status=status, user=user, older_than=age(older_than) if older_than else None, limit=limit)
    headings = "thread", "status", "user", "last used", "reason"
    _show(found, json, "No threads.", headings, lambda t: (t.thread, t.status, t.user, _local(t.updated_at), t.reason))


def history(thread: Thread, json: Json = False, db: Db = None, schema: Schema = None, prefix: Prefix = PREFIX) -> None:
    """List a thread's steps, oldest first."""
    with opened(db, schema, prefix) as saver:
        steps = saver.history(thread)
    headings = "step", "id", "at", "messages", "next"
    _show(steps, json, "No steps.", headings, lambda s: (s.number, s.id, _local(s.at), s.messages, ", ".join(s.next)))


def _show(items: list[T], json: bool, empty: str, headings: Sequence[str], row: Callable[[T], Sequence[Any]]) -> None:
    if json:
        say(as_json(items, ensure_ascii=True))
    elif items:
        table(headings, map(row, items))
    else:
        say(empty)


def _what(item: Pending) -> str:
    what = one_line(item.question) if item.kind == "question" else call_text(item.tool, item.args)
    return f"{what}  {item.note}"


def _local(moment: datetime) -> str:
    return f"{moment.astimezone():%Y-%m-%d %H:%M:%S}"
