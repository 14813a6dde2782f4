"""Listing, pruning, expiring, deleting, copying and forking the threads of plain graphs."""

from datetime import timedelta

import pytest
from langgraph.func import entrypoint
from langgraph.graph import END, START, StateGraph
from langgraph.types import Command, Send, interrupt

from support.plain_graphs import (
    Box,
    DeltaLog,
    Log,
    all_rows,
    approval,
    echo,
    echoed,
    line,
    log_of,
    on,
    one_node,
    stored_bytes,
    talk,
)
from teamgraph.state.errors import InvalidInput, UnknownThread

NOW = timedelta(0)
each_channel = pytest.mark.parametrize("state", [Log, DeltaLog])


def names(threads):
    return [info.thread for info in threads]


def joined(saver, **options):
    """`last` waits for two nodes."""
    builder = StateGraph(Log)
    for name in "left", "right", "last":
        builder.add_node(
            name, lambda _, name=name: {"log": [name]}, defer=name == "last" and options.pop("defer", False)
        )
    builder.add_edge(START, "left").add_edge(START, "right").add_edge(["left", "right"], "last")
    return builder.compile(saver, **options)


def test_threads_are_listed_by_last_use(saver):
    for thread in "a", "b", "c", "a":
        talk(echo(saver), thread, [0])
    saver.prune(["b", "never used"])

    assert names(saver.threads()) == names(saver.threads(older_than=NOW)) == ["a", "c", "b"]
    assert names(saver.threads(limit=1)) == ["a"]
    assert saver.threads(older_than=timedelta(hours=1)) == saver.threads(status="done") == saver.threads(user="u") == []


def test_history_lists_the_top_level_steps(saver):
    approval(saver).invoke({"log": []}, on("t") | {"metadata": {"run_id": "first"}})

    assert [(step.number, step.run, step.next) for step in saver.history("t")] == [
        (-1, "first", ("__start__",)),
        (0, "first", ("file", "review")),
    ]
    with pytest.raises(UnknownThread, match=r"'u'.*The latest: 't'"):
        saver.history("u")


def test_a_long_listing_keeps_its_order_limit_and_filter_across_pages(saver, fresh):
    talk(echo(saver), "t", range(50))
    steps = list(fresh.list(on("t")))

    assert [step.metadata["step"] for step in steps] == list(range(148, -2, -1))
    assert [step.checkpoint["channel_values"]["log"] for step in steps[::3]] == [
        echoed(range(turns)) for turns in range(50, 0, -1)
    ]
    assert list(fresh.list(on("t"), before=steps[4].config, limit=140)) == steps[5:145]
    assert list(fresh.list(on("t"), filter={"source": "input"}, limit=45)) == steps[2::3][:45]
    assert list(fresh.list(on("t"), limit=0)) == []


@each_channel
def test_pruning_keeps_the_state_and_frees_the_rest(saver, fresh, db_url, state):
    graph = echo(saver, state)
    talk(graph, "t", range(19))
    before = len(stored_bytes(db_url))

    saver.prune(["t"])

    assert len(stored_bytes(db_url)) < before / 3
    assert len(fresh.history("t")) == len(list(fresh.list(on("t")))) == 1
    assert log_of(fresh, "t", state) == echoed(range(19))
    talk(graph, "t", [19])
    saver.prune(["t"])
    assert log_of(fresh, "t", state) == echoed(range(20))


@pytest.mark.parametrize("as_node", [None, "node", END, "__input__", "__copy__"])
@pytest.mark.parametrize("durability", ["sync", "exit"])
def test_pruning_after_update_state_keeps_a_delta_channel(saver, fresh, as_node, durability):
    graph = echo(saver, DeltaLog)
    for number in range(2):
        graph.invoke({"log": [line(number)]}, on("t"), durability=durability)
    graph.update_state(on("t"), None if as_node in (END, "__copy__") else {"log": ["added"]}, as_node)
    before = log_of(saver, "t", DeltaLog)

    saver.prune(["t"])

    assert log_of(fresh, "t", DeltaLog) == before
    assert line(0) in before


def test_pruning_erases_text_that_the_state_no_longer_holds(saver, db_url):
    graph = one_node(saver, Box, lambda _: {"value": [line("kept")]})
    graph.invoke({"value": [line("kept"), line("regretted")]}, on("t"))

    saver.prune(["t"])

    assert b"kept" in stored_bytes(db_url)
    assert b"regretted" not in stored_bytes(db_url)


@each_channel
def test_a_paused_run_survives_pruning_and_copying(saver, fresh, state):
    ran = []
    talk(echo(saver, state), "t", range(2))
    approval(saver, state, ran).invoke({"log": ["go"]}, on("t"))

    saver.prune(["t"])
    saver.copy_thread("t", "copy")

    for thread in "t", "copy":
        result = approval(fresh, state, ran).invoke(Command(resume=thread), on(thread))
        assert result["log"] == [*echoed(range(2)), "go", "file", "draft", thread]
    assert sorted(ran) == ["draft", "file"]


def test_expire_deletes_only_old_finished_threads(saver):
    @entrypoint(saver)
    def functional(asks):
        return interrupt("?") if asks else "done"

    fan = StateGraph(Log).add_node("work", lambda _: {}).add_conditional_edges(START, lambda _: [Send("work", {})])
    approval(saver).invoke({"log": []}, on("asking"))
    functional.invoke(True, on("asking in a function"))
    fan.compile(saver, interrupt_before=["work"]).invoke({"log": []}, on("before a send"))
    joined(saver, interrupt_before=["left"]).invoke({"log": []}, on("before a node"))
    joined(saver, interrupt_before=["last"]).invoke({"log": []}, on("before a join"))
    joined(saver, interrupt_before=["last"], defer=True).invoke({"log": []}, on("before a deferred join"))
    with pytest.raises(ZeroDivisionError):
        one_node(saver, Log, lambda _: 1 / 0).invoke({"log": []}, on("failed"))
    unfinished = names(saver.threads())
    joined(saver).invoke({"log": []}, on("done"))
    joined(saver, defer=True).invoke({"log": []}, on("done, deferred"))
    functional.invoke(False, on("done in a function"))
    saver.copy_thread("never used", "nor this")

    assert saver.expire(timedelta(hours=1)) == []
    assert sorted(saver.expire(NOW)) == ["done", "done in a function", "done, deferred"]
    assert names(saver.threads()) == unfinished
    assert saver.history("before a join")[-1].next == ("last",)


def test_deleting_a_thread_leaves_no_row_of_it(saver, db_url):
    talk(echo(saver), "other", [0])
    before = all_rows(db_url)
    approval(saver).invoke({"log": [line(1)]}, on("t"))

    saver.delete_thread("t")
    saver.delete_thread("never used")

    assert all_rows(db_url) == before


@each_channel
def test_deleting_runs_keeps_the_state_of_the_others(saver, fresh, state):
    for number in range(4):
        talk(echo(saver, state), "t", [number], metadata={"run_id": f"run {number}"})

    saver.delete_for_runs(["run 1", "run 3", "unknown"])

    assert [step.run for step in fresh.history("t")] == ["run 0"] * 3 + ["run 2"] * 3
    assert log_of(fresh, "t", state) == echoed(range(3))


@each_channel
def test_a_fork_goes_its_own_way(saver, fresh, state):
    graph = echo(saver, state)
    talk(graph, "t", range(6))

    fork = saver.fork("t", at=saver.history("t")[13])  # the fifth question, not yet answered
    assert log_of(fresh, "t", state) == echoed(range(6))
    saver.delete_thread("t")

    assert log_of(fresh, fork, state) == [*echoed(range(4)), line(4)]
    assert graph.invoke(None, on(fork))["log"] == log_of(fresh, fork, state) == echoed(range(5))
    assert len(fresh.history(fork)) == 15


def test_a_fork_keeps_what_a_subgraph_remembered_until_then(saver):
    remembering = StateGraph(Log).add_node("note", lambda _: {"log": ["called"]}).add_edge(START, "note").compile(True)
    graph = one_node(saver, Box, lambda _: {"value": len(remembering.invoke({"log": []})["log"])})
    assert [graph.invoke({"value": 0}, on("t"))["value"] for _ in range(3)] == [1, 2, 3]

    fork = saver.fork("t", at=saver.history("t")[5])

    assert graph.invoke({"value": 0}, on(fork))["value"] == 3


def test_bad_arguments_are_refused_and_change_nothing(saver, db_url):
    talk(echo(saver), "t", [0])
    approval(saver).invoke({"log": []}, on("taken"))
    inner = next(saver.list(on("taken"))).config["configurable"]["checkpoint_id"]
    before = all_rows(db_url)

    for call, problem in [
        (lambda: saver.fork("t", to="taken"), "exists already"),
        (lambda: saver.copy_thread("t", "taken"), "exists already"),
        (lambda: saver.fork("taken", at=inner), "no top-level step"),
        (lambda: saver.fork("missing"), "no thread 'missing'"),
        (lambda: saver.prune("t"), "list of ids"),
        (lambda: saver.prune(["t"], strategy="all"), "not a strategy"),
        (lambda: saver.expire(timedelta(-1)), "negative"),
        (lambda: saver.threads(status="asleep"), "not a status"),
    ]:
        with pytest.raises((InvalidInput, UnknownThread), match=problem):
            call()
    assert all_rows(db_url) == before
