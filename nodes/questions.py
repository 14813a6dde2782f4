"""Lets a tool ask a person with LangGraph's own `interrupt()`, although the answers are kept in the journal."""

from collections.abc import Awaitable, Callable
from typing import Any, TypedDict

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.types import RESUME
from langgraph.errors import GraphInterrupt
from langgraph.graph import START, StateGraph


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

    It runs as the one node of a throwaway graph, whose checkpoint is given the answers beforehand.
    """
    if not answers:
        return await work()
    results = []

    async def node(state: _Nothing) -> None:
        results.append(await work())

    saver = InMemorySaver(serde=_AsIs())
    graph = StateGraph(_Nothing).add_node(node).add_edge(START, "node").compile(saver, interrupt_before=["node"])
    config: RunnableConfig = {"configurable": {"thread_id": "answers"}}
    await graph.ainvoke({}, config)
    ready = await graph.aget_state(config)
    saver.put_writes(ready.config, [(RESUME, list(answers))], ready.tasks[0].id)
    if interrupts := (await graph.ainvoke(None, config, version="v2")).interrupts:
        raise GraphInterrupt(interrupts)
    return results[0]
