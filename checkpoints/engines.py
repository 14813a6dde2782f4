"""What differs between SQLite and PostgreSQL: opening, beginning, the clock, and which faults pass."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal, TypeAlias

from sqlalchemy import URL, ColumnElement, Connection, Double, Engine, Table, create_engine, event, func, make_url
from sqlalchemy import literal_column as sql
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.exc import ArgumentError, DBAPIError, OperationalError
from sqlalchemy.pool import StaticPool

from teamgraph.state.errors import SetupError, needing_extra

Mode: TypeAlias = Literal["glance", "read", "write"]

ISOLATION = {"glance": "AUTOCOMMIT", "read": "REPEATABLE READ", "write": "READ COMMITTED"}
EXAMPLES = "'sqlite:///team.db' or 'postgresql://user:password@host/database'"
DRIVERS = {"sqlite": "sqlite+pysqlite", "postgresql": "postgresql+psycopg", "postgres": "postgresql+psycopg"}
POOL = {"pool_size": 5, "max_overflow": 0}  # in a burst, waiting for a connection beats opening one and closing it
ONE_CONNECTION = {"poolclass": StaticPool, "connect_args": {"check_same_thread": False}}  # any thread may close it


def open_engine(target: str | URL | Engine) -> Engine:
    """Check the caller's engine, or make one. Nothing connects yet."""
    if hasattr(target, "sync_engine") or (isinstance(target, Engine) and target.dialect.is_async):
        raise SetupError("Pass a sync engine, or `engine.url`: either one serves async callers too.")
    try:
        url = target.url if isinstance(target, Engine) else make_url(target)
    except (ArgumentError, ValueError):
        shown = repr(target).rpartition("@")[2]  # what comes before may be a password
        raise SetupError(f"{shown} is not a database URL. Use one like {EXAMPLES}.") from None
    if url.get_backend_name() not in DRIVERS:
        raise SetupError(f"The dialect of {url!r} is not supported. Use SQLite or PostgreSQL: {EXAMPLES}.")
    if isinstance(target, Engine):
        return target
    url = url.set(drivername=DRIVERS[url.get_backend_name()])
    return _open_sqlite(url) if url.get_backend_name() == "sqlite" else _open_postgres(url)


def _open_sqlite(url: URL) -> Engine:
    if url.host:
        raise SetupError(f"{url!r} needs three slashes before a relative path, and four before an absolute one.")
    if not in_memory(url) and "uri" not in url.query:
        path = Path(url.database or "").expanduser().resolve()  # so that a later chdir does not move the database
        if not path.parent.is_dir():
            raise SetupError(f"The folder of the database {url!r} does not exist: {path.parent}")
        url = url.set(database=str(path))
    engine = create_engine(url, hide_parameters=True, **(ONE_CONNECTION if in_memory(url) else POOL))
    event.listen(engine, "connect", lambda connection, _: connection.execute("PRAGMA synchronous = FULL"))
    return engine


def _open_postgres(url: URL) -> Engine:
    arguments = {"prepare_threshold": None} | ({} if "connect_timeout" in url.query else {"connect_timeout": 10})
    with needing_extra("postgres", "PostgreSQL"):
        engine = create_engine(url, hide_parameters=True, connect_args=arguments, **POOL)
    event.listen(engine, "connect", _prepare_if_direct)
    return engine


def _prepare_if_direct(connection: Any, _: object) -> None:
    """Prepared statements are session state, which a pooler does not keep. A pooler makes up its process id."""
    if connection.execute("SELECT pg_backend_pid()").fetchone()[0] == connection.info.backend_pid:
        connection.prepare_threshold = 1
    connection.rollback()


def in_memory(url: URL) -> bool:
    nameless = (url.database or ":memory:").endswith(":memory:") or url.query.get("mode") == "memory"
    return url.get_backend_name() == "sqlite" and nameless


@contextmanager
def transaction(engine: Engine, mode: Mode) -> Iterator[Connection]:
    """A reader sees one snapshot. A writer on SQLite takes the lock at once, since it could not wait for it later."""
    with engine.connect() as connection:
        if engine.name == "postgresql":
            connection.execution_options(isolation_level=ISOLATION[mode])
        with connection.begin():
            driver: Any = connection.connection.driver_connection
            if engine.name == "sqlite" and mode != "glance" and not driver.in_transaction:
                connection.exec_driver_sql("BEGIN IMMEDIATE" if mode == "write" else "BEGIN")
            yield connection


def upsert(engine: Engine, table: Table, *, replace: bool = False, keep: str = "") -> sqlite.Insert | postgresql.Insert:
    """An insert that is safe to repeat: a row that is there already stays, or is replaced but for `keep`."""
    statement = insert(engine, table)
    if not replace:
        return statement.on_conflict_do_nothing()
    others = {c.name: statement.excluded[c.name] for c in table.c if not c.primary_key and c.name != keep}
    return statement.on_conflict_do_update(index_elements=table.primary_key, set_=others)


def insert(engine: Engine, table: Table) -> sqlite.Insert | postgresql.Insert:
    return sqlite.insert(table) if engine.name == "sqlite" else postgresql.insert(table)


def clock(engine: Engine) -> ColumnElement[float]:
    """Seconds since 1970 by the database's clock, on which all hosts agree."""
    if engine.name == "sqlite":
        return sql("((julianday('now') - 2440587.5) * 86400)", Double)
    return func.date_part("epoch", func.clock_timestamp(), type_=Double)


def is_passing(error: BaseException) -> bool:
    """Whether the same transaction may well succeed in a moment: after a restart, a deadlock or a held lock."""
    if not isinstance(error, DBAPIError):
        return False
    if name := getattr(error.orig, "sqlite_errorname", None):
        return bool(name.startswith(("SQLITE_BUSY", "SQLITE_LOCKED")))
    if state := getattr(error.orig, "sqlstate", None):
        return bool(state.startswith(("08", "40", "57P", "53300", "25P03")))
    return error.connection_invalidated or isinstance(error, OperationalError)
