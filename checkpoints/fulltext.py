"""Full-text ranking. FTS5 or a GIN index says which items hold a term; the scores are worked out here, alike for both.

An item scores the share of the query that it holds, and a term weighs more the fewer items hold it.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from math import log
from typing import Any

from sqlalchemy import BigInteger, Connection, Text, bindparam, cast, column, func, insert, select, table
from sqlalchemy.dialects.postgresql import TSQUERY

from teamgraph.checkpoints.items import PAGE, TOKEN_LABELS, Items, Namespace, whole
from teamgraph.checkpoints.terms import query_terms

COMMON = 500
"""A term that this many items hold is common. It reorders the holders of rarer terms, and its own come after them."""
RECENT = 2_000


class FullText:
    def __init__(self, items: Items) -> None:
        self._items, name = items, f"{items.table.name}_terms"
        self._sqlite = items.database.engine.name == "sqlite"
        self._index = table(name, column("rowid"), column(name))
        self._or, self._and, self._star = (" OR ", " AND ", "*") if self._sqlite else (" | ", " & ", ":*")
        self._lookup, self._pages = cache(self._lookup_statement), cache(self._page_statements)

    def ranked(self, connection: Connection, prefixes: Sequence[Namespace], query: str) -> Iterator[tuple[int, float]]:
        """Ids with scores from 0 to 1, best first and then newest. Some may lie outside the prefixes."""
        terms = self._matches(prefixes, query_terms(query))
        holders = dict(zip(terms, self._holders(connection, terms, COMMON), strict=True))
        rare = [term for term in terms if 0 < len(holders[term]) < COMMON]
        common = [term for term in terms if len(holders[term]) == COMMON]
        total = sum(map(len, holders.values()))
        weights = {term: log(1 + total / (len(holders[term]) or 1)) for term in terms}
        total_weight = sum(weights.values())

        scores: dict[int, float] = defaultdict(float)
        if rare:
            with_rare = [term + self._and + self._any(rare) for term in common]
            holders.update(zip(common, self._holders(connection, with_rare, total), strict=True))
            for term in rare + common:
                weight = weights[term] / total_weight
                for number in holders[term]:
                    scores[number] += weight
        for number in sorted(sorted(scores, reverse=True), key=scores.__getitem__, reverse=True):
            yield number, scores[number]

        # Then the items with common terms alone: those with all of them, and those with any.
        lowest = min(scores.values(), default=1)
        for match, count in {self._and.join(common): len(common), self._or.join(common): 1}.items() if common else ():
            for number in self._newest_first(connection, match):
                if number not in scores:
                    scores[number] = min(count * weights[common[0]] / total_weight, lowest)
                    yield number, scores[number]

    def exactly(self, connection: Connection, prefix: Namespace, text: str) -> list[int]:
        """The ids of the items with this very text, oldest first. Some may be others'."""
        return sorted(self._holders(connection, self._matches([prefix], [whole(text)]), COMMON)[0])

    def purge(self, connection: Connection) -> None:
        """FTS5 only marks an entry as deleted, and keeps it until its part of the index is rewritten."""
        if self._sqlite:
            connection.execute(insert(self._index).values({self._index.name: "optimize"}))

    def _matches(self, prefixes: Sequence[Namespace], terms: list[str]) -> list[str]:
        items = self._items
        endings = [items.token_ending(prefix) + self._star * (len(prefix) < TOKEN_LABELS) for prefix in prefixes]
        return [self._any([items.token(term) + ending for ending in endings]) for term in terms]

    def _any(self, matches: list[str]) -> str:
        return f"({self._or.join(matches)})"

    def _holders(self, connection: Connection, matches: list[str], most: int) -> list[list[int]]:
        if not matches:
            return []
        given = {f"match_{n}": match for n, match in enumerate(matches)} | {"most": most}
        row = connection.execute(self._lookup(len(matches)), given).one()
        return [list(map(int, (ids or "").split())) for ids in row]

    def _newest_first(self, connection: Connection, match: str) -> Iterator[int]:
        before = 2**62
        for statement in self._pages():
            while page := connection.scalars(statement, {"match": match, "before": before}).all():
                yield from page
                before = page[-1]

    def _lookup_statement(self, count: int) -> Any:
        """One row with the ids of each match as text, which arrives much sooner than a row for each id."""
        found = (self._matching(f"match_{n}").limit(bindparam("most")).subquery() for n in range(count))
        return select(*(select(func.aggregate_strings(cast(ids.c[0], Text), " ")).scalar_subquery() for ids in found))

    def _page_statements(self) -> list[Any]:
        [number] = (matching := self._matching("match")).selected_columns
        older = matching.where(number < bindparam("before", type_=BigInteger))
        if self._sqlite:
            return [older.order_by(number.desc()).limit(PAGE)]
        # GIN has no order, so it must read every holder. Walking back along the ids is faster for a common term,
        # but could cross the whole table, so only the latest rows are walked; `+ 0` forbids it for the rest.
        latest = select(func.max(number) - RECENT).correlate(None).scalar_subquery()
        recent = older.where(number > latest).order_by(number.desc()).limit(PAGE // 4)
        return [recent, older.order_by((number + 0).desc()).limit(PAGE)]

    def _matching(self, parameter: str) -> Any:
        if self._sqlite:
            return select(self._index.c.rowid).where(self._index.c[self._index.name].op("MATCH")(bindparam(parameter)))
        store = self._items.table
        return select(store.c.id).where(store.c.terms.op("@@")(bindparam(parameter, type_=TSQUERY)))
