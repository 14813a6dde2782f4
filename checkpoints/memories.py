"""The memories of one scope. Every write is one transaction, and is safe to repeat."""

import asyncio
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from hashlib import sha256
from time import time
from typing import Any, TypeVar

from sqlalchemy import Connection, func, select

from teamgraph.checkpoints import scopes
from teamgraph.checkpoints.columns import check_name
from teamgraph.checkpoints.database import Transaction
from teamgraph.checkpoints.items import Namespace, Stored
from teamgraph.checkpoints.lease import Lease
from teamgraph.checkpoints.scopes import CORE, INSIGHTS, KINDS, NOTES, Owner
from teamgraph.checkpoints.store import SQLStore
from teamgraph.state.errors import InvalidInput
from teamgraph.state.memory import Memory, Recollection

T = TypeVar("T")

MOST_CHARS = 2_000
CANDIDATES = 30
"""How many of the most relevant memories are ranked again by recency and importance."""
RECENCY = IMPORTANCE = 0.25
"""The most that each adds to a relevance of up to 1."""


@dataclass(frozen=True)
class Memories:
    """What `ctx.memory` and `team.memory()` give. It reads the application's memories too, and changes only its own."""

    _store: SQLStore
    _owner: Owner
    _settings: Memory
    lease: Lease | None = None
    """In a run, it fences every write."""

    def remember(self, text: str, *, importance: int = 5, core: bool = False) -> Recollection:
        """Store a memory. The same text again is the same memory."""
        value = {"text": _text(text), "importance": _importance(importance), "sources": ()}
        new = self._new(CORE if core else NOTES, value)
        return self._write(lambda connection: self._add(connection, new))

    def recall(self, query: str = "", *, limit: int = 5) -> list[Recollection]:
        """The best memories for any text, by relevance, recency and importance. With none, by the last two."""
        if not (isinstance(query, str) and isinstance(limit, int) and limit >= 0):
            raise InvalidInput(f"recall takes text and a count, not {query!r:.60} and {limit!r}.")
        most, database = max(CANDIDATES, limit), self._store.database
        if query.strip():
            found = database.read(self._store.searcher(self._readable(), query, most))
        else:
            found = [(item, 0) for item in self._listing(*self._readable(), last=most)]
        best = max((relevance or 0 for _, relevance in found), default=0)
        now, half_life = time(), self._settings.half_life.total_seconds()

        def rank(pair: tuple[Stored, float | None]) -> float:
            item, relevance = pair
            recency = 0.5 ** (max(now - item.updated_at, 0) / half_life)
            boost: float = RECENCY * recency + IMPORTANCE * item.value["importance"] / 10
            return boost + (relevance / best if relevance and best > 0 else 0)

        return [recollection(item) for item, _ in sorted(found, key=rank, reverse=True)[:limit]]

    def get(self, id: str) -> Recollection | None:
        """One of the scope's own memories."""
        item = self._store.database.read(lambda connection: self._find(connection, id))
        return recollection(item) if item else None

    def update(
        self, id: str, text: str | None = None, *, importance: int | None = None, core: bool | None = None
    ) -> Recollection:
        """Change what is given. A new text removes the old one's insights, and takes over a memory that has it."""
        changes: dict[str, Any] = {} if text is None else {"text": _text(text)}
        changes |= {} if importance is None else {"importance": _importance(importance)}
        while True:
            if not (old := self._store.database.read(lambda connection: self._find(connection, id))):
                raise InvalidInput(f"No memory that can be changed here has the id {id!r:.60}.")
            if changed := self._change(old, changes, core):
                return changed

    def forget(self, id: str) -> list[str]:
        """Delete a memory and the insights drawn from it. Returns the ids of all that it deleted."""

        def work(connection: Connection) -> list[str]:
            item = self._find(connection, id)
            return self._erase(connection, [item, *self._twins(connection, item)] if item else [])

        return self._write(work)

    def core(self) -> list[Recollection]:
        """What is always in the prompt: the application's core and the scope's own, each cut to `core_chars`."""
        shown, used = [], dict[Namespace, int]()
        for item in self._listing(*((*namespace, CORE) for namespace in self._readable())):
            if (size := used.get(item.namespace, 0) + len(item.value["text"])) <= self._settings.core_chars:
                used[item.namespace] = size
                shown.append(recollection(item))
        return shown

    async def aremember(self, text: str, *, importance: int = 5, core: bool = False) -> Recollection:
        return await asyncio.to_thread(self.remember, text, importance=importance, core=core)

    async def arecall(self, query: str = "", *, limit: int = 5) -> list[Recollection]:
        return await asyncio.to_thread(self.recall, query, limit=limit)

    async def aget(self, id: str) -> Recollection | None:
        return await asyncio.to_thread(self.get, id)

    async def aupdate(
        self, id: str, text: str | None = None, *, importance: int | None = None, core: bool | None = None
    ) -> Recollection:
        return await asyncio.to_thread(self.update, id, text, importance=importance, core=core)

    async def aforget(self, id: str) -> list[str]:
        return await asyncio.to_thread(self.forget, id)

    # For reflection

    def uncondensed(self, last: int | None = None) -> list[Recollection]:
        """Of all the notes or of the last so many, those that no insight was drawn from. Oldest first."""
        used = {source for item in self._listing(self._at(INSIGHTS)) for source in item.value["sources"]}
        return [recollection(item) for item in self._listing(self._at(NOTES), last=last) if item.key not in used]

    def condense(self, sources: Sequence[Recollection], insights: Sequence[str]) -> list[Recollection]:
        """Store insights, unless a source was changed, forgotten or condensed while they were being written."""
        value = {"importance": max(source.importance for source in sources), "sources": tuple(s.id for s in sources)}
        new = [self._new(INSIGHTS, value | {"text": _text(text)}) for text in insights]

        def work(connection: Connection) -> list[Recollection]:
            now = [item.value["text"] if (item := self._find(connection, source.id)) else None for source in sources]
            if now != [source.text for source in sources] or self._drawn_from(connection, *(s.id for s in sources)):
                return []
            return [self._add(connection, one) for one in new]

        return self._write(work)

    def _new(self, kind: str, value: dict[str, Any]) -> Stored:
        [item] = self._store.embedded([Stored(self._at(kind), "", value, ["text"], now := time(), now)])
        return item

    def _add(self, connection: Connection, new: Stored) -> Recollection:
        old = next(iter(self._twins(connection, new)), None)
        key = old.key if old else self._free_id(connection, new)
        namespace = old.namespace if old and old.namespace[-1] == CORE else new.namespace
        importance = max(new.value["importance"], old.value["importance"] if old else 0)  # only `update` lowers it
        value = new.value | {"importance": importance}
        return self._save(connection, replace(new, key=key, namespace=namespace, value=value), old)

    def _free_id(self, connection: Connection, new: Stored) -> str:
        """It comes from the text, so that a recorded conversation can be replayed. An edited memory may have it."""
        key = ""
        while not key or self._find(connection, key):
            key = sha256(repr((key, new.value["text"], new.value["sources"])).encode()).hexdigest()[:10]
        return key

    def _change(self, old: Stored, changes: dict[str, Any], core: bool | None) -> Recollection | None:
        """None if another writer came first."""
        if core and old.value["sources"]:
            raise InvalidInput("An insight cannot be a core memory. Remember its text as one instead.")
        kind = old.namespace[-1] if core is None or old.value["sources"] else CORE if core else NOTES
        new = replace(self._new(kind, old.value | changes), key=old.key, created_at=old.created_at)

        def work(connection: Connection) -> Recollection | None:
            if self._find(connection, old.key) != old:
                return None
            if new.value["text"] != old.value["text"]:
                self._delete(connection, self._drawn_from(connection, old.key))
            self._erase(connection, twins := self._twins(connection, new))
            importance = changes.get("importance") or max(item.value["importance"] for item in [new, *twins])
            stays_core = core is None and any(twin.namespace[-1] == CORE for twin in twins)
            namespace, value = self._at(CORE if stays_core else kind), new.value | {"importance": importance}
            return self._save(connection, replace(new, namespace=namespace, value=value), old)

        return self._write(work)

    def _save(self, connection: Connection, new: Stored, old: Stored | None) -> Recollection:
        items, size = self._store.items, len(new.value["text"])
        if new.namespace[-1] == CORE:
            used = sum(len(i.value["text"]) for i in items.listing(connection, new.namespace) if i.key != new.key)
            if used + size > self._settings.core_chars:
                raise InvalidInput(
                    f"The core memory holds {self._settings.core_chars:,} characters; {used:,} are used, and this "
                    f"takes {size:,}. Shorten it, keep it out of the core, or take another memory out."
                )
        if old and old.namespace != new.namespace:
            self._delete(connection, [old])
        items.put(connection, [items.row(new)])
        return recollection(new)

    def _find(self, connection: Connection, id: str) -> Stored | None:
        found = (self._store.items.get(connection, self._at(kind), str(id)) for kind in KINDS)
        return next(filter(None, found), None)

    def _twins(self, connection: Connection, item: Stored) -> list[Stored]:
        """The scope's other memories with the same text. An id cannot tell, since it outlasts an edit."""
        ids = self._store.full_text.exactly(connection, self._owner.namespace, item.value["text"])
        return [
            other
            for _, other in self._store.items.load(connection, ids)
            if other.namespace[:-1] == self._owner.namespace
            and other.key != item.key
            and all(other.value[name] == item.value[name] for name in ("text", "sources"))
        ]

    def _drawn_from(self, connection: Connection, *ids: str) -> list[Stored]:
        insights = self._store.items.listing(connection, self._at(INSIGHTS))
        return [item for item in insights if not set(ids).isdisjoint(item.value["sources"])]

    def _erase(self, connection: Connection, items: list[Stored]) -> list[str]:
        """Delete memories with the insights drawn from them."""
        return self._delete(connection, items and [*items, *self._drawn_from(connection, *(i.key for i in items))])

    def _delete(self, connection: Connection, gone: list[Stored]) -> list[str]:
        self._store.items.delete(connection, [(item.namespace, item.key) for item in gone])
        return [item.key for item in gone]

    def _listing(self, *prefixes: Namespace, last: int | None = None) -> list[Stored]:
        return self._store.database.read(lambda connection: self._store.items.listing(connection, *prefixes, last=last))

    def _at(self, kind: str) -> Namespace:
        return (*self._owner.namespace, kind)

    def _readable(self) -> list[Namespace]:
        return list(dict.fromkeys([Owner(None, None, self._owner.app, None).namespace, self._owner.namespace]))

    def _write(self, work: Callable[[Connection], T]) -> T:
        def alone(transaction: Transaction) -> T:
            connection = transaction.flushed()
            if connection.dialect.name == "postgresql":  # a user's threads run side by side; SQLite has one writer
                connection.execute(select(func.pg_advisory_xact_lock(zlib.crc32(repr(self._owner).encode()))))
            return work(connection)

        return self.lease.write(alone).result() if self.lease else self._store.database.write_alone((), alone)


def memories_of(store: SQLStore, app: str, user: str | None) -> list[Recollection]:
    """A user's memories in every scope, or with no user the application's own. Oldest first."""
    prefix = scopes.of_thread(None, None) if user is None else scopes.of_user(check_name(user, "A user"))
    items = store.database.read(lambda connection: store.items.listing(connection, prefix))
    return [recollection(item) for item in items if Owner.of(item.namespace).app == app]


def recollection(item: Stored) -> Recollection:
    owner, value, at = Owner.of(item.namespace), item.value, datetime.fromtimestamp(item.updated_at, UTC)
    core, scope = item.namespace[-1] == CORE, (owner.user, owner.agent, owner.thread)
    return Recollection(item.key, value["text"], value["importance"], core, value["sources"], at, *scope)


def _text(text: str) -> str:
    if not isinstance(text, str) or not text.strip():
        raise InvalidInput(f"A memory must be text that is not blank, not {text!r:.60}.")
    if len(text) > MOST_CHARS:
        raise InvalidInput(
            f"A memory may have {MOST_CHARS:,} characters, and this has {len(text):,}. Shorten or split it."
        )
    return text.strip()


def _importance(importance: int) -> int:
    if not (isinstance(importance, int) and 1 <= importance <= 10):
        raise InvalidInput(f"importance must be a whole number from 1 to 10, not {importance!r:.60}.")
    return importance
