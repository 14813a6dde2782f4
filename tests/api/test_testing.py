"""The test kit is strict, or the other tests would prove little."""

import json
from urllib.error import HTTPError
from urllib.request import urlopen

import pytest

from support.talk import by_agent, echo_results, then, transcript
from teamgraph import Agent, Team, TeamError
from teamgraph.testing import Endpoint, ScriptedModel, ScriptError, call, record, replay

USER = {"role": "user", "content": "Hi"}
SYSTEM = {"role": "system", "content": "Be kind."}
RESULT = {"role": "tool", "tool_call_id": "1", "content": "ok"}


def calling(arguments="{}", name="f"):
    return {
        "role": "assistant",
        "tool_calls": [{"id": "1", "type": "function", "function": {"name": name, "arguments": arguments}}],
    }


@pytest.mark.parametrize(
    ("messages", "problem"),
    [
        ([], "no messages"),
        ([USER, calling()], "have no results"),
        ([USER, calling(), USER, RESULT], "comes before the results"),
        ([USER, RESULT], "result for no open call"),
        ([USER, calling(), RESULT, RESULT], "result for no open call"),
        ([USER, calling(), RESULT, calling(), RESULT], "reused call id"),
        ([USER, calling("{"), RESULT], "malformed call"),
        ([USER, calling(name="a b"), RESULT], "malformed call"),
        ([SYSTEM, SYSTEM, USER], "cannot have the role 'system'"),
        ([USER, {"role": "assistant", "content": "Hello"}], "last message"),
        ([USER, {"role": "assistant", "content": ""}, USER], "is empty"),
        ([USER | {"name": "a b"}], "unusable name"),
    ],
)
def test_the_endpoint_answers_400_to_an_invalid_history(messages, problem):
    with pytest.raises(ScriptError, match=problem), Endpoint(lambda _: "Hi.") as endpoint:
        with pytest.raises(HTTPError) as refused:
            urlopen(f"{endpoint.url}/chat/completions", json.dumps({"messages": messages}).encode())
        with refused.value as response:  # before the endpoint closes its connections
            status, body = response.code, response.read().decode()
    assert (status, problem in body) == (400, True)


def test_the_scripted_model_fails_on_an_extra_call_an_unused_reply_and_an_invalid_history():
    with pytest.raises(TeamError, match="The script has 0 replies"):
        Team(Agent("a"), model=ScriptedModel()).run("Go")
    with pytest.raises(ScriptError, match="1 scripted replies were never asked for"), ScriptedModel("a", "b") as model:
        Team(Agent("a"), model=model).run("Go")
    with pytest.raises(ScriptError, match="last message"):
        ScriptedModel("a").invoke([("user", "Hi"), ("ai", "Hello")])


def test_a_scripts_failure_inside_a_worker_is_not_hidden():
    script = by_agent(lead=then(call("delegate_to_w", task="x"), "Done."))
    with pytest.raises(ScriptError, match="'w'"), ScriptedModel(script) as model:
        Team(Agent("lead", "lead", workers=[Agent("w", "w")]), model=model).run("Go")


def test_a_recording_replays_in_process_and_over_http_until_the_prompt_changes():
    def lead(instructions="lead"):
        return Agent("lead", instructions, workers=[Agent("w", "w")])

    script = by_agent(
        lead=then([call("delegate_to_w", task=task) for task in ("é", "b")], echo_results), w=lambda r: r.last * 2
    )
    live = Team(lead(), model=ScriptedModel(record("replies.jsonl", ScriptedModel(script)))).run("Go")
    with Endpoint(replay("replies.jsonl")) as endpoint:
        for model in ScriptedModel(replay("replies.jsonl")), endpoint.model():
            again = Team(lead(), model=model).run("Go")
            assert (transcript(again), again.usage, again.output) == (transcript(live), live.usage, "éé | bb")
    with pytest.raises(TeamError, match="record again"):
        Team(lead("lead, kindly"), model=ScriptedModel(replay("replies.jsonl"))).run("Go")
