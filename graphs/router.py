"""Sends the input to one member: by a rule if one matches, else by one model call, else to the default."""

import re
from collections.abc import Callable, Mapping
from typing import Any

from teamgraph.graphs.choosing import choose, chooser
from teamgraph.graphs.fitting import require_function
from teamgraph.nodes import prompts
from teamgraph.nodes.agent import ModelChoice, Part
from teamgraph.nodes.functions import call_function
from teamgraph.nodes.pattern import Flow, Pattern
from teamgraph.state.errors import SetupError


class Router(Pattern):
    """Its output is the chosen member's.

    Args:
        routes: The members that the model chooses among, by their descriptions. With none, no model is asked.
        rules: Tried in order. A key is a regular expression, which ignores case, or a function of the input.
        default: Takes what nobody else does. Without one, such an input fails the router.
        model: For the choice; by default the team's.
    """

    def __init__(
        self,
        *routes: Part,
        rules: Mapping[str | Callable[[Any], Any], Part] | None = None,
        default: "Part | None" = None,
        model: ModelChoice | None = None,
        name: str | None = None,
        description: str = "",
    ) -> None:
        self.routes, self.default = routes, default
        self.rules = [(_as_check(rule), member) for rule, member in dict(rules or {}).items()]
        self.targets = [*routes, *(member for _, member in self.rules), *([default] if default else [])]
        self.chooser = chooser("Choose who should take this request.", model) if routes else None
        super().__init__([*self.targets, *filter(None, [self.chooser])], name, description)

    async def play(self, flow: Flow, input: Any) -> Any:
        for check, member in self.rules:
            if await call_function(check, input):
                return await flow.output(member, input)
        chosen = self.chooser and await choose(
            flow, self.chooser, self.routes, f"The request:\n{prompts.as_text(input)}"
        )
        if not (chosen or self.default):
            flow.fail("no route matched, and there is no default", *flow.failures)
        return await flow.output(chosen or self.default, input)

    def signature(self, of: Callable[[Any], tuple[Any, Any]]) -> tuple[Any, Any]:
        takes, gives = ({of(member)[side] for member in self.targets} for side in (0, 1))
        return takes.pop() if len(takes) == 1 else Any, gives.pop() if len(gives) == 1 else Any


def _as_check(rule: Any) -> Callable[[Any], Any]:
    if callable(rule):
        return require_function(rule, "A rule")  # type: ignore[no-any-return]
    try:
        pattern = rule if isinstance(rule, re.Pattern) else re.compile(rule, re.IGNORECASE)
    except (re.error, TypeError) as error:
        raise SetupError(f"The rule {rule!r} is neither a function nor a regular expression: {error}.") from None
    return lambda input: pattern.search(prompts.as_text(input))
