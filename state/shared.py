"""What agents pass to each other besides messages."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal, NamedTuple, TypeAlias

from pydantic import BaseModel, Field

Kind: TypeAlias = Literal["artifact", "board", "topic", "plan", "decision"]
REFERENCE = "artifact:"


class Brief(BaseModel):
    """What the next agent needs to know. It sees nothing else."""

    done: list[str] = Field(description="What has been done and found, with the facts.")
    open: list[str] = Field(description="What is still to do.")
    constraints: list[str] = Field(default=[], description="What must be respected.")
    artifacts: list[str] = Field(default=[], description="References of the artifacts to read.")


class Assignment(BaseModel):
    """A task, spelled out."""

    objective: str = Field(min_length=1, description="What to achieve, with all that the worker needs to know.")
    expected_output: str = Field(min_length=1, description="What to hand back, and in what form.")
    boundaries: str = Field(default="", description="What to leave alone.")


@dataclass(frozen=True)
class Item:
    """One version of something that a thread's agents share."""

    kind: Kind
    name: str
    value: Any
    agent: str
    task: str | None
    call: str
    version: int = 0
    at: float = 0
    sources: dict[str, list[str]] = field(default_factory=dict)


class Versioned(NamedTuple):
    """A blackboard key's value. Version 0 means that it has none."""

    value: Any
    version: int


@dataclass(frozen=True)
class Artifact:
    name: str
    version: int
    content: Any = field(repr=False)
    """Text, a JSON value or bytes. None in a listing."""
    agent: str
    task: str | None
    call: str
    """The call that produced it."""
    at: datetime
    calls: tuple[str, ...]
    """The calls that it rests on."""
    artifacts: tuple[str, ...]
    """The references of the artifacts that it rests on."""

    @property
    def ref(self) -> str:
        return f"{REFERENCE}{self.name}@{self.version}"


@dataclass(frozen=True)
class Evidence:
    """A call that an artifact rests on, with what it returned."""

    call: str
    agent: str
    tool: str
    args: dict[str, Any]
    result: Any = field(repr=False)
