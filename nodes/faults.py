"""Tells a passing fault from a lasting one, and how long to wait before trying again."""

import random
import re
import time
from contextlib import suppress
from email.utils import parsedate_to_datetime

from langchain_core.exceptions import ContextOverflowError

from teamgraph.nodes.functions import Died

FIRST_WAIT = 0.5
LONGEST_WAIT = 120

# HTTP clients, drivers and SDKs share no base class for these, but they name them alike.
_LOST = re.compile(
    r"Timed?[Oo]ut|DeadlineExceeded|Connection(Reset|Closed|Lost|Abort)|Disconnect|BrokenPipe|ReadError|WriteError"
    r"|ProtocolError|Incomplete(Read|Stream)|ChunkedEncoding|ClientPayloadError|SSLEOF"
)
_OVERFLOW = re.compile(
    r"context.?(length|window|size)|exceed_context|(prompt|input) is too long|maximum (model|number of tokens)"
    r"|tokens exceed the configured limit",
    re.IGNORECASE,
)
_WINDOW = re.compile(
    r"(?:context length is|context length of|n_ctx\W+|context size \(|configured limit of) ?(\d+)|> (\d+) maximum"
)
_NEVER_SENT = re.compile(r"ConnectionRefused|ConnectError|NewConnectionError|NameResolution|gaierror")
_EITHER = re.compile(r"ConnectionError|NetworkError")
_DRIVER = re.compile(r"OperationalError")
_DRIVER_LOST = re.compile(r"closed the connection|terminating connection|connection is lost|Lost connection")
_GATEWAY_LOST = (502, 504)


def outcome_is_lost(error: BaseException) -> bool:
    """Whether this is a timeout or a dropped connection, so that the other side may have acted.

    A tool may have made several tries, so a refused connection clears only the errors that wrap it.
    """
    return any(map(_is_lost, _causes(error)))


def is_passing(error: BaseException) -> bool:
    """Whether trying again may help."""
    if (status := status_code(error)) is not None:
        return (status in (408, 409, 429) or status >= 500) and getattr(error, "code", None) != "insufficient_quota"
    return bool(getattr(error, "is_retryable", False)) or never_sent(error) or outcome_is_lost(error)


def is_overflow(error: BaseException) -> bool:
    """LangChain knows a few providers' words for a prompt that is too long; these are the others'."""
    said = f"{getattr(error, 'code', '')} {error}"
    return isinstance(error, ContextOverflowError) or (
        status_code(error) in (400, 413) and bool(_OVERFLOW.search(said))
    )


def stated_window(error: BaseException) -> int | None:
    match = _WINDOW.search(str(error))
    return int(match[1] or match[2]) if match else None


def status_code(error: BaseException) -> int | None:
    holders = error, getattr(error, "response", None)
    found = (getattr(holder, name, None) for holder in holders for name in ("status_code", "status"))
    return next((status for status in found if isinstance(status, int) and status >= 400), None)


def retry_after(error: BaseException) -> float | None:
    """The seconds that the server asked us to wait."""
    headers = getattr(getattr(error, "response", None), "headers", None) or {}
    for header, parse in (
        ("retry-after-ms", lambda text: float(text) / 1000),
        ("retry-after", float),
        ("retry-after", lambda text: parsedate_to_datetime(text).timestamp() - time.time()),
    ):
        with suppress(KeyError, ValueError):
            return float(max(0.0, parse(headers[header])))
    return None


def backoff(attempt: int) -> float:
    return float(min(FIRST_WAIT * 2.0**attempt, 30) * random.uniform(0.5, 1))


def _is_lost(error: BaseException) -> bool:
    if _named(error, _NEVER_SENT):
        return False
    return bool(
        isinstance(error, Died)
        or _named(error, _LOST)
        or (_named(error, _EITHER) and not never_sent(error))
        or status_code(error) in _GATEWAY_LOST
        or getattr(error, "connection_invalidated", False)
        or (_named(error, _DRIVER) and _DRIVER_LOST.search(str(error)))
    )


def never_sent(error: BaseException) -> bool:
    return any(_named(cause, _NEVER_SENT) for cause in _causes(error))


def _causes(error: BaseException) -> list[BaseException]:
    """The error, and all that it wraps, groups or was raised while handling."""
    found = [error]
    for one in found:
        inner = one.__cause__, one.__context__, *(one.exceptions if isinstance(one, BaseExceptionGroup) else ())
        found += [cause for cause in inner if cause is not None and all(cause is not seen for seen in found)]
    return found


def _named(error: BaseException, names: re.Pattern[str]) -> bool:
    return any(names.search(cls.__name__) for cls in type(error).__mro__)
