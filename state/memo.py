"""Work on a message is done once, so that a step costs what it adds and not what the thread holds.

That is sound because no message of a team's log ever changes: users' code is only given `copies`.
"""

import weakref
from collections.abc import Callable, Iterable, Sequence
from itertools import compress, count, repeat
from operator import attrgetter, is_
from typing import Any, Generic, TypeVar

from langchain_core.messages import BaseMessage

T = TypeVar("T")
_fields = attrgetter("__dict__")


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
        found: list[Any] = list(map(self._known.get, map(id, messages)))  # these loops run in C
        if places := list(compress(count(), map(is_, found, repeat(None)))):
            new = [messages[place] for place in places]
            self.keep(new, values := list(make(new)))
            for place, value in zip(places, values, strict=True):
                found[place] = value
        return found

    def keep(self, messages: Sequence[BaseMessage], values: Iterable[T]) -> None:
        for message, value in zip(messages, values, strict=True):
            watch = _Watch(message, self._forget)
            watch.key = id(message)
            self._known[watch.key], self._watches[watch.key] = value, watch


class Copies:
    """A log for users' code. Comparing is far cheaper than copying, so copies serve again until one is edited."""

    def __init__(self) -> None:
        self._made = Memo[BaseMessage]()

    def __call__(self, log: Sequence[BaseMessage]) -> list[BaseMessage]:
        found = self._made.of(log, _copied)
        if list(map(_fields, found)) != list(map(_fields, log)):
            self._made.keep(log, found := _copied(log))
        return found


copies = Copies()


def unshared(value: Any) -> Any:
    """The value, in dicts and lists of its own."""
    if type(value) is dict:
        return {key: unshared(item) for key, item in value.items()}
    return [unshared(item) for item in value] if type(value) is list else value


def _copied(messages: Sequence[BaseMessage]) -> list[BaseMessage]:
    return [message.model_copy(update=unshared(vars(message))) for message in messages]
