"""The store's rows. Namespaces, keys and terms are looked up by their digests, which a database's key makes secret."""

from array import array
from base64 import b32hexencode
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from hashlib import blake2b, sha256
from itertools import islice
from typing import Any, TypeAlias

from sqlalchemy import ColumnElement, Connection, and_, bindparam, delete, func, or_, select, update

from teamgraph.checkpoints import engines
from teamgraph.checkpoints.database import Database
from teamgraph.checkpoints.terms import Fields, terms_of, text_of
from teamgraph.state.errors import InvalidInput, UnstorableValue

Namespace: TypeAlias = tuple[str, ...]

MOST_BYTES = 2**20
MOST_LABELS = 32
TOKEN_LABELS = 5
"""How many labels of its namespace a search token ends with."""
PAGE = 200
_INDEXED = "terms", "vector", "floats"


@dataclass
class Stored:
    namespace: Namespace
    key: str
    value: dict[str, Any]
    fields: Fields
    created_at: float
    updated_at: float
    vector: Sequence[float] | None = None
    floats: bool = False
    """Whether the vector is kept in the form that pgvector reads."""


class Items:
    def __init__(self, database: Database) -> None:
        self.database, self.table, cipher = database, database.tables.store, database.tables.cipher
        secret, table = cipher.digest_key if cipher else b"", self.table

        @lru_cache(2**16)
        def digest(text: str) -> str:
            hashed = blake2b(text.encode(errors="surrogatepass"), key=secret, digest_size=15)
            return b32hexencode(hashed.digest()).decode().lower()

        self._digest = digest
        insert = engines.insert(database.engine, table)
        changed = {name: insert.excluded[name] for name in ("updated_at", "data", *_INDEXED)}
        self._put = insert.on_conflict_do_update(index_elements=["path", "name"], set_=changed)
        newer = insert.excluded.updated_at > table.c.updated_at
        self._merge = insert.on_conflict_do_update(index_elements=["path", "name"], set_=changed, where=newer)
        one = table.c.path == bindparam("at"), table.c.name == bindparam("named")
        rows = select(*table.c["id", "created_at", "updated_at", "data"])
        self._get, self._delete = rows.where(*one), delete(table).where(*one)
        self._clear = delete(table).where(table.c.path >= bindparam("first"), table.c.path < bindparam("end"))
        self._load = rows.where(table.c.id.in_(bindparam("ids", expanding=True)))
        self._load_vectors = self._load.add_columns(*table.c["vector", "floats"])

    def get(self, connection: Connection, namespace: Namespace, key: str) -> Stored | None:
        row = connection.execute(self._get, self._address(namespace, key)).first()
        return self._stored(row) if row else None

    def ids(
        self, connection: Connection, prefixes: Sequence[Namespace], limit: int | None = None, *, newest: bool = False
    ) -> Sequence[int]:
        """In the order in which the items were first put, or its reverse."""
        order = self.table.c.id + 0  # not the bare key, or a planner may walk the whole table along it
        query = select(self.table.c.id).where(self.under(prefixes)).order_by(order.desc() if newest else order)
        return connection.scalars(query.limit(row_limit(limit))).all()

    def load(
        self, connection: Connection, ids: Iterable[int], page: int = PAGE, *, vectors: bool = False
    ) -> Iterator[tuple[int, Stored]]:
        """In the order given, and only as far as the caller reads."""
        ids = iter(ids)
        while some := list(islice(ids, page)):
            rows = connection.execute(self._load_vectors if vectors else self._load, {"ids": some}).all()
            found = {row[0]: row for row in rows}
            yield from ((number, self._stored(found[number])) for number in some if number in found)
            page = PAGE

    def listing(
        self, connection: Connection, *prefixes: Namespace, last: int | None = None, vectors: bool = False
    ) -> list[Stored]:
        """All the items, or the last so many, oldest first."""
        ids = self.ids(connection, prefixes, last, newest=True)
        return [item for _, item in self.load(connection, reversed(ids), vectors=vectors)]

    def namespaces(self, connection: Connection, prefix: Namespace) -> list[Namespace]:
        firsts = select(func.min(self.table.c.id)).where(self.under([prefix])).group_by(self.table.c.path)
        return [item.namespace for _, item in self.load(connection, connection.scalars(firsts).all())]

    def row(self, item: Stored) -> dict[str, Any]:
        data, ending, text = self.encode(item), self.token_ending(item.namespace), text_of(item.value, item.fields)
        terms = " ".join(self.token(term) + ending for term in ([*terms_of(text), whole(text)] if text else ()))
        return {
            "path": self._path(item.namespace),
            "name": self._digest(item.key),
            "created_at": item.created_at,
            "updated_at": item.updated_at,
            "data": data,
            "terms": terms,
            "vector": array("f", item.vector).tobytes() if item.vector and not item.floats else None,
            "floats": list(item.vector) if item.vector and item.floats else None,
        }

    def encode(self, item: Stored) -> bytes:
        if len(item.namespace) > MOST_LABELS:
            raise InvalidInput(f"A namespace may have {MOST_LABELS} labels, and this one has {len(item.namespace)}.")
        data = self.database.codec.dumps([list(item.namespace), item.key, item.value, item.fields], item.key[:60])
        if len(data) > MOST_BYTES:
            raise UnstorableValue(
                f"Cannot store {item.key!r:.60}: it takes {len(data):,} bytes, and an item's limit is {MOST_BYTES:,}."
            )
        return data

    def put(self, connection: Connection, rows: list[dict[str, Any]], *, if_newer: bool = False) -> None:
        if rows:
            connection.execute(self._merge if if_newer else self._put, rows)

    def reindex(self, connection: Connection, rows: list[dict[str, Any]]) -> None:
        """Replace the terms and vectors of the items that have not been changed or deleted since they were read."""
        for row in rows:
            same = (self.table.c[name] == row[name] for name in ("path", "name", "updated_at"))
            connection.execute(update(self.table).where(*same).values({name: row[name] for name in _INDEXED}))

    def delete(self, connection: Connection, keys: Iterable[tuple[Namespace, str]]) -> None:
        if rows := [self._address(*key) for key in keys]:
            connection.execute(self._delete, rows)

    def clear(self, connection: Connection, *prefixes: Namespace) -> int:
        ranges = [{"first": path, "end": f"{path}~"} for path in map(self._path, prefixes)]
        return connection.execute(self._clear, ranges).rowcount

    def under(self, prefixes: Sequence[Namespace]) -> ColumnElement[bool]:
        """Digests have one length, so no label can be mistaken for the beginning of another."""
        column = self.table.c.path
        return or_(*(and_(column >= path, column < f"{path}~") for path in map(self._path, prefixes)))

    def token(self, term: str) -> str:
        return self._digest(f".{term}")[:10]  # no label holds a dot, so a term never shows as one

    def token_ending(self, namespace: Namespace) -> str:
        """It gives each namespace its own lists in the index, so that a search costs nothing for others' items."""
        return "".join(self._digest(label)[:5] for label in namespace[:TOKEN_LABELS])

    def _path(self, namespace: Namespace) -> str:
        return "".join(map(self._digest, namespace))

    def _address(self, namespace: Namespace, key: str) -> dict[str, str]:
        return {"at": self._path(namespace), "named": self._digest(key)}

    def _stored(self, row: Sequence[Any]) -> Stored:
        _, created_at, updated_at, data, *vectors = row
        namespace, key, value, fields = self.database.codec.loads(data)
        vector = (array("f", vectors[0]) if vectors[0] else vectors[1]) if vectors else None
        return Stored(tuple(namespace), key, value, fields, created_at, updated_at, vector)


def whole(text: str) -> str:
    """A term that stands for exactly this text, and that no query can hold."""
    return "=" + sha256(text.encode(errors="surrogatepass")).hexdigest()


def row_limit(limit: int | None) -> int | None:
    """A limit too large for SQL's INTEGER is no limit."""
    return limit if limit is not None and limit < 2**31 else None
