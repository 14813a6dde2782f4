"""Guarantee 2: a team may change between a pause and its resume, unless the unfinished work no longer fits."""

import pytest

from support.shop import DESK, OFFICE, Books, World, answer_all, desk, office, results, turns
from teamgraph import Agent, Team, TeamChanged, TeamState, approve, tool
from teamgraph.testing import Fault, ScriptedModel, call


class Stricter(TeamState):
    seen: tuple[int, ...] = ()


@pytest.fixture
def world():
    return World()


def refused_and_unspent(original, changed, match):
    paused = original.run("Go", thread="t")

    with pytest.raises(TeamChanged, match=match):
        changed.resume("t", {paused.pending[0].id: approve()})

    assert (original.get("t"), World().deeds["refund 1"]) == (paused, 0)
    assert answer_all(original, paused).status == "done"


def desk_with(db, name="refunds", tools=(), state=Books):
    refunds = Agent(name, "refunds", tools=tools)
    return Team(Agent("triage", "triage", handoffs=[refunds]), model=ScriptedModel(DESK), db=db, state=state)


def office_with(db, *leads_workers, **others):
    boss = Agent(
        "boss", "boss", workers=[Agent("lead", "lead", workers=leads_workers), Agent("mailer"), *others.values()]
    )
    return Team(boss, model=ScriptedModel(OFFICE), db=db, state=Books)


def test_a_missing_agent_raises_team_changed_and_spends_no_answer(db_url, world):
    refused_and_unspent(desk(db_url, world), desk_with(db_url, "returns", world.tools()), "the agent 'refunds'")


def test_a_missing_tool_raises_team_changed(db_url, world):
    refused_and_unspent(desk(db_url, world), desk_with(db_url, tools=world.tools()[::2]), "the tool 'refund'")


def test_a_tool_whose_parameters_changed_raises_team_changed(db_url, world):
    @tool(approval=True)
    def refund(order: int, currency: str) -> str:
        return "refunded"

    refused_and_unspent(desk(db_url, world), desk_with(db_url, tools=[refund]), "currency")


def test_a_workers_missing_tool_raises_team_changed(db_url, world):
    changed = office_with(db_url, Agent("clerk", "clerk", tools=world.tools()[:1]))

    refused_and_unspent(office(db_url, world), changed, "the tool 'refund' of 'clerk'")


def test_a_worker_that_its_supervisor_no_longer_has_raises_team_changed(db_url, world):
    changed = office_with(db_url, clerk=Agent("clerk", "clerk", tools=world.tools()))

    refused_and_unspent(office(db_url, world), changed, "the tool 'delegate_to_clerk' of 'lead'")


def test_an_agent_that_a_worker_can_no_longer_reach_raises_team_changed(db_url, world):
    def make(*handoffs):
        brain = turns(
            boss=[call("delegate_to_triage", task="Go"), "Done."],
            triage=[call("transfer_to_refunds")],
            refunds=[call("refund", order=1), "Refunded."],
        )
        boss = Agent("boss", "boss", workers=[Agent("triage", "triage", handoffs=handoffs)])
        refunds = Agent("refunds", "refunds", tools=world.tools())
        return Team(boss, refunds, model=ScriptedModel(brain), db=db_url, state=Books)

    refused_and_unspent(make("refunds"), make(), "'refunds'")


def test_a_state_that_no_longer_validates_raises_team_changed(db_url, world):
    refused_and_unspent(desk(db_url, world), desk_with(db_url, tools=world.tools(), state=Stricter), "seen")


def test_a_new_message_on_a_state_that_no_longer_validates_runs_nothing(db_url, world):
    original = desk(db_url, world)
    done = answer_all(original, original.run("Go", thread="t"))

    with pytest.raises(TeamChanged, match="seen"):
        desk_with(db_url, tools=world.tools(), state=Stricter).run("Thanks", thread="t")

    assert original.get("t").messages == done.messages


def test_prompts_models_and_new_fields_may_change(db_url, world):
    class Wider(Books):
        tier: str = "basic"

    paused = desk(db_url, world).run("Go", thread="t")
    model = ScriptedModel("A new voice.", model_name="newer")
    refunds = Agent("refunds", "New instructions.", tools=world.tools())
    changed = Team(Agent("triage", handoffs=[refunds, Agent("sales")]), model=model, db=db_url, state=Wider)

    run = answer_all(changed, paused)

    assert (run.output, run.state.tier, run.state.refunded) == ("A new voice.", "basic", 25)
    assert model.requests[0].system == "New instructions."


def test_abandon_goes_on_without_the_missing_agent(db_url, world):
    desk(db_url, world).run("Go", thread="t")
    changed = Team(Agent("triage"), model=ScriptedModel("Hello."), db=db_url, state=Books)

    run = changed.run("Anyone?", thread="t", abandon=True)

    assert (run.output, results(run)[-2:]) == ("Hello.", ["Not run.", "sent"])


def test_a_task_that_has_failed_is_no_unfinished_work(db_url, world):
    def make(*clerks_handoffs):
        brain = turns(
            boss=[[call("delegate_to_clerk", task="Go"), call("refund", order=1)], "Done."],
            clerk=[call("transfer_to_senior")],
            senior=[Fault(401)],
        )
        boss = Agent("boss", "boss", tools=world.tools(), workers=[Agent("clerk", "clerk", handoffs=clerks_handoffs)])
        return Team(boss, model=ScriptedModel(brain), db=db_url, state=Books)

    paused = make(Agent("senior", "senior")).run("Go", thread="t")

    assert [result.status for result in paused.results] == ["failed"]
    assert answer_all(make(), paused).output == "Done."
