"""Scripts: the replies that the scripted model and the endpoint give."""

import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from threading import Lock
from typing import Any, TypeAlias

from teamgraph.testing.history import problem_with


class ScriptError(AssertionError):
    """A request was invalid or unexpected, or a reply was never asked for."""


@dataclass(frozen=True)
class ScriptedCall:
    name: str
    arguments: str
    """As a provider sends them: text, which need not be JSON."""
    id: str | None = "auto"


def call(name: str, arguments: str | None = None, /, **args: Any) -> ScriptedCall:
    """A tool call. To send broken arguments, give their text: `call("refund", '{"order_id": 3')`."""
    return ScriptedCall(name, json.dumps(args) if arguments is None else arguments)


@dataclass(frozen=True)
class Reply:
    """A reply in full. Text, a call or a list of calls is short for one."""

    text: str = ""
    calls: Sequence[ScriptedCall] = ()
    finish_reason: str | None = None
    usage: tuple[int, int] | bool = True
    """Input and output tokens. True counts four characters as a token, and False reports none."""
    delay: float = 0


@dataclass(frozen=True)
class Fault:
    """An HTTP error or, with no status, a connection that drops half-way through the reply."""

    status: int | None = None
    retry_after: float | None = None


@dataclass(frozen=True)
class Request:
    """What a model was sent, in OpenAI's chat format."""

    body: dict[str, Any]

    @property
    def messages(self) -> list[dict[str, Any]]:
        return list(self.body["messages"])

    @property
    def tools(self) -> list[str]:
        return [tool["function"]["name"] for tool in self.body.get("tools", ())]

    @property
    def system(self) -> str:
        return _text(self.messages[0]) if self.messages[0]["role"] in ("system", "developer") else ""

    @property
    def last(self) -> str:
        """The text of the last message."""
        return _text(self.messages[-1])

    @property
    def results(self) -> list[str]:
        """The tool results that the request ends with."""
        start = max(index for index, message in enumerate(self.messages) if message["role"] != "tool")
        return [_text(message) for message in self.messages[start + 1 :]]


Line: TypeAlias = "str | ScriptedCall | Sequence[ScriptedCall] | Reply | Fault | Callable[[Request], Line]"


class Script:
    """Gives its lines in order, one for each request. A function as the last line answers all further requests."""

    def __init__(self, lines: Iterable[Line]) -> None:
        self._lines, self._lock = list(lines), Lock()
        self._given = self._calls = 0
        self.requests: list[Request] = []
        self.problems: list[str] = []
        self.calls = self.input_tokens = self.output_tokens = 0

    def answer(self, request: Request) -> Reply | Fault:
        with self._lock:
            self.requests.append(request)
            index, self._given = self._given, self._given + 1
        try:
            if problem := problem_with(request.body):
                raise ScriptError(f"Invalid request: {problem}")
            if index >= len(self._lines) and not (self._lines and callable(self._lines[-1])):
                raise ScriptError(
                    f"The script has {len(self._lines)} replies. One more was asked for, to {request.last!r:.200}"
                )
            line = self._lines[min(index, len(self._lines) - 1)]
            while callable(line):
                line = line(request)
        except Exception as error:
            self.problems.append(str(error) or repr(error))
            raise
        return line if isinstance(line, Fault) else self._completed(_as_reply(line), request)

    def assert_finished(self) -> None:
        """Fail on any problem, even one that a worker's failed result hid, and on any unused reply."""
        if self.problems:
            raise ScriptError(self.problems[0])
        if unused := [line for line in self._lines[self._given :] if not callable(line)]:
            raise ScriptError(f"{len(unused)} scripted replies were never asked for. The first: {unused[0]!r}")

    def _completed(self, reply: Reply, request: Request) -> Reply:
        usage = reply.usage
        if usage is True:
            said = len(reply.text) + sum(len(call.name) + len(call.arguments) for call in reply.calls)
            sent = json.dumps([request.messages, request.body.get("tools", [])], separators=(",", ":"))
            usage = len(sent) // 4, said // 4 + 1
        with self._lock:
            first, self._calls = self._calls, self._calls + len(reply.calls)
            self.calls += 1
            self.input_tokens += usage[0] if usage else 0
            self.output_tokens += usage[1] if usage else 0
        calls = [replace(c, id=f"call_{first + n}") if c.id == "auto" else c for n, c in enumerate(reply.calls)]
        return replace(
            reply, calls=calls, usage=usage, finish_reason=reply.finish_reason or ("tool_calls" if calls else "stop")
        )


def pieces(text: str) -> list[str]:
    """Text as a stream sends it."""
    size = max(8, len(text) // 100)
    return [text[start : start + size] for start in range(0, len(text), size)]


def _as_reply(line: str | ScriptedCall | Sequence[ScriptedCall] | Reply) -> Reply:
    if isinstance(line, Reply):
        return line
    return Reply(line) if isinstance(line, str) else Reply(calls=[line] if isinstance(line, ScriptedCall) else line)


def _text(message: dict[str, Any]) -> str:
    content = message.get("content") or ""
    return content if isinstance(content, str) else "".join(block.get("text", "") for block in content)
