"""Runs a model's SQL. The database refuses what would write; nothing here tries to tell that from the text."""

import csv
import io
import sqlite3
import time
from collections.abc import Generator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, Engine, NullPool, create_engine, inspect, make_url
from sqlalchemy.engine import ObjectKind
from sqlalchemy.exc import ArgumentError, DBAPIError

from teamgraph import SetupError
from teamgraph.state.errors import needing_extra

Rows = Generator[Sequence[Any], None, None]
"""The names of the columns, and then the rows."""

CELL = 500
"""Characters of one value."""
RESULT = 12_000
"""Characters of one result."""
# Full-text and spatial tables ask for the last two themselves.
PRAGMAS = "table_info", "table_xinfo", "foreign_key_list", "index_list", "index_info", "data_version", "page_size"
POWERS = """
    SELECT 1 FROM pg_roles
    WHERE pg_has_role(session_user, oid, 'MEMBER') AND (rolsuper OR rolreplication OR rolname = 'pg_signal_backend')
"""


class ReadOnlyDatabase:
    """A SQLite or PostgreSQL database. Each query has a connection of its own, so none can affect the next."""

    def __init__(self, url: str, *, max_rows: int = 100, seconds: float = 10, trust_role: bool = False) -> None:
        if not (max_rows >= 1 and 0 < seconds <= 86_400):
            raise SetupError("max_rows must be at least 1, and seconds more than 0 and at most a day.")
        self._engine, self._max_rows, self._seconds = _engine(url), max_rows, seconds
        self.dialect = "SQLite" if self._engine.name == "sqlite" else "PostgreSQL"
        try:
            with self._engine.connect() as connection:
                if self.dialect == "PostgreSQL" and not trust_role and connection.exec_driver_sql(POWERS).first():
                    raise SetupError(
                        "This role has powers that a read-only transaction does not stop, such as writing the server's "
                        "files or ending sessions. Use one that can only read (CREATE ROLE analyst LOGIN PASSWORD "
                        "'...' IN ROLE pg_read_all_data), or accept the risk with trust_role=True (--trust-role)."
                    )
                self.tables = _tables(connection)
        except DBAPIError as error:
            raise SetupError(f"Cannot read the database {self._engine.url.database}: {error.orig}") from None
        if not self.tables:
            raise SetupError(f"The database {self._engine.url.database} has no tables.")

    def query(self, sql: str) -> str:
        """Run one read-only SELECT, and get its rows as CSV. Long results are cut, so aggregate in SQL."""
        read = self._sqlite if self.dialect == "SQLite" else self._postgres
        with (
            closing(self._engine.raw_connection()) as connection,
            closing(read(connection.driver_connection, sql)) as rows,
        ):
            text = heading = _line(next(rows))[:RESULT]
            for count, row in enumerate(rows):
                if count == self._max_rows or len(text) + len(line := _line(row)) > RESULT:
                    return f"{text}(Cut after {count} rows. Aggregate, filter, or select fewer columns.)"
                text += line
        return f"{text}(No rows.)" if text == heading else text.removesuffix("\n")

    def _sqlite(self, connection: Any, sql: str) -> Rows:
        deadline = time.monotonic() + self._seconds
        connection.execute("PRAGMA query_only = ON")  # the file is open read-only; this covers temporary tables
        connection.set_authorizer(_authorize)
        connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, 10_000_000)
        connection.set_progress_handler(lambda: time.monotonic() > deadline, 1_000)
        connection.text_factory = lambda data: data.decode(errors="replace")
        try:
            with closing(connection.execute(sql)) as cursor:
                if not cursor.description:
                    raise ValueError("That statement gives no rows. Send a SELECT.")
                yield [column[0] for column in cursor.description]
                yield from cursor
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode == sqlite3.SQLITE_INTERRUPT:
                raise ValueError(f"The query was canceled at its timeout of {self._seconds:g} seconds.") from None
            raise

    def _postgres(self, connection: Any, sql: str) -> Rows:
        connection.read_only = True  # some versions let a query reset this, so the transaction is never committed
        connection.execute(f"SET LOCAL statement_timeout = {max(1, round(self._seconds * 1000))}")
        # A named cursor takes one query and nothing else: no SET, COPY, DO, COMMIT or second statement.
        with connection.cursor("names") as cursor:
            names = [column.name for column in cursor.execute(sql).description]
        yield names
        # The server cuts the values, so that a huge one is never sent.
        aliases = [f"c{number}" for number in range(len(names))]
        values = ", ".join(f"left({alias}::text, {CELL + 1})" for alias in aliases)
        with connection.cursor("rows") as cursor:
            cursor.execute(f"SELECT {values} FROM ({sql.strip().rstrip(';')}\n) AS q({', '.join(aliases)})")
            yield from cursor.fetchmany(self._max_rows + 1)


def _engine(text: str) -> Engine:
    """No error quotes the URL, since a password in a malformed one cannot be told from the rest."""
    try:
        url = URL.create("sqlite", database=text) if "://" not in text and Path(text).is_file() else make_url(text)
    except (ArgumentError, ValueError, OSError):
        url = make_url("unknown://")
    if url.get_backend_name() == "sqlite":
        path = Path(url.database or "").resolve()
        if not path.is_file():
            raise SetupError(f"There is no database file at {path}.")
        return create_engine(
            url.set(drivername="sqlite", query={}),
            creator=lambda: sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True),
            poolclass=NullPool,
        )
    if url.get_backend_name() not in ("postgresql", "postgres"):
        raise SetupError("Give a SQLite file that exists, or a URL: sqlite:///file.db or postgresql://user@host/name.")
    if text.count("@") > 1:
        raise SetupError("The URL has more than one @. In a user name or a password, write it as %40.")
    url = url.set(drivername="postgresql+psycopg", query={"connect_timeout": "10", **url.query})
    with needing_extra("postgres", "PostgreSQL"):
        return create_engine(url, poolclass=NullPool)


def _authorize(action: int, first: str | None, second: str | None, *_: str | None) -> int:
    """Refuse what reaches past the read-only file. VACUUM INTO is an ATTACH, and some pragmas affect the process."""
    refused = (
        action == sqlite3.SQLITE_ATTACH
        or (action == sqlite3.SQLITE_PRAGMA and str(first).lower() not in PRAGMAS)
        or (action == sqlite3.SQLITE_FUNCTION and second in ("load_extension", "fts3_tokenizer"))
    )
    return sqlite3.SQLITE_DENY if refused else sqlite3.SQLITE_OK


def _tables(connection: Connection) -> dict[str, str]:
    """One line for each table and view: its columns, their types, and what they refer to."""
    inspector, lines, quote = inspect(connection), {}, connection.dialect.identifier_preparer.quote
    readable = None
    if connection.dialect.name == "sqlite":  # it keeps a view of a dropped table, or a table of a missing module
        readable = []
        for name in inspector.get_table_names() + inspector.get_view_names():
            try:
                inspector.get_columns(name)
                readable.append(name)
            except DBAPIError as error:
                lines[name] = f"{quote(name)} cannot be read: {error.orig}"
        if not readable:
            return lines
    keys = inspector.get_multi_foreign_keys(filter_names=readable)
    for table, columns in inspector.get_multi_columns(kind=ObjectKind.ANY, filter_names=readable).items():
        refers = {name: f" -> {k['referred_table']}" for k in keys.get(table, ()) for name in k["constrained_columns"]}
        described = (f"{quote(column['name'])} {column['type']}{refers.get(column['name'], '')}" for column in columns)
        lines[table[1]] = f"{quote(table[1])}({', '.join(described)})"
    return dict(sorted(lines.items()))


def _line(row: Sequence[Any]) -> str:
    cells = ("NULL" if value is None else str(value) for value in row)
    csv.writer(line := io.StringIO(), lineterminator="\n").writerow(
        cell if len(cell) <= CELL else f"{cell[:CELL]}..." for cell in cells
    )
    return line.getvalue()
