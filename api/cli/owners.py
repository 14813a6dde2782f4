"""Whose thread a command works on."""

from functools import partial
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from teamgraph.checkpoints import SQLCheckpointer


def owner_of(saver: "SQLCheckpointer", thread: str, user: str | None) -> str | None:
    """`--user`, unless the thread is another's. Without that option, the thread's present owner."""
    from teamgraph.checkpoints.admission import check_owner

    row = saver.database.read(partial(saver.runs.thread_row, thread=thread))
    if row and user is not None:
        check_owner(row, user)
    return row.owner if row and user is None else user
