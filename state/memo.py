"""Work on a message is done once, so that a step costs what it adds and not what the thread holds.

That is sound because no message of a team's log ever changes: users' code is only given `copies`.
"""

import weakref
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from operator import attrgetter
from typing import Any, Generic, TypeVar

from langchain_core.messages import BaseMessage

T = TypeVar("T")


class Memo(Generic[T]):
    """Keeps something about each message for as long as the message lives."""

    def __init__(self) -> None:
        self._known: dict[int, T] = {}
        self._watched: dict[int, weakref.ref[BaseMessage]] = {}

    def of(self, messages: Sequence[BaseMessage], make: Callable[[list[BaseMessage]], Iterable[T]]) -> list[T]:
        """`make` is given those that are new."""
        known = self._known
        if new := [message for message in messages if id(message) not in known]:
            self.keep(new, make(new))
        return list(map(known.__getitem__, map(id, messages)))

    def keep(self, messages: Sequence[BaseMessage], values: Iterable[T]) -> None:
        for message, value in zip(messages, values, strict=True):
            key = id(message)
            self._known[key], self._watched[key] = value, weakref.ref(message, partial(self._forget, key))

    def _forget(self, key: int, _: object) -> None:
        del self._known[key], self._watched[key]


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
