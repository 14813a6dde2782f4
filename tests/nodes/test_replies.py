"""Whatever a model sends, the next request is valid and no doubtful call runs."""

from dataclasses import replace

import pytest
from langchain_core.messages import HumanMessage

from support.talk import transcript
from teamgraph import Agent, InvalidInput, Team, TeamError
from teamgraph.testing import Endpoint, Fault, Reply, call


@pytest.fixture
def removed():
    return []


@pytest.fixture
def agent(removed):
    def remove(path: str) -> str:
        """Remove a file."""
        removed.append(path)
        return f"removed {path}"

    return Agent("files", "Tidy.", tools=[remove])


@pytest.mark.parametrize(
    ("reply", "told"),
    [
        (call("remove", "{not json"), "not a valid JSON object"),
        (call("remove", '["/home"]'), "not a valid JSON object"),
        (call("remove", '"/home"'), "not a valid JSON object"),
        (call("remove", '{"path": "/home/us'), "not a valid JSON object"),
        (Reply(calls=[call("remove", '{"path": "/home/us')], finish_reason="length"), "cut off"),
        (Reply(calls=[call("remove", path="/home")], finish_reason="length"), "cut off"),
        (Reply("The answer is", finish_reason="length"), "cut off"),
        (Reply("The answer is", finish_reason="content_filter"), "cut off"),
        (call("remove"), "path: Field required"),
        (call("remove", path="/a", force=True), "force: Extra inputs are not permitted"),
        (call("remove files!", path="/a"), "There is no tool 'remove_files_'"),
        (call("", path="/a"), "There is no tool"),
        (Reply(""), "empty"),
        (Reply(" \n"), "empty"),
    ],
)
def test_a_broken_reply_goes_back_to_the_model(agent, removed, send, reply, told):
    with Endpoint(reply, call("remove", path="/tmp/x"), "Done.") as endpoint:
        run = send(Team(agent, model=endpoint.model()), "Go")
    assert told in endpoint.requests[1].last
    assert (removed, run.output) == (["/tmp/x"], "Done.")
    assert run.usage.tokens == endpoint.script.input_tokens + endpoint.script.output_tokens


def test_a_sound_call_beside_a_broken_one_runs(agent, removed, send):
    with Endpoint([call("remove", path="/a"), call("remove", "[1]")], "Done.") as endpoint:
        send(Team(agent, model=endpoint.model()), "Go")
    assert removed == ["/a"]


@pytest.mark.parametrize("given", [None, "same"])
def test_calls_get_ids_of_their_own(agent, removed, send, given):
    calls = [replace(call("remove", path=path), id=given) for path in "abc"]
    with Endpoint(calls[:2], calls[2], "Done.") as endpoint:
        send(Team(agent, model=endpoint.model()), "Go")
    assert endpoint.requests[1].results == ["removed a", "removed b"]
    assert sorted(removed) == ["a", "b", "c"]


def test_a_dropped_reply_is_never_the_answer(agent, send):
    with Endpoint(Fault(), "Whole.") as endpoint:
        run = send(Team(agent, model=endpoint.model()), "Go")
    assert transcript(run) == ["user: Go", "files: Whole."]
    assert run.usage.estimated


def test_mistakes_are_bounded_and_the_run_can_go_on(agent):
    with Endpoint(*[call(f"invented_{n}") for n in range(3)], Reply(""), "At last.") as endpoint:
        team = Team(agent, model=endpoint.model())
        with pytest.raises(TeamError, match="made 4 mistakes in a row") as raised:
            team.run("Go", thread="t")
        assert (raised.value.run.status, raised.value.run.output) == ("failed", None)
        assert team.resume("t").output == "At last."


def test_odd_text_never_kills_a_run(db_url, send):
    odd = "nul \0 lone \ud800 emoji \U0001f600"

    def read(name: str) -> str:
        return odd

    def nothing() -> str:
        return ""

    with Endpoint([call("read", name=odd), call("nothing")], odd, "Fine.") as endpoint:
        team = Team(Agent("a", odd, tools=[read, nothing]), model=endpoint.model(), db=db_url)
        assert send(team, odd, thread="t").output == odd
        run = send(team, "Again", thread="t")
    assert [run.messages[index].content for index in (0, 2, 4)] == [odd] * 3
    assert endpoint.requests[1].results == [odd.replace("\ud800", "?"), "(no output)"]


def test_pictures_reach_the_model(agent):
    picture = {"type": "image", "base64": "aGk=", "mime_type": "image/png"}
    with Endpoint("A cat.") as endpoint:
        Team(agent, model=endpoint.model()).run(HumanMessage(["What is this?", picture], name="the customer"))
    assert endpoint.requests[0].messages[1] == {
        "role": "user",
        "name": "the_customer",
        "content": [
            {"type": "text", "text": "What is this?"},
            {"type": "image_url", "image_url": {"url": "data:image/png;base64,aGk="}},
        ],
    }


@pytest.mark.parametrize("given", ["", "  ", [], None, 5, {"messages": []}, [{"role": "user", "content": "Hi"}]])
def test_unusable_input_is_refused_before_anything_is_stored(agent, given):
    with Endpoint() as endpoint:
        team = Team(agent, model=endpoint.model())
        with pytest.raises(InvalidInput, match="input"):
            team.run(given)
    assert team.threads() == []
