"""A team's log, to bytes and back. It only grows, so each message is encoded once and decoded once."""

from threading import Lock
from typing import NamedTuple

from cachetools import LRUCache
from langchain_core.messages import BaseMessage

from teamgraph.checkpoints.codec import Codec, Shape, check_size
from teamgraph.state.memo import Memo

LOG = "messages"
CACHE_BYTES = 128 * 2**20
CACHE_ENTRIES = 2_048


class Decoded(NamedTuple):
    items: list[bytes]
    messages: list[BaseMessage]


class Logs:
    def __init__(self, codec: Codec) -> None:
        self._codec, self._encoded, self._lock = codec, Memo[bytes](), Lock()
        self._decoded: LRUCache[str, Decoded] = LRUCache(CACHE_BYTES, _footprint)

    def split(self, log: list[BaseMessage]) -> tuple[Shape, list[bytes]]:
        items = self._encoded.of(log, lambda new: self._codec.split(new, LOG)[1])
        check_size(sum(map(len, items)), LOG)
        return "list", items

    def join(self, thread: str, items: list[bytes]) -> list[BaseMessage]:
        with self._lock:
            known = self._decoded.get(thread)
        log: list[BaseMessage] = known.messages if known and items[: len(known.items)] == known.items else []
        self._encoded.keep(new := self._codec.join("list", items[len(log) :]), items[len(log) :])
        log = [*log, *new]
        # Not the last message: the arguments of its open calls go to tools and people, who may edit them.
        if _footprint(kept := Decoded(items[:-1], log[:-1])) <= CACHE_BYTES:
            with self._lock:
                self._decoded[thread] = kept
        return log


def _footprint(log: Decoded) -> int:
    """With what is kept about each message: its bytes, its form in a request, and its two copies."""
    return max(3 * sum(map(len, log.items)) + 6_000 * len(log.items), CACHE_BYTES // CACHE_ENTRIES)
