"""A team as a node of a user's own graph."""

import operator
from dataclasses import asdict
from typing import Annotated

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, Send

from support.talk import by_agent, echo_results, scripted
from teamgraph import Agent, Context, Limits, TeamError, TeamState, approve, tool
from teamgraph.checkpoints import SQLCheckpointer
from teamgraph.testing import call

CONFIG = {"configurable": {"thread_id": "outer"}}


class Inner(TeamState):
    tier: str = "basic"
    paid: Annotated[list[int], operator.add] = []  # noqa: RUF012


class Outer(MessagesState):
    tier: str
    paid: Annotated[list[int], operator.add]


@pytest.fixture
def paid():
    return []


@pytest.fixture
def desk(paid):
    @tool(approval=True)
    def pay(amount: int, ctx: Context[Inner]) -> str:
        paid.append(amount)
        ctx.update(paid=[amount])
        return f"paid {amount} to a {ctx.state.tier} customer"

    return Agent("triage", "triage", handoffs=[Agent("cashier", "cashier", tools=[pay])])


def around(team, saver):
    return StateGraph(Outer).add_node("desk", team.as_node()).add_edge(START, "desk").compile(saver)


def asked(result):
    return result["__interrupt__"][0].value


def test_approvals_state_and_the_active_agent_cross_the_boundary(desk, paid, sqlite_url):
    replies = call("transfer_to_cashier"), call("pay", amount=1), call("pay", amount=2), echo_results, "Welcome."
    team, model = scripted(desk, *replies, state=Inner, db=sqlite_url)
    graph = around(team, SQLCheckpointer(sqlite_url))
    [first] = asked(graph.invoke({"messages": ["Pay"], "tier": "gold", "paid": [0]}, CONFIG))["pending"]
    [second] = asked(graph.invoke(Command(resume={first["id"]: approve()}), CONFIG))["pending"]

    again = asked(graph.invoke(Command(resume={first["id"]: approve()}), CONFIG))
    assert (again["pending"], paid) == ([second], [1])
    assert "answered already" in again["error"]

    result = graph.invoke(Command(resume={second["id"]: approve()}), CONFIG)
    assert [message.content for message in result["messages"]] == ["Pay", "paid 2 to a gold customer"]
    assert (result["paid"], paid) == ([0, 1, 2], [1, 2])

    graph.invoke({"messages": ["Thanks"]}, CONFIG)
    assert (model.requests[-1].system, model.requests[-1].last) == ("cashier", "Thanks")


async def test_a_node_that_runs_again_is_the_same_run(desk, paid):
    script = by_agent(
        triage=call("transfer_to_cashier"), cashier=lambda r: "Paid." if "paid" in r.last else call("pay", amount=5)
    )
    team, model = scripted(desk, script, state=Inner)
    graph = around(team, InMemorySaver())
    waiting = asked(await graph.ainvoke({"messages": ["Pay"]}, CONFIG))
    await team.aresume(waiting["thread"], {waiting["pending"][0]["id"]: approve()})
    result = await graph.ainvoke(Command(resume={waiting["pending"][0]["id"]: asdict(approve())}), CONFIG)
    assert (result["messages"][-1].content, paid, len(model.requests)) == ("Paid.", [5], 3)


def test_a_stopped_team_raises_and_the_graph_can_go_on(desk):
    saver, replies = InMemorySaver(), (call("transfer_to_cashier"), "Hello.")
    with pytest.raises(TeamError, match=r"Limits\(calls=1\)") as raised:
        around(scripted(desk, replies[0], limits=Limits(calls=1))[0], saver).invoke({"messages": ["Hi"]}, CONFIG)
    assert raised.value.run.status == "stopped"
    assert around(scripted(desk, replies[1])[0], saver).invoke(None, CONFIG)["messages"][-1].content == "Hello."


def test_sends_get_a_conversation_each_and_other_nodes_words_arrive_labelled():
    team, _ = scripted(Agent("a"), lambda request: f"{len(request.messages)}: {request.last}")
    builder = StateGraph(MessagesState).add_node("team", team.as_node())
    builder.add_conditional_edges(START, lambda _: [Send("team", {"messages": [name, ("ai", "hm")]}) for name in "xy"])
    answers = builder.compile(InMemorySaver()).invoke({"messages": []}, CONFIG)["messages"]
    assert [answer.content for answer in answers] == ["1: human: x\nai: hm", "1: human: y\nai: hm"]
