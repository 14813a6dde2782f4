"""Errors, sorted by who can fix them. A model's mistakes are not here: they go back to the model."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Any

from pydantic import ValidationError


class TeamError(Exception):
    """The base of every teamgraph error. `run` is the resumable `Run`, if one had begun."""

    run: Any = None


class SetupError(TeamError, ValueError):
    """A team, agent, tool, model or database is described wrongly. Raised before any model call."""


class InvalidInput(TeamError, ValueError):
    """An argument cannot be used. Nothing was changed."""


class InvalidAnswer(InvalidInput):
    """An answer names no open item, or does not suit it. None of the answers were taken."""


class InvalidState(TeamError, ValueError):
    """An update names an unknown field, or would leave the state invalid."""


class UnknownThread(TeamError, LookupError):
    """The database holds no such thread."""


class UnknownArtifact(TeamError, LookupError):
    """The thread has no such artifact."""


class WriteConflict(TeamError):
    """A blackboard key has changed since it was read. `value` and `version` are the current ones."""

    def __init__(self, key: str, value: Any, version: int) -> None:
        super().__init__(
            f"Not written: {key!r} is now at version {version}, with the value {value!r}. Start from that."
        )
        self.key, self.value, self.version = key, value, version


class WrongUser(TeamError, PermissionError):
    """The thread belongs to another user."""


class ThreadBusy(TeamError):
    """Another runner holds the thread."""


class ThreadUnfinished(TeamError):
    """The thread's last run crashed or has pending items."""


class TeamChanged(TeamError):
    """Stored work names an agent, a tool or a state that this team no longer has."""


class StorageError(TeamError):
    """The database could not be read or written."""


class UnstorableValue(StorageError, TypeError):
    """A value would not come back exactly, so it was not written."""


class UnknownClass(StorageError):
    """A stored value's class is not loaded, is not allowed, or no longer fits it."""


@contextmanager
def needing_extra(extra: str, what: str) -> Iterator[None]:
    """Around the imports of an extra's packages."""
    try:
        yield
    except ImportError as error:
        raise SetupError(f"{what} needs an extra. In a checkout of teamgraph, run: pip install '.[{extra}]'") from error


def choices(names: Iterable[str], most: int = 20) -> str:
    """List the valid choices for an error message."""
    shown = [repr(name) for name in islice(names, most + 1)]
    return ", ".join(shown[:most]) + (", ..." if len(shown) > most else "") or "none"


def explain(error: BaseException) -> str:
    """Say what went wrong in one line that suits a person and a model."""
    if isinstance(error, ValidationError):
        problems = error.errors(include_url=False)[:10]
        return "; ".join(f"{'.'.join(map(str, p['loc'])) or 'value'}: {p['msg']}" for p in problems)
    return str(error) if isinstance(error, TeamError) else f"{type(error).__name__}: {error}".removesuffix(": ")
