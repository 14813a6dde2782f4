"""Small LangGraph graphs and database probes for the saver's tests."""

import operator
from contextlib import contextmanager
from typing import Annotated, Any, TypedDict

from langgraph.channels import DeltaChannel
from langgraph.checkpoint.base import empty_checkpoint
from langgraph.graph import START, StateGraph
from langgraph.types import interrupt
from sqlalchemy import MetaData, NullPool, create_engine, select


def extend(log, writes):
    return log + [item for write in writes for item in write]


class Log(TypedDict):
    log: Annotated[list, operator.add]


class DeltaLog(TypedDict):
    log: Annotated[list, DeltaChannel(extend, snapshot_frequency=7)]


class Box(TypedDict):
    value: Any


def on(thread, **more):
    return {"configurable": {"thread_id": thread, **more}}


def line(number):
    """Too long to be kept inside its checkpoint."""
    return f"line {number} " + "." * 100


def one_node(saver, state, node):
    return StateGraph(state).add_node("node", node).add_edge(START, "node").compile(saver)


def echo(saver, state=Log):
    """Answers each entry of the log with the entry in capitals."""
    return one_node(saver, state, lambda state: {"log": [state["log"][-1].upper()]})


def talk(graph, thread, numbers, **config):
    for number in numbers:
        graph.invoke({"log": [line(number)]}, on(thread) | config, durability="sync")


def echoed(numbers):
    return [text for number in numbers for text in (line(number), line(number).upper())]


def log_of(saver, thread, state=Log):
    return echo(saver, state).get_state(on(thread)).values.get("log", [])


def approval(saver, state=Log, ran=None):
    """A subgraph does some work and then asks, while its sibling finishes. `ran` collects the work done."""

    def work(name):
        def node(_):
            (ran if ran is not None else []).append(name)
            return {"log": [name]}

        return node

    inner = StateGraph(Log, input_schema=Box).add_node("draft", work("draft")).add_edge(START, "draft")
    inner.add_node("ask", lambda _: {"log": [interrupt("Send it?")]}).add_edge("draft", "ask")
    outer = StateGraph(state).add_node("review", inner.compile()).add_node("file", work("file"))
    return outer.add_edge(START, "review").add_edge(START, "file").compile(saver)


def put(saver, thread, metadata=None, **values):
    """Save one checkpoint with these values. Returns a coroutine if `saver` is an async `put` method."""
    versions = dict.fromkeys(values, 1)
    checkpoint = empty_checkpoint() | {"channel_values": values, "channel_versions": versions}
    return getattr(saver, "put", saver)(on(thread, checkpoint_ns=""), checkpoint, metadata or {}, versions)


def values_of(saver, thread):
    return saver.get_tuple(on(thread)).checkpoint["channel_values"]


@contextmanager
def raw(url):
    """A transaction that goes around the saver."""
    with create_engine(url, poolclass=NullPool).begin() as connection:
        yield connection


def all_rows(url):
    """Every table's rows as the database holds them."""
    with raw(url) as connection:
        (found := MetaData()).reflect(connection)
        return {name: connection.execute(select(table)).all() for name, table in found.tables.items()}


def stored_bytes(url):
    cells = [cell for rows in all_rows(url).values() for row in rows for cell in row]
    return b"\n".join(cell if isinstance(cell, bytes) else str(cell).encode() for cell in cells)
