"""Where agents' memories lie in the store: (ROOT, user, thread, application, agent, kind).

The user and the thread come first, so that all that either owns is under one prefix.
"""

from functools import lru_cache
from typing import NamedTuple
from urllib.parse import quote, unquote

from teamgraph.checkpoints.items import Namespace

ROOT = "teamgraph"
ANY = "-"
# Each kind has a namespace, so that the core and the insights are read without the many notes.
CORE, NOTES, INSIGHTS = KINDS = "core", "notes", "insights"


class Owner(NamedTuple):
    """Whose a memory is. A part that is None does not narrow it."""

    user: str | None
    thread: str | None
    app: str
    agent: str | None

    @property
    def namespace(self) -> Namespace:
        return (ROOT, *map(_label, self))

    @classmethod
    @lru_cache(256)  # a listing asks for each of its items
    def of(cls, namespace: Namespace) -> "Owner":
        user, thread, app, agent = (_name(label) for label in namespace[1:5])
        return cls(user, thread, app or "", agent)


def of_user(user: str) -> Namespace:
    return ROOT, _label(user)


def of_thread(user: str | None, thread: str | None) -> Namespace:
    """With no thread, what the user's threads share. With no user either, what applications share."""
    return ROOT, _label(user), _label(thread)


def thread_of(namespace: Namespace) -> str | None:
    """The thread that owns a namespace, which need not be one of memories."""
    return _name(namespace[2]) if len(namespace) > 2 and namespace[0] == ROOT else None


def counterpart(namespace: Namespace) -> Namespace | None:
    """Where else a memory may have the same id: it keeps that as it moves into the core, and out."""
    other = {CORE: NOTES, NOTES: CORE}.get(namespace[-1]) if namespace[:1] == (ROOT,) else None
    return (*namespace[:-1], other) if other else None


def _name(label: str) -> str | None:
    return None if label == ANY else unquote(label[1:])


def _label(name: str | None) -> str:
    """LangGraph allows no dot in a label. The sign in front keeps any name apart from `ANY`."""
    return ANY if name is None else "=" + quote(name, safe="@").replace(".", "%2E")
