"""Each rule, on the trace of a real run with a scripted model, beside a healthy run that looks like it."""

import asyncio
from dataclasses import replace
from itertools import count
from random import Random
from threading import Event

import pytest
from guarantees.test_real_conversations import DATA, Recording

from support.talk import scripted, then
from teamgraph import Agent, Delegation, Handoff, Limits, Team, events, tool, views
from teamgraph.graphs import Map, Pipeline
from teamgraph.testing import Reply, ScriptedModel, call
from teamgraph.traces import ToolCall
from teamgraph.traces.diagnosis import diagnose


@tool(idempotent=True)
def search(query: str, page: int = 1) -> str:
    if query.startswith("bad"):
        raise ValueError("no such index")
    return "nothing"


def findings(entry, *replies, **options):
    team, _ = scripted(entry, *replies, **options)
    return team.trace(team.run("Go").thread).findings


def rules(entry, *replies, **options):
    return [finding.rule for finding in findings(entry, *replies, **options)]


def searches(*queries):
    return [*(call("search", query=query) for query in queries), "Done."]


def worker(name, *replies, tools=(search,)):
    return Agent(name, tools=tools, model=ScriptedModel(*replies))


FINDER = Agent("finder", tools=[search])


def test_a_repeated_step_names_its_calls_whatever_the_order_of_arguments():
    one, other = call("search", query="a", page=2), call("search", page=2, query="a")
    team, _ = scripted(FINDER, call("search", query="b"), one, other, one, "Done.")
    [finding] = (trace := team.trace(team.run("Go").thread)).findings
    assert (finding.rule, finding.category, finding.agent) == ("repeated_step", "FM-1.3 Step repetition", "finder")
    assert finding.text == "finder called search 3 times with the same arguments, and got the same result each time."
    assert finding.events == tuple(event.id for event in trace.of(ToolCall)[1:])


@pytest.mark.parametrize(
    ("queries", "expected"),
    [
        ("a a", []),
        ("a b a c a", []),
        ("bad a bad b bad", ["repeated_step"]),
        ("a a a a", ["repeated_step", "limit_reached"]),
        ("bad1 bad2 bad3 a", []),
        ("bad1 bad2 bad3 bad4", ["stall"]),
        ("a b c d a b c d", ["stall"]),
        ("bad bad bad bad1", ["repeated_step"]),
    ],
)
def test_loops_and_stalls(queries, expected):
    assert rules(FINDER, *searches(*queries.split())) == expected


def test_polling_twins_in_a_reply_and_new_messages_are_no_loop():
    progress = count()

    def poll() -> int:
        return next(progress)

    assert rules(Agent("a", tools=[poll]), *[call("poll")] * 5, "Done.") == []
    assert rules(FINDER, [call("search", query="a")] * 3, "Done.") == []
    team, _ = scripted(FINDER, *searches("a") * 3)
    assert [team.run("Again", thread="t").status for _ in range(3)] == ["done"] * 3
    assert team.trace("t").findings == []


def test_the_rule_agrees_with_the_runtimes_warning():
    seen = set()
    for seed in range(4):
        team, _ = scripted(FINDER, *searches(*Random(seed).choices(["a", "b", "c", "bad"], k=6)))
        run = team.run("Go")
        warned = any("you are repeating" in message.text for message in run.messages)
        assert warned == any(finding.rule == "repeated_step" for finding in team.trace(run.thread).findings), seed
        seen.add(warned)
    assert seen == {True, False}


def test_the_same_task_again_and_again_is_a_repeated_step():
    lead = Agent("lead", workers=[worker("w", lambda request: "No idea.")])
    [finding] = findings(lead, *[call("delegate_to_w", task="Find it")] * 3, "Done.")
    assert finding.text.startswith("lead called the worker w 3 times")


def test_ping_pong_needs_handoffs_with_no_work_between():
    a = Agent("a", tools=[search], handoffs=[Agent("b", handoffs=["a"]), Agent("c", handoffs=["a"])])
    to_a, to_b, to_c = (call(f"transfer_to_{name}") for name in "abc")
    [finding] = findings(a, to_b, to_a, to_b, to_a, "Done.")
    assert finding.text == "Control went round among 'a', 'b' in 4 handoffs, with no new result in between."
    assert (finding.rule, len(finding.events)) == ("ping_pong", 4)
    assert rules(a, to_b, to_a, to_c, to_a, "Done.") == []
    assert rules(a, to_b, to_a, call("search", query="a"), to_b, to_a, "Done.") == []


@pytest.mark.parametrize(("second", "expected"), [("a", ["duplicate_work"]), ("b", [])])
def test_two_workers_that_make_the_same_call(second, expected):
    lead = Agent("lead", workers=[worker("x", *searches("a")), worker("y", *searches(second))])
    assert rules(lead, [call("delegate_to_x", task="One"), call("delegate_to_y", task="Two")], "Done.") == expected


def test_one_workers_tasks_count_if_they_ran_together_and_not_in_rounds():
    together = asyncio.Barrier(2)

    async def fetch(page: str) -> str:
        await together.wait()
        return "text"

    def pages(text: str) -> list[str]:
        return ["one", "two"]

    reader = worker("reader", then(call("fetch", page="index"), "Read."), tools=[fetch])
    assert rules(Pipeline(pages, Map(reader))) == ["duplicate_work"]
    lead = Agent("lead", workers=[worker("w", then(call("search", query="a"), "Nothing."))])
    assert rules(lead, call("delegate_to_w", task="One"), call("delegate_to_w", task="Two"), "Done.") == []


def test_a_payment_made_twice_counts_although_its_receipts_differ():
    receipts = count()

    def pay(order: int) -> int:
        return next(receipts)

    lead = Agent("lead", workers=[worker("payer", then(call("pay", order=1), "Paid."), tools=[pay])])
    [finding] = findings(lead, [call("delegate_to_payer", task=task) for task in "12"], "Done.")
    assert (
        finding.text == "2 tasks, of 'payer', each called pay with the same arguments. The tool may have side effects."
    )


@pytest.mark.parametrize(("ending", "expected"), [("cancel_task", ["unused_result"]), ("collect_task", [])])
def test_a_background_result_that_is_never_collected(ending, expected):
    finished = Event()

    def wait() -> bool:
        return finished.wait(100)

    lead = Agent("lead", tools=[wait], workers=[Delegation(worker("w", "Found it."), background=True)])
    team, _ = scripted(lead, call("start_w", task="Look"), call("wait"), call(ending, number=1), "Done.")
    with team.stream("Go", thread="t") as stream:
        for event in stream:
            if isinstance(event, events.TaskFinished):
                finished.set()
    assert [finding.rule for finding in team.trace("t").findings] == expected


@pytest.mark.parametrize(("view", "expected"), [(views.without_tools, ["unused_result"]), (None, [])])
def test_a_result_that_a_handoff_leaves_behind(view, expected):
    def lead():
        return Agent("lead", workers=[worker("w", "Found it.")], handoffs=[Handoff(Agent("next"), view=view)])

    task, handoff = call("delegate_to_w", task="Look"), call("transfer_to_next")
    assert rules(lead(), Reply(calls=[task, handoff]), "Done.") == expected
    assert rules(lead(), task, handoff, "Done.") == []


def test_a_limit_is_given_no_category():
    [finding] = findings(FINDER, *searches("a"), limits=Limits(calls=1))
    assert (finding.rule, finding.category) == ("limit_reached", None)
    assert finding.text == "The run stopped: the run reached Limits(calls=1)."


def test_a_loop_of_thousands_of_calls_is_one_finding():
    team, _ = scripted(FINDER, *searches("a"))
    [first] = (trace := team.trace(team.run("Go").thread)).of(ToolCall)
    calls = tuple(replace(first, id=f"call-{n}", asked_by=f"reply-{n}") for n in range(5_000))
    assert [len(finding.events) for finding in diagnose(replace(trace, events=calls))] == [5_000]


@pytest.mark.skipif(not DATA.exists(), reason=f"{DATA} is absent")
def test_the_real_loop_in_recorded_conversations_is_found_and_its_lookalikes_are_not():
    """The four conversations in which any call got the same result twice."""
    found = []
    for recording in map(Recording, DATA.read_text(encoding="utf-8").splitlines()):
        if recording.name in {(0, 3), (8, 1), (22, 1), (46, 3)}:
            team = Team(recording.agent, model=ScriptedModel(recording.reply))
            trace = team.trace(recording.play(team, str(recording.name)).thread)
            found += [(recording.name, finding.text) for finding in trace.findings]
    assert found == [
        ((8, 1), "airline called book_reservation 3 times with the same arguments, and got the same error each time.")
    ]
