"""Record a real model's replies, and replay them. Both are script lines, for `ScriptedModel` or `Endpoint`."""

import json
from collections import defaultdict
from collections.abc import Callable
from hashlib import sha256
from pathlib import Path
from threading import Lock
from typing import Any

from langchain_core.language_models import BaseChatModel

from teamgraph.testing.script import Reply, Request, ScriptedCall, ScriptError


def record(path: str | Path, model: BaseChatModel) -> Callable[[Request], Reply]:
    """Pass each request to `model`, and write its reply to `path`, one JSON object a line.

    The file holds the replies and the start of each request's last message. It is replaced at the first reply.
    """
    lock, lines = Lock(), list[str]()

    def answer(request: Request) -> Reply:
        tools = request.body.get("tools")
        message = (model.bind_tools(tools) if tools else model).invoke(request.messages)
        calls = [[call["name"], json.dumps(call["args"])] for call in message.tool_calls]
        calls += [[call["name"] or "", call["args"] or ""] for call in message.invalid_tool_calls]
        usage = message.usage_metadata
        line = {
            "request": _digest(request),
            "last": request.last[:120],
            "text": "".join(message.text),
            "calls": calls,
            "finish_reason": message.response_metadata.get("finish_reason"),
            "usage": [usage["input_tokens"], usage["output_tokens"]] if usage else None,
        }
        with lock, Path(path).open("a" if lines else "w", encoding="utf-8") as file:
            lines.append(json.dumps(line))
            print(lines[-1], file=file)
        return _reply(line)

    return answer


def replay(path: str | Path) -> Callable[[Request], Reply]:
    """Answer each request as it was answered in the recording, in any order. Any other request is an error."""
    recorded: dict[str, list[Reply]] = defaultdict(list)
    for number, text in enumerate(Path(path).read_text(encoding="utf-8-sig").split("\n"), 1):
        try:
            if text.strip():
                recorded[(line := json.loads(text))["request"]].append(_reply(line))
        except (ValueError, KeyError, TypeError) as error:
            raise ScriptError(f"Line {number} of {path} is not a recorded reply: {error!r}") from None

    def answer(request: Request) -> Reply:
        if not (replies := recorded.get(_digest(request))):
            raise ScriptError(
                f"{path} has no reply to the request that ends with {request.last!r:.200}. "
                "If the instructions, the tools or their results have changed, record again."
            )
        return replies.pop(0) if len(replies) > 1 else replies[0]

    return answer


def _reply(line: dict[str, Any]) -> Reply:
    calls = [ScriptedCall(name, arguments) for name, arguments in line["calls"]]
    return Reply(line["text"], calls, line["finish_reason"], tuple(line["usage"]) if line["usage"] else False)


def _digest(request: Request) -> str:
    """Of all that the model saw, except call ids, which differ on every run."""
    seen = [
        [
            "system" if message["role"] == "developer" else message["role"],
            message.get("content") or "",
            [
                [call["function"]["name"], json.loads(call["function"]["arguments"])]
                for call in message.get("tool_calls", ())
            ],
        ]
        for message in request.messages
    ]
    return sha256(json.dumps([seen, request.body.get("tools")], sort_keys=True).encode()).hexdigest()[:24]
