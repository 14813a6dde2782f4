"""A scripted chat endpoint on loopback that counts what it is sent. It prints its port, and ends when its input does.

Its reply depends on the request alone: hand the question on, look the order up, answer. GET takes the counts.
"""

import asyncio
import json
import re
import sys
import time
from collections import Counter
from contextlib import suppress
from uuid import uuid4

from workload import ANSWER, GREETING, SPECIALISTS

counts = Counter()


def next_call(messages, offered):
    """A tool's name and arguments, or None if it is time to answer."""
    start = next(index for index in reversed(range(len(messages))) if messages[index]["role"] == "user")
    if (text := messages[start]["content"]) == GREETING:
        return None
    order = int(re.search(r"order (\d+)", str(text))[1])
    called = [call["function"]["name"] for message in messages[start:] for call in message.get("tool_calls") or ()]
    routes = [(f"transfer_to_{name}", {}) for name in SPECIALISTS if f"transfer_to_{name}" in offered]
    if "task" in offered:  # how deepagents delegates
        routes = [("task", {"description": text, "subagent_type": name}) for name in SPECIALISTS]
    if routes and not called:
        return routes[order % len(routes)]
    return ("lookup", {"order": order}) if "lookup" in offered and "lookup" not in called else None


def completion(request, size):
    call = next_call(request["messages"], [tool["function"]["name"] for tool in request.get("tools", ())])
    counts.update(calls=1, messages=len(request["messages"]), bytes=size)
    message = {"role": "assistant", "content": None if call else ANSWER}
    if call:
        function = {"name": call[0], "arguments": json.dumps(call[1])}
        message["tool_calls"] = [{"id": f"call_{uuid4().hex[:24]}", "type": "function", "function": function}]
    return {
        "id": f"chatcmpl-{uuid4().hex}",
        "object": "chat.completion",
        "created": int(time.time()),
        "model": request["model"],
        "choices": [{"index": 0, "message": message, "finish_reason": "tool_calls" if call else "stop"}],
        "usage": {"prompt_tokens": size // 4, "completion_tokens": 25, "total_tokens": size // 4 + 25},
    }


def as_events(reply):
    """The same reply as a stream, a word at a time."""
    [choice] = reply["choices"]
    calls = [call | {"index": 0} for call in choice["message"].get("tool_calls", ())]
    words = re.findall(r"\S+ ?", choice["message"]["content"] or "")
    deltas = [{"role": "assistant", "tool_calls": calls}, *({"content": word} for word in words)]
    parts = [{"choices": [{"index": 0, "delta": delta}], "usage": None} for delta in deltas]
    parts.append({"choices": [{"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}]})
    chunks = [json.dumps(reply | {"object": "chat.completion.chunk"} | part) for part in parts]
    return "".join(f"data: {chunk}\n\n" for chunk in [*chunks, "[DONE]"])


def respond(body):
    """The reply's media type and text."""
    if not body:
        return "application/json", json.dumps(taken_counts())
    reply = completion(request := json.loads(body), len(body))
    return ("text/event-stream", as_events(reply)) if request.get("stream") else ("application/json", json.dumps(reply))


def taken_counts():
    taken = {name: counts.pop(name, 0) for name in ("calls", "messages", "bytes")}
    return taken | {"clock": time.process_time()}


async def serve(reader, writer):
    """Just enough HTTP: a framework would cost as much as what is measured."""
    with suppress(asyncio.IncompleteReadError, asyncio.CancelledError, ConnectionError):
        try:
            while head := await reader.readuntil(b"\r\n\r\n"):
                length = re.search(rb"(?i)content-length: (\d+)", head)
                kind, text = respond(await reader.readexactly(int(length[1]) if length else 0))
                writer.write(
                    f"HTTP/1.1 200 OK\r\nContent-Type: {kind}\r\nContent-Length: {len(text)}\r\n\r\n{text}".encode()
                )
        finally:
            writer.close()


async def main():
    server = await asyncio.start_server(serve, "127.0.0.1", 0, backlog=1024, limit=2**22)
    print(server.sockets[0].getsockname()[1], flush=True)
    await asyncio.to_thread(sys.stdin.read)


if __name__ == "__main__":
    asyncio.run(main())
