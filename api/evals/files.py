"""Reads cases from JSONL, and from CSV as people and spreadsheets save it."""

import csv
import io
import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import fields
from difflib import get_close_matches
from itertools import islice
from pathlib import Path
from typing import Any, TypeAlias

from teamgraph.evals.case import Case, named
from teamgraph.state.errors import InvalidInput, choices

Source: TypeAlias = str | os.PathLike[str] | Iterable[Case | Mapping[str, Any] | str]

FIELDS = [spec.name for spec in fields(Case)]
SEPARATORS = ",;\t|"
MOST_BYTES = 200 * 2**20
MOST_TITLE_ROWS = 50


def read_cases(source: Source) -> list[Case]:
    """Cases from a `.jsonl`, `.csv` or `.tsv` file, or from `Case`s, dicts and texts. Unknown fields go to `data`."""
    if not isinstance(source, str | os.PathLike):
        if isinstance(source, Mapping) or not isinstance(source, Iterable):
            raise InvalidInput(f"The cases must be a list or a file's path, not {source!r:.60}.")
        found: Iterable[tuple[str, Any]] = ((f"Case {n}", item) for n, item in enumerate(source, 1))
    elif (path := Path(source)).suffix.lower() in (".jsonl", ".ndjson"):
        found = _objects(path)
    elif path.suffix.lower() in (".csv", ".tsv"):
        found = ((where, _from_cells(where, row)) for where, row in rows(path, "input"))
    else:
        raise InvalidInput(f"{str(path)!r:.200} is not a .jsonl, .csv or .tsv file.")
    cases, places = [], dict[str, str]()
    for where, item in found:
        with _at(where):
            cases.append(case := _case(item))
            if case.id and places.setdefault(case.id, where) != where:
                raise InvalidInput(f"The id {case.id!r} is used already ({places[case.id]}).")
    if not cases:
        raise InvalidInput(f"There are no cases in {source!s:.200}.")
    return named(cases)


def rows(path: Path, column: str) -> Iterator[tuple[str, dict[str, str]]]:
    """The filled cells of each row below the header, which is the first row that has this column."""
    text = _text(path)
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    first, separator, header = _header(path, text, column)
    names = [_field(name) for name in header]
    if twice := {name for name in names if name and names.count(name) > 1}:
        raise InvalidInput(f"{path}, row {first}: two columns are named {choices(sorted(twice))}.")
    number, body = first, io.StringIO(text, newline="")
    next(islice(_reader(body, separator), first - 1, None))
    try:
        for number, row in enumerate(_reader(body, separator, strict=True), first + 1):
            cells = {n: cell.strip().replace("\r\n", "\n") for n, cell in enumerate(row) if cell.strip()}
            if not names[0]:  # row numbers, as pandas writes them
                cells.pop(0, None)
            if stray := [cell for n, cell in cells.items() if n >= len(names) or not names[n]]:
                raise InvalidInput(
                    f"{path}, row {number}: {stray[0]!r:.60} has no column name above it. "
                    f"Name the column, or put quotes around a cell that holds a {separator!r}."
                )
            if cells and [_field(cell) for cell in row] != names:
                yield f"{path}, row {number}", {names[n]: cell for n, cell in cells.items()}
    except csv.Error as error:
        raise InvalidInput(
            f"{path}, row {number + 1}: a quote is not closed, or one inside a cell is not doubled ({error})."
        ) from None


def _header(path: Path, text: str, column: str) -> tuple[int, str, list[str]]:
    """Its row number, the separator that goes with it, and its cells."""
    found = [
        (number, separator, row)
        for separator in ("\t" * (path.suffix.lower() == ".tsv") + SEPARATORS)
        for number, row in enumerate(islice(_reader(io.StringIO(text, newline=""), separator), MOST_TITLE_ROWS), 1)
        if column in map(_field, row)
    ]
    if not found:
        raise InvalidInput(f"{path}: no row has a column named {column!r}. The file begins: {text[:80]!r}")
    return min(found, key=lambda header: (sum(map(bool, header[2])) == 1, header[0]))  # a lone word may be a title


def _reader(text: io.StringIO, separator: str, *, strict: bool = False) -> Iterator[list[str]]:
    return csv.reader(text, delimiter=separator, skipinitialspace=True, strict=strict)


def _objects(path: Path) -> Iterator[tuple[str, Any]]:
    for number, line in enumerate(io.StringIO(_text(path), newline=None), 1):
        if line.strip():
            with _at(where := f"{path}, line {number}"):
                if not isinstance(item := _json(line), dict):
                    raise InvalidInput(f'A line must be an object, such as {{"input": "Hello"}}, not {item!r:.60}.')
            yield where, item


def _from_cells(where: str, row: dict[str, str]) -> dict[str, Any]:
    """A cell is text, unless its column takes a list or a dict."""
    item: dict[str, Any] = dict(row)
    for name, cell in row.items():
        with _at(f"{where}, column {name!r}"):
            if name in ("state", "data") or (name == "trajectory" and cell[0] == "["):
                item[name] = _json(cell)
            elif name in ("then", "memories"):
                item[name] = _json(cell) if cell.startswith('["') else [line for line in cell.split("\n") if line]
            elif name == "expected" and cell[0] == "{":
                with suppress(InvalidInput):
                    item[name] = _json(cell)
    return item


def _case(item: Any) -> Case:
    if not isinstance(item, Mapping):
        return item if isinstance(item, Case) else Case(item)
    given = _unique((_field(name) if _field(name) in FIELDS else name, value) for name, value in item.items())
    known = {name: value for name, value in given.items() if name in FIELDS and value not in (None, "")}
    others = {name: value for name, value in given.items() if name not in FIELDS}
    for name in others:
        if meant := get_close_matches(_field(name), set(FIELDS) - given.keys(), 1, cutoff=0.86):
            raise InvalidInput(f"{name!r} is not a field of a case. Did you mean {meant[0]!r}?")
    if "input" not in known:
        raise InvalidInput("There is no input.")
    known |= {name: str(known[name]) for name in ("id", "user") if type(known.get(name)) is int}
    if isinstance(known.get("status"), str):
        known["status"] = known["status"].lower()
    if isinstance(data := known.get("data", {}), Mapping):
        known["data"] = _unique([*data.items(), *others.items()])
    return Case(**known)


def _field(name: Any) -> str:
    return re.sub(r"[\s_-]+", "_", str(name).strip().lower())


def _json(text: str) -> Any:
    try:
        return json.loads(text, object_pairs_hook=_unique)
    except json.JSONDecodeError as error:
        raise InvalidInput(f"This is not JSON: {error.msg}, at character {error.pos + 1}.") from None
    except RecursionError:
        raise InvalidInput("This JSON is nested too deeply.") from None


def _unique(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    found = {}
    for name, value in pairs:
        if name in found:
            raise InvalidInput(f"{name!r:.60} is given twice.")
        found[name] = value
    return found


def _text(path: Path) -> str:
    try:
        if path.stat().st_size > MOST_BYTES:
            raise InvalidInput(f"{path} is larger than the limit of {MOST_BYTES >> 20} MB.")
        return path.read_bytes().decode("utf-8-sig")
    except OSError as error:
        raise InvalidInput(f"{path} cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InvalidInput(f"{path}, line {line}: this is not UTF-8. Save the file as UTF-8 (CSV UTF-8).") from None


@contextmanager
def _at(where: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise InvalidInput(f"{where}: {error}") from None
