"""A team's log, to bytes and back. It only grows, so each message is encoded once and decoded once."""

from threading import Lock
from typing import NamedTuple

from cachetools import LRUCache
from langchain_core.messages import BaseMessage

from teamgraph.checkpoints.codec import Codec, Shape, check_size

LOG = "messages"
CACHE_BYTES = 128 * 2**20
CACHE_ENTRIES = 2_048


class Decoded(NamedTuple):
    items: list[bytes]
    messages: list[BaseMessage]


class Logs:
    def __init__(self, codec: Codec) -> None:
        self._codec, self._lock = codec, Lock()
        self._decoded: LRUCache[str, Decoded] = LRUCache(CACHE_BYTES, _footprint)

    def split(self, log: list[BaseMessage], before: list[bytes]) -> tuple[Shape, list[bytes]]:
        """`before` is what the parent checkpoint holds."""
        items = before + self._codec.split(log[len(before) :], LOG)[1]
        check_size(sum(map(len, items)), LOG)
        return "list", items

    def join(self, thread: str, items: list[bytes]) -> list[BaseMessage]:
        with self._lock:
            known = self._decoded.get(thread)
        log: list[BaseMessage] = known.messages if known and items[: len(known.items)] == known.items else []
        log = log + list(self._codec.join("list", items[len(log) :]))
        # Not the last message: the arguments of its open calls go to tools and people, who may edit them.
        if _footprint(kept := Decoded(items[:-1], log[:-1])) <= CACHE_BYTES:
            with self._lock:
                self._decoded[thread] = kept
        return log


def _footprint(log: Decoded) -> int:
    """With what is kept about each message: its bytes, its form in a request, and its copies."""
    return max(3 * sum(map(len, log.items)) + 6_000 * len(log.items), CACHE_BYTES // CACHE_ENTRIES)
