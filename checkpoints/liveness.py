"""Tells whether the process that holds a lease is dead, if it ran on this host.

Each process locks a file with a random name for as long as it lives. Process ids would mislead in containers.
The lock is SQLite's, which works on every platform and is not inherited by forked children.
"""

import atexit
import os
import sqlite3
import time
from contextlib import closing, suppress
from pathlib import Path
from secrets import token_hex
from tempfile import gettempdir
from threading import Lock

STALE_SECONDS = 7 * 86_400

_locks: dict[int, tuple[str, sqlite3.Connection | None]] = {}
_guard = Lock()


def this_process() -> str:
    with _guard:
        if (pid := os.getpid()) not in _locks:
            holder = token_hex(12)
            _locks[pid] = holder, _lock(holder)
            _sweep()
        return _locks[pid][0]


def is_dead(holder: str) -> bool:
    """False also when there is no telling, as for a process on another host."""
    try:
        with closing(sqlite3.connect(f"{_path(holder).as_uri()}?mode=ro", uri=True, timeout=0)) as connection:
            connection.execute("PRAGMA schema_version")
    except (sqlite3.Error, OSError):
        return False
    return True


def _lock(holder: str) -> sqlite3.Connection | None:
    """None where there is no writable temporary folder. The heartbeat alone tells then."""
    try:
        connection = sqlite3.connect(_path(holder), check_same_thread=False)
        connection.executescript("PRAGMA journal_mode = OFF; BEGIN EXCLUSIVE")
    except (sqlite3.Error, OSError):
        with suppress(OSError):
            _path(holder).unlink()  # left unlocked, it would declare this process dead
        return None
    return connection


def _sweep() -> None:
    """Remove the old files of killed processes. At worst, a takeover then waits for the heartbeat."""
    with suppress(OSError):
        for path in Path(gettempdir()).glob(_path("*").name):
            with suppress(OSError):
                if time.time() - path.stat().st_mtime > STALE_SECONDS and is_dead(path.stem.partition("-")[2]):
                    path.unlink()


def _path(holder: str) -> Path:
    return Path(gettempdir(), f"teamgraph-{holder}.lock")


def tidy_at_exit(held: set[int]) -> None:
    """Remove this process's file when it exits, unless a lease is still held: then the file shows its death."""

    def tidy() -> None:
        holder, connection = _locks.pop(os.getpid(), ("", None))
        if connection:
            connection.close()
            if not held:
                _path(holder).unlink(missing_ok=True)

    atexit.register(tidy)
