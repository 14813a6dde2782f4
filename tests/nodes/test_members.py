"""Functions and users' own graphs as members."""

import asyncio
from typing import TypedDict

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import interrupt
from pydantic import BaseModel

from support.talk import echo_results, scripted, transcript
from teamgraph import Agent, Context, Limits, SetupError, Team, TeamError, TeamState, reject, respond, tool
from teamgraph.testing import call, crash_everywhere


class Count(BaseModel):
    words: int


class Tally(TeamState):
    total: int = 0


def count_words(text: str, ctx: Context[Tally]) -> Count:
    """Count words."""
    ctx.update(total=ctx.state.total + len(text.split()))
    return Count(words=len(text.split()))


def test_a_function_is_a_team_with_no_model():
    team = Team(count_words, state=Tally)
    team.run("one two", thread="t")
    run = team.run("three", thread="t")
    assert (run.output, run.state.total, run.usage.calls) == (Count(words=1), 3, 0)
    assert transcript(run)[-1] == 'count_words: {"words":1}'
    assert team.get("t") == run


def test_a_function_is_a_worker():
    team, _ = scripted(
        Agent("lead", workers=[count_words]), call("delegate_to_count_words", task="a b c"), echo_results, state=Tally
    )
    run = team.run("Go")
    assert (run.output, run.results[0].output, run.state.total) == ('{"words":3}', Count(words=3), 3)


def test_a_function_member_is_journaled_like_a_tool():
    def publish(text: str) -> str:
        return f"published {text}"

    report = crash_everywhere(lambda db: Team(tool(publish, approval=True), db=db), "news")
    assert report.run.output == "published news"
    assert [item.tool for item in report.unknown_outcomes] == ["publish"]


def test_a_failed_function_entry_runs_again_only_on_resume():
    tries = []

    def flaky(text: str) -> str:
        tries.append(text)
        return str(1 / (len(tries) - 1))

    team = Team(flaky)
    with pytest.raises(TeamError, match="flaky failed: ZeroDivisionError"):
        team.run("Go", thread="t")
    assert team.resume("t").output == "1.0"


def form(steps):
    def prepare(state):
        steps.append("prepare")

    def ask(state):
        name, city = interrupt("Name?"), interrupt("City?")
        return {"messages": [("ai", f"{state['messages'][-1].content}: {name} of {city}")]}

    return StateGraph(MessagesState).add_sequence([prepare, ask]).add_edge(START, "prepare")


@pytest.mark.parametrize("place", ["entry", "worker"])
def test_a_graphs_interrupts_become_pending_items(db_url, place):
    steps = []

    def team():
        graph = form(steps).compile(name="form")
        if place == "entry":
            return Team(graph, db=db_url)
        script = lambda request: echo_results(request) if request.results else call("delegate_to_form", task="Sign up")  # noqa: E731
        return scripted(Agent("lead", workers=[graph]), script, db=db_url)[0]

    [first] = team().run("Sign up", thread="t").pending
    assert (first.kind, first.agent, first.question) == ("question", "form", "Name?")
    assert team().resume("t").pending == [first]
    [second] = team().resume("t", {first.id: respond("Shop")}).pending
    assert second.question == "City?"
    assert team().resume("t", {second.id: respond("Oslo")}).output == "Sign up: Shop of Oslo"
    assert steps == ["prepare"]


def test_a_graphs_answers_are_never_misrouted_by_a_crash():
    answers = {"Name?": "Shop", "City?": "Oslo"}
    report = crash_everywhere(
        lambda db: Team(form([]).compile(name="form"), db=db),
        "Sign up",
        answer=lambda item: respond(answers[item.question]),
    )
    assert report.run.output == "Sign up: Shop of Oslo"


def test_a_graph_fails_alone_when_its_question_is_rejected_or_it_hangs():
    class Job(TypedDict):
        task: str
        output: str

    async def work(state):
        await asyncio.sleep(600 if state["task"] == "hang" else 0)
        return {"output": state["task"].upper()}

    job = StateGraph(Job).add_node(work).add_edge(START, "work").compile(name="job")
    calls = [
        call("delegate_to_job", task="hang"),
        call("delegate_to_job", task="ok"),
        call("delegate_to_form", task="x"),
    ]
    lead = Agent("lead", workers=[job, form([]).compile(name="form")])
    team, _ = scripted(lead, calls, echo_results, limits=Limits(task_seconds=2))
    [item] = team.run("Go", thread="t").pending
    assert team.resume("t", {item.id: reject("Private.")}).output.split(" | ") == [
        "The task failed: it reached Limits(task_seconds=2)",
        "OK",
        "The task failed: A question of form was rejected: Private.",
    ]


def test_a_graphs_breakpoint_waits_for_a_person():
    steps = []
    team = Team(form(steps).compile(name="form", interrupt_before=["prepare"]))
    [item] = team.run("Go", thread="t").pending
    assert steps == []
    assert team.resume("t", {item.id: respond("go on")}).pending[0].question == "Name?"


def test_a_graph_with_its_own_checkpointer_is_refused():
    with pytest.raises(SetupError, match="'form' with no checkpointer"):
        Team(form([]).compile(InMemorySaver(), name="form"))
