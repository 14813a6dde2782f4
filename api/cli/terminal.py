"""All reading and writing. What users and models wrote stays text: no markup, and no control of the terminal."""

import io
import json
import re
import sys
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

from rich.cells import cell_len, set_cell_size
from rich.console import Console

from teamgraph.state.errors import InvalidInput

# In a notebook too this is a stream of text: Rich would make an output of each piece of a line.
_OUT, _ERR = (
    Console(stderr=stderr, markup=False, emoji=False, highlight=False, soft_wrap=True, force_jupyter=False)
    for stderr in (False, True)
)
# Control characters but for tab and newline, the marks that reorder text, and lone surrogates.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def say(text: str = "", style: str | None = None, *, end: str = "\n", stderr: bool = False) -> None:
    console = _ERR if stderr else _OUT
    safe = harmless(text).encode(console.encoding, "backslashreplace").decode(console.encoding)
    if style or stderr:
        console.print(safe, style=style, end=end)
    else:  # Rich would turn tabs into spaces, and is slow over a long listing
        print(safe, end=end, flush=True)


def harmless(text: str) -> str:
    """The text with all that could hide or rearrange it spelled out."""
    return _UNSAFE.sub(lambda match: _escaped(match[0]), text.replace("\r\n", "\n"))


def one_line(value: Any) -> str:
    """Text as it is and anything else as JSON, with every invisible character spelled out."""
    text = value if isinstance(value, str) else as_json(value)
    return text if text.isprintable() else "".join(c if c.isprintable() else _escaped(c) for c in text)


def as_json(value: Any, *, ensure_ascii: bool = False, indent: int | None = None) -> str:
    dumps = partial(json.dumps, ensure_ascii=ensure_ascii, indent=indent, default=_jsonable)
    try:
        return dumps(value)
    except TypeError:  # a key that JSON cannot hold, such as a date
        return dumps(_jsonable(value))


def table(headings: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """One line a row, never cut or wrapped, so that ids can be copied and lines can be searched."""
    lines = [list(headings), *(["-" if cell is None else one_line(cell) for cell in row] for row in rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    head, *body = ("  ".join([*map(set_cell_size, line[:-1], widths), line[-1]]).rstrip() for line in lines)
    say(head, "bold")
    say("\n".join(body))


def ask(prompt: str) -> str:
    """Read a line, or raise `EOFError`. Piped input is echoed, so that the output reads as a dialogue."""
    line = input(prompt)
    if not sys.stdin.isatty():
        say(line)
    if line.strip() == "/quit":  # at any prompt, or it would be sent as an answer
        raise EOFError
    return line.strip()


def confirm(question: str, yes: bool) -> None:
    try:
        agreed = yes or ask(f"{one_line(question)} [y/N] ").lower() in ("y", "yes")
    except EOFError:
        say()
        agreed = False
    if not agreed:
        raise InvalidInput("Nothing was changed. Answer y, or pass --yes.")


def tolerate_any_text() -> None:
    """A character that the terminal's encoding lacks must not end a run."""
    for stream in sys.stdin, sys.stdout:
        if isinstance(stream, io.TextIOWrapper) and stream.errors == "strict":
            stream.reconfigure(errors="backslashreplace")


def _escaped(character: str) -> str:
    return character.encode("unicode_escape").decode()


def _jsonable(value: Any) -> Any:
    from pydantic_core import to_jsonable_python

    if hasattr(value, "__dataclass_fields__") and hasattr(value, "__dict__"):
        return vars(value)  # pydantic would refuse a lone surrogate in it
    return to_jsonable_python(value, fallback=str, bytes_mode="base64")
