"""A strict OpenAI-compatible endpoint on loopback."""

import json
import socket
import time
from collections.abc import Iterator
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from typing import TYPE_CHECKING, Any, Self

from teamgraph.testing.script import Fault, Line, Reply, Request, Script, ScriptedCall, pieces

if TYPE_CHECKING:
    from langchain_openai import ChatOpenAI


class Endpoint:
    """Serves a script over HTTP, streamed or not, and answers 400 to an invalid history or an extra call.

    It takes the same replies as `ScriptedModel`. Leaving the `with` block fails the test if any request was refused,
    or if a reply is unused.
    """

    def __init__(self, *replies: Line) -> None:
        self.script = Script(replies)

    def __enter__(self) -> Self:
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.script, self._server.connections = self.script, set()
        self.url = f"http://127.0.0.1:{self._server.server_port}/v1"
        Thread(target=self._server.serve_forever, args=(0.01,), name="teamgraph-endpoint", daemon=True).start()
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._server.shutdown()
        self._server.server_close()
        for connection in list(self._server.connections):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        if kind is None:
            self.script.assert_finished()

    @property
    def requests(self) -> list[Request]:
        return self.script.requests

    @property
    def env(self) -> dict[str, str]:
        """The variables that point a model's name at this endpoint, here or in a child process."""
        return {"OPENAI_BASE_URL": self.url, "OPENAI_API_KEY": "unused", "TEAMGRAPH_MODEL": "scripted"}

    def model(self, name: str = "scripted", **options: Any) -> "ChatOpenAI":
        from langchain_openai import ChatOpenAI

        settings: dict[str, Any] = {"model": name, "base_url": self.url, "api_key": "unused"}
        settings |= {"use_responses_api": False} | options
        return ChatOpenAI(**settings)


class _Server(ThreadingHTTPServer):
    request_queue_size = 1_024
    block_on_close = False
    script: Script
    connections: set[socket.socket]


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: _Server

    def handle(self) -> None:
        self.server.connections.add(self.connection)
        with suppress(ConnectionError):  # clients time out, cancel and get killed
            super().handle()
        self.server.connections.discard(self.connection)

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def do_POST(self) -> None:
        if len(data := self.rfile.read(size := int(self.headers.get("Content-Length", 0)))) < size:
            return None
        if not self.path.endswith("/chat/completions"):
            return self._refuse(404, f"Only /v1/chat/completions is served, not {self.path}.")
        try:
            body = json.loads(data)
            reply = self.server.script.answer(Request(body))
        except Exception as error:
            return self._refuse(400, str(error))
        if isinstance(reply, Fault) and reply.status:
            return self._refuse(reply.status, f"scripted HTTP {reply.status}", reply.retry_after)
        dropped = isinstance(reply, Fault)
        whole = reply if isinstance(reply, Reply) else Reply("This reply breaks off before it has come to its end.")
        time.sleep(whole.delay)
        head = {"id": "chatcmpl-scripted", "created": int(time.time()), "model": body.get("model", "scripted")}
        if body.get("stream"):
            chunks = _chunks(whole, (body.get("stream_options") or {}).get("include_usage", False))
            lines = [f"data: {json.dumps(head | {'object': 'chat.completion.chunk'} | chunk)}\n\n" for chunk in chunks]
            return self._send(200, "text/event-stream", "".join(lines) + "data: [DONE]\n\n", dropped=dropped)
        message = {"role": "assistant", "content": whole.text or None}
        calls = {"tool_calls": [_call(call, call.arguments) for call in whole.calls]} if whole.calls else {}
        choice = {"index": 0, "message": message | calls, "finish_reason": whole.finish_reason}
        completion = head | {"object": "chat.completion", "choices": [choice]} | _usage(whole)
        return self._send(200, "application/json", json.dumps(completion), dropped=dropped)

    def _refuse(self, status: int, message: str, retry_after: float | None = None) -> None:
        error = {"error": {"message": message, "type": "invalid_request_error" if status < 500 else "server_error"}}
        self._send(status, "application/json", json.dumps(error), retry_after=retry_after)

    def _send(
        self, status: int, kind: str, text: str, *, retry_after: float | None = None, dropped: bool = False
    ) -> None:
        data = text.encode()
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(data)))
        if retry_after is not None:
            self.send_header("Retry-After", str(retry_after))
        self.end_headers()
        self.wfile.write(data[: len(data) // 2] if dropped else data)
        self.close_connection = dropped


def _chunks(reply: Reply, with_usage: bool) -> Iterator[dict[str, Any]]:
    def chunk(delta: dict[str, Any], finish_reason: str | None = None) -> dict[str, Any]:
        return {"choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]}

    yield chunk({"role": "assistant", "content": ""})
    yield from (chunk({"content": piece}) for piece in pieces(reply.text))
    for index, call in enumerate(reply.calls):
        yield chunk({"tool_calls": [{"index": index} | _call(call, "")]})
        yield from (
            chunk({"tool_calls": [{"index": index, "function": {"arguments": piece}}]})
            for piece in pieces(call.arguments)
        )
    yield chunk({}, reply.finish_reason)
    if with_usage and reply.usage:
        yield {"choices": []} | _usage(reply)


def _call(call: ScriptedCall, arguments: str) -> dict[str, Any]:
    return {"type": "function", "function": {"name": call.name, "arguments": arguments}} | (
        {"id": call.id} if call.id else {}
    )


def _usage(reply: Reply) -> dict[str, Any]:
    if not isinstance(usage := reply.usage, tuple):
        return {}
    return {"usage": {"prompt_tokens": usage[0], "completion_tokens": usage[1], "total_tokens": sum(usage)}}
