"""How users describe an agent. A `Team` builds it."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeAlias

from langchain_core.language_models import BaseChatModel
from langchain_core.tools import BaseTool
from langgraph.pregel import Pregel
from pydantic import BaseModel
from typing_extensions import TypeVar

from teamgraph.nodes.names import MAX_MEMBER_NAME, usable
from teamgraph.nodes.tools import Tool
from teamgraph.state.errors import SetupError
from teamgraph.state.limits import Limits

OutputT = TypeVar("OutputT", default=str, covariant=True)
ModelChoice: TypeAlias = str | BaseChatModel | Sequence[str | BaseChatModel]
Member: TypeAlias = "Agent[Any] | Callable[..., Any] | Pregel[Any, Any, Any, Any]"


@dataclass(frozen=True)
class Handoff:
    """An edge along which control can move. `description` tells the model when; by default it is the target's."""

    to: "Agent[Any] | str"
    description: str = ""


class Agent(Generic[OutputT]):
    """A model with instructions and tools.

    Args:
        name: Unique in its team.
        instructions: Text, or a function from the state to text.
        description: What other agents are told of this one. By default, the first line of its instructions.
        model: By default the team's.
        tools: Functions, `@tool` functions and LangChain tools.
        handoffs: Who it can pass the conversation to, with `transfer_to_<name>`.
        workers: Who it can give tasks to, with `delegate_to_<name>`. Control comes back with the results.
        output: A pydantic model that its final answer must fit.
        limits: Bounds on this agent alone.
    """

    def __init__(
        self,
        name: str,
        instructions: str | Callable[[Any], str] = "",
        *,
        description: str = "",
        model: ModelChoice | None = None,
        tools: Iterable[Callable[..., Any] | BaseTool] = (),
        handoffs: Iterable["Agent[Any] | Handoff | str"] = (),
        workers: Iterable["Member | str"] = (),
        output: type[OutputT] | None = None,
        limits: Limits | None = None,
    ) -> None:
        self.name = usable(name, "an agent", MAX_MEMBER_NAME)
        if not (isinstance(instructions, str) or callable(instructions)):
            raise SetupError(
                f"The instructions of {name!r} must be text or a function of the state, not {instructions!r}."
            )
        if output is not None and not (isinstance(output, type) and issubclass(output, BaseModel)):
            raise SetupError(f"The output of {name!r} must be a pydantic model, not {output!r}.")
        if not isinstance(limits, Limits | None):
            raise SetupError(f"The limits of {name!r} must be a Limits, not {limits!r}.")
        self.instructions, self.model, self.limits = instructions, model, limits
        self.output: type[BaseModel] | None = output
        self.description = description or (first_line(instructions) if isinstance(instructions, str) else "")
        self.tools: list[Tool[..., Any]] = [
            item if isinstance(item, Tool) else Tool(item) for item in self._many(tools, "tools")
        ]
        self.handoffs = [
            item if isinstance(item, Handoff) else Handoff(item) for item in self._many(handoffs, "handoffs")
        ]
        self.workers: list[Member | str] = self._many(workers, "workers")

    def __repr__(self) -> str:
        return f"Agent({self.name!r})"

    def _many(self, items: Any, what: str) -> list[Any]:
        if isinstance(items, str | BaseTool) or not isinstance(items, Iterable):
            raise SetupError(f"The {what} of {self.name!r} must be a list, such as [{items!r:.60}].")
        return list(items)


def first_line(text: str) -> str:
    return text.strip().partition("\n")[0][:200]
