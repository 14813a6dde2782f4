"""Stages in order, each taking the output of the one before."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from teamgraph.graphs.fitting import require_fit, require_function
from teamgraph.nodes.agent import Part
from teamgraph.nodes.functions import call_function, declared_types
from teamgraph.nodes.pattern import Flow, Pattern


@dataclass(frozen=True)
class Gate:
    """A check in code between two stages. Unless it returns true, the pipeline stops. It runs again on a resume."""

    check: Callable[[Any], Any]
    reason: str = ""

    def __post_init__(self) -> None:
        require_function(self.check, "A Gate's check")


class Pipeline(Pattern):
    """Its output is the last stage's. Stages whose types do not fit are refused when the team is built."""

    def __init__(self, *stages: "Part | Gate", name: str | None = None, description: str = "") -> None:
        super().__init__([stage for stage in stages if not isinstance(stage, Gate)], name, description)
        self.stages = stages

    async def play(self, flow: Flow, input: Any) -> Any:
        for stage in self.stages:
            if not isinstance(stage, Gate):
                input = await flow.output(stage, input)
            elif not await call_function(stage.check, input):
                flow.stop(f"a gate is closed: {stage.reason or getattr(stage.check, '__name__', 'its check')}")
        return input

    def signature(self, of: Callable[[Any], tuple[Any, Any]]) -> tuple[Any, Any]:
        for before, after in pairwise(self.members):
            require_fit(before, of(before)[1], after, of(after)[0])
        last = None
        for stage in self.stages:
            if not isinstance(stage, Gate):
                last = stage
            elif last is not None:
                require_fit(last, of(last)[1], stage.check, declared_types(stage.check)[0])
        return of(self.members[0])[0], of(self.members[-1])[1]
