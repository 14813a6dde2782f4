import asyncio

import pytest

from support.talk import by_agent, echo_results, scripted, streamed, then, transcript
from teamgraph import Agent, InvalidInput, Team, TeamError, approve, events, tool
from teamgraph.testing import Endpoint, Fault, call


@tool(approval=True)
def pay(amount: int) -> str:
    return "paid"


SCRIPT = by_agent(
    triage=call("transfer_to_lead"),
    lead=lambda r: call("delegate_to_middle", task="plan") if "Transferred" in r.last else "All is settled now.",
    middle=then([call("delegate_to_leaf", task=name) for name in ("north", "south")], "Both sides agree."),
    leaf=lambda request: f"News from the {request.last}.",
)


def nested():
    middle = Agent("middle", "middle", workers=[Agent("leaf", "leaf")])
    return Agent("triage", "triage", handoffs=[Agent("lead", "lead", workers=[middle])])


def test_tokens_come_from_every_depth_with_their_agent_and_task():
    with Endpoint(SCRIPT) as endpoint:
        seen, run = streamed(Team(nested(), model=endpoint.model()), "Go")
    tasks, said = {result.task: result.input for result in run.results}, {}
    for event in seen:
        if isinstance(event, events.Token):
            said.setdefault((event.agent, tasks.get(event.task)), []).append(event.text)
    assert {who: "".join(pieces) for who, pieces in said.items()} == {
        ("leaf", "north"): "News from the north.",
        ("leaf", "south"): "News from the south.",
        ("middle", "plan"): "Both sides agree.",
        ("lead", None): "All is settled now.",
    }
    assert all(len(pieces) > 1 for pieces in said.values())
    assert seen[0] == events.HandedOff("triage", None, "lead")
    assert {event.result for event in seen if isinstance(event, events.TaskFinished)} == set(run.results)


def test_sync_async_and_streaming_agree_on_any_event_loop():
    async def astreamed():
        async with team.astream("Go") as stream:
            assert [event async for event in stream]
        return stream.run

    with Endpoint(SCRIPT) as endpoint:
        team = Team(nested(), model=endpoint.model())
        runs = [team.run("Go"), asyncio.run(team.arun("Go")), streamed(team, "Go")[1], asyncio.run(astreamed())]
    assert [(transcript(run), run.usage.calls) for run in runs] == [(transcript(runs[0]), 7)] * 4
    assert len(endpoint.requests) == 28


async def test_sync_calls_work_inside_a_running_loop():
    assert scripted(Agent("a"), "Hi.")[0].run("Go").output == "Hi."


def test_a_pause_and_its_resume_are_streamed():
    team, _ = scripted(Agent("a", tools=[pay]), call("pay", amount=5), echo_results)
    seen, run = streamed(team, "Go", thread="t")
    assert seen == [events.Paused("a", None, run.pending[0])]
    seen, run = streamed(team, thread="t", answers={run.pending[0].id: approve()})
    call_id = run.messages[1].tool_calls[0]["id"]
    assert seen == [
        events.ToolStarted("a", None, call_id, "pay", {"amount": 5}),
        events.ToolFinished("a", None, call_id, "pay", "paid", True),
        events.Token("a", None, "paid"),
        events.Answered("a", None, "paid"),
    ]


async def test_a_failure_is_raised_to_the_reader():
    team, _ = scripted(Agent("a"), Fault(401), Fault(401))
    with pytest.raises(TeamError, match="401"), team.stream("Go") as stream:
        list(stream)
    with pytest.raises(TeamError, match="401"):
        async with team.astream("Go") as stream:
            async for _ in stream:
                pass


def test_a_stream_needs_its_with_block():
    team, model = scripted(Agent("a"))
    with pytest.raises(InvalidInput, match="`with` block"):
        list(team.stream("Go"))
    assert model.requests == []


async def test_one_team_serves_many_threads_at_once(db_url):
    team, _ = scripted(Agent("a"), lambda request: request.last.upper(), db=db_url)
    runs = await asyncio.gather(*(team.arun(f"message {n}", thread=str(n)) for n in range(40)))
    assert [run.output for run in runs] == [f"MESSAGE {n}" for n in range(40)]
    assert await team.aget("7") == runs[7]
