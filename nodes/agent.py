"""How users describe an agent. A `Team` builds it."""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, Generic, TypeAlias

from langchain_core.runnables import Runnable
from langchain_core.tools import BaseTool
from langgraph.pregel import Pregel
from pydantic import BaseModel
from typing_extensions import TypeVar

from teamgraph.nodes.contracts import Board, Delegation, Handoff
from teamgraph.nodes.functions import takes_one
from teamgraph.nodes.names import MAX_MEMBER_NAME, usable
from teamgraph.nodes.tools import Tool
from teamgraph.state.errors import SetupError
from teamgraph.state.limits import Limits
from teamgraph.state.memory import Memory

if TYPE_CHECKING:
    from teamgraph.nodes.pattern import Pattern

OutputT = TypeVar("OutputT", default=str, covariant=True)
ModelChoice: TypeAlias = str | Runnable[Any, Any] | Sequence[str | Runnable[Any, Any]]
Member: TypeAlias = "Agent[Any] | Pattern[Any] | Callable[..., Any] | Pregel[Any, Any, Any, Any]"
Part: TypeAlias = "Member | str"
"""A member, or the name of one."""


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
        board: Its rights on the blackboard.
        memory: Lets it remember across threads.
    """

    renamable = False
    """Set on the agents that patterns make, which are numbered if their name is taken."""

    def __init__(
        self,
        name: str,
        instructions: str | Callable[[Any], str | Awaitable[str]] = "",
        *,
        description: str = "",
        model: ModelChoice | None = None,
        tools: Iterable[Callable[..., Any] | BaseTool] = (),
        handoffs: Iterable["Agent[Any] | Handoff | str"] = (),
        workers: Iterable["Member | Delegation | str"] = (),
        output: type[OutputT] | None = None,
        limits: Limits | None = None,
        board: Board | None = None,
        memory: Memory | None = None,
    ) -> None:
        self.name = usable(name, "an agent", MAX_MEMBER_NAME)
        if not (isinstance(instructions, str) or takes_one(instructions)):
            raise SetupError(
                f"The instructions of {name!r} must be text or a function of the state, not {instructions!r}."
            )
        if output is not None and not (isinstance(output, type) and issubclass(output, BaseModel)):
            raise SetupError(f"The output of {name!r} must be a pydantic model, not {output!r}.")
        if not isinstance(limits, Limits | None):
            raise SetupError(f"The limits of {name!r} must be a Limits, not {limits!r}.")
        if not isinstance(board, Board | None):
            raise SetupError(f"The board of {name!r} must be a Board, not {board!r}.")
        if not isinstance(memory, Memory | None):
            raise SetupError(f"The memory of {name!r} must be a Memory, such as Memory(), not {memory!r}.")
        self.board, self.memory = board, memory
        self.instructions, self.model, self.limits = instructions, model, limits
        self.output: type[BaseModel] | None = output
        self.description = description or (first_line(instructions) if isinstance(instructions, str) else "")
        self.tools: list[Tool[..., Any]] = [
            item if isinstance(item, Tool) else Tool(item) for item in self._many(tools, "tools")
        ]
        for item in self.tools:
            item.require_schema()
        self.handoffs = [
            item if isinstance(item, Handoff) else Handoff(item) for item in self._many(handoffs, "handoffs")
        ]
        self.workers = [
            item if isinstance(item, Delegation) else Delegation(item) for item in self._many(workers, "workers")
        ]

    def __repr__(self) -> str:
        return f"Agent({self.name!r})"

    def _many(self, items: Any, what: str) -> list[Any]:
        if isinstance(items, str | BaseTool) or not isinstance(items, Iterable):
            raise SetupError(f"The {what} of {self.name!r} must be a list, such as [{items!r:.60}].")
        return list(items)


def first_line(text: str) -> str:
    return text.strip().partition("\n")[0][:200]
