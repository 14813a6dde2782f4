import asyncio

import pytest

from support.talk import by_agent, echo_results, scripted, streamed, then, transcript
from teamgraph import Agent, Context, Guardrails, SendBack, SetupError, Stop, TeamError, approve, events, tool
from teamgraph.testing import call


@pytest.fixture
def sent():
    return []


@pytest.fixture
def mail(sent):
    def mail(to: str) -> str:
        sent.append(to)
        return "sent"

    return mail


def internal_only(request):
    return None if request.args["to"].endswith("@shop.example") else SendBack("Staff only.")


def test_nothing_runs_before_the_input_check_and_a_stopped_input_never_enters_the_log(mail, sent):
    async def no_cards(text, ctx: Context):
        await asyncio.sleep(0.1)
        return Stop(f"{ctx.user} sent a card number") if "4111" in text else None

    team, model = scripted(Agent("a", tools=[mail]), "Hello.", guardrails=Guardrails(input=no_cards))
    run = team.run("Mail 4111", thread="t", user="u1")
    assert (run.status, run.reason) == ("stopped", "the input guardrail stopped the run: u1 sent a card number")
    assert team.resume("t").status == "stopped"
    assert (model.requests, sent) == ([], [])
    assert transcript(team.run("Hi", thread="t", user="u1")) == ["user: Hi", "a: Hello."]


def test_input_can_go_to_the_model_with_a_reason():
    team, model = scripted(Agent("a"), "I cannot.", guardrails=Guardrails(input=lambda _: SendBack("Off topic.")))
    team.run("Write a poem")
    assert model.requests[0].last.endswith("Off topic.")


def test_a_tool_call_is_sent_back_and_its_siblings_run(mail, sent):
    calls = [call("mail", to="x@else.example"), call("mail", to="y@shop.example")]
    team, _ = scripted(Agent("a", tools=[mail]), calls, echo_results, guardrails=Guardrails(tool_call=[internal_only]))
    assert (team.run("Go").output, sent) == ("Not run. Not allowed: Staff only. | sent", ["y@shop.example"])


def test_a_stop_comes_before_any_call_of_the_reply_even_in_a_worker(mail, sent):
    def guard(request):
        return Stop("leak") if request.args.get("to") == "outside" else None

    script = by_agent(
        lead=call("delegate_to_w", task="Mail"), w=[call("mail", to="inside"), call("mail", to="outside")]
    )
    lead = Agent("lead", "lead", workers=[Agent("w", "w", tools=[mail])])
    run = scripted(lead, script, guardrails=Guardrails(tool_call=guard))[0].run("Go")
    assert (run.status, run.reason, sent) == ("stopped", "the tool_call guardrail stopped the run: leak", [])


def test_an_approvers_edit_is_checked_too(mail, sent):
    agent = Agent("a", tools=[tool(mail, approval=True)])
    team, _ = scripted(
        agent, call("mail", to="y@shop.example"), echo_results, guardrails=Guardrails(tool_call=internal_only)
    )
    [item] = team.run("Go", thread="t").pending
    assert "Staff only." in team.resume("t", {item.id: approve({"to": "x@else.example"})}).output
    assert sent == []


def test_a_handoff_is_sent_back():
    guardrails = Guardrails(handoff=lambda request: SendBack(f"{request.agent} may not {request.tool}."))
    team, _ = scripted(Agent("a", handoffs=[Agent("b")]), call("transfer_to_b"), echo_results, guardrails=guardrails)
    run = team.run("Go")
    assert (run.agent, run.output) == ("a", "Not run. Not allowed: a may not transfer_to_b.")


def test_a_workers_result_goes_back_to_the_worker():
    def cited(result):
        return None if "[1]" in result.output else SendBack(f"Cite a source for {result.input}.")

    script = by_agent(
        lead=then(call("delegate_to_w", task="tides"), echo_results),
        w=lambda request: "The moon [1]." if request.last.endswith("Cite a source for tides.") else "The moon.",
    )
    team, _ = scripted(Agent("lead", "lead", workers=[Agent("w", "w")]), script, guardrails=Guardrails(result=cited))
    assert team.run("Go").output == "The moon [1]."


def test_refused_output_is_repaired_and_never_streamed():
    guardrails = Guardrails(output=lambda text: SendBack("No passwords.") if "hunter2" in text else None)
    team, model = scripted(Agent("a"), "It is hunter2.", "I cannot say.", guardrails=guardrails)
    seen, run = streamed(team, "Tell me")
    assert model.requests[1].last == "Your answer was not accepted: No passwords."
    assert "hunter2" not in "".join(getattr(event, "text", "") for event in seen)
    assert seen[-1] == events.Answered("a", None, "I cannot say.")
    assert run.output == "I cannot say."


@pytest.mark.parametrize("guard", [lambda request: 1 / 0, lambda request: False])
def test_a_broken_guardrail_lets_nothing_through(mail, sent, guard):
    team, _ = scripted(Agent("a", tools=[mail]), call("mail", to="x"), guardrails=Guardrails(tool_call=guard))
    with pytest.raises(TeamError):
        team.run("Go", thread="t")
    assert sent == []
    mended, _ = scripted(Agent("a", tools=[mail]), "Sent.")
    assert (mended.resume("t").output, sent) == ("Sent.", ["x"])


def test_a_guardrail_with_the_wrong_signature_is_refused_at_once():
    with pytest.raises(SetupError, match="output guardrail"):
        Guardrails(output=lambda text, other: None)
