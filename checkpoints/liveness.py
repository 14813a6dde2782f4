"""Tells whether the process that holds a lease is dead, if it ran on this host.

Each process locks a file with a random name for as long as it lives. Process ids would mislead in containers.
The lock is SQLite's, which works on every platform and is not inherited by forked children.
"""

import atexit
import os
import sqlite3
from contextlib import closing
from pathlib import Path
from secrets import token_hex
from tempfile import gettempdir
from threading import Lock

_locks: dict[int, tuple[str, sqlite3.Connection]] = {}
_guard = Lock()


def this_process() -> str:
    with _guard:
        if (pid := os.getpid()) not in _locks:
            holder = token_hex(12)
            connection = sqlite3.connect(_path(holder), check_same_thread=False)
            connection.executescript("PRAGMA journal_mode = OFF; BEGIN EXCLUSIVE")
            _locks[pid] = holder, connection
        return _locks[pid][0]


def is_dead(holder: str) -> bool:
    """False also when there is no telling, as for a process on another host."""
    try:
        with closing(sqlite3.connect(f"{_path(holder).as_uri()}?mode=ro", uri=True, timeout=0)) as connection:
            connection.execute("PRAGMA schema_version")
    except sqlite3.Error:
        return False
    return True


def _path(holder: str) -> Path:
    return Path(gettempdir(), f"teamgraph-{holder}.lock")


def tidy_at_exit(held: set[int]) -> None:
    """Remove this process's file when it exits, unless a lease is still held: then the file shows its death."""

    def tidy() -> None:
        if lock := _locks.pop(os.getpid(), None):
            lock[1].close()
            if not held:
                _path(lock[0]).unlink(missing_ok=True)

    atexit.register(tidy)
