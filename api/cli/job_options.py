"""Keeps an app's options with its thread, so that a later command makes the same team."""

import re
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from time import time
from typing import TYPE_CHECKING, Any, TypeAlias

from teamgraph.cli.databases import opened
from teamgraph.cli.errors import without_passwords
from teamgraph.cli.options import PREFIX
from teamgraph.state.errors import InvalidInput

if TYPE_CHECKING:
    from teamgraph.checkpoints import SQLCheckpointer

Kept: TypeAlias = dict[str, Any]
"""By name. A secret is not stored, and has None for its value."""

SECRET = re.compile(r"(^|_)(key|apikey|token|secret|password|passphrase|credentials?)(_|$)", re.IGNORECASE)


def keep(saver: "SQLCheckpointer", thread: str, user: str | None, app: str, options: Mapping[str, Any]) -> None:
    from teamgraph.checkpoints.items import Items, Stored

    kept = {name: _storable(name, value) for name, value in options.items() if value is not None}
    items = Items(saver.database)
    row = items.row(Stored(_namespace(thread, user), app, kept, False, time(), time()))
    saver.database.write_alone((), lambda transaction: items.put(transaction.flushed(), [row]))


def recall(db: str | None, app: str, *, thread: str | None = None, pending: str | None = None) -> Kept:
    """Those of a thread, or of a pending item's. There are none if the team names its own database."""
    from teamgraph.checkpoints.items import Items

    with suppress(InvalidInput), opened(db, None, PREFIX) as saver:
        thread = thread or next((item.thread for item in saver.pending() if item.id == pending), None)
        if thread and (row := saver.database.read(partial(saver.runs.thread_row, thread=thread))):
            item = saver.database.read(
                partial(Items(saver.database).get, namespace=_namespace(thread, row.owner), key=app)
            )
            return item.value if item else {}
    return {}


def _storable(name: str, value: Any) -> Any:
    if isinstance(value, Path):
        return value.expanduser().absolute()  # the later command may be given in another folder
    is_secret = isinstance(value, str) and value and (SECRET.search(name) or without_passwords(value) != value)
    return None if is_secret else value


def _namespace(thread: str, user: str | None) -> tuple[str, ...]:
    """The thread's, so it is forked and deleted with it, but no application's, so it is nobody's memory."""
    from teamgraph.checkpoints.scopes import Owner

    return *Owner(user, thread, "", None).namespace, "options"
