"""How users name an MCP server, and choose among its tools."""

import os
import re
import weakref
from collections.abc import Callable, Collection, Mapping
from functools import partial
from pathlib import Path
from typing import Any, Self, TypeAlias, TypedDict, Unpack

import httpx2
from mcp import StdioServerParameters, types

from teamgraph.blocking import Job, in_background
from teamgraph.mcp import transports
from teamgraph.mcp.connections import Link, Opener
from teamgraph.mcp.failures import Unavailable
from teamgraph.mcp.tools import RemoteTool
from teamgraph.nodes.tools import Tool
from teamgraph.state.errors import SetupError, choices

CONNECT_SECONDS = 30

Rule: TypeAlias = bool | Callable[..., bool]


class Selection(TypedDict, total=False):
    """The options of `Server.tools`. They name tools as the server does."""

    allow: Collection[str]
    """The tools to take; by default all that the server has now."""
    approval: bool | Collection[str] | Mapping[str, Rule]
    """The tools that wait for a person, or a rule for each as in `@tool`. True means all."""
    idempotent: bool | Collection[str]
    """The tools that are safe to repeat. What the server says of its tools does not count."""
    timeout: float
    """Seconds for one call; by default `Limits.tool_seconds`."""
    prefix: str
    """Put before each name, to tell two servers' tools apart."""
    images: bool
    """Give pictures to the model. Some providers refuse them in a tool's result."""


class Server:
    """One connection, shared by all calls. It opens on first use, and again if it is lost or was closed."""

    def __init__(self, name: str, opener: Opener, connect_timeout: float) -> None:
        if not connect_timeout > 0:
            raise SetupError(f"The connect_timeout must be a positive number of seconds, not {connect_timeout!r}.")
        self._name, self._link = name, Link(f"The MCP server {name!r}", opener, connect_timeout)
        weakref.finalize(self, self._link.drop)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._name!r})"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    def tools(self, **options: Unpack[Selection]) -> list[Tool[..., Any]]:
        """Connect, and give the server's tools for `Agent(tools=...)`. Raises `SetupError`. See `Selection`."""
        return Job(self.atools(**options)).result()

    async def atools(self, **options: Unpack[Selection]) -> list[Tool[..., Any]]:
        if unknown := options.keys() - Selection.__annotations__.keys():
            raise SetupError(f"There is no option {choices(unknown)}. There are: {choices(Selection.__annotations__)}.")
        try:
            listed = {tool.name: tool for tool in await in_background(self._link.tools())}
        except Unavailable as error:
            raise SetupError(str(error)) from None
        allowed, approval, idempotent = (
            self._by_name(option, options.get(option, default), listed)
            for option, default in (("allow", True), ("approval", False), ("idempotent", False))
        )
        tools: dict[str, Tool[..., Any]] = {}
        for name in allowed:
            tool = RemoteTool(
                listed[name],
                self._send,
                prefix=options.get("prefix", ""),
                idempotent=name in idempotent,
                approval=approval.get(name, False),
                timeout=options.get("timeout"),
                images=options.get("images", False),
            )
            if tools.setdefault(tool.name, tool) is not tool:
                raise SetupError(
                    f"{self._link.label} has two tools that a model would know as {tool.name!r}. "
                    f"Take {name!r} in a call of its own, with a prefix."
                )
        return list(tools.values())

    def close(self) -> None:
        """End the connection, and a stdio server's process. That also happens at exit."""
        Job(self.aclose()).result()

    async def aclose(self) -> None:
        await in_background(self._link.close())

    async def _send(self, tool: types.Tool, args: dict[str, Any]) -> tuple[list[Any], Any]:
        return await in_background(self._link.call(tool, args))

    def _by_name(self, option: str, given: Any, listed: Collection[str]) -> dict[str, Any]:
        """A misspelt name raises, since it might be that of the one tool that needs approval."""
        if isinstance(given, bool):
            return dict.fromkeys(listed if given else (), True)
        is_rules = isinstance(given, Mapping)
        if isinstance(given, str) or not isinstance(given, Collection) or (is_rules and option != "approval"):
            raise SetupError(f"`{option}` must be a list of tool names, not {given!r:.60}.")
        if unknown := [name for name in given if name not in listed]:
            raise SetupError(
                f"{self._link.label} has no tool {choices(unknown)}, which `{option}` names. It has: {choices(listed)}."
            )
        return dict(given) if is_rules else dict.fromkeys(given, True)


class StdioServer(Server):
    """A server that runs as a child process.

    Args:
        command: The program, followed by its arguments. No shell reads them.
        env: Its environment variables. Of ours, it gets only a few harmless ones, such as PATH and HOME.
        cwd: Its working folder; by default the current one.
        connect_timeout: Seconds to start and list its tools.
    """

    def __init__(
        self,
        command: str | os.PathLike[str],
        *args: str | os.PathLike[str],
        env: Mapping[str, str] | None = None,
        cwd: str | os.PathLike[str] | None = None,
        connect_timeout: float = CONNECT_SECONDS,
    ) -> None:
        if not all(isinstance(part, str | os.PathLike) for part in (command, *args)):
            raise SetupError('Give the command and each argument as text: StdioServer("python", "server.py").')
        if unset := [name for name, value in (env or {}).items() if not isinstance(value, str)]:
            raise SetupError(f"The environment variable {choices(unset)} of an MCP server must be text.")
        parameters = StdioServerParameters(
            command=os.fspath(command),
            args=[os.fspath(arg) for arg in args],
            env=dict(env or {}),
            cwd=Path(cwd or ".").absolute(),  # so that a restart finds the same files
        )
        super().__init__(Path(command).name, partial(transports.stdio, parameters), connect_timeout)


class HttpServer(Server):
    """A server that speaks streamable HTTP.

    Args:
        url: Errors show only its host and port, since the rest may hold a key.
        headers: Sent with every request, and never stored or shown.
        connect_timeout: Seconds to connect and list its tools.
    """

    def __init__(
        self, url: str, *, headers: Mapping[str, str] | None = None, connect_timeout: float = CONNECT_SECONDS
    ) -> None:
        try:
            address = httpx2.URL(url)
        except (httpx2.InvalidURL, TypeError):
            address = httpx2.URL()
        if address.scheme not in ("http", "https") or not address.host:
            raise SetupError("An MCP server's URL must be valid, and begin with http:// or https://.")
        for name, value in (headers := dict(headers or {})).items():
            if not (isinstance(value, str) and re.fullmatch(r"[!-~]([ -~]*[!-~])?", value)):
                raise SetupError(f"The header {name!r} must be one line of ASCII text, with no space around it.")
        opener = partial(transports.http, url, headers, connect_timeout)
        super().__init__(address.netloc.decode(), opener, connect_timeout)
