"""What crosses a handoff or a delegation."""

import random

import pytest
from langchain_core.messages import AIMessage, SystemMessage
from pydantic import BaseModel, Field

from support.talk import by_agent, echo_results, scripted, then
from teamgraph import (
    Agent,
    Assignment,
    Brief,
    Context,
    Delegation,
    Handoff,
    Limits,
    SendBack,
    SetupError,
    Team,
    TeamState,
    approve,
    tool,
    views,
    write_artifact,
)
from teamgraph.testing import Reply, ScriptedModel, call, crash_everywhere


def lookup(key: str) -> str:
    return f"secret-{key}"


def seen(request):
    """What the request holds after its instructions, as one line a message."""
    return [
        " ".join(filter(None, [message["content"], *(c["function"]["name"] for c in message.get("tool_calls", ()))]))
        for message in request.messages[1:]
    ]


def redact(messages):
    for message in messages:
        message.content = message.content.replace("secret", "[gone]")
    return [SystemMessage("Mind the gaps."), *messages]


HANDOFF = ["transfer_to_b", "Transferred to b."]


@pytest.mark.parametrize(
    ("view", "expected"),
    [
        (None, ["one", "Looking. lookup", "secret-1", "Found.", "two", "lookup transfer_to_b", "secret-2", HANDOFF[1]]),
        (views.without_tools, ["one", "Looking.", "Found.", "two", *HANDOFF]),
        (views.last_turns(1), ["two", "lookup transfer_to_b", "secret-2", HANDOFF[1]]),
        (Brief, ["You are taking over a conversation. Its earlier messages are not shown.", *HANDOFF]),
        (
            redact,
            [
                "Mind the gaps.",
                "one",
                "Looking. lookup",
                "[gone]-1",
                "Found.",
                "two",
                "lookup transfer_to_b",
                "[gone]-2",
                HANDOFF[1],
            ],
        ),
    ],
)
def test_a_view_decides_what_the_receiver_sees_now_and_later(db_url, view, expected):
    def team(*replies):
        return scripted(
            Agent("a", "a", tools=[lookup], handoffs=[Handoff(Agent("b", "b"), view=view)]), *replies, db=db_url
        )

    transfer = call("transfer_to_b", done=["looked"], open=["answer"]) if view is Brief else call("transfer_to_b")
    first, model = team(
        Reply("Looking.", [call("lookup", key="1")]), "Found.", [call("lookup", key="2"), transfer], "Hi."
    )
    first.run("one", thread="t")
    run = first.run("two", thread="t")
    assert seen(model.requests[-1]) == expected
    assert [message.content for message in run.messages if message.name == "lookup"] == ["secret-1", "secret-2"]

    second, model = team("Again.")
    second.run("three", thread="t")
    assert seen(model.requests[0]) == [*expected, "Hi.", "three"]
    assert model.requests[0].tools == []


def test_what_was_hidden_stays_hidden_by_any_route_and_an_agent_keeps_its_own_past():
    b, c = Agent("b", "b", handoffs=["a", "c"]), Agent("c", "c", handoffs=["a", "b"])
    a = Agent("a", "a", tools=[lookup], handoffs=[Handoff(b, view=views.without_tools), c])
    route = [call(f"transfer_to_{name}") for name in "bcacb"]
    team, model = scripted(a, call("lookup", key="1"), *route, "Done.")
    team.run("Go")
    knows = [(request.system, "secret-1" in seen(request)) for request in model.requests[1:]]
    assert knows == [("a", True), ("b", False), ("c", False), ("a", True), ("c", False), ("b", False)]


@pytest.mark.parametrize("seed", range(12))
def test_any_view_gives_a_valid_history_that_ends_with_the_handoff(seed):
    rng = random.Random(seed)

    def mangle(messages):
        extra = [AIMessage(""), AIMessage("", tool_calls=[{"name": "ghost", "args": {}, "id": "x"}]), ("user", "hi")]
        return rng.choices(messages + extra, k=rng.randrange(2 * len(messages)))

    def cut(messages):
        return messages[-rng.randrange(1, len(messages) + 1) :]

    names, numbers = ["a", "b", "c"], iter(range(1_000))
    edges = {name: [Handoff(to, view=rng.choice([None, mangle, cut])) for to in names if to != name] for name in names}
    agents = [Agent(name, name, tools=[lookup], handoffs=edges[name]) for name in names]
    last = {}

    def reply(request):
        if "to" in last:
            assert any(result.startswith(f"Transferred to {last['to']}.") for result in request.results)
            last.clear()
        calls = [call("lookup", key=str(next(numbers))) for _ in range(rng.randrange(1, 3))]
        if rng.random() < 0.6:
            last["to"] = rng.choice([name for name in names if name != request.system])
            calls.insert(rng.randrange(len(calls) + 1), call(f"transfer_to_{last['to']}"))
        return calls if last or rng.random() < 0.4 else "Done."

    team, model = scripted(agents[0], reply, others=agents[1:])
    with model:
        assert [team.run(f"turn {n}", thread="t").status for n in range(4)] == ["done"] * 4


@pytest.mark.parametrize(("searchable", "found"), [(True, "secret-7"), (False, "There is no tool 'search_log'")])
def test_what_a_brief_left_out_can_be_searched_only_if_the_edge_says_so(searchable, found):
    a = Agent("a", tools=[lookup], handoffs=[Handoff(Agent("b"), view=Brief, searchable=searchable)])
    replies = (
        call("lookup", key="7"),
        call("transfer_to_b", done=[], open=["x"]),
        call("search_log", query="secret"),
        echo_results,
    )
    assert found in scripted(a, *replies)[0].run("Go").output


def test_a_briefs_artifacts_must_exist_and_can_be_read():
    a = Agent("a", tools=[write_artifact], handoffs=[Handoff(Agent("b"), view=Brief)])
    team, model = scripted(
        a,
        call("write_artifact", name="notes", content="The code is 7431."),
        call("transfer_to_b", done=[], open=[], artifacts=["nots"]),
        call("transfer_to_b", done=[], open=[], artifacts=["notes"]),
        call("read_artifact", ref="notes"),
        echo_results,
    )
    assert team.run("Go").output.endswith("The code is 7431.")
    assert model.requests[2].last == "Not run. There is no artifact 'nots' on this thread."


class Escalation(BaseModel):
    reason: str
    priority: int = Field(ge=1, le=3)


class Desk(TeamState):
    verified: bool = False
    priority: int = 0


def test_a_payload_is_validated_and_its_callback_runs_once_after_the_other_calls():
    log = []

    @tool(approval=True)
    def verify(ctx: Context[Desk]) -> str:
        log.append("verify")
        return "ok"

    def page(escalation: Escalation, ctx: Context[Desk]):
        log.append(escalation)
        ctx.update(priority=escalation.priority)

    a = Agent("a", tools=[verify], handoffs=[Handoff(Agent("b"), payload=Escalation, on_handoff=page)])
    good = call("transfer_to_b", reason="fire", priority="3")
    team, model = scripted(
        a, call("transfer_to_b", reason="fire", priority=9), [good, call("verify")], "Here.", state=Desk
    )
    [item] = team.run("Go", thread="t").pending
    assert team.resume("t").status == "waiting"
    run = team.resume("t", {item.id: approve()})
    assert "priority: Input should be less than or equal to 3" in model.requests[1].last
    assert (log, run.agent, run.state.priority) == (["verify", Escalation(reason="fire", priority=3)], "b", 3)


def test_a_callback_is_never_rerun_by_a_crash_without_a_retry():
    def make(db):
        a = Agent("a", "a", handoffs=[Handoff(Agent("b", "b"), on_handoff=lambda: None, view=views.without_tools)])
        return Team(a, model=ScriptedModel(by_agent(a=call("transfer_to_b"), b="Here.")), db=db)

    assert [item.tool for item in crash_everywhere(make, "Go").unknown_outcomes] == ["transfer_to_b"]


def test_control_stays_if_the_callback_raises():
    def page():
        raise RuntimeError("nobody is on duty")

    team, _ = scripted(Agent("a", handoffs=[Handoff(Agent("b"), on_handoff=page)]), call("transfer_to_b"), echo_results)
    run = team.run("Go")
    assert (run.agent, run.output) == ("a", "Error: RuntimeError: nobody is on duty")


def test_a_closed_edge_is_neither_offered_nor_taken():
    def verify(ctx: Context[Desk]) -> str:
        ctx.update(verified=True)
        return "ok"

    a = Agent("a", tools=[verify], handoffs=[Handoff(Agent("b"), condition=lambda state: state.verified)])
    team, model = scripted(a, call("transfer_to_b"), call("verify"), call("transfer_to_b"), "Here.", state=Desk)
    assert team.run("Go").agent == "b"
    assert [request.tools for request in model.requests[:3]] == [["verify"], ["verify"], ["verify", "transfer_to_b"]]
    assert model.requests[1].last.startswith("Not run. There is no tool")


def test_a_delegation_has_a_typed_input_and_a_checked_result():
    def numeric(result):
        return None if result.output.isdigit() else SendBack("Digits only.")

    lead = Agent("lead", "lead", workers=[Delegation(Agent("w", "w"), input=Assignment, check=numeric)])
    order = call("delegate_to_w", objective="Count", expected_output="A number")
    team, model = scripted(lead, call("delegate_to_w", task="Count"), order, "Seven", "7", echo_results)
    assert team.run("Go").output == "7"
    assert "objective: Field required" in model.requests[1].last
    assert model.requests[2].last == '{"objective":"Count","expected_output":"A number","boundaries":""}'


def test_a_worker_can_be_given_its_supervisors_trace_at_any_depth_and_after_a_pause(db_url):
    leaf = Agent("leaf", "leaf", tools=[tool(lookup, approval=True)])
    middle = Agent("middle", "middle", workers=[Delegation(leaf, trace=True)])
    lead = Agent("lead", "lead", tools=[lookup], workers=[Delegation(middle, trace=True)])
    leads = {"Go": call("lookup", key="1"), "secret-1": call("delegate_to_middle", task="m")}
    script = by_agent(
        lead=lambda request: leads.get(request.last, "Done."),
        middle=then(call("delegate_to_leaf", task="l"), "Ok."),
        leaf=then(call("lookup", key="2"), "Ok."),
    )
    [item] = scripted(lead, script, db=db_url)[0].run("Go", thread="t").pending
    team, model = scripted(lead, script, db=db_url)
    team.resume("t", {item.id: approve()})
    assert seen(model.requests[0]) == ["Go", "lookup", "secret-1", "m", "l", "lookup", "secret-2"]


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Handoff("b", payload=dict), "must be a pydantic model"),
        (lambda: Handoff("b", view="brief"), "view must be a function"),
        (lambda: Handoff("b", view=Escalation), "Brief or a subclass"),
        (lambda: views.last_turns(0), "from 1 up"),
        (
            lambda: scripted(Agent("a", handoffs=[Handoff(Agent("b"), on_handoff=lambda ctx: 1)])),
            "annotated as Context",
        ),
    ],
)
def test_a_bad_contract_is_refused_at_once(build, message):
    with pytest.raises(SetupError, match=message):
        build()


def test_an_async_condition_is_awaited():
    async def never(state):
        return False

    team, model = scripted(Agent("a", handoffs=[Handoff(Agent("b"), condition=never)]), "Hi.")
    team.run("Go")
    assert model.requests[0].tools == []


def test_an_answer_that_fails_its_check_never_reaches_the_supervisor():
    lead = Agent("lead", "lead", workers=[Delegation(Agent("w", "w"), check=lambda result: SendBack("No."))])
    run = scripted(lead, by_agent(lead=then(call("delegate_to_w", task="x"), echo_results), w="secret"))[0].run("Go")
    assert run.output.startswith("The task failed")
    assert "secret" not in run.output


def test_a_supervisors_last_summary_shows_nothing_that_was_hidden():
    worker = Agent("w", "w")
    b = Agent("b", "b", workers=[worker])
    a = Agent("a", "a", workers=[worker], handoffs=[Handoff(b, view=views.without_tools)])
    script = by_agent(
        a=then(call("delegate_to_w", task="secret"), call("transfer_to_b")),
        b=lambda r: r.last if "budget" in r.last else [call("delegate_to_w", task=f"open {n}") for n in range(9)],
        w=lambda request: request.last,
    )
    summary = scripted(a, script, limits=Limits(calls=9))[0].run("Go").summary
    assert ("open 0" in summary, "secret" in summary) == (True, False)
