"""Asks the person at the terminal for the answer to a pending item."""

from dataclasses import replace
from typing import Any

from teamgraph.cli.display import show_pending
from teamgraph.cli.options import edited
from teamgraph.cli.terminal import ask, one_line, say
from teamgraph.state.answers import Answer, Pending, approve, reject, respond, retry


class _Abandoned(Exception):
    def __init__(self, message: str) -> None:
        self.message = message


def next_move(item: Pending, user: str | None, by: str | None) -> dict[str, Any]:
    """The arguments of `Team.stream` that answer the item, or that give its run up."""
    try:
        return {"answers": {item.id: _answer_to(item)}, "by": by}
    except _Abandoned as abandoned:
        return {"input": abandoned.message, "user": user, "abandon": True}


def _ask(prompt: str) -> str:
    """A command is never taken for an answer."""
    while True:
        line = ask(prompt)
        match line.split(maxsplit=1):
            case ["/abandon", message]:
                raise _Abandoned(message)
            case ["/abandon" | "/help" | "/resume" | "/usage", *_]:
                say("Answer first, or give the run up with /abandon MESSAGE, or leave with /quit.", "dim")
            case _:
                return line


def _answer_to(item: Pending) -> Answer:
    show_pending(item)
    if item.kind == "question":
        while not (text := _ask("answer (or /skip)> ")):
            pass
        return reject("The user did not answer.") if text == "/skip" else respond(text)
    if item.kind == "unknown_outcome":
        match _choose("[d]one: it took effect, [n]ot done, or [t]ry again? ", "done", "not done", "try again"):
            case "done":
                return respond(_ask("its result (optional)> ") or "It took effect.")
            case "not done":
                return reject()
            case _:
                return retry()
    changes: dict[str, Any] = {}
    while (choice := _choose("[a]pprove, [e]dit or [r]eject? ", "approve", "edit", "reject")) == "edit":
        changes |= _edits(item.args | changes)
        show_pending(replace(item, args=item.args | changes))
    return approve(changes or None) if choice == "approve" else reject(_ask("reason (optional)> "))


def _choose(prompt: str, *options: str) -> str:
    """There is no default, so a stray Enter or a line of piped text decides nothing."""
    while True:
        given = _ask(prompt).lower()
        for option in options:
            if given in (option[0], option):
                return option


def _edits(args: dict[str, Any]) -> dict[str, Any]:
    say("Give a new value, or press Enter to keep the old one.", "dim")
    typed = {name: _ask(f"  {one_line(name)}> ") for name in args}
    return {name: edited(args[name], text) for name, text in typed.items() if text}
