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
# The library's advice names its methods.
ADVICE = {
    "Call resume(), or send the message with abandon=True.": "Type /resume, or /abandon MESSAGE.",
    "or cancel() it.": "or stop it with `teamgraph cancel`.",
}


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
    text = without_passwords(" ".join(explain(error).split()))
    for in_python, here in ADVICE.items():
        text = text.replace(in_python, here)
    terminal.say(f"Error: {text}", "red", stderr=True)


def without_passwords(text: str) -> str:
    return PASSWORD.sub(r"\1\2***", text)
