"""`SQLStore`: LangGraph's store contract, with full-text and hybrid search."""

import asyncio
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from itertools import islice, takewhile
from time import time
from typing import Any, Self, TypeAlias

from langchain_core.embeddings import Embeddings
from langgraph.store.base import (
    BaseStore,
    GetOp,
    Item,
    ListNamespacesOp,
    Op,
    PutOp,
    Result,
    SearchItem,
    SearchOp,
)
from sqlalchemy import URL, Connection, Engine

from teamgraph.checkpoints.database import Transaction
from teamgraph.checkpoints.filters import has_fields, has_labels
from teamgraph.checkpoints.fulltext import COMMON, FullText
from teamgraph.checkpoints.items import PAGE, Items, Namespace, Stored, row_limit
from teamgraph.checkpoints.operations import checked, refuse_if_reserved
from teamgraph.checkpoints.saver import SQLCheckpointer
from teamgraph.checkpoints.terms import text_of
from teamgraph.checkpoints.vectors import Vectors
from teamgraph.state.errors import InvalidInput, SetupError

Found: TypeAlias = list[tuple[Stored, float | None]]

MEANING = 0.7
"""The share of a hybrid score that is cosine similarity. The rest is the full-text score."""


class SQLStore(BaseStore):
    """Long-term memory for any LangGraph graph, sync or async, in SQLite or PostgreSQL.

    Args:
        db: A SQLAlchemy URL, your own sync engine, or a `SQLCheckpointer` whose database it shares.
        embeddings: Any LangChain `Embeddings`. With it, a query also finds by meaning.
        options: `schema`, `prefix`, `key` and `types`, as for `SQLCheckpointer`.
    """

    def __init__(
        self, db: str | URL | Engine | SQLCheckpointer, *, embeddings: Embeddings | None = None, **options: Any
    ) -> None:
        if options and isinstance(db, SQLCheckpointer):
            raise SetupError(f"The store shares the checkpointer's settings, so pass {sorted(options)} to that.")
        self.database = (db if isinstance(db, SQLCheckpointer) else SQLCheckpointer(db, **options)).database
        self.items = Items(self.database)
        self.full_text = FullText(self.items)
        self._vectors = None if embeddings is None else Vectors(self.items, embeddings)

    def close(self) -> None:
        """Close the connections. Your own engine is left open."""
        self.database.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def batch(self, ops: Iterable[Op]) -> list[Result]:
        """The reads see one snapshot, from before the batch's writes. The writes commit together."""
        ops = [checked(op) for op in ops]
        puts, now = {(op.namespace, op.key): op for op in ops if isinstance(op, PutOp)}, time()
        new = [Stored(*at, dict(op.value), op.index, now, now) for at, op in puts.items() if op.value is not None]
        rows = [self.items.row(item) for item in self.embedded(new)]
        readers = {n: self._reader(op) for n, op in enumerate(ops) if not isinstance(op, PutOp)}
        results = self.database.read(lambda c: {n: read(c) for n, read in readers.items()}) if readers else {}

        def write(transaction: Transaction) -> None:
            self.items.delete(transaction.flushed(), [at for at, op in puts.items() if op.value is None])
            self.items.put(transaction.flushed(), rows)

        if puts:
            self.database.write_alone((), write)
        return [results.get(n) for n in range(len(ops))]

    async def abatch(self, ops: Iterable[Op]) -> list[Result]:
        return await asyncio.to_thread(self.batch, list(ops))

    def clear(self, prefix: Namespace) -> int:
        """Delete every item under a namespace. Returns how many there were."""
        if not (prefix := checked(SearchOp(prefix)).namespace_prefix):
            raise InvalidInput("Name a namespace to clear: an empty one would delete the whole store.")
        refuse_if_reserved(prefix)
        return self.database.write_alone((), lambda transaction: self.items.clear(transaction.flushed(), prefix))

    def reindex(self) -> None:
        """Index and embed every item anew, as is needed after adding `embeddings` or changing their model."""
        items = self.items

        def renew(ids: Sequence[int]) -> None:
            old = self.database.read(lambda connection: [item for _, item in items.load(connection, ids)])
            rows = [items.row(item) for item in self.embedded(old)]
            self.database.write_alone((), lambda transaction: items.reindex(transaction.flushed(), rows))

        ids = self.database.read(lambda connection: items.ids(connection, [()]))
        for start in range(0, len(ids), PAGE):
            renew(ids[start : start + PAGE])

    # For agents' memories, which write in transactions of their own

    def embedded(self, new: list[Stored]) -> list[Stored]:
        """The items with their vectors. That can take long, so it comes before the transaction."""
        if not (self._vectors and new):
            return new
        for item in new:
            self.items.encode(item)  # refused before an embedding is paid for
        vectors = self._vectors.of_texts([text_of(item.value, item.fields) for item in new])
        floats = bool(self._vectors.pgvector)
        return [replace(item, vector=vector, floats=floats) for item, vector in zip(new, vectors, strict=True)]

    def searcher(
        self, prefixes: Sequence[Namespace], query: str, limit: int, filter: dict[str, Any] | None = None
    ) -> Callable[[Connection], Found]:
        """A search to be run on a connection. The query is embedded now, while none is held."""
        vector = self._vectors.of_query(query) if self._vectors and query.strip() else None

        def ranked(connection: Connection) -> Iterable[tuple[int, float | None]]:
            if not query.strip():
                return ((number, None) for number in self.items.ids(connection, prefixes, None if filter else limit))
            by_text = self.full_text.ranked(connection, prefixes, query)
            if not (self._vectors and vector):
                return by_text
            return _blended(by_text, self._vectors.similarities(connection, prefixes, vector))

        def search(connection: Connection) -> Found:
            scores: dict[int, float | None] = {}

            def ids() -> Iterator[int]:
                for number, score in ranked(connection):
                    scores[number] = score
                    yield number

            found = (
                (item, scores[number])
                for number, item in self.items.load(connection, ids(), min(limit, PAGE))
                if any(item.namespace[: len(prefix)] == prefix for prefix in prefixes)
                and (not filter or has_fields(item.value, filter))
            )
            return list(islice(found, row_limit(limit)))

        return search

    def _reader(self, op: GetOp | SearchOp | ListNamespacesOp) -> Callable[[Connection], Result]:
        if isinstance(op, GetOp):
            return lambda c: Item(**_shown(item)) if (item := self.items.get(c, op.namespace, op.key)) else None
        if isinstance(op, ListNamespacesOp):
            return lambda connection: self._namespaces(connection, op)
        search = self.searcher([op.namespace_prefix], op.query or "", op.offset + op.limit, op.filter)
        return lambda c: [SearchItem(**_shown(item), score=score) for item, score in search(c)[op.offset :]]

    def _namespaces(self, connection: Connection, op: ListNamespacesOp) -> list[Namespace]:
        conditions = op.match_conditions or ()
        start = next((condition.path for condition in conditions if condition.match_type == "prefix"), ())
        found = self.items.namespaces(connection, tuple(takewhile(lambda label: label != "*", start)))
        cut = {labels[: op.max_depth] for labels in found if all(has_labels(labels, c) for c in conditions)}
        return sorted(cut)[op.offset : op.offset + op.limit]


def _blended(by_text: Iterator[tuple[int, float]], similarities: dict[int, float]) -> Iterator[tuple[int, float]]:
    scores = {number: MEANING * similarity for number, similarity in similarities.items()}
    for number, score in islice(by_text, COMMON):
        scores[number] = scores.get(number, 0) + (1 - MEANING) * score
    yield from sorted(scores.items(), key=lambda pair: (-pair[1], -pair[0]))
    yield from ((number, 0) for number, _ in by_text if number not in scores)


def _shown(item: Stored) -> dict[str, Any]:
    times = {name: datetime.fromtimestamp(getattr(item, name), UTC) for name in ("created_at", "updated_at")}
    return {"namespace": item.namespace, "key": item.key, "value": item.value} | times
