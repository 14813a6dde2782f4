"""Decides what a failed call means: it never arrived, the server refused it, or nobody knows."""

import httpx2
from langchain_core.tools import ToolException
from mcp import MCPError, types
from mcp.shared.exceptions import SessionNotFoundError

from teamgraph.state.errors import TeamError, explain

# The SDK also gives these codes to an answer that it could not read, or did not get.
_NO_ANSWER = (types.CONNECTION_CLOSED, types.REQUEST_TIMEOUT, types.PARSE_ERROR, types.INVALID_REQUEST)
_CANNOT_ANSWER = ("Elicitation not supported", "Sampling not supported", "List roots not supported")
_BUSY = (408, 429)  # not 503, which a proxy also sends when the server drops a call half-way


class Failed(TeamError):
    """The server said that the call failed."""


class Unavailable(TeamError):
    """The call did not run, and may work later."""

    is_retryable = True


class SessionEnded(Unavailable):
    """The call did not run, because the server has forgotten the session."""


class ConnectionLost(TeamError):
    """The call may have run. `nodes/faults.py` knows that by this name."""


def verdict(server: str, error: Exception, statuses: list[int]) -> TeamError:
    """Whatever is not known to be harmless is a lost outcome."""
    if isinstance(error, ToolException):
        if not isinstance(error.__cause__, Exception):
            return Failed(str(error))
        error = error.__cause__
    status, why = statuses[-1] if statuses else 0, reason(error, statuses)
    if isinstance(error, SessionNotFoundError):
        return SessionEnded(f"{server} has ended its session. The call did not run.")
    if status in _BUSY or (not status and isinstance(error.__cause__, httpx2.ConnectError | httpx2.ConnectTimeout)):
        return Unavailable(f"{server} is unavailable ({why}). The call did not run.")
    if isinstance(error, MCPError) and (
        error.message in _CANNOT_ANSWER or error.code == types.URL_ELICITATION_REQUIRED
    ):
        return Failed(f"{server} stopped to ask for more input, which cannot be given during a call ({why}).")
    if 300 <= status < 500 or (status < 300 and isinstance(error, MCPError) and error.code not in _NO_ANSWER):
        return Failed(f"{server} answered with an error ({why}).")
    return ConnectionLost(f"{server} gave no usable answer ({why})")


def reason(error: BaseException, statuses: list[int]) -> str:
    """In a few words. An HTTP client's own may hold the URL, and a refusal may quote the credentials."""
    if isinstance(error, httpx2.HTTPError):
        return type(error).__name__
    if inner := error.exceptions[0] if isinstance(error, BaseExceptionGroup) else error.__cause__:
        return reason(inner, statuses)
    if statuses and statuses[-1] >= 300 and statuses[-1] != 400:
        return f"HTTP {statuses[-1]}"
    return (error.message if isinstance(error, MCPError) else explain(error))[:500]
