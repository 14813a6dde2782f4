"""Keeps one connection to a server, on the background loop, so that callers on any loop or thread can share it."""

import asyncio
import atexit
import os
import sys
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, suppress
from contextvars import Context
from functools import cache
from typing import Any, TypeAlias

from fastmcp.client import Client
from fastmcp.telemetry import suppress_fastmcp_telemetry
from langchain.mcp import as_langchain_tool
from mcp import types

from teamgraph.blocking import Job
from teamgraph.mcp import failures
from teamgraph.mcp.tools import unshown
from teamgraph.mcp.transports import Opened, Streams, statuses

CLOSE_SECONDS = 10

Opener: TypeAlias = Callable[[], AbstractAsyncContextManager[Streams]]
_open: set["Connection"] = set()


class RawClient(Client[Opened]):
    """Gives results as they came: FastMCP would build a class from the output schema, and LangChain refuses audio."""

    async def call_tool(self, name: str, arguments: dict[str, Any] | None = None, **options: Any) -> Any:
        with suppress_fastmcp_telemetry():  # its span would export the text of an error result
            result = await self.call_tool_mcp(name, arguments or {})
        result.content = [
            types.TextContent(text=unshown(block.mime_type)) if isinstance(block, types.AudioContent) else block
            for block in result.content
        ]
        return result


class Connection:
    """One session, from its start to its end. A task holds it, since streams must be closed by who opened them."""

    client: RawClient

    def __init__(self, opener: Opener, seconds: float) -> None:
        self.tools: list[types.Tool] = []
        self.failure: str | None = "it was closed"
        self.doubted = False
        """Whether a call has had no answer since the server was last checked."""
        self._ready, self._ended, self._seconds = asyncio.Event(), False, seconds
        self._probing: asyncio.Task[None] | None = None
        self.task = asyncio.create_task(self._hold(opener), context=Context())
        _open.add(self)
        _close_at_exit(os.getpid())
        self.task.add_done_callback(self._forget)

    @property
    def is_over(self) -> bool:
        return self._ended or (self.failure is None and self.client.transport.has_ended)

    @property
    def is_ours(self) -> bool:
        """Not if a forked process has it from its parent."""
        return self.task.get_loop() is asyncio.get_running_loop()

    async def ready(self) -> None:
        await self._ready.wait()

    async def check(self) -> None:
        """One slow tool is no reason to lose the session, but a frozen server is."""
        if self.doubted and not self.is_over:
            self._probing = self._probing or asyncio.create_task(self._probe(), context=Context())
            await asyncio.shield(self._probing)  # it must reach its verdict, although each call's timeout is shorter

    def end(self) -> None:
        """Only once: a second cancellation would cut short the ending of the process."""
        if not self._ended:
            self._ended = True
            self.task.cancel()

    def _forget(self, task: asyncio.Task[None]) -> None:
        _open.discard(self)
        self._ready.set()

    async def _probe(self) -> None:
        try:
            async with asyncio.timeout(self._seconds):
                await self.client.list_tools()
        except Exception:
            self.end()
        self.doubted, self._probing = False, None

    async def _hold(self, opener: Opener) -> None:
        statuses.set(seen := list[int]())
        try:
            async with opener() as streams:
                self.client = RawClient(Opened(streams), log_handler=_ignore)
                try:
                    async with asyncio.timeout(self._seconds):
                        await self.client.__aenter__()  # type: ignore[no-untyped-call]
                        self.tools = await self.client.list_tools()
                    self.failure = None
                    self._ready.set()
                    await asyncio.Future()
                except Exception as error:
                    late = f"no answer within {self._seconds:g} seconds"
                    self._fail(late if isinstance(error, TimeoutError) else failures.reason(error, seen))
                finally:
                    await self.client.close()  # type: ignore[no-untyped-call]
        except Exception as error:
            self._fail(failures.reason(error, seen))

    def _fail(self, why: str) -> None:
        self._ended = True
        if not self._ready.is_set():
            self.failure = why
            self._ready.set()


class Link:
    """The connection to one server, opened on demand and again after it is lost. It lives on the background loop."""

    def __init__(self, label: str, opener: Opener, seconds: float) -> None:
        self.label, self._opener, self._seconds = label, opener, seconds
        self._connection: Connection | None = None

    async def tools(self) -> list[types.Tool]:
        return (await self._connected()).tools

    async def call(self, tool: types.Tool, args: dict[str, Any]) -> tuple[list[Any], Any]:
        """The content blocks of the result, and its structured content."""
        with suppress(failures.SessionEnded):
            return await self._call(tool, args)
        return await self._call(tool, args)

    async def close(self) -> None:
        if connection := self._own():
            await _close([connection])

    def drop(self) -> None:
        """Close without waiting, from any thread."""
        if (connection := self._connection) and not sys.is_finalizing():
            connection.task.get_loop().call_soon_threadsafe(connection.end)

    async def _call(self, tool: types.Tool, args: dict[str, Any]) -> tuple[list[Any], Any]:
        connection = await self._connected()
        adapted: Any = await as_langchain_tool(tool, connection.client)
        statuses.set(seen := list[int]())
        try:
            blocks, artifact = await adapted.coroutine(**args)
            return blocks, artifact and artifact["structured_content"]
        except asyncio.CancelledError:
            connection.doubted = True
            raise
        except Exception as error:
            failure = failures.verdict(self.label, error, seen)
        if isinstance(failure, failures.SessionEnded):
            connection.end()
        connection.doubted |= isinstance(failure, failures.ConnectionLost)
        raise failure  # outside the handler, or the core would judge it by what it wraps

    async def _connected(self) -> Connection:
        if connection := self._own():
            await connection.check()
        if (connection := self._own()) is None or connection.is_over:
            if connection:
                connection.end()
            connection = self._connection = Connection(self._opener, self._seconds)
        await connection.ready()
        if connection.failure:
            raise failures.Unavailable(f"{self.label} is unavailable ({connection.failure}).")
        return connection

    def _own(self) -> Connection | None:
        return self._connection if self._connection and self._connection.is_ours else None


@cache
def _close_at_exit(pid: int) -> None:
    """Asked for once the background loop is there, so that it runs before the loop's own ending."""

    async def close_all() -> None:
        await _close([connection for connection in _open if connection.is_ours])

    atexit.register(lambda: os.getpid() == pid and Job(close_all()).result())


async def _close(connections: list[Connection]) -> None:
    for connection in connections:
        connection.end()
    if connections:
        await asyncio.wait([connection.task for connection in connections], timeout=CLOSE_SECONDS)


async def _ignore(message: Any) -> None:
    """FastMCP would print the server's log messages."""
