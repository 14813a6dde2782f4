"""Any failure becomes one line, with no traceback and no password."""

import os
import re
from collections.abc import Callable
from functools import wraps
from typing import Any

import typer

from teamgraph.cli import terminal
from teamgraph.state.errors import explain

PASSWORD = re.compile(r"(://[^\s:/]*:)\S+(?=@)|(password=)[^\s&]+", re.IGNORECASE)


def reporting(command: Callable[..., None]) -> Callable[..., None]:
    @wraps(command)
    def guarded(**options: Any) -> None:
        terminal.tolerate_any_text()
        try:
            command(**options)
        except (typer.Exit, typer.Abort, BrokenPipeError):  # Typer ends quietly on these
            raise
        except Exception as error:
            if os.environ.get("TEAMGRAPH_DEBUG"):
                raise
            report(error)
            raise typer.Exit(1) from None

    return guarded


def report(error: Exception) -> None:
    terminal.say(f"Error: {without_passwords(' '.join(explain(error).split()))}", "red", stderr=True)


def without_passwords(text: str) -> str:
    return PASSWORD.sub(r"\1\2***", text)
