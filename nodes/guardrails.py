"""The user's own checks, at five points of a run."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, fields
from typing import Any, Literal, TypeAlias

from teamgraph.nodes.context import Context
from teamgraph.nodes.functions import call_function, context_parameter
from teamgraph.nodes.scope import Scope
from teamgraph.state.errors import SetupError

Check: TypeAlias = Callable[..., Any]
Point: TypeAlias = Literal["input", "handoff", "tool_call", "result", "output"]


@dataclass(frozen=True)
class SendBack:
    """A guardrail's verdict: the model is told the reason, and tries again."""

    reason: str


@dataclass(frozen=True)
class Stop:
    """A guardrail's verdict: the run ends as `stopped`."""

    reason: str


@dataclass(frozen=True)
class Guardrails:
    """Functions, sync or async, that return None to pass, `SendBack(reason)` or `Stop(reason)`.

    Each takes what it checks and, if it declares one, a `Context`. One that raises lets nothing through.
    """

    input: Check | Sequence[Check] = ()
    """Gets the message's text, before any model or tool is called."""
    handoff: Check | Sequence[Check] = ()
    """Gets the `Call` of a `transfer_to_<name>` tool."""
    tool_call: Check | Sequence[Check] = ()
    """Gets the `Call` of a tool or a delegation, and gets it again if an approver edits it."""
    result: Check | Sequence[Check] = ()
    """Gets a worker's `TaskResult` before its supervisor does."""
    output: Check | Sequence[Check] = ()
    """Gets the run's final output. No text is streamed before it has passed."""

    def __post_init__(self) -> None:
        for point in fields(self):
            for check in self.at(point.name):
                try:
                    name = context_parameter(check)
                    inspect.signature(check).bind("subject", **({name: None} if name else {}))
                except TypeError:
                    raise SetupError(
                        f"The {point.name} guardrail {check!r} must be a function of what it checks and, "
                        "if you like, a parameter annotated as Context."
                    ) from None

    def at(self, point: str) -> Sequence[Check]:
        checks = getattr(self, point)
        return checks if isinstance(checks, list | tuple) else [checks]


async def objection(scope: Scope, point: Point, subject: Any, values: Mapping[str, Any], agent: str) -> str | None:
    """The reason to send the subject back, if a guardrail gives one. A `Stop` does not return."""
    for check in (*scope.run.guardrails.at(point), *([scope.check] if point == "result" and scope.check else ())):
        name = context_parameter(check)
        context = {name: Context(scope, values, agent)} if name else {}
        verdict = await call_function(check, deepcopy(subject), **context)  # a call's arguments are the log's own
        if isinstance(verdict, Stop):
            scope.run.stop(f"the {point} guardrail stopped the run: {verdict.reason}")
        if isinstance(verdict, SendBack):
            return verdict.reason or "A guardrail refused it."
        if verdict is not None:
            raise TypeError(f"A guardrail must return None, SendBack or Stop. {check!r} returned {verdict!r:.80}.")
    return None
