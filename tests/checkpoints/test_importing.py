"""Moving in from other savers."""

from typing import Annotated, TypedDict

import pytest
from langchain_core.messages import HumanMessage
from langgraph.channels.transcript import TranscriptChannel
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import START, StateGraph
from langgraph.types import Command, interrupt
from pydantic import SecretStr

from support.plain_graphs import DeltaLog, Log, approval, echo, echoed, line, log_of, on, one_node, put, talk
from teamgraph.checkpoints import SQLCheckpointer
from teamgraph.state.errors import InvalidInput, UnstorableValue


@pytest.fixture(params=["memory", "sqlite", "postgres", "teamgraph"])
def source(request):
    """LangGraph's SQL savers are in the very database that `saver` uses, if it is of their kind."""
    if request.param == "sqlite":
        with SqliteSaver.from_conn_string("test.db") as source:
            yield source
    elif request.param == "postgres":
        with PostgresSaver.from_conn_string(request.getfixturevalue("postgres_url").replace("+psycopg", "")) as source:
            source.setup()
            yield source
    else:
        yield InMemorySaver() if request.param == "memory" else SQLCheckpointer("sqlite:///old.db", key="k" * 32)


def test_threads_arrive_whole_and_go_on(source, saver, fresh):
    ran = []
    talk(echo(source), "plain", range(3))
    talk(echo(source, DeltaLog), "delta", range(5))
    approval(source, ran=ran).invoke({"log": ["go"]}, on("paused"))

    assert sorted(saver.import_threads(source)) == ["delta", "paused", "plain"]

    for build, thread in (echo, "plain"), (lambda saver: echo(saver, DeltaLog), "delta"), (approval, "paused"):
        assert list(build(fresh).get_state_history(on(thread))) == list(build(source).get_state_history(on(thread)))
    talk(echo(saver), "plain", [3])
    talk(echo(saver, DeltaLog), "delta", [5])
    approval(saver, ran=ran).invoke(Command(resume="yes"), on("paused"))
    assert log_of(fresh, "plain") == echoed(range(4))
    assert log_of(fresh, "delta", DeltaLog) == echoed(range(6))
    assert log_of(fresh, "paused") == ["go", "file", "draft", "yes"]
    assert sorted(ran) == ["draft", "file"]


@pytest.mark.parametrize("asking", ["a", "b", "c"])
def test_a_delta_channel_keeps_its_order_when_a_paused_step_is_finished_here(saver, fresh, asking):
    def build(saver):
        builder = StateGraph(DeltaLog)
        for name in "abc":
            builder.add_node(name, lambda _, name=name: {"log": [interrupt("?") if name == asking else name]})
            builder.add_edge(START, name)
        return builder.compile(saver)

    build(source := InMemorySaver()).invoke({"log": []}, on("t"))
    saver.import_threads(source)

    assert build(saver).invoke(Command(resume=asking), on("t"))["log"] == ["a", "b", "c"]
    assert log_of(fresh, "t", DeltaLog) == ["a", "b", "c"]


async def test_an_async_saver_is_imported_from_its_own_loop(saver):
    async with AsyncSqliteSaver.from_conn_string("old.db") as source:
        await echo(source).ainvoke({"log": [line(0)]}, on("t"))

        assert await saver.aimport_threads(source) == ["t"]
    assert log_of(saver, "t") == echoed([0])


def test_only_the_named_threads_come_and_none_is_overwritten(saver):
    source = InMemorySaver()
    for thread in "a", "b", "c":
        talk(echo(source), thread, ["old"])
    talk(echo(saver), "a", ["new"])

    with pytest.raises(InvalidInput, match="'missing'"):
        saver.import_threads(source, ["b", "missing"])
    assert saver.import_threads(source, ["a", "b"]) == ["b"]

    assert [log_of(saver, thread, Log) for thread in "abc"] == [echoed(["new"]), echoed(["old"]), []]


def test_a_transcript_channel_is_refused_since_its_messages_would_be_lost(saver):
    class Transcript(TypedDict):
        log: Annotated[list, TranscriptChannel(list)]

    def run(saver):
        one_node(saver, Transcript, lambda _: {}).invoke({"log": [HumanMessage("hello", id="1")]}, on("t"))

    run(source := InMemorySaver())

    for use in lambda: saver.import_threads(source), lambda: run(saver):
        with pytest.raises(UnstorableValue, match=r"'log'.*TranscriptChannel"):
            use()


def test_a_thread_that_cannot_be_stored_leaves_nothing_behind(saver):
    source = InMemorySaver()
    talk(echo(source), "t", [0])
    put(source, "t", password=SecretStr("hunter2"))

    with pytest.raises(UnstorableValue, match="'password'"):
        saver.import_threads(source)
    assert saver.threads() == []
