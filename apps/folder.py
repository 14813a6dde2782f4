"""A folder of documents, to search and read. Names are looked up in its index, and never opened as paths."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from threading import Lock

from teamgraph import SetupError
from teamgraph.apps.documents import READERS, read_document
from teamgraph.apps.passages import Passage, words

MOST_FILE_BYTES = 50_000_000
MOST_CHARS = 20_000_000
HITS = 5


@dataclass
class Index:
    passages: list[Passage] = field(default_factory=list)
    problems: dict[str, str] = field(default_factory=dict)
    database: bytes = b""
    """A serialized SQLite full-text index, so that each thread searches a copy and nothing is left to close."""


class Folder:
    def __init__(self, path: Path | str) -> None:
        self.path = Path(path).expanduser().resolve()
        if not self.path.is_dir():
            raise SetupError(f"There is no folder {self.path}.")
        self._lock, self._index, self._stamps = Lock(), Index(), dict[Path, tuple[int, int]]()

    def survey(self) -> dict[str, str]:
        """Index the folder if it has changed, and say why each file that is not wholly read is not."""
        stamps, refused = {}, {}
        for path, problem in self._walk(self.path):
            if problem:
                refused[self._name(path)] = problem
            else:
                stamps[path] = path.stat().st_ctime_ns, path.stat().st_size
        with self._lock:
            if stamps != self._stamps:
                self._index, self._stamps = self._indexed(list(stamps)), stamps
            unread = self._index.problems | refused
            if not self._index.passages:
                reasons = "".join(f" {name}: {problem}." for name, problem in list(unread.items())[:10])
                raise ValueError(f"{self.path} has no readable document ({', '.join(READERS)}).{reasons}")
        return unread

    def search(self, query: str) -> list[Passage]:
        index = self._ready()
        terms = " OR ".join(f'"{word}"' for word in words(query)[:100] if word.isprintable()) or '""'
        with closing(sqlite3.connect(":memory:")) as database:
            database.deserialize(index.database)
            rows = database.execute("SELECT rowid FROM passages(?) ORDER BY rank LIMIT ?", (terms, HITS))
            return [index.passages[number] for (number,) in rows]

    def read(self, source: str, part: int) -> list[Passage]:
        if not (passages := [passage for passage in self._ready().passages if passage.source == source]):
            raise ValueError(f"There is no document {source!r}. Use a source that a search gave.")
        if not 1 <= part <= len(passages):
            raise ValueError(f"{source} has the parts 1 to {len(passages)}.")
        return passages[part - 1 : part + 2]

    def _ready(self) -> Index:
        if not self._index.passages:  # a run that is resumed in a new process
            self.survey()
        return self._index

    def _walk(self, folder: Path) -> Iterator[tuple[Path, str | None]]:
        try:
            paths = sorted(path for path in folder.iterdir() if path.suffix.lower() in READERS or not _is_clutter(path))
            for path in paths:
                if path.is_dir() and not (path.is_symlink() or _is_clutter(path)) and path.name != "node_modules":
                    yield from self._walk(path)
                else:
                    yield path, self._refusal(path)
        except OSError as error:
            yield folder, error.strerror

    def _refusal(self, path: Path) -> str | None:
        if not (target := Path(os.path.realpath(path))).is_relative_to(self.path):
            return "it links to a place outside the folder"
        if any(part.startswith(".") for part in target.relative_to(self.path).parts):
            return "it is hidden, or links to a hidden file"
        if not path.is_file():
            return "this folder is not entered" if path.is_dir() else "it is not a regular file"
        if path.suffix.lower() not in READERS:
            return "its type is not supported"
        return f"it is over {MOST_FILE_BYTES:,} bytes" if path.stat().st_size > MOST_FILE_BYTES else None

    def _indexed(self, paths: list[Path]) -> Index:
        index, room = Index(), MOST_CHARS
        for path in paths:
            passages, problem = read_document(path, name := self._name(path))
            if (size := sum(len(passage.text) for passage in passages)) > room:
                problem = f"it would take the folder's text over {MOST_CHARS:,} characters"
            else:
                index.passages += passages
                room -= size
            if problem:
                index.problems[name] = problem
        texts = (" ".join(words(f"{p.source} {p.text}")).encode(errors="replace") for p in index.passages)
        with closing(sqlite3.connect(":memory:")) as database:
            database.execute("CREATE VIRTUAL TABLE passages USING fts5(text, content='', tokenize=porter)")
            database.executemany("INSERT INTO passages(rowid, text) VALUES (?, ?)", enumerate(texts))
            database.commit()
            index.database = database.serialize()
        return index

    def _name(self, path: Path) -> str:
        return os.fsencode(path.relative_to(self.path).as_posix()).decode(errors="replace")


def _is_clutter(path: Path) -> bool:
    return path.name.startswith((".", "teamgraph.db"))
