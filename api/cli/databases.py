"""Opens the database that a command names. Looking at a database never creates it, or any table in it."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from teamgraph.state.errors import InvalidInput, StorageError

if TYPE_CHECKING:
    from teamgraph.checkpoints import SQLCheckpointer


def url_of(db: str | None) -> str:
    """A SQLite file may be named by its path. Anything doubtful is left to fail as a URL, not made into a file."""
    db = db or os.environ.get("TEAMGRAPH_DB") or "teamgraph.db"
    is_path = not re.match(r"[\w+]{2,}:", db) and (db.endswith((".db", ".sqlite", ".sqlite3")) or Path(db).is_file())
    return f"sqlite:///{db}" if is_path else db


@contextmanager
def opened(db: str | None, schema: str | None, prefix: str) -> Iterator["SQLCheckpointer"]:
    from teamgraph.checkpoints import SQLCheckpointer

    with SQLCheckpointer(url_of(db), schema=schema, prefix=prefix) as saver:
        require_tables(saver)
        yield saver


def require_tables(saver: "SQLCheckpointer") -> None:
    threads = saver.database.tables.threads
    if not has_table(saver, threads.name):
        raise InvalidInput(
            f"{saver.database.engine.url!r} has no table {threads.fullname}, so no team has run on it. "
            "Check the database, the schema and the prefix."
        )


def has_table(saver: "SQLCheckpointer", name: str) -> bool:
    from sqlalchemy import inspect
    from sqlalchemy.exc import DBAPIError

    engine = saver.database.engine
    if engine.name == "sqlite" and "uri" not in engine.url.query and not Path(engine.url.database or "").is_file():
        raise InvalidInput(f"There is no database file at {engine.url.database}.")
    try:
        return inspect(engine).has_table(name, saver.database.tables.schema)
    except DBAPIError as error:
        raise StorageError(f"The database {engine.url!r} failed: {error.orig}") from error
