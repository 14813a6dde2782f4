"""The HTTP under the A2A client: where credentials may go, and how much may come back."""

import re
import ssl
from collections.abc import AsyncIterator, Callable, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import httpx
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from teamgraph.state.errors import SetupError

CONNECT_SECONDS = 10
TRACE_CONTEXT = TraceContextTextMapPropagator()
"""Not the process's own propagator, which would also send its baggage."""


class Unreadable(Exception):
    """A reply was given up on before its end."""


@dataclass(frozen=True)
class Endpoint:
    card: httpx.URL
    origins: frozenset[str]
    headers: Mapping[str, str] = field(repr=False)
    headers_for: Callable[[str | None], Any] | None
    timeout: float
    max_bytes: int

    def client(self) -> httpx.AsyncClient:
        """It follows no redirect, and takes no compression, which would hide a reply's size."""
        return httpx.AsyncClient(
            headers={"Accept-Encoding": "identity", **self.headers},
            verify=_certificates(),
            timeout=httpx.Timeout(None, connect=min(self.timeout / 2, CONNECT_SECONDS)),
            event_hooks={"request": [_add_trace_context], "response": [self._limit]},
        )

    async def _limit(self, response: httpx.Response) -> None:
        if response.headers.get("content-encoding", "identity") != "identity":
            raise Unreadable("its reply is compressed, which was not asked for")
        assert isinstance(response.stream, httpx.AsyncByteStream)
        response.stream = _Limited(response.stream, self.max_bytes)


class _Limited(httpx.AsyncByteStream):
    def __init__(self, stream: httpx.AsyncByteStream, most: int) -> None:
        self._stream, self._most = stream, most

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size = 0
        async for chunk in self._stream:
            if (size := size + len(chunk)) > self._most:
                raise Unreadable(f"its reply is over max_bytes={self._most:,}")
            yield chunk

    async def aclose(self) -> None:
        await self._stream.aclose()


def origin_of(url: httpx.URL | str) -> str:
    parsed = httpx.URL(url)
    return f"{parsed.scheme}://{parsed.netloc.decode()}"


def checked_headers(headers: Mapping[str, str]) -> Mapping[str, str]:
    """The HTTP library would quote a bad value in its error."""
    for name, value in headers.items():
        if not (isinstance(value, str) and re.fullmatch(r"[!-~]+( +[!-~]+)*", value)):
            raise SetupError(f"The header {name!r} must be printable ASCII, with no space or line end around it.")
    return headers


async def _add_trace_context(request: httpx.Request) -> None:
    TRACE_CONTEXT.inject(request.headers)


@cache
def _certificates() -> ssl.SSLContext:
    """Loading them takes longer than a request."""
    return httpx.create_ssl_context()
