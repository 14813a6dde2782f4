"""Opens the streams to a server: a child process's pipes, or HTTP."""

import sys
from collections.abc import AsyncGenerator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from contextvars import ContextVar
from typing import Any, TypeAlias

import httpx2
from anyio.streams.memory import MemoryObjectReceiveStream
from fastmcp.client.transports import ClientTransport
from mcp import ClientSession, StdioServerParameters
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client

MOST_EVENT_BYTES = 64 * 2**20

Streams: TypeAlias = tuple[Any, Any]
statuses: ContextVar[list[int]] = ContextVar("statuses")
"""The HTTP statuses that the current call has had. The SDK's errors do not tell a 401 from a 504."""


def stdio(parameters: StdioServerParameters) -> AbstractAsyncContextManager[Streams]:
    """The SDK passes on only a few harmless environment variables, and ends the process's whole group."""
    return stdio_client(parameters, errlog=sys.__stderr__ or sys.stderr)  # a notebook's own is no real file


@asynccontextmanager
async def http(url: str, headers: dict[str, str], connect_seconds: float) -> AsyncGenerator[Streams]:
    async def note_status(response: httpx2.Response) -> None:
        if response.request.method == "POST":
            statuses.get([]).append(response.status_code)

    async with (
        httpx2.AsyncClient(
            headers=headers,
            timeout=httpx2.Timeout(None, connect=connect_seconds),
            limits=httpx2.Limits(max_connections=None),
            event_hooks={"response": [note_status]},
        ) as client,
        # Kept open, or one call's refused connection would be raised in the others, which did arrive.
        streamable_http_client(
            url, http_client=client, max_sse_event_size=MOST_EVENT_BYTES, keep_open_on_network_error=True
        ) as streams,
    ):
        yield streams


class Opened(ClientTransport):
    """A session over streams that its caller owns, and so can be sure to close."""

    def __init__(self, streams: Streams) -> None:
        self._read, self._write = streams

    @property
    def has_ended(self) -> bool:
        """Whether the process's output has ended. Over HTTP, only a request can tell."""
        return isinstance(self._read, MemoryObjectReceiveStream) and not self._read.statistics().open_send_streams

    @asynccontextmanager
    async def connect_session(self, *, transport_options: Any = None, **options: Any) -> AsyncGenerator[ClientSession]:
        # A result that misses its declared schema is still the result of a call that ran.
        async with ClientSession(self._read, self._write, validate_tool_results=False, **options) as session:
            yield session
