"""What an agent may remember, and what a memory is."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Literal

from teamgraph.state.errors import SetupError, choices

SCOPES = ("user", "agent", "thread")


@dataclass(frozen=True, kw_only=True)
class Memory:
    """Gives an agent tools to remember, recall, update and forget, and a core memory in its prompt."""

    scope: Literal["user", "agent", "thread"] = "user"
    """Who shares the memories: all agents in all of a user's threads, this agent in them, or one thread's agents."""
    core_chars: int = 2_000
    """The size of the core memory."""
    half_life: timedelta = timedelta(days=30)
    """The age at which a memory's recency counts half."""
    reflect_after: int | None = None
    """Have the model condense the new memories whenever there are this many. By default it never does."""

    def __post_init__(self) -> None:
        if self.scope not in SCOPES:
            raise SetupError(f"{self.scope!r} is not a scope of memory. Choose from: {choices(SCOPES)}.")
        if not (isinstance(self.core_chars, int) and self.core_chars >= 0):
            raise SetupError(f"core_chars must be a count of characters, not {self.core_chars!r}.")
        if not (isinstance(self.half_life, timedelta) and self.half_life > timedelta(0)):
            raise SetupError(f"half_life must be a positive timedelta, not {self.half_life!r}.")
        if not (self.reflect_after is None or (isinstance(self.reflect_after, int) and self.reflect_after >= 2)):
            raise SetupError(f"reflect_after must be None or at least 2, not {self.reflect_after!r}.")


@dataclass(frozen=True)
class Recollection:
    """One memory. `user`, `agent` and `thread` are its scope; with none of them, it is the application's."""

    id: str
    text: str
    importance: int
    """From 1 to 10."""
    core: bool
    sources: tuple[str, ...]
    """The ids of the memories that it was condensed from."""
    updated_at: datetime
    user: str | None
    agent: str | None
    thread: str | None
