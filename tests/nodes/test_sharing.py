"""The blackboard, topics, the plan and the decision log."""

import ast
import json
import re
import threading
from itertools import pairwise

from support.talk import by_agent, echo_results, scripted, then
from teamgraph import Agent, Board, Brief, Context, Handoff, Team, WriteConflict, record_decision, tool, update_plan
from teamgraph.testing import ScriptedModel, call, crash_everywhere


def fan_out(worker, count):
    return then([call(f"delegate_to_{worker}", task=str(n)) for n in range(count)], "Done.")


def incrementing(request):
    if not request.results:
        return call("read_board", key="count")
    if conflict := re.search(r"now at version (\d+), with the value (\w+)", request.last):
        version, value = int(conflict[1]), ast.literal_eval(conflict[2])
    elif "value" in (found := json.loads(request.last)):
        version, value = found["version"], found["value"]
    else:
        return "Counted."
    return call("write_board", key="count", value=(value or 0) + 1, version=version)


def test_sixteen_workers_increment_one_key_and_no_update_is_lost(db_url):
    lead = Agent("lead", "lead", workers=[Agent("w", "w", board=Board(write=["count"]))])
    team, model = scripted(lead, by_agent(lead=fan_out("w", 16), w=incrementing), db=db_url)
    run = team.run("Go", thread="t")
    assert [result.status for result in run.results] == ["done"] * 16
    assert team.shelf("t").get("count") == (16, 16)
    assert any(request.last.startswith("Error: Not written") for request in model.requests)


@tool(idempotent=True)
def bump(ctx: Context) -> int:
    value, version = ctx.board.get("count")
    while True:
        try:
            return ctx.board.set("count", (value or 0) + 1, version=version)
        except WriteConflict as conflict:
            value, version = conflict.value, conflict.version


def test_a_write_is_made_once_whatever_crashes():
    def make(db):
        agent = Agent("a", tools=[bump], board=Board(write=["count"]))
        return Team(agent, model=ScriptedModel(then(call("bump"), echo_results)), db=db)

    assert crash_everywhere(make, "One", "Two").run.output == "2"


def test_rights_and_sizes_are_enforced_by_the_runtime():
    calls = [
        call("write_board", key="notes/a", value={"n": 1}, version=0),
        call("write_board", key="budget", value=1, version=0),
        call("bump"),
        call("write_board", key="notes/b", value="x" * 70_000, version=0),
        call("publish", topic="orders", message="Buy."),
    ]
    agent = Agent("a", tools=[bump], board=Board(write=["notes/*"], publish=["news"]))
    assert scripted(agent, calls, echo_results)[0].run("Go").output.split(" | ") == [
        '{"version":1}',
        "Error: a may not write 'budget'. It may write: 'notes/*'.",
        "Error: a may not write 'count'. It may write: 'notes/*'.",
        "Error: The board 'notes/b' is over the limit of 65,536 bytes.",
        "Error: a may not publish to 'orders', only to: 'news'.",
    ]


def test_parallel_siblings_see_the_plan_each_others_decisions_and_their_own_topics(db_url):
    decided = threading.Event()

    def wait() -> bool:
        return decided.wait(30)

    def scout(request):
        if request.results:
            decided.set()
            return "Ok."
        return [call("record_decision", decision="Use metres."), call("publish", topic="alerts", message="Ice ahead.")]

    def waiter(request):
        return "Ok." if any(message["role"] == "tool" for message in request.messages) else call("wait")

    workers = [
        Agent("scout", "scout", tools=[record_decision], board=Board(publish=["alerts"])),
        Agent("driver", "driver", tools=[wait], board=Board(subscribe=["alerts"])),
        Agent("cook", "cook", tools=[wait]),
    ]
    leads = iter(
        [
            call("update_plan", plan="1. Cross the pass."),
            [call(f"delegate_to_{w.name}", task="Go") for w in workers],
            "Done.",
        ]
    )
    script = by_agent(lead=lambda _: next(leads), scout=scout, driver=waiter, cook=waiter)
    team, model = scripted(Agent("lead", "lead", tools=[update_plan], workers=workers), script, db=db_url)
    team.run("Go", thread="t")
    last = {
        request.system: " ".join(str(message["content"]) for message in request.messages) for request in model.requests
    }
    told = {
        agent: [text.count(part) for part in ("Cross the pass", "scout: Use metres", "Ice ahead")]
        for agent, text in last.items()
    }
    assert told == {"lead": [0, 1, 0], "scout": [1, 0, 0], "driver": [1, 1, 1], "cook": [1, 1, 0]}
    for agent in last:
        prompts = [request.messages for request in model.requests if request.system == agent]
        assert all(later[: len(earlier)] == earlier for earlier, later in pairwise(prompts))
    shelf = team.shelf("t")
    assert (shelf.plan(), [(item.agent, item.value) for item in shelf.decisions()]) == (
        "1. Cross the pass.",
        [("scout", "Use metres.")],
    )


def test_the_plan_crosses_a_brief_and_outlives_the_process():
    a = Agent("a", tools=[update_plan], handoffs=[Handoff(Agent("b"), view=Brief)])
    scripted(a, call("update_plan", plan="old"), call("update_plan", plan="new"), "Ok.")[0].run("Plan", thread="t")
    team, model = scripted(a, call("transfer_to_b", done=[], open=[]), "Here.")
    team.run("Go on", thread="t")
    assert [request.last for request in model.requests] == ["Go on", "The team's plan:\nnew"]


def test_a_plain_agent_carries_none_of_this():
    team, model = scripted(Agent("a", "Be brief."), "Hi.")
    team.run("Hello")
    assert model.requests[0].tools == []
    assert [message["content"] for message in model.requests[0].messages] == ["Be brief.", "Hello"]
