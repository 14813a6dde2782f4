"""The first tables."""

from typing import Any

from alembic import op
from sqlalchemy import (
    REAL,
    BigInteger,
    Boolean,
    Column,
    Double,
    Identity,
    Integer,
    LargeBinary,
    Table,
    Text,
    false,
    text,
)
from sqlalchemy.dialects.postgresql import ARRAY, TSVECTOR

revision = "1"
down_revision = None

Key = Text().with_variant(Text(collation="C"), "postgresql")


def upgrade(prefix: str, schema: str | None, key_check: str) -> None:
    def create(name: str, key: dict[str, Any], required: dict[str, Any], *optional: Column[Any]) -> Table:
        columns = [Column(column, kind, primary_key=True) for column, kind in key.items()]
        columns += [Column(column, kind, nullable=False) for column, kind in required.items()]
        return op.create_table(prefix + name, *columns, *optional, schema=schema)

    def owned(name: str, key: dict[str, Any], required: dict[str, Any], *optional: Column[Any]) -> None:
        create(name, {"thread": Key, **key}, required, *optional, Column("data", LargeBinary, nullable=False))

    def flag(name: str) -> Column[bool]:
        return Column(name, Boolean, nullable=False, server_default=false())

    def index(name: str, *columns: str, without: str | None = None) -> None:
        rows = text(f"{without} IS NULL" if without else f'"{columns[-1]}" IS NOT NULL')
        where: dict[str, Any] = {"sqlite_where": rows, "postgresql_where": rows}
        op.create_index(f"{prefix}{name}_{columns[-1]}", prefix + name, columns, schema=schema, **where)

    settings = create("settings", {"name": Text}, {"value": Text})
    op.bulk_insert(settings, [{"name": "key_check", "value": key_check}])
    create(
        "threads",
        {"thread": Key},
        {"generation": BigInteger, "updated_at": Double},
        Column("owner", Key),
        Column("run", Key),
        Column("epoch", BigInteger),
        Column("holder", Text),
        Column("expires_at", Double),
        flag("cancel"),
    )
    owned("checkpoints", {"ns": Key, "id": Key}, {}, Column("parent", Key), Column("run", Key), flag("hidden"))
    owned("values", {"chain": BigInteger, "id": BigInteger}, {}, Column("base", BigInteger))
    owned("writes", {"ns": Key, "checkpoint": Key, "task": Key, "idx": Integer}, {"path": Key, "channel": Key})
    owned("runs", {"id": Key}, {"status": Text, "started_at": Double, "seconds": Double}, Column("key", Key))
    owned(
        "journal",
        {"id": Key},
        {"run": Key, "step": Key, "state": Text},
        Column("pending", Key),
        Column("succeeded", Key),
    )
    counts = {"input_tokens": BigInteger, "output_tokens": BigInteger, "estimated": Boolean}
    owned("ledger", {"run": Key, "id": Key}, {"kind": Text, "agent": Text, "at": Double} | counts, Column("cost", Text))
    shelved = {"op": Key, "step": Key, "at": Double, "value": LargeBinary}
    owned("shelf", {"kind": Key, "name": Key, "version": Integer}, shelved)
    owned("parts", {"digest": Key}, {})

    index("threads", "owner")
    index("checkpoints", "run")
    index("runs", "thread", "key")
    index("runs", "status")
    index("journal", "thread", "run")
    index("journal", "pending")
    index("shelf", "thread", "op")
    index("journal", "thread", "succeeded")

    create(
        "store",
        {"id": BigInteger().with_variant(Integer, "sqlite")},
        {"path": Key, "name": Key, "created_at": Double, "updated_at": Double, "data": LargeBinary},
        Column("terms", Text().with_variant(TSVECTOR, "postgresql"), nullable=False),
        Column("vector", LargeBinary),
        Column("floats", Text().with_variant(ARRAY(REAL), "postgresql")),
    )
    op.create_index(f"{prefix}store_name", f"{prefix}store", ["path", "name"], unique=True, schema=schema)
    _index_terms(f"{prefix}store", schema)

    create(
        "submissions",
        {"id": Key},
        {"thread": Key, "queue": Key, "data": LargeBinary},
        Column("position", BigInteger, Identity()),
        Column("key", Key),
        Column("run", Key),
        Column("wake_at", Double),
        Column("needs_answers", Boolean),
        Column("closed_at", Double),
    )
    op.create_index(f"{prefix}submissions_key", f"{prefix}submissions", ["thread", "key"], unique=True, schema=schema)
    index("submissions", "thread", "run", "position", without="closed_at")
    index("submissions", "wake_at")
    index("submissions", "closed_at")
    create("routes", {"name": Key}, {"queue": Key})
    create("workers", {"id": Text}, {"queue": Key, "expires_at": Double}, Column("target", Text))


def _index_terms(store: str, schema: str | None) -> None:
    index = f"{store}_terms"
    if op.get_bind().dialect.name == "postgresql":
        at_once = {"fastupdate": "off"}  # or every search reads a list of pending entries
        op.create_index(index, store, ["terms"], schema=schema, postgresql_using="gin", postgresql_with=at_once)
        return
    options = f"content={store}, content_rowid=id, tokenize=ascii, detail=none, columnsize=0"
    op.execute(f"CREATE VIRTUAL TABLE {index} USING fts5(terms, {options})")
    add = f"INSERT INTO {index}(rowid, terms) VALUES (new.id, new.terms);"
    remove = f"INSERT INTO {index}({index}, rowid, terms) VALUES ('delete', old.id, old.terms);"
    for event, action in ("insert", add), ("delete", remove), ("update", remove + add):
        op.execute(f"CREATE TRIGGER {store}_{event} AFTER {event} ON {store} BEGIN {action} END")
