import time

import pytest

from support.talk import echo_results, scripted, streamed
from teamgraph import Agent, Limits, Team, TeamError, events, tool
from teamgraph.testing import Endpoint, Fault, Reply, ScriptedModel, call


def test_passing_faults_are_retried_in_one_layer_and_cost_nothing(send):
    with Endpoint(*[Fault(status, retry_after=0.01) for status in (429, 500, 503, 502)], "Back.") as endpoint:
        team = Team(Agent("a"), model=endpoint.model(max_retries=5))
        with pytest.raises(TeamError, match="502") as raised:
            send(team, "Go", thread="t")
        assert (len(endpoint.requests), raised.value.run.status, raised.value.run.usage.tokens) == (4, "failed", 0)
        run = team.resume("t")
    assert (run.output, run.usage.calls, run.usage.estimated) == ("Back.", 1, False)


def test_retry_after_is_honoured():
    times = []

    def stamped(reply):
        return lambda _: times.append(time.monotonic()) or reply

    with Endpoint(stamped(Fault(429, retry_after=1.2)), stamped("Back.")) as endpoint:
        Team(Agent("a"), model=endpoint.model()).run("Go")
    assert times[1] - times[0] >= 1.2


@pytest.mark.parametrize("status", [400, 401, 403, 404])
def test_lasting_faults_are_not_retried(status):
    with Endpoint(Fault(status)) as endpoint, pytest.raises(TeamError, match=f"the model 'scripted' failed.*{status}"):
        Team(Agent("a"), model=endpoint.model()).run("Go")
    assert len(endpoint.requests) == 1


def test_the_model_list_is_fallen_through_in_order(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "unused")
    hung = ScriptedModel(Reply("Late.", delay=600), model_name="hung")
    with Endpoint(Fault(401)) as locked, Endpoint(Fault(429, retry_after=3_600)) as busy, Endpoint("Here.") as sound:
        models = ["nobody-listens", locked.model("locked"), busy.model("busy"), hung, sound.model("sound")]
        seen, run = streamed(Team(Agent("a"), model=models, limits=Limits(retries=0, model_seconds=3)), "Go")
    assert run.output == "Here."
    reasons = [event.reason for event in seen if isinstance(event, events.Retrying)]
    assert all(
        word in reason for word, reason in zip(["Connection", "401", "429", "model_seconds=3"], reasons, strict=True)
    )
    assert (run.usage.calls, run.usage.estimated) == (2, True)  # the hung call may have been billed


def test_an_agents_own_model_outranks_the_teams():
    own = ScriptedModel("Mine.")
    team, _ = scripted(Agent("a", handoffs=[Agent("b", model=own)]), call("transfer_to_b"))
    assert team.run("Go").output == "Mine."


def test_an_idempotent_tool_is_retried_after_a_passing_fault_only():
    tries = []

    @tool(idempotent=True)
    def fetch(page: str) -> str:
        tries.append(page)
        if page == "missing":
            raise KeyError(page)
        if tries.count(page) < 2:
            raise ConnectionResetError
        return "fetched"

    team, _ = scripted(
        Agent("a", tools=[fetch]), [call("fetch", page="flaky"), call("fetch", page="missing")], echo_results
    )
    assert team.run("Go").output == "fetched | Error: KeyError: 'missing'"
    assert sorted(tries) == ["flaky", "flaky", "missing"]
