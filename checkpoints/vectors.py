"""Search by meaning: exact cosine similarity, by pgvector where the database has it and by numpy elsewhere."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

from langchain_core.embeddings import Embeddings
from sqlalchemy import Connection, func, select, text

from teamgraph.checkpoints.items import Items, Namespace
from teamgraph.state.errors import SetupError, StorageError, needing_extra

MOST_CHARS = 8_000
"""How much of a text is embedded. Providers refuse more than some thousands of tokens."""
_PGVECTOR = text("SELECT CAST(CAST(extnamespace AS regnamespace) AS text) FROM pg_extension WHERE extname = 'vector'")


class Vectors:
    def __init__(self, items: Items, embeddings: Embeddings) -> None:
        if not isinstance(embeddings, Embeddings):
            raise SetupError(f"embeddings must be a LangChain Embeddings, not {embeddings!r:.60}.")
        with needing_extra("embeddings", "Search by meaning"):
            import numpy
        self._items, self._embeddings, self._numpy = items, embeddings, numpy

    @cached_property
    def pgvector(self) -> str | None:
        """The extension's quoted schema. It cannot read encrypted vectors, and plain ones give their text away."""
        database = self._items.database
        if database.engine.name != "postgresql" or database.tables.cipher:
            return None
        schema: str | None = database.read(lambda connection: connection.scalar(_PGVECTOR))
        return schema

    def of_texts(self, texts: list[str]) -> list[list[float] | None]:
        wanted = list(dict.fromkeys(_sendable(text) for text in texts if text[:MOST_CHARS].strip()))
        found = dict(
            zip(wanted, map(self._unit, self._embeddings.embed_documents(wanted) if wanted else ()), strict=True)
        )
        return [found.get(_sendable(text)) for text in texts]

    def of_query(self, query: str) -> list[float]:
        _ = self.pgvector  # looked up now, since the search will be holding a connection
        return self._unit(self._embeddings.embed_query(_sendable(query)))

    def similarities(
        self, connection: Connection, prefixes: Sequence[Namespace], query: list[float]
    ) -> dict[int, float]:
        """By id. A vector of another length is from another model, and is left out."""
        numpy, table, under = self._numpy, self._items.table, self._items.under(prefixes)
        found: dict[int, float] = {}
        rest = select(*table.c["id", "vector", "floats"]).where(under)
        if schema := self.pgvector:
            product = f"{schema}.inner_product(CAST(floats AS {schema}.vector), CAST(:query AS {schema}.vector))"
            fitting = select(table.c.id, text(product)).where(under, func.cardinality(table.c.floats) == len(query))
            found.update((number, score) for number, score in connection.execute(fitting, {"query": str(query)}))
            rest = rest.where(table.c.vector.is_not(None))  # stored before the extension was installed
        wanted = numpy.array(query, numpy.float32)
        for rows in connection.execute(rest).partitions(2_000):
            vectors = {n: numpy.frombuffer(blob, numpy.float32) if blob else floats or () for n, blob, floats in rows}
            if fit := {number: vector for number, vector in vectors.items() if len(vector) == len(query)}:
                found.update(zip(fit, (numpy.array(list(fit.values())) @ wanted).tolist(), strict=True))
        return found

    def _unit(self, vector: Any) -> list[float]:
        numbers = self._numpy.array(vector, float)
        if numbers.ndim != 1 or not self._numpy.isfinite(numbers).all():
            raise StorageError(f"The embeddings returned {vector!r:.60}, which is not a list of finite numbers.")
        return list((numbers / (self._numpy.linalg.norm(numbers) or 1)).astype("float32").tolist())


def _sendable(text: str) -> str:
    return text[:MOST_CHARS].encode(errors="replace").decode()
