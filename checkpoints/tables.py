"""Today's tables. docs/storage.md describes them; the migrations create them."""

from typing import Any

from sqlalchemy import REAL, BigInteger, Boolean, Column, Double, Identity, Index, Integer, MetaData, Table, Text, false
from sqlalchemy.dialects.postgresql import ARRAY, TSVECTOR

from teamgraph.checkpoints.columns import Cipher, EncryptedName, Key, Sealed


class Tables:
    def __init__(self, prefix: str, schema: str | None, cipher: Cipher | None) -> None:
        self.prefix, self.schema, self.metadata = prefix, schema, MetaData(schema=schema)
        name, sealed = EncryptedName(cipher) if cipher else Key, Sealed(cipher)

        def owned(table: str, *columns: Column[Any]) -> Table:
            thread = Column("thread", name, primary_key=True)
            return Table(prefix + table, self.metadata, thread, *columns, Column("data", sealed, nullable=False))

        self.settings = Table(
            prefix + "settings",
            self.metadata,
            Column("name", Text, primary_key=True),
            Column("value", Text, nullable=False),
        )
        self.threads = Table(
            prefix + "threads",
            self.metadata,
            Column("thread", name, primary_key=True),
            Column("generation", BigInteger, nullable=False),
            Column("updated_at", Double, nullable=False),
            Column("owner", name),
            Column("run", Key),
            Column("epoch", BigInteger),
            Column("holder", Text),
            Column("expires_at", Double),
            Column("cancel", Boolean, nullable=False, server_default=false()),
        )
        self.checkpoints = owned(
            "checkpoints",
            Column("ns", Key, primary_key=True),
            Column("id", Key, primary_key=True),
            Column("parent", Key),
            Column("run", name),
            Column("hidden", Boolean, nullable=False, server_default=false()),
        )
        self.values = owned(
            "values",
            Column("chain", BigInteger, primary_key=True),
            Column("id", BigInteger, primary_key=True),
            Column("base", BigInteger),
        )
        self.writes = owned(
            "writes",
            Column("ns", Key, primary_key=True),
            Column("checkpoint", Key, primary_key=True),
            Column("task", Key, primary_key=True),
            Column("idx", Integer, primary_key=True),
            Column("path", Key, nullable=False),
            Column("channel", Key, nullable=False),
        )
        self.runs = owned(
            "runs",
            Column("id", Key, primary_key=True),
            Column("key", name),
            Column("status", Text, nullable=False),
            Column("started_at", Double, nullable=False),
            Column("seconds", Double, nullable=False),
        )
        self.journal = owned(
            "journal",
            Column("id", Key, primary_key=True),
            Column("run", Key, nullable=False),
            Column("step", Key, nullable=False),
            Column("state", Text, nullable=False),
            Column("pending", Key),
            Column("succeeded", name),
        )
        self.ledger = owned(
            "ledger",
            Column("run", Key, primary_key=True),
            Column("id", Key, primary_key=True),
            Column("kind", Text, nullable=False),
            Column("agent", Text, nullable=False),
            Column("at", Double, nullable=False),
            Column("input_tokens", BigInteger, nullable=False),
            Column("output_tokens", BigInteger, nullable=False),
            Column("cost", Text),
            Column("estimated", Boolean, nullable=False),
        )
        self.shelf = owned(
            "shelf",
            Column("kind", Key, primary_key=True),
            Column("name", name, primary_key=True),
            Column("version", Integer, primary_key=True),
            Column("op", Key, nullable=False),
            Column("step", Key, nullable=False),
            Column("at", Double, nullable=False),
            Column("value", Sealed(cipher), nullable=False),
        )
        self.parts = owned("parts", Column("digest", name, primary_key=True))
        self.owned = (
            self.checkpoints, self.values, self.writes, self.runs, self.journal, self.ledger, self.shelf, self.parts,
        )  # fmt: skip

        self.cipher = cipher
        self.store = Table(  # the migration adds the index of its terms, which on SQLite is a table
            prefix + "store",
            self.metadata,
            Column("id", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
            Column("path", Key, nullable=False),
            Column("name", Key, nullable=False),
            Column("created_at", Double, nullable=False),
            Column("updated_at", Double, nullable=False),
            Column("data", sealed, nullable=False),
            Column("terms", Text().with_variant(TSVECTOR, "postgresql"), nullable=False),
            Column("vector", sealed),
            Column("floats", Text().with_variant(ARRAY(REAL), "postgresql")),
            Index(f"{prefix}store_name", "path", "name", unique=True),
        )

        self.submissions = Table(
            prefix + "submissions",
            self.metadata,
            Column("id", Key, primary_key=True),
            Column("thread", name, nullable=False),
            Column("queue", Key, nullable=False),
            Column("data", sealed, nullable=False),
            Column("position", BigInteger, Identity()),
            Column("key", name),
            Column("run", Key),
            Column("wake_at", Double),
            Column("needs_answers", Boolean),
            Column("closed_at", Double),
            Index(f"{prefix}submissions_key", "thread", "key", unique=True),
        )
        self.routes = Table(
            prefix + "routes",
            self.metadata,
            Column("name", Key, primary_key=True),
            Column("queue", Key, nullable=False),
        )
        self.workers = Table(
            prefix + "workers",
            self.metadata,
            Column("id", Text, primary_key=True),
            Column("queue", Key, nullable=False),
            Column("expires_at", Double, nullable=False),
            Column("target", Text),
        )

        def index(table: Table, *columns: str, without: str | None = None) -> None:
            """Index the rows that have a value in the last column, or else those that have none in `without`."""
            rows = table.c[without].is_(None) if without else table.c[columns[-1]].is_not(None)
            keys = (table.c[column] for column in columns)
            Index(f"{table.name}_{columns[-1]}", *keys, sqlite_where=rows, postgresql_where=rows)

        index(self.threads, "owner")
        index(self.checkpoints, "run")
        index(self.runs, "thread", "key")
        index(self.runs, "status")
        index(self.journal, "thread", "run")
        index(self.journal, "pending")
        index(self.shelf, "thread", "op")
        index(self.journal, "thread", "succeeded")
        index(self.submissions, "thread", "run", "position", without="closed_at")
        index(self.submissions, "wake_at")
        index(self.submissions, "closed_at")
