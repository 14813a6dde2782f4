"""Who may call: those whom the operator's function knows or, without one, programs on this machine."""

from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from hashlib import sha256
from ipaddress import ip_address
from typing import TypeAlias

from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response

from teamgraph.checkpoints.columns import check_name
from teamgraph.nodes.functions import call_function
from teamgraph.state.errors import SetupError

Authenticate: TypeAlias = Callable[[Request], str | Awaitable[str | None] | None]
Endpoint: TypeAlias = Callable[[Request], Awaitable[Response]]
MIN_TOKEN = 16
MOST_VALUES = 20_000
FORWARDED = ("forwarded", "x-forwarded-for", "x-forwarded-host", "x-real-ip", "via")


def bearer_tokens(tokens: Mapping[str, str]) -> Authenticate:
    """Authentication by `Authorization: Bearer <token>`, from each caller's name to their token."""
    for caller, token in tokens.items():
        check_name(caller, "A caller's name")
        if not isinstance(token, str) or len(token) < MIN_TOKEN or not token.isascii() or token.split() != [token]:
            raise SetupError(
                f"A caller's token must be {MIN_TOKEN} or more random characters, as from secrets.token_urlsafe()."
            )
    # Looked up by digest, so the time that it takes tells nothing of a token.
    callers = {sha256(token.encode()).digest(): caller for caller, token in tokens.items()}
    if not callers or len(callers) < len(tokens):
        raise SetupError("Give at least one caller, and each a token of their own.")

    async def authenticate(request: Request) -> str | None:
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        return callers.get(sha256(token.strip().encode()).digest()) if scheme.lower() == "bearer" else None

    return authenticate


def is_loopback(host: str | None) -> bool:
    try:
        address = ip_address(host or "")
    except ValueError:
        return host == "localhost"
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def guarded(endpoint: Endpoint, authenticate: Authenticate | None) -> Endpoint:
    """The endpoint behind the gate. It finds its caller in `request.state.caller`. A GET, for the card, needs none."""

    async def gate(request: Request) -> Response:
        request.state.caller = None
        if authenticate is None and not _is_local(request):
            return PlainTextResponse("This agent has no authentication, so it serves only localhost.", 403)
        if request.method == "POST":
            if authenticate:
                if not (caller := await call_function(authenticate, request)):
                    return PlainTextResponse("Credentials are missing or wrong.", 401, {"WWW-Authenticate": "Bearer"})
                request.state.caller = check_name(caller, "What `authenticate` returns")
            # A web page can post a form or plain text anywhere, but JSON only with the server's consent.
            if request.headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
                return PlainTextResponse("The content type must be application/json.", 415)
            if await _has_too_many_values(request):
                return PlainTextResponse(f"A request can hold {MOST_VALUES:,} JSON values. Send more as a file.", 413)
        return await endpoint(request)

    return gate


async def _has_too_many_values(request: Request) -> bool:
    """The SDK is slow over each value, and a megabyte of them would hold up every caller for many seconds."""
    with suppress(ValueError, RecursionError):  # the SDK says what is wrong with it
        values = [await request.json()]
        for value in values:
            if isinstance(value, dict | list):
                values += value.values() if isinstance(value, dict) else value
            if len(values) > MOST_VALUES:
                return True
    return False


def _is_local(request: Request) -> bool:
    """A web page can point its own name at 127.0.0.1, and a proxy on this machine can relay anybody."""
    return (
        (request.client is None or is_loopback(request.client.host))
        and is_loopback(request.url.hostname)
        and request.headers.get("origin") in (None, f"{request.url.scheme}://{request.url.netloc}")
        and not any(header in request.headers for header in FORWARDED)
    )
