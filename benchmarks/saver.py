"""Measures SQLCheckpointer beside LangGraph's own savers, and prints a Markdown table.

    python benchmarks/saver.py [--rounds 3] [--database sqlite]

PostgreSQL is the server that TEAMGRAPH_TEST_POSTGRES names, or a throwaway one with default settings.
"""

import asyncio
import gc
import os
import time
from base64 import b64encode
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, asynccontextmanager
from statistics import median
from typing import Annotated, TypedDict
from uuid import uuid4

from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langgraph.channels import DeltaChannel
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import START, MessagesState, StateGraph
from plumbing import DATABASES, empty_database, in_turn, megabytes, parser, print_row, print_table, server_of
from psycopg.rows import dict_row
from psycopg_pool import AsyncConnectionPool, ConnectionPool

from teamgraph.checkpoints import SQLCheckpointer

TURNS = 200
THREADS = 200
SHORT_TURNS = 20
STEPS_A_TURN = 5  # the input, its arrival in the state, and three nodes
POOL = {"min_size": 4, "max_size": 15, "kwargs": {"autocommit": True, "prepare_threshold": 0, "row_factory": dict_row}}

SIZE = "200-turn thread, MB"
DELTA_SIZE = "the same, official saver with `DeltaChannel`, MB"
LONG = "200-turn thread, s"
MANY = "200 threads at once, steps/s"
ONE = "one thread of 20 turns, steps/s"
NEW = "one new thread at a time, steps/s"
HISTORY = "history of the last 50 steps, ms"
COLD = "cold `get_state`, ms"
TARGETS = {SIZE: 100, DELTA_SIZE: 2, LONG: 3, MANY: 2, ONE: 1, NEW: 1, HISTORY: 2, COLD: 1}


class DeltaState(TypedDict):
    messages: Annotated[list, DeltaChannel(lambda log, writes: log + [item for write in writes for item in write])]


def message(cls, **fields):
    """1 KB of text that does not compress."""
    return {"messages": [cls(b64encode(os.urandom(768)).decode(), id=str(uuid4()), **fields)]}


class Caller:
    """Calls a graph as a sync or an async program does. A turn is a question, a tool call, its result and an answer."""

    def __init__(self, saver, mode, state=MessagesState):
        self.is_async, builder = mode == "async", StateGraph(state)
        self.durability = "sync" if saver else None
        call = {"name": "search", "args": {}, "id": "call"}
        nodes = [
            ("ask", self._node(AIMessage, tool_calls=[call])),
            ("tool", self._node(ToolMessage, tool_call_id="call")),
            ("answer", self._node(AIMessage)),
        ]
        self.graph = builder.add_sequence(nodes).add_edge(START, "ask").compile(saver)

    def _node(self, cls, **fields):
        async def node(state):
            return message(cls, **fields)

        return node if self.is_async else lambda state: message(cls, **fields)

    async def turns(self, threads):
        for thread in threads:
            await self._aturn(thread) if self.is_async else self._turn(thread)

    async def turns_at_once(self, threads):
        if self.is_async:
            await asyncio.gather(*map(self._aturn, threads))
        else:
            with ThreadPoolExecutor(len(threads)) as pool:
                list(pool.map(self._turn, threads))

    async def state(self, thread):
        return await self.graph.aget_state(on(thread)) if self.is_async else self.graph.get_state(on(thread))

    async def history(self, thread):
        if self.is_async:
            return [step async for step in self.graph.aget_state_history(on(thread), limit=50)]
        return list(self.graph.get_state_history(on(thread), limit=50))

    def _turn(self, thread):
        return self.graph.invoke(message(HumanMessage), on(thread), durability=self.durability)

    def _aturn(self, thread):
        return self.graph.ainvoke(message(HumanMessage), on(thread), durability=self.durability)


def on(thread):
    return {"configurable": {"thread_id": thread}}


@asynccontextmanager
async def nothing(url, mode):
    """No saver at all: what LangGraph itself allows."""
    yield None


@asynccontextmanager
async def ours(url, mode):
    with SQLCheckpointer(url) as saver:
        yield saver


@asynccontextmanager
async def official(url, mode):
    path = url.removeprefix("sqlite:///")
    if path != url and mode == "sync":
        with SqliteSaver.from_conn_string(path) as saver:
            yield saver
    elif path != url:
        async with AsyncSqliteSaver.from_conn_string(path) as saver:
            yield saver
    elif mode == "sync":
        with ConnectionPool(url, **POOL) as pool:
            pool.wait()
            (saver := PostgresSaver(pool)).setup()
            yield saver
    else:
        async with AsyncConnectionPool(url, **POOL) as pool:
            await pool.wait()
            await (saver := AsyncPostgresSaver(pool)).setup()
            yield saver


async def seconds(work):
    gc.collect()
    start = time.perf_counter()
    await work
    return time.perf_counter() - start


@asynccontextmanager
async def connected(opener, url, mode, state=MessagesState):
    """A new saver that has its tables and a connection, and has seen no other thread."""
    async with opener(url, mode) as saver:
        await (caller := Caller(saver, mode, state)).turns([f"warm-{uuid4()}"])
        yield caller


async def long_thread(server, mode, rounds):
    """Yields (measure, saver, figure). Both threads grow side by side, ten turns at a time."""
    async with AsyncExitStack() as stack:
        urls = {saver: stack.enter_context(empty_database(server)) for saver in (official, ours)}
        callers = {saver: await stack.enter_async_context(connected(saver, url, mode)) for saver, url in urls.items()}
        took = defaultdict(float)
        for number in range(TURNS // 10):
            for saver in in_turn(number, urls):
                took[saver] += await seconds(callers[saver].turns(["long"] * 10))
        for saver, url in urls.items():
            assert len((await callers[saver].state("long")).values["messages"]) == 4 * TURNS
            yield LONG, saver, took[saver]
            yield SIZE, saver, megabytes(url)
        for number in range(4 * rounds):
            measure, read = (COLD, Caller.state) if number % 4 else (HISTORY, Caller.history)
            for saver in in_turn(number + number // 4, urls):
                async with connected(saver, urls[saver], mode) as caller:
                    yield measure, saver, 1000 * await seconds(read(caller, "long"))


async def short_threads(server, mode, rounds):
    for number in range(rounds):
        for saver in in_turn(number, (official, ours, nothing)):
            with empty_database(server) as url:
                async with connected(saver, url, mode) as caller:
                    for measure, run, threads in (
                        (ONE, caller.turns, ["one"] * SHORT_TURNS),
                        (NEW, caller.turns, [f"new-{n}" for n in range(SHORT_TURNS)]),
                        (MANY, caller.turns_at_once, [f"many-{n}" for n in range(THREADS)]),
                    ):
                        yield measure, saver, STEPS_A_TURN * len(threads) / await seconds(run(threads))


async def delta_megabytes(server):
    with empty_database(server) as url:
        async with connected(official, url, "sync", DeltaState) as caller:
            await caller.turns(["long"] * TURNS)
        return megabytes(url)


async def compare(name, server, rounds):
    """Print the rows of one database."""
    samples = defaultdict(list)
    for mode in "sync", "async":
        for workload in long_thread, short_threads:
            async for measure, saver, figure in workload(server, mode, rounds):
                samples[measure, "both" if measure == SIZE else mode, saver].append(figure)
    samples[DELTA_SIZE, "both", official] = [await delta_megabytes(server)]
    samples[DELTA_SIZE, "both", ours] = samples[SIZE, "both", ours]
    for measure, target in TARGETS.items():
        for mode in ["both"] if measure in (SIZE, DELTA_SIZE) else ["sync", "async"]:
            theirs, mine = median(samples[measure, mode, official]), median(samples[measure, mode, ours])
            gain = mine / theirs if measure in (MANY, ONE, NEW) else theirs / mine
            ceiling = median(bare) if (bare := samples[measure, mode, nothing]) else ""
            verdict = f"{target}x" + ("" if gain >= target else ", missed")
            print_row(name, measure, mode, theirs, mine, ceiling, f"{gain:.2f}x", verdict)


def main():
    command = parser(__doc__)
    command.add_argument("--rounds", type=int, default=3)
    command.add_argument("--database", choices=DATABASES, help="default: both")
    options = command.parse_args()
    print_table(["Database", "Measure", "Caller", "Official", "teamgraph", "No saver", "Gain", "Target"], labels=3)
    for database in [options.database] if options.database else DATABASES:
        with server_of(database) as server:
            asyncio.run(compare(DATABASES[database], server, options.rounds))


if __name__ == "__main__":
    main()
