"""Work on a message is done once, so that a step costs what it adds and not what the thread holds.

That is sound because no message of a team's log ever changes: users' code is only given `copies`.
"""

import weakref
from collections.abc import Callable, Iterable, Sequence
from operator import attrgetter
from typing import Any, Generic, TypeVar

from langchain_core.messages import BaseMessage

T = TypeVar("T")


class _Watch(weakref.ref[BaseMessage]):
    __slots__ = ("key",)
    key: int


class Memo(Generic[T]):
    """Keeps something about each message for as long as the message lives."""

    def __init__(self) -> None:
        known, watches = dict[int, T](), dict[int, _Watch]()

        def forget(watch: Any) -> None:
            del known[watch.key], watches[watch.key]

        self._known, self._watches, self._forget = known, watches, forget

    def of(self, messages: Sequence[BaseMessage], make: Callable[[list[BaseMessage]], Iterable[T]]) -> list[T]:
        """`make` is given those that are new."""
        known = self._known
        if new := [message for message in messages if id(message) not in known]:
            self.keep(new, make(new))
        return list(map(known.__getitem__, map(id, messages)))

    def keep(self, messages: Sequence[BaseMessage], values: Iterable[T]) -> None:
        for message, value in zip(messages, values, strict=True):
            watch = _Watch(message, self._forget)
            watch.key = id(message)
            self._known[watch.key], self._watches[watch.key] = value, watch


_copies = Memo[BaseMessage]()
_fields = attrgetter("__dict__")


def copies(log: Sequence[BaseMessage]) -> list[BaseMessage]:
    """The log for users' code. Comparing is far cheaper than copying, so copies serve again until one is edited."""
    found = _copies.of(log, _copied)
    if list(map(_fields, found)) != list(map(_fields, log)):
        _copies.keep(log, found := _copied(log))
    return found


def _copied(messages: Sequence[BaseMessage]) -> list[BaseMessage]:
    return [message.model_copy(update=_containers(vars(message))) for message in messages]


def _containers(value: Any) -> Any:
    if type(value) is dict:
        return {key: _containers(item) for key, item in value.items()}
    return [_containers(item) for item in value] if type(value) is list else value
