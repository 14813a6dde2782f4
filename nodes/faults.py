"""Tells a passing fault from a lasting one, and how long to wait before trying again."""

import random
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from email.utils import parsedate_to_datetime

from teamgraph.nodes.functions import Died

FIRST_WAIT = 0.5
LONGEST_WAIT = 120

# HTTP clients, drivers and SDKs share no base class for these, but they name them alike.
_LOST = re.compile(
    r"Time(d)?Out|DeadlineExceeded|Connection(Error|Reset|Closed|Lost|Abort)|Disconnect|BrokenPipe|ReadError|WriteError"
    r"|ProtocolError|Incomplete(Read|Stream)|ChunkedEncoding|ClientPayloadError|NetworkError|SSLEOF",
    re.IGNORECASE,
)
_NEVER_SENT = re.compile(r"ConnectionRefused|ConnectError|NewConnectionError|gaierror")


def outcome_is_lost(error: BaseException) -> bool:
    """Whether this is a timeout or a dropped connection, so that the other side may have acted."""
    if isinstance(error, BaseExceptionGroup):
        return any(map(outcome_is_lost, error.exceptions))
    if isinstance(error, Died | TimeoutError) or getattr(error, "connection_invalidated", False):
        return True
    return _involves(error, _LOST) and not _involves(error, _NEVER_SENT)


def is_passing(error: BaseException) -> bool:
    """Whether trying again may help."""
    if (status := status_code(error)) is not None:
        return (status in (408, 409, 429) or status >= 500) and getattr(error, "code", None) != "insufficient_quota"
    return bool(getattr(error, "is_retryable", False)) or _involves(error, _NEVER_SENT) or outcome_is_lost(error)


def status_code(error: BaseException) -> int | None:
    status = getattr(error, "status_code", None) or getattr(getattr(error, "response", None), "status_code", None)
    return status if isinstance(status, int) and status >= 400 else None


def retry_after(error: BaseException) -> float | None:
    """The seconds that the server asked us to wait."""
    headers = getattr(getattr(error, "response", None), "headers", None) or {}
    for header, parse in (
        ("retry-after-ms", lambda text: float(text) / 1000),
        ("retry-after", float),
        ("retry-after", lambda text: parsedate_to_datetime(text).timestamp() - time.time()),
    ):
        with suppress(KeyError, ValueError):
            return float(max(0.0, parse(headers[header])))  # type: ignore[no-untyped-call]
    return None


def backoff(attempt: int) -> float:
    return float(min(FIRST_WAIT * 2.0**attempt, 30) * random.uniform(0.5, 1))


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    for _ in range(10):
        if error is None:
            return
        yield error
        error = error.__cause__ or error.__context__


def _involves(error: BaseException, names: re.Pattern[str]) -> bool:
    return any(names.search(cls.__name__) for cause in _causes(error) for cls in type(cause).__mro__)
