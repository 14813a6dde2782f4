"""A thread takes room in proportion to what was said on it."""

import gc
import tracemalloc

import pytest
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage
from langgraph.graph import MessagesState

from support.plain_graphs import on, one_node, put, stored_bytes
from teamgraph.checkpoints import SQLCheckpointer


def said(number):
    return f"{number:04} " * 100


def append(state):
    return {"messages": [AIMessage(state["messages"][-1].content + "!")]}


def edit(state):
    log = state["messages"]
    return {"messages": [AIMessage(log[-1].content + "?", id=log[len(log) // 2].id), *append(state)["messages"]]}


def slide(state):
    return {"messages": [RemoveMessage(old.id) for old in state["messages"][:-40]] + append(state)["messages"]}


@pytest.mark.parametrize(
    ("db_url", "node", "turns", "reopen"),
    [
        ("sqlite", append, 500, False),
        ("postgres", edit, 200, False),
        ("sqlite", slide, 200, False),
        ("sqlite", append, 60, True),
    ],
    indirect=["db_url"],
)
def test_a_long_thread_grows_linearly(db_url, saver, fresh, node, turns, reopen):
    graph, sizes = one_node(saver, MessagesState, node), []
    for turn in range(1, turns + 1):
        if reopen:
            graph.checkpointer.close()
            graph.checkpointer = SQLCheckpointer(db_url)
        result = graph.invoke({"messages": [HumanMessage(said(turn))]}, on("t"), durability="sync")
        if turn in (turns // 2, turns):
            sizes.append(len(stored_bytes(db_url)))

    assert sizes[1] < 2.1 * sizes[0]
    assert sizes[1] < 10 * 2 * turns * len(said(0))
    assert one_node(fresh, MessagesState, node).get_state(on("t")).values == result


def test_the_cache_is_bounded(sqlite_url):
    saver, megabyte = SQLCheckpointer(sqlite_url), 2**20
    saver.threads()
    tracemalloc.start()
    for thread in range(16):
        put(saver, thread, value=bytes(8 * megabyte))
    gc.collect()
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()

    assert held < 80 * megabyte
