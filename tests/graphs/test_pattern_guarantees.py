"""The guarantees hold inside patterns and background tasks too."""

import json
from enum import StrEnum
from pathlib import Path

import pytest
from pydantic import BaseModel

from support.talk import by_agent, echo_results, scripted, then
from teamgraph import Agent, Context, Delegation, Limits, Team, TeamState, approve, ask_user, respond, tool
from teamgraph.graphs import Gate, GroupChat, Map, Parallel, Pipeline, Vote, human
from teamgraph.testing import Fault, Reply, ScriptedModel, call


class Books(TeamState):
    paid: int = 0
    archive: str = ""


@pytest.fixture
def payments():
    return []


@pytest.fixture
def charge(payments):
    def charge(order: str, ctx: Context[Books]) -> None:
        payments.append(order)
        ctx.update(paid=ctx.state.paid + 5)

    return charge


def moves(*replies):
    return lambda request: replies[sum(message.get("name") == "lead" for message in request.messages)]


def test_a_function_that_returns_nothing_has_succeeded(charge, payments):
    run = Team(Pipeline(str.upper, Parallel(charge, retries=2)), state=Books).run("a")
    assert ([(result.ok, result.output) for result in run.output], payments) == ([(True, None)], ["A"])


def test_one_approval_is_one_try():
    @tool(approval=True)
    def pay(order: str) -> str:
        raise ValueError("declined")

    team = Team(Map(pay, retries=2))
    [first] = team.run("a", thread="t").pending
    [second] = team.resume("t", {first.id: approve()}).pending
    assert second.id != first.id


def test_an_unfinished_pattern_keeps_its_finished_stages_state(charge):
    team = Team(Pipeline(charge, Gate(lambda _: False), str.upper), state=Books)
    assert [team.run("a", thread="t").state.paid for _ in range(3)] == [5, 10, 15]


def test_a_fork_of_the_latest_step_repeats_nothing(db_url, charge, payments):
    team = Team(Pipeline(Pipeline(charge, lambda _: "Happy?", human())), state=Books, db=db_url)
    [original] = team.run("a", thread="t").pending
    [asked] = team.resume(team.fork("t", to="copy").thread).pending
    run = team.resume("copy", {asked.id: respond("Yes")})
    assert (run.output, run.state.paid, payments, team.get("t").pending) == ("Yes", 5, ["a"], [original])


def test_members_share_no_object():
    def take(items):
        return items.pop()

    team = Team(Pipeline(json.loads, Parallel(take, len, concurrency=1)))
    run = team.run("[1, 2, 3]", thread="t")
    assert ([result.output for result in run.output], run.results[0].output) == ([3, 3], [1, 2, 3])


def test_functions_of_one_name_are_told_apart():
    def stage(n):
        def add(text):
            return f"{text}{n}"

        return add

    run = Team(Pipeline(stage(1), stage(2), tool(lambda text: text * 2, idempotent=True))).run("x")
    assert (run.output, [result.agent for result in run.results]) == ("x12x12", ["add", "add_2", "function"])


def test_a_failed_item_names_its_side_effects(charge):
    clerk = Agent("clerk", tools=[charge], model=ScriptedModel(call("charge", order="7"), Fault(401)))
    failed, _ = Team(Parallel(clerk, str.upper), state=Books).run("a").output
    assert failed.error.endswith('- charge({"order": "7"}): done')


def test_a_deadline_does_not_withdraw_an_approval():
    late = Agent("late", model=ScriptedModel(Reply("Late.", delay=600)))
    team = Team(Parallel(tool(lambda text: "paid", name="pay", approval=True), late, seconds=2))
    [item] = team.run("a", thread="t").pending
    assert [result.output for result in team.resume("t", {item.id: approve()}).output] == ["paid", None]


def test_tasks_store_no_copy_of_the_state():
    team = Team(Map(lambda item: item), state=Books)
    team.run([str(n) for n in range(40)], state={"archive": "x" * 100_000})
    team.checkpointer.close()
    assert Path("teamgraph.db").stat().st_size < 1_500_000


def test_an_enum_can_be_the_alarm():
    class Risk(StrEnum):
        SAFE, UNSAFE = "SAFE", "UNSAFE"

    class Ballot(BaseModel):
        vote: Risk

    vote = Vote(lambda _: Ballot(vote="SAFE"), lambda _: Ballot(vote="UNSAFE"), rule="any", alarm="UNSAFE")
    assert Team(vote).run("Well?").output.winner == "UNSAFE"


def test_a_long_chat_keeps_its_opening_and_its_seating_and_needs_no_summary():
    numbers = iter(range(99))
    a, b, c = (Agent(name) for name in "abc")
    chat = GroupChat(a, b, a, c, turns=20)
    team, model = scripted(chat, lambda _: f"{next(numbers)} " + "word " * 200, limits=Limits(context_tokens=3_000))
    assert "".join(turn.speaker for turn in team.run("The topic").output.turns) == "abac" * 5
    assert len(model.requests) == 20
    assert all("The topic" in request.messages[0]["content"] for request in model.requests)


def test_a_plan_set_by_code_is_shown():
    def plan(text: str, ctx: Context) -> str:
        ctx.board.set_plan("Be brief.")
        return text

    assert scripted(Pipeline(plan, Agent("a")), lambda request: request.last)[0].run("Go").output.endswith("Be brief.")


def test_a_retry_that_writes_something_else_adds_a_version():
    tries = iter([0, 1])

    def draft(text: str, ctx: Context) -> float:
        return 1 / ctx.artifacts.write("draft", next(tries)).content

    team = Team(Map(draft, retries=1))
    team.run("a", thread="t")
    assert (team.shelf("t").artifact("draft").content, len(team.shelf("t").artifacts())) == (1, 2)


def background(worker, script, trace=False):
    lead = Agent("lead", "lead", tools=[ask_user], workers=[Delegation(worker, background=True, trace=trace)])
    return scripted(lead, script, state=Books)[0]


def test_background_tasks_lose_no_update_in_silence(charge):
    starts = [call("start_charge", task=order) for order in "ab"]
    lead = moves(starts, call("collect_task", number=1), call("collect_task", number=2), echo_results)
    run = background(charge, lead).run("Go")
    assert (run.state.paid, [result.status for result in run.results]) == (5, ["done", "failed"])
    assert "'paid' had been set since it began" in run.output


def test_a_background_task_outlives_pruning_and_a_fork_tells_of_it(charge, payments):
    worker = Agent("w", "w", tools=[charge, ask_user])
    script = by_agent(
        lead=moves(
            call("start_w", task="Pay"), call("collect_task", number=1), call("forward_answer", worker="w"), "Sorry."
        ),
        w=then([call("charge", order="a"), call("ask_user", question="Fine?")], "Paid."),
    )
    team = background(worker, script, trace=True)
    [item] = team.run("Go", thread="t").pending
    team.fork("t", at=team.history("t")[-2], to="earlier")
    assert '- charge({"order": "a"}): done' in team.resume("earlier").messages[4].content
    team.checkpointer.prune(["t"])
    assert (team.resume("t", {item.id: respond("Yes")}).output, payments) == ("Paid.", ["a"])


def test_a_finished_background_task_is_kept_when_its_run_is_abandoned(charge):
    team = background(charge, moves(call("start_charge", task="a"), call("ask_user", question="?"), "Very well."))
    team.run("Go", thread="t")
    run = team.run("Never mind", thread="t", abandon=True)
    assert (run.state.paid, run.messages[-3].content) == (5, "Task 1 had ended: null")
