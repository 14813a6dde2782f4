"""Asks the person at the terminal for the answer to a pending item."""

from dataclasses import replace
from typing import Any

from teamgraph.cli.display import show_pending
from teamgraph.cli.options import edited
from teamgraph.cli.terminal import ask, one_line, say
from teamgraph.state.answers import Answer, Pending, approve, reject, respond, retry


def answer_to(item: Pending) -> Answer:
    show_pending(item)
    if item.kind == "question":
        while not (text := ask("answer (or /skip)> ")):
            pass
        return reject("The user did not answer.") if text == "/skip" else respond(text)
    if item.kind == "unknown_outcome":
        match _choose("[d]one: it took effect, [n]ot done, or [t]ry again? ", "done", "not done", "try again"):
            case "done":
                return respond(ask("its result (optional)> ") or "It took effect.")
            case "not done":
                return reject()
            case _:
                return retry()
    changes: dict[str, Any] = {}
    while (choice := _choose("[a]pprove, [e]dit or [r]eject? ", "approve", "edit", "reject")) == "edit":
        changes |= _edits(item.args | changes)
        show_pending(replace(item, args=item.args | changes))
    return approve(changes or None) if choice == "approve" else reject(ask("reason (optional)> "))


def _choose(prompt: str, *options: str) -> str:
    """There is no default, so a stray Enter or a line of piped text decides nothing."""
    while True:
        given = ask(prompt).lower()
        for option in options:
            if given in (option[0], option):
                return option


def _edits(args: dict[str, Any]) -> dict[str, Any]:
    say("Give a new value, or press Enter to keep the old one.", "dim")
    typed = {name: ask(f"  {one_line(name)}> ") for name in args}
    return {name: edited(args[name], text) for name, text in typed.items() if text}
