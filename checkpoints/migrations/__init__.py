"""Brings a database to today's format on first use. To change the format, add a revision and raise FORMAT."""

import zlib
from pathlib import Path
from threading import Lock

from sqlalchemy import Connection, column, func, inspect, select, table
from sqlalchemy.schema import CreateSchema

from teamgraph.checkpoints.columns import Cipher
from teamgraph.checkpoints.tables import Tables
from teamgraph.state.errors import SetupError, StorageError

FORMAT = 1
_alembic_lock = Lock()  # Alembic keeps the running migration in a global


def is_current(connection: Connection, tables: Tables, cipher: Cipher | None) -> bool:
    """Whether the database is ready. Raises if it is too new, or if the key does not suit it."""
    name = tables.prefix + "version"
    if not inspect(connection).has_table(name, tables.schema):
        return False
    version = str(connection.scalar(select(table(name, column("version_num"), schema=tables.schema))))
    if not version.isdecimal() or int(version) > FORMAT:
        raise StorageError(
            f"This database has format {version}, from a newer teamgraph; this one reads up to format {FORMAT}. "
            "It was left as it is. Upgrade teamgraph to open it."
        )
    stored = connection.scalar(select(tables.settings.c.value).where(tables.settings.c.name == "key_check"))
    if stored != _key_check(cipher):
        if not stored:
            raise SetupError("This database is not encrypted. Open it with no key, or import it into a new one.")
        problem = "the key is wrong" if cipher else "no key was given"
        raise SetupError(f"This database is encrypted, and {problem}. Pass `key`, or set TEAMGRAPH_KEY.")
    return int(version) == FORMAT


def upgrade(connection: Connection, tables: Tables, cipher: Cipher | None) -> None:
    """Apply the missing revisions in the caller's transaction, which on SQLite holds the write lock already."""
    from alembic.command import upgrade as run_revisions
    from alembic.config import Config

    if connection.dialect.name == "postgresql":
        connection.execute(select(func.pg_advisory_xact_lock(zlib.crc32(b"teamgraph migrations"))))
        if tables.schema and not inspect(connection).has_schema(tables.schema):
            connection.execute(CreateSchema(tables.schema))
    if is_current(connection, tables, cipher):
        return
    config = Config(attributes={"connection": connection, "tables": tables, "key_check": _key_check(cipher)})
    config.set_main_option("script_location", str(Path(__file__).parent).replace("%", "%%"))
    with _alembic_lock:
        run_revisions(config, "head")


def _key_check(cipher: Cipher | None) -> str:
    return cipher.encrypt(b"teamgraph").hex() if cipher else ""
