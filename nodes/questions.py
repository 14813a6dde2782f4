"""Lets a tool ask a person with LangGraph's own `interrupt()`, although the answers are kept in the journal."""

from collections.abc import Awaitable, Callable
from typing import Any, TypedDict

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.errors import GraphInterrupt
from langgraph.graph import START, StateGraph
from langgraph.types import Command, interrupt


class _Nothing(TypedDict, total=False):
    unused: None


class _AsIs:
    """A serializer that keeps the objects themselves, so that an answer arrives exactly as it was given."""

    def __init__(self) -> None:
        self._kept: list[Any] = []

    def dumps_typed(self, obj: Any) -> tuple[str, bytes]:
        self._kept.append(obj)
        return str(len(self._kept) - 1), b""

    def loads_typed(self, data: tuple[str, bytes]) -> Any:
        return self._kept[int(data[0])]


async def with_answers(work: Callable[[], Awaitable[Any]], answers: tuple[Any, ...]) -> Any:
    """Run `work` so that its first calls of `interrupt()` return the answers, in order.

    A throwaway graph is paused and resumed once for each answer. Only its last pass runs the work.
    """
    if not answers:
        return await work()
    given, results = 0, []

    async def node(state: _Nothing) -> None:
        if given < len(answers):
            for _ in range(given + 1):
                interrupt(None)
        results.append(await work())

    graph = StateGraph(_Nothing).add_node(node).add_edge(START, "node").compile(InMemorySaver(serde=_AsIs()))
    config: RunnableConfig = {"configurable": {"thread_id": "answers"}}
    paused = await graph.ainvoke({}, config, version="v2")
    for answer in answers:
        given += 1
        paused = await graph.ainvoke(Command(resume={paused.interrupts[0].id: answer}), config, version="v2")
    if paused.interrupts:
        raise GraphInterrupt(paused.interrupts)
    return results[0]
