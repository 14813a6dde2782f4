"""Work side by side: different members on one input, or one member on many inputs."""

import json
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any, Literal, TypedDict, Unpack, get_args, get_origin

from langchain_core.messages import HumanMessage
from pydantic import BaseModel

from teamgraph.graphs.fitting import require_fit, require_function
from teamgraph.nodes import prompts
from teamgraph.nodes.agent import Part
from teamgraph.nodes.functions import call_function, declared_types
from teamgraph.nodes.pattern import Flow, Pattern
from teamgraph.state.errors import SetupError
from teamgraph.state.outcomes import Result


class Options(TypedDict, total=False):
    concurrency: int
    """Tasks at once."""
    seconds: float
    """The deadline, after which unfinished tasks are marked as failures."""
    quorum: int | Literal["all"]
    """Go on as soon as so many have succeeded. With fewer the pattern fails, and a resume reruns only the failures."""
    first: bool
    """The output is the first success, and not a list."""
    retries: int
    """How often a failed task goes on from where it failed."""
    name: str
    description: str


class _FanOut(Pattern):
    def __init__(self, members: Sequence[Part], options: Options) -> None:
        super().__init__(members, options.get("name"), options.get("description", ""))
        if unknown := options.keys() - Options.__annotations__.keys():
            raise SetupError(
                f"{type(self).__name__} has no option {sorted(unknown)}. It has: {list(Options.__annotations__)}."
            )
        for option in "concurrency", "seconds", "quorum", "retries":
            value: Any = options.get(option, 1)
            if (option, value) not in (("quorum", "all"), ("retries", 0)) and not (
                isinstance(value, int | float if option == "seconds" else int) and value > 0
            ):
                raise SetupError(
                    f"{option} must be a positive {'number' if option == 'seconds' else 'whole number'}, not {value!r}."
                )
        self.options = options

    async def fan_out(self, flow: Flow, tasks: Sequence[tuple[Any, Any]]) -> Any:
        options = self.options
        quorum = 1 if options.get("first") else options.get("quorum")
        needed = len(tasks) if quorum == "all" else int(quorum or 0)
        results = await flow.gather(
            tasks,
            concurrency=options.get("concurrency"),
            enough=needed or None,
            seconds=options.get("seconds"),
            retries=options.get("retries", 0),
        )
        successes, failures = [r for r in results if r.ok], [r for r in results if not r.ok]
        if len(successes) < (needed or min(1, len(tasks))):
            problems = "".join(f"; {failure.member}: {failure.error}" for failure in failures[:3])
            flow.fail(f"{len(successes)} of {len(tasks)} succeeded, and {needed or 1} must{problems}", *failures)
        return min(successes, key=flow.finished_at).output if options.get("first") else results

    def gives(self, types: Sequence[Any]) -> Any:
        common = types[0] if all(kind == types[0] for kind in types) else Any
        return common if self.options.get("first") else list[Result[common]]  # type: ignore[valid-type]


class Parallel(_FanOut):
    """Every member gets the input. The output is a list of `Result` in their order, the failures marked."""

    def __init__(self, *members: Part, **options: Unpack[Options]) -> None:
        super().__init__(members, options)
        if isinstance(quorum := options.get("quorum"), int) and quorum > len(members):
            raise SetupError(f"A quorum of {quorum} is more than the {len(members)} members.")

    async def play(self, flow: Flow, input: Any) -> Any:
        return await self.fan_out(flow, [(member, input) for member in self.members])

    def signature(self, of: Callable[[Any], tuple[Any, Any]]) -> tuple[Any, Any]:
        takes, gives = zip(*map(of, self.members), strict=True)
        return next((kind for kind in takes if kind is not Any), Any), self.gives(gives)


class Map(_FanOut):
    """The member gets each item of the input. The output is a list of `Result`, in the items' order.

    The items are those of a list, of a model's one list field, or of a JSON array; else a text's lines.
    Give `over` a function of the input to find them otherwise.
    """

    def __init__(
        self, member: Part, *, over: Callable[[Any], Iterable[Any]] | None = None, **options: Unpack[Options]
    ) -> None:
        super().__init__([member], options)
        self.over = over and require_function(over, "over")

    async def play(self, flow: Flow, input: Any) -> Any:
        items = await call_function(self.over, input) if self.over else _items(input)
        if isinstance(items, str | bytes | dict | BaseModel) or not isinstance(items, Iterable):
            flow.fail(f"it needs a list of items, and got a {type(items).__name__}. Pass over= to say where they are.")
        return await self.fan_out(flow, [(self.members[0], item) for item in items])

    def signature(self, of: Callable[[Any], tuple[Any, Any]]) -> tuple[Any, Any]:
        takes, gives = of(self.members[0])
        if not self.over:
            return list[takes] | tuple | str | BaseModel, self.gives([gives])  # type: ignore[valid-type]
        source, items = declared_types(self.over)
        if get_origin(items) is list:
            require_fit(self.over, get_args(items)[0], self.members[0], takes)
        return source, self.gives([gives])


def _items(input: Any) -> Any:
    if isinstance(input, HumanMessage):
        return [
            block["text"] if block["type"] == "text" else HumanMessage([dict(block)]) for block in input.content_blocks
        ]
    if isinstance(input, BaseModel):
        lists = [value for _, value in input if isinstance(value, list | tuple)]
        return lists[0] if len(lists) == 1 else input
    if not isinstance(input, str):
        return input
    with suppress(ValueError, RecursionError):
        if isinstance(parsed := json.loads(prompts.unfenced(input)), list):
            return parsed
    return [line.strip() for line in input.splitlines() if line.strip()]
