"""Shows a run: its events as they come, what it waits for, and what it used."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from decimal import Decimal
from typing import TYPE_CHECKING, Any

from teamgraph.cli.terminal import as_json, one_line, say, table
from teamgraph.state import events
from teamgraph.state.answers import Pending
from teamgraph.state.records import Usage

if TYPE_CHECKING:
    from teamgraph.run import Run
    from teamgraph.stream import Stream

BRIEF = 200


def follow(stream: "Stream[Run[Any, Any]]", *, replies: bool = True) -> "Run[Any, Any]":
    """Show the events of a run until it ends, with or without the text of its replies."""
    with progress(replies) as show, stream:
        for event in stream:
            show(event)
    return stream.run


@contextmanager
def progress(replies: bool) -> Iterator[Callable[[events.Event], None]]:
    """Gives what shows an event. However the block ends, it leaves no line unfinished."""
    printer = _Printer(replies)
    try:
        yield printer.show
    finally:
        printer.end_line()


def show_standing(run: "Run[Any, Any]") -> None:
    for item in run.pending:
        show_pending(item)
    show_ending(run)


def show_pending(item: Pending) -> None:
    """In full, since a person decides on what is shown here."""
    if item.kind == "question":
        say(f"{item.agent} asks ({item.id}):", "bold yellow")
        text = item.question if isinstance(item.question, str) else as_json(item.question)
        say("\n".join(f"  {one_line(line)}" for line in text.splitlines()))
    else:
        heading = "Approval needed" if item.kind == "approval" else "Outcome unknown"
        say(f"{heading} ({item.id}): {item.agent} calls {item.tool}", "bold yellow")
        for name, value in item.args.items():
            say(f"  {one_line(name)} = {one_line(as_json(value))}")
    if item.note:
        say(f"  {one_line(item.note)}", "yellow")


def show_ending(run: "Run[Any, Any]") -> None:
    if run.summary:
        say(f"{run.agent}> {run.summary}")
    if run.status not in ("done", "waiting"):
        say(f"The run is {run.status}" + (f": {one_line(run.reason)}." if run.reason else "."), "yellow")


def show_usage(usage: Usage) -> None:
    def row(name: str, used: Usage) -> list[Any]:
        about = "~" * used.estimated
        return [name, used.calls, f"{about}{used.input_tokens}", f"{about}{used.output_tokens}", money(used.cost)]

    rows = [*(row(agent, used) for agent, used in usage.by_agent.items()), row("total", usage)]
    table(["agent", "calls", "tokens in", "tokens out", "cost"], rows)


def money(cost: Decimal | None) -> str:
    """Neither an unknown cost nor a tiny one reads as zero."""
    if cost is None:
        return "unknown"
    return "<$0.0001" if 0 < cost < Decimal("0.0001") else f"${cost:.4f}"


def call_text(tool: str, args: dict[str, Any]) -> str:
    return f"{tool}({', '.join(f'{name}={as_json(value)}' for name, value in args.items())})"


def _if_prose(value: Any) -> str:
    """The data that stages hand each other is left to `teamgraph trace`."""
    is_prose = isinstance(value, str) and value and not re.match(r'\{\s*["}]|\[\s*["{\[\]]', value)
    return f": {one_line(value)}" if is_prose else ""


class _Printer:
    """Only the conversation's own text is streamed: that of parallel workers would be interleaved."""

    def __init__(self, replies: bool) -> None:
        self._replies = replies
        self._said: list[str] = []

    def show(self, event: events.Event) -> None:
        match event:
            case events.Token(task=None) if self._replies:
                self._write(event.agent, event.text)
            case events.Answered(task=None) if self._replies:
                if "".join(self._said).strip() != event.text.strip():
                    self.end_line()
                    self._write(event.agent, event.text)
                self.end_line()
            case events.HandedOff():
                self._note(event, f"hands off to {event.to}")
            case events.ToolStarted() | events.ToolFinished() if event.tool == event.agent:
                pass  # a plain function is its own tool, and its task says the same
            case events.ToolStarted():
                self._note(event, f"calls {call_text(event.tool, event.args)}")
            case events.ToolFinished():
                result = "" if event.result in (None, "") else f": {one_line(event.result)}"
                self._note(event, f"{'got from' if event.ok else 'did not complete'} {event.tool}{result}")
            case events.TaskStarted():
                self._note(event, f"starts a task{_if_prose(event.input)}")
            case events.TaskFinished(result=task):
                self._note(event, f"ends its task, {task.status}{_if_prose(task.error or task.output)}")
            case events.Compacted():
                self._note(event, f"sums up {event.messages} older messages")
            case events.Retrying():
                self._note(event, f"tries again: {event.reason}")

    def end_line(self) -> None:
        if self._said:
            say()
        self._said.clear()

    def _write(self, agent: str, text: str) -> None:
        if not self._said:
            if not (text := text.lstrip()):
                return
            say(f"{agent}>", "bold cyan", end=" ")
        self._said.append(text)
        say(text, end="")

    def _note(self, event: events.Event, text: str) -> None:
        self.end_line()
        text = text if len(text) <= BRIEF else f"{text[:BRIEF]}..."
        say(f"{'    ' if event.task else '  '}{event.agent} {one_line(text)}", "dim")
