"""Against a real model. Opt in with TEAMGRAPH_TEST_LIVE=<base URL of an OpenAI-compatible endpoint>.

TEAMGRAPH_TEST_LIVE_MODEL and TEAMGRAPH_TEST_LIVE_KEY are for an endpoint that checks them. Run with `-s` to read along.
"""

import os

import pytest

from teamgraph import Agent, Limits, Team, events, tool

URL = os.environ.get("TEAMGRAPH_TEST_LIVE")
pytestmark = [pytest.mark.skipif(not URL, reason="TEAMGRAPH_TEST_LIVE is not set."), pytest.mark.timeout(900)]


@pytest.fixture(params=["whole", "streamed"])
def ask(request):
    from langchain_openai import ChatOpenAI

    model = ChatOpenAI(
        base_url=URL,
        model=os.environ.get("TEAMGRAPH_TEST_LIVE_MODEL", "local"),
        api_key=os.environ.get("TEAMGRAPH_TEST_LIVE_KEY", "local"),
        temperature=0,
        use_responses_api=False,
    )

    def ask(entry, text, expected_event):
        team = Team(entry, model=model, limits=Limits(calls=6, output_tokens=200))
        if request.param == "whole":
            run = team.run(text)
        else:
            with team.stream(text) as stream:
                seen = list(stream)
            run = stream.run
        print(f"\n{request.node.name}: {run.status}, {run.usage.calls} calls, {run.usage.tokens} tokens")
        for message in run.messages:
            calls = [(call["name"], call["args"]) for call in getattr(message, "tool_calls", ())]
            print(f"  {message.name or message.type}: {calls or message.text!r}")
        assert run.status == "done", run.reason
        assert run.usage.tokens > 0 and not run.usage.estimated
        if request.param == "streamed":
            assert any(isinstance(event, expected_event) for event in seen)
            assert run.output.strip() in "".join(event.text for event in seen if isinstance(event, events.Token))
        return run

    return ask


def test_handoff(ask):
    billing = Agent("billing", "You work in billing. Answer in one sentence.", description="For bills and invoices.")
    triage = Agent("triage", "Use a tool to transfer the customer to the right agent.", handoffs=[billing])
    run = ask(triage, "I have a question about my invoice.", events.HandedOff)
    assert (run.agent, list(run.usage.by_agent)) == ("billing", ["triage", "billing"])


def test_tool_call(ask):
    asked = []

    @tool(idempotent=True)
    def lookup_order(order_id: int) -> str:
        """Get the status of an order."""
        asked.append(order_id)
        return "The order is in Lisbon."

    orders = Agent("orders", "Use the lookup_order tool. Be brief.", tools=[lookup_order])
    run = ask(orders, "Where is order 321?", events.ToolFinished)
    assert asked == [321]
    assert "Lisbon" in run.output


def test_delegation(ask):
    archivist = Agent(
        "archivist", "The archive's door code is 7431. Answer in one sentence.", description="Knows codes."
    )
    lead = Agent("lead", "Use the delegate_to_archivist tool to find the answer. Be brief.", workers=[archivist])
    run = ask(lead, "Ask the archivist: what is the archive's door code?", events.TaskFinished)
    assert [(result.agent, result.status) for result in run.results] == [("archivist", "done")]
    assert "7431" in run.output
