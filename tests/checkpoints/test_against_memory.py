"""Random graphs and random use of them give the same states and histories as LangGraph's in-memory saver."""

import asyncio
import operator
from itertools import count
from typing import Annotated, TypedDict

from hypothesis import HealthCheck, given, seed, settings
from hypothesis import strategies as st
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage
from langgraph.channels import DeltaChannel
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph, add_messages
from langgraph.types import Command, Overwrite, Send, interrupt

from support.plain_graphs import extend, line, on
from teamgraph.checkpoints import SQLCheckpointer


class State(TypedDict):
    messages: Annotated[list, add_messages]
    notes: Annotated[list, operator.add]
    facts: Annotated[dict, operator.or_]
    delta: Annotated[list, DeltaChannel(extend, snapshot_frequency=4)]
    turn: int


class Inner(TypedDict):
    messages: Annotated[list, add_messages]
    turn: int


def action(kind, name, pick):
    def node(state):
        tag, messages = f"{name}-{state['turn']}", state["messages"]
        chosen = messages[pick % len(messages)] if messages else None
        if kind == "edit" and chosen:
            return {"messages": [chosen.model_copy(update={"content": line(tag)})]}
        if kind == "edit in place" and chosen:
            chosen.content = line(tag)
            chosen.additional_kwargs["edits"] = chosen.additional_kwargs.get("edits", 0) + 1
        if kind == "remove" and chosen:
            return {"messages": [RemoveMessage(chosen.id)]}
        if kind == "notes":
            return {"notes": [line(pick % 2)] * 2, "facts": {f"fact {pick}": line(tag)}}
        if kind == "reverse":
            return {"notes": Overwrite(state["notes"][::-1])}
        if kind == "delta":
            return {"delta": [line(tag)]}
        answer = interrupt(tag) if kind == "interrupt" else ""
        return {"messages": [AIMessage(line(tag) + answer, id=tag)]}

    return node


def build(plan, saver, schema=State, within=""):
    builder, last = StateGraph(schema), START
    for index, (kind, detail) in enumerate(plan):
        name = f"{within}n{index}"
        if kind == "fan out":
            builder.add_node(name, lambda _: {}).add_node(
                f"{name}w", lambda text: {"notes": [text], "delta": [text]}, input_schema=str
            )
            builder.add_conditional_edges(
                name, lambda _, to=f"{name}w", n=detail: [Send(to, line(i)) for i in range(n)]
            )
        else:
            builder.add_node(
                name, build(detail, None, Inner, name) if kind == "subgraph" else action(kind, name, detail)
            )
        builder.add_edge(last, name)
        last = f"{name}w" if kind == "fan out" else name
    return builder.compile(saver)


def nodes(*kinds):
    return st.tuples(st.sampled_from(kinds), st.integers(1, 4))


ON_MESSAGES = "append", "edit", "edit in place", "remove", "interrupt"
PLANS = st.lists(
    st.one_of(
        nodes(*ON_MESSAGES),
        nodes("delta", "notes", "reverse", "fan out"),
        st.tuples(st.just("subgraph"), st.lists(nodes(*ON_MESSAGES), min_size=1, max_size=2)),
    ),
    min_size=2,
    max_size=5,
)
MOVES = st.lists(
    st.tuples(
        st.sampled_from(["run", "run", "run", "resume", "resume", "replay", "update", "branch", "prune", "copy"]),
        st.sampled_from(["sync", "async", "exit"]),
        st.integers(0, 30),
        st.booleans(),
    ),
    min_size=3,
    max_size=8,
)


def seen(snapshot):
    """A snapshot without its ids and times."""
    tasks = [
        (
            task.name,
            [asked.value for asked in task.interrupts],
            task.result,
            hasattr(task.state, "next") and seen(task.state),
        )
        for task in snapshot.tasks
    ]
    return snapshot.values, snapshot.next, tasks, snapshot.metadata and snapshot.metadata["step"]


def play(graph, thread, turn, move, visible):
    kind, durability, pick, is_async = move
    history = list(graph.get_state_history(on(thread)))[:visible]
    earlier = history[pick % len(history)] if history else None
    given = {"messages": [HumanMessage(line(turn), id=f"user-{turn}")], "delta": [f"turn {turn}"], "turn": turn}
    config = earlier.config if earlier and kind in ("replay", "branch") else on(thread)
    if kind == "update" and earlier and "turn" in earlier.values:
        graph.update_state(earlier.config, given, as_node="n0")
        return None
    if kind == "resume" and history and history[0].interrupts:
        given = Command(resume=f"answer {turn}")
    elif kind == "replay" and earlier and "turn" in earlier.values:
        given = None
    if is_async:
        result = asyncio.run(graph.ainvoke(given, config, durability=durability))
    else:
        result = graph.invoke(given, config, durability=durability)
    return result | {"__interrupt__": [asked.value for asked in result.get("__interrupt__", ())]}


def test_state_and_history_equal_the_in_memory_savers(db_url, saver):
    names = (f"thread-{number}" for number in count())

    @seed(20)
    @settings(max_examples=25, deadline=None, database=None, suppress_health_check=list(HealthCheck))
    @given(PLANS, MOVES)
    def check(plan, moves):
        model, real, thread, pruned = build(plan, InMemorySaver()), build(plan, saver), next(names), 0
        # A save that runs in the background would race with an edit in place, under any saver. Even with "sync", a
        # task's writes do, unless they have to queue before the checkpoint.
        if "edit in place" in str(plan):
            moves = [(kind, "sync" if mode == "async" else mode, *rest) for kind, mode, *rest in moves]
            model, real = (graph.with_config(max_concurrency=1) for graph in (model, real))

        def expected_history():
            history = list(model.get_state_history(on("model")))
            return history[: len(history) - pruned]

        for turn, move in enumerate(moves):
            if move[0] == "prune":
                saver.prune([thread])
                pruned += max(len(expected_history()) - 1, 0)
            elif move[0] == "copy":
                saver.copy_thread(thread, copy := next(names))
                saver.delete_thread(thread)
                thread = copy
            else:
                visible = len(expected_history())
                assert play(real, thread, turn, move, visible) == play(model, "model", turn, move, visible)

        with SQLCheckpointer(db_url) as fresh:
            reread = build(plan, fresh)
            state = reread.get_state(on(thread), subgraphs=True)
            assert seen(state) == seen(model.get_state(on("model"), subgraphs=True))
            assert list(map(seen, reread.get_state_history(on(thread)))) == list(map(seen, expected_history()))

    check()
