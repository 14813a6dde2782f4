"""Turns a `TeamState` class into LangGraph channels, and checks updates before they are written."""

import inspect
import operator
from collections.abc import Callable, Iterable, Mapping
from copy import deepcopy
from typing import Annotated, Any, Generic, TypeAlias, TypedDict, get_args, get_origin

from langchain_core.messages import BaseMessage
from pydantic import BaseModel, Secret, SecretBytes, SecretStr, ValidationError
from typing_extensions import TypeVar

from teamgraph.state.errors import InvalidState, SetupError, choices, explain
from teamgraph.state.memo import copies
from teamgraph.state.team_state import TeamState

StateT = TypeVar("StateT", bound=TeamState, default=TeamState)
Values: TypeAlias = dict[str, Any]
Reducer: TypeAlias = Callable[[Any, Any], Any]

PURE = (operator.add, operator.concat, operator.or_, max, min)

# The team's own channels. No field of a pydantic model begins with an underscore.
CHANGES = "_changes"
GRANTS = "_grants"
INPUT = "_input"
OUTPUT = "_output"
SUMMARIES = "_summaries"


class StateSchema(Generic[StateT]):
    def __init__(self, model: type[StateT]) -> None:
        if not (isinstance(model, type) and issubclass(model, TeamState)):
            raise SetupError(f"state must be a subclass of TeamState, not {model!r}.")
        self.model = model
        fields = {name: field for name, field in model.model_fields.items() if name not in TeamState.model_fields}
        if required := [name for name, field in fields.items() if field.is_required()]:
            raise SetupError(f"Every field of {model.__name__} needs a default. These have none: {choices(required)}.")
        if secret := [name for name, field in fields.items() if _holds_secret(field.annotation, set())]:
            raise SetupError(f"The state is stored, so {choices(secret)} cannot hold a secret. Pass it as `deps`.")
        self.fields = tuple(fields)
        self.reducers = {name: found for name, field in fields.items() if (found := _reducer(name, field.metadata))}

    def channels(self) -> Any:
        """The schema for a `StateGraph`. It is a TypedDict, so that no step pays to validate the whole log."""
        hints: dict[str, Any] = {
            "messages": Annotated[list[BaseMessage], operator.add],
            "agent": str,
            CHANGES: Annotated[list[Values], operator.add],
            GRANTS: Annotated[list[Any], operator.add],
            INPUT: Any,
            OUTPUT: Any,
            SUMMARIES: Any,
        }
        for name in self.fields:
            hints[name] = Annotated[object, _from_default(self.reducers[name])] if name in self.reducers else Any
        return TypedDict(self.model.__name__, hints, total=False)  # type: ignore[operator]

    def own(self, values: Mapping[str, Any]) -> Values:
        """The user's fields among a graph's values. A reducer's channel holds a bare `object` until it is set."""
        return {name: values[name] for name in self.fields if name in values and type(values[name]) is not object}

    def read(self, values: Mapping[str, Any]) -> StateT:
        """A snapshot whose fields share nothing with `values`, so that nobody changes them behind the saver."""
        return self._validate({**values, **deepcopy(self.own(values))})

    def missing(self, values: Mapping[str, Any]) -> Values:
        """The defaults of the fields that a thread has not stored yet."""
        stored = self.own(values)
        if len(stored) == len(self.fields):
            return {}
        state = self.read(stored)
        return {name: getattr(state, name) for name in self.fields if name not in stored}

    def writes(self, updates: Iterable[Mapping[str, Any]]) -> list[tuple[str, Any]]:
        """Updates as channel writes: all of them where there is a reducer, else the last."""
        pairs, merged = (
            [pair for update in updates for pair in update.items()],
            {"messages", CHANGES, GRANTS, *self.reducers},
        )
        last = {name: value for name, value in pairs if name not in merged}
        return [pair for pair in pairs if pair[0] in merged] + list(last.items())

    def apply(self, values: Mapping[str, Any], updates: Iterable[Mapping[str, Any]]) -> Values:
        """The values after the updates. Raises `InvalidState` unless they are valid."""
        merged = dict(values)
        for update in updates:
            for name, value in update.items():
                if name not in self.fields:
                    raise InvalidState(f"{name!r} is not a field to update. The fields are: {choices(self.fields)}.")
                try:
                    merged[name] = self.reducers[name](merged[name], value) if name in self.reducers else value
                except Exception as error:
                    raise InvalidState(f"The reducer of {name!r} refused the update: {explain(error)}") from error
        self._validate(merged)
        return merged

    def check(self, update: Mapping[str, Any]) -> None:
        """Refuse an update that is wrong field by field, before the state that it is for has been loaded."""
        try:
            self.apply(self.missing({}), [update])
        except InvalidState as error:
            cause = error.__cause__
            if not isinstance(cause, ValidationError) or any(problem["loc"] for problem in cause.errors()):
                raise

    def _validate(self, values: Mapping[str, Any]) -> StateT:
        given = {"messages": copies(values.get("messages", ())), "agent": values.get("agent", "")}
        try:
            return self.model.model_validate(given | self.own(values))
        except ValidationError as error:
            raise InvalidState(f"{self.model.__name__} is not valid: {explain(error)}") from error


def _reducer(name: str, metadata: list[Any]) -> Reducer | None:
    functions = [item for item in metadata if callable(item) and not isinstance(item, type)]
    if not functions:
        return None
    reducer = functions[-1]
    try:
        inspect.signature(reducer).bind("current", "update")
    except TypeError:
        raise SetupError(f"The reducer of {name!r} must take two arguments: the value and the update.") from None
    except ValueError:
        pass  # built-ins such as `max` have no signature
    # An update is tried before it is written, so a reducer that might work in place must get copies.
    return reducer if reducer in PURE else lambda current, update: reducer(deepcopy(current), deepcopy(update))


def _holds_secret(hint: Any, seen: set[type]) -> bool:
    kind = get_origin(hint) or hint
    if isinstance(kind, type) and issubclass(kind, BaseModel) and kind not in seen:
        seen.add(kind)
        return any(_holds_secret(field.annotation, seen) for field in kind.model_fields.values())
    is_secret = isinstance(kind, type) and issubclass(kind, SecretStr | SecretBytes | Secret)
    return is_secret or any(_holds_secret(part, seen) for part in get_args(hint))


def _from_default(reducer: Reducer) -> Reducer:
    """LangGraph ignores a field's default, so a channel's first write is its starting value."""
    return lambda current, update: update if type(current) is object else reducer(current, update)
