"""What the patterns return."""

from dataclasses import dataclass
from typing import Any, Generic, Literal

from pydantic import BaseModel, Field
from typing_extensions import TypeVar

T = TypeVar("T", default=Any)


@dataclass(frozen=True)
class Result(Generic[T]):
    """What one member made of its input."""

    member: str
    output: T | None = None
    error: str | None = None

    @property
    def ok(self) -> bool:
        return self.error is None


@dataclass(frozen=True)
class Tally:
    outcome: Literal["decided", "tie", "undecided"]
    winner: Any
    """None unless it was decided."""
    counts: list[tuple[Any, int]]
    """Each ballot with its number of votes, the most first."""
    votes: list[Result]
    failed: list[str]
    """The voters that gave no ballot."""


class Review(BaseModel):
    """A verdict on a piece of work."""

    approved: bool = Field(description="Whether it meets every criterion.")
    feedback: str = Field(default="", description="If not, exactly what to change.")


@dataclass(frozen=True)
class Refined(Generic[T]):
    output: T
    approved: bool
    """False if the rounds ran out: then `output` is the fallback's."""
    rounds: int
    feedback: str


@dataclass(frozen=True)
class Turn:
    speaker: str
    text: str


@dataclass(frozen=True)
class Chat:
    turns: list[Turn]
    ended: Literal["signal", "cap", "stall"]
