"""A member that works in another process, as the runtime sees it. `teamgraph.a2a` supplies the protocol."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from typing import Any, Literal, NoReturn, Protocol

from teamgraph.nodes.names import MAX_MEMBER_NAME, usable
from teamgraph.nodes.tools import Tool
from teamgraph.state.errors import SetupError


class Refused(Exception):
    """The request never arrived, or was turned down, so nothing came of it."""


class Lost(Exception):
    """There is no usable reply to a request that may have arrived."""


class Forgotten(Lost):
    """The agent no longer knows its task."""


@dataclass(frozen=True)
class Report:
    """Where a remote task stands."""

    state: Literal["working", "asking", "done", "failed", "cancelled"]
    task: str
    context: str
    content: Any = None
    """The question, the answer, or why it failed."""
    mark: str = ""
    """Tells one question from the next."""
    note: str = ""
    files: Sequence[tuple[str, bytes]] = ()


class Channel(Protocol):
    """Its methods raise `Refused` or `Lost`, in bounded time."""

    async def reach(self) -> None: ...

    async def send(self, message_id: str, content: Any, context: str, task: str) -> Report: ...

    async def look(self, task: str, *, patiently: bool = True) -> Report: ...

    async def cancel(self, task: str) -> None: ...


class Remote(Tool[[Any], Any], ABC):
    """It is wired like a function member, but `remote_call.py` runs it."""

    def __init__(self, name: str, description: str) -> None:
        def task(task: Any) -> Any:
            self.require_schema()

        super().__init__(
            task, name=usable(name, "a member", MAX_MEMBER_NAME), description=" ".join(description.split())
        )

    def require_schema(self) -> NoReturn:
        raise SetupError(
            f"{self.name!r} is a remote agent, not a tool. Make it a worker, an entry or a pattern's part."
        )

    @abstractmethod
    def connect(self, user: str | None) -> AbstractAsyncContextManager[Channel]:
        """A channel for the requests of one user's run."""
