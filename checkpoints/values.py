"""Stores a channel's value as its difference from the value before.

A value is a list of items. Its row holds pieces: new items, and ranges of its base's items. Rows never change and
their ids are random, so forks share them freely and a cached value cannot go stale; it can only be deleted.
"""

from collections.abc import Callable
from dataclasses import dataclass
from secrets import randbits
from typing import Any, TypeAlias, cast

import msgpack
from sqlalchemy import Connection, bindparam, select, type_coerce
from sqlalchemy.types import NullType

from teamgraph.checkpoints import engines
from teamgraph.checkpoints.codec import Shape
from teamgraph.checkpoints.columns import Sealed
from teamgraph.checkpoints.database import Database, Transaction
from teamgraph.state.errors import StorageError

Piece: TypeAlias = bytes | list[int]
Ref: TypeAlias = list[Any]
"""How a checkpoint names a value: `[shape, items]` if it is small, else `[shape, length, chain, id]`."""

INLINE_BYTES = 96
ROW_OVERHEAD = 64
JOIN = "join:"
"""Begins the channel in which a node waits for several others. It is always inline: it tells what runs next."""


@dataclass(frozen=True, slots=True)
class Value:
    shape: Shape
    items: list[bytes]
    size: int
    chain: int = 0
    id: int = 0
    """Zero if the value is stored inside its checkpoint."""
    weight: int = 0
    """What reading it costs: the bytes of its row and of all its bases."""

    @property
    def ref(self) -> Ref:
        return [self.shape, len(self.items), self.chain, self.id] if self.id else [self.shape, self.items]


def length(ref: Ref) -> int:
    return len(ref[1]) if len(ref) == 2 else int(ref[1])


class Values:
    def __init__(self, database: Database) -> None:
        table = database.tables.values
        self._insert = engines.upsert(database.engine, table)
        self._unseal = cast(Sealed, table.c.data.type).unseal  # put off, so that a bad row harms only its dependants
        self._select = select(table.c.id, table.c.base, type_coerce(table.c.data, NullType())).where(
            table.c.thread == bindparam("thread"), table.c.chain == bindparam("chain")
        )

    def store(
        self, transaction: Transaction, thread: str, name: str, shape: Shape, items: list[bytes], old: Value | None
    ) -> Value:
        size = sum(map(len, items))
        if size <= INLINE_BYTES or name.startswith(JOIN):
            return Value(shape, items, size)
        chain, base, weight, data = randbits(62), None, 0, b""
        if old and old.id:
            pieces = _difference(old.items, items)
            if pieces == [[0, len(old.items)]]:
                return Value(shape, old.items, size, old.chain, old.id, old.weight)
            data = msgpack.packb(pieces)
            # A chain that costs far more to read than it yields is not extended. Starting anew doubles storage at most.
            if any(type(piece) is list for piece in pieces) and old.weight + len(data) <= 2 * size + 8192:
                chain, base, weight = old.chain, old.id, old.weight
        if base is None:
            data = msgpack.packb(items)
        row_id = randbits(62) + 1
        transaction.add(self._insert, {"thread": thread, "chain": chain, "id": row_id, "base": base, "data": data})
        return Value(shape, items, size, chain, row_id, weight + len(data) + ROW_OVERHEAD)

    def reader(self, connection: Connection, thread: str) -> Callable[[Ref], Value]:
        """Loads values. Each chain is fetched once, and a value that follows the last one read starts from it."""
        chains: dict[int, dict[int, tuple[int | None, bytes]]] = {}
        last: dict[int, Value] = {}

        def load(ref: Ref) -> Value:
            if len(ref) == 2:
                return Value(ref[0], ref[1], sum(map(len, ref[1])))
            shape, count, chain, row_id = ref
            if chain not in chains:
                found: Any = connection.execute(self._select, {"thread": thread, "chain": chain}).all()
                chains[chain] = {key: (base, data) for key, base, data in found}
            rows, known, base, weight = chains[chain], last.get(chain), row_id, 0
            path: list[list[Piece]] = []
            items: list[bytes] = []
            while base is not None:
                if known and base == known.id:
                    items, weight = known.items.copy(), weight + known.weight
                    break
                if base not in rows or len(path) == len(rows):
                    raise _broken(thread)
                base, data = rows[base]
                path.append(msgpack.unpackb(data := self._unseal(data)))
                weight += len(data) + ROW_OVERHEAD
            for pieces in reversed(path):
                items = _patch(items, pieces)
            if len(items) != count:
                raise _broken(thread)
            last[chain] = Value(shape, items, sum(map(len, items)), chain, row_id, weight)
            return last[chain]

        return load


def _broken(thread: str) -> StorageError:
    return StorageError(f"Thread {thread!r} is corrupt: a row of its stored values is missing or misplaced.")


def _difference(old: list[bytes], new: list[bytes]) -> list[Piece]:
    if new[: len(old)] == old:
        return [[0, len(old)], *new[len(old) :]]
    places = {item: index for index, item in reversed(list(enumerate(old)))}
    pieces: list[Piece] = []
    for item in new:
        last = pieces[-1] if pieces else None
        if isinstance(last, list) and last[1] < len(old) and old[last[1]] == item:
            last[1] += 1
        else:
            pieces.append([places[item], places[item] + 1] if item in places else item)
    return pieces


def _patch(old: list[bytes], pieces: list[Piece]) -> list[bytes]:
    """The items that the pieces describe. An append reuses `old`, or reading a chain would be quadratic."""
    appends = pieces[0] == [0, len(old)]
    new = old if appends else []
    for piece in pieces[1:] if appends else pieces:
        if isinstance(piece, bytes):
            new.append(piece)
        else:
            new += old[piece[0] : piece[1]]
    return new
