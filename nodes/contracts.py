"""What may cross an agent's boundaries: on a handoff, on a delegation, and over the blackboard."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, Any, TypeAlias

from langchain_core.messages import BaseMessage
from pydantic import BaseModel, create_model

from teamgraph.state.errors import SetupError
from teamgraph.state.shared import Brief

if TYPE_CHECKING:
    from teamgraph.nodes.agent import Agent, Member

View: TypeAlias = Callable[[list[BaseMessage]], Sequence[BaseMessage]]


@dataclass(frozen=True)
class Handoff:
    """An edge along which control can move."""

    to: "Agent[Any] | str"
    description: str = ""
    """Tells the model when to take it. By default the target's description."""
    _: KW_ONLY
    payload: type[BaseModel] | None = None
    """What the model must say as it hands off."""
    condition: Callable[..., Any] | None = None
    """A function of the state, or of a `Context`. While it is false, the edge is closed."""
    on_handoff: Callable[..., Any] | None = None
    """Gets the payload and a `Context`, if it declares them. Journaled like a tool. If it raises, control stays."""
    view: View | type[Brief] | None = None
    """What the receiver sees: by default all that the sender did. See `teamgraph.views`."""
    searchable: bool = False
    """Whether the receiver can still find, with `search_log`, what the view left out."""

    def __post_init__(self) -> None:
        _check_model(self.payload, "A handoff's payload")
        for name in "condition", "on_handoff", "view":
            if not (callable(given := getattr(self, name)) or given is None):
                raise SetupError(f"A handoff's {name} must be a function, not {given!r}.")
        if inspect.iscoroutinefunction(self.view):
            raise SetupError(f"A view cannot be async, as {self.view!r} is.")
        if isinstance(self.view, type) and not issubclass(self.view, Brief):
            raise SetupError(
                f"A view must be a function of the messages, Brief or a subclass of it, not {self.view!r}."
            )

    def arguments(self) -> type[BaseModel] | None:
        """The payload and the brief, as the one model that the handoff's tool takes."""
        models = [model for model in (self.payload, self.view) if isinstance(model, type)]
        if len(models) < 2 or issubclass(models[0], models[1]):
            return models[0] if models else None
        return create_model(models[0].__name__, __base__=tuple(models))


@dataclass(frozen=True)
class Delegation:
    """A worker, with the terms on which it takes tasks."""

    to: "Member | str"
    description: str = ""
    _: KW_ONLY
    input: type[BaseModel] | None = None
    """What the supervisor must say in place of a bare `task`: `Assignment`, or a model of your own."""
    trace: bool = False
    """Whether an agent that takes the task also sees all that its supervisor sees."""
    check: Callable[..., Any] | None = None
    """A guardrail for this worker's `TaskResult` alone."""
    background: bool = False
    """Whether the supervisor can also start a task, go on, and collect or cancel it later."""

    def __post_init__(self) -> None:
        _check_model(self.input, "A delegation's input")
        if not (callable(self.check) or self.check is None):
            raise SetupError(f"A delegation's check must be a function, not {self.check!r}.")


@dataclass(frozen=True, kw_only=True)
class Board:
    """An agent's rights on the thread's blackboard. It gets tools for these and no more."""

    write: Sequence[str] = ()
    """Keys, or patterns such as `notes/*`. Every key can be read."""
    publish: Sequence[str] = ()
    subscribe: Sequence[str] = ()
    """Topics whose messages it is shown, in every task that it works on."""

    def __post_init__(self) -> None:
        for name, given in vars(self).items():
            if isinstance(given, str) or not all(isinstance(item, str) and item for item in given):
                raise SetupError(f"A Board's {name} must be a list of names, not {given!r}.")

    def may_write(self, key: str) -> bool:
        return any(fnmatchcase(key, pattern) for pattern in self.write)


def _check_model(model: Any, what: str) -> None:
    if model is not None and not (isinstance(model, type) and issubclass(model, BaseModel)):
        raise SetupError(f"{what} must be a pydantic model, not {model!r}.")
