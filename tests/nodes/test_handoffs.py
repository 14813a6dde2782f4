from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult

from support.talk import scripted, transcript
from teamgraph import Agent, Handoff, Team
from teamgraph.testing import Endpoint, call


def lookup(order: int) -> str:
    """Get an order's status."""
    return f"order {order} shipped"


def desk():
    orders = Agent("orders", "Check orders.", tools=[lookup], handoffs=["triage"])
    refunds = Agent("refunds", "Make refunds.", handoffs=["triage"])
    return Agent("triage", "Route.", handoffs=[orders, Handoff(refunds, "When money is owed.")])


def test_control_moves_to_a_specialist_and_back():
    team, model = scripted(
        desk(), call("transfer_to_orders"), call("lookup", order=7), call("transfer_to_triage"), "It shipped."
    )
    with model:
        run = team.run("Where is 7?")
    assert transcript(run) == [
        "user: Where is 7?",
        "triage: transfer_to_orders()",
        "<transfer_to_orders>: Transferred to orders.",
        "orders: lookup(order=7)",
        "<lookup>: order 7 shipped",
        "orders: transfer_to_triage()",
        "<transfer_to_triage>: Transferred to triage.",
        "triage: It shipped.",
    ]
    assert (run.status, run.output, run.agent) == ("done", "It shipped.", "triage")
    assert [(request.system, request.tools) for request in model.requests[:2]] == [
        ("Route.", ["transfer_to_orders", "transfer_to_refunds"]),
        ("Check orders.", ["lookup", "transfer_to_triage"]),
    ]
    assert [tool["function"]["description"] for tool in model.requests[0].body["tools"]] == [
        "Hand the conversation to orders. Check orders.",
        "Hand the conversation to refunds. When money is owed.",
    ]


def test_the_active_agent_takes_the_next_message_in_a_new_team(db_url):
    first, _ = scripted(desk(), call("transfer_to_orders"), "Which order?", db=db_url)
    assert first.run("Hello", thread="t").agent == "orders"
    second, model = scripted(desk(), "Noted.", db=db_url)
    run = second.run("Seven", thread="t")
    assert model.requests[0].system == "Check orders."
    assert transcript(run)[-3:] == ["orders: Which order?", "user: Seven", "orders: Noted."]
    assert run.usage.calls == 1


def test_a_new_message_goes_to_the_entry_when_the_active_agent_has_left():
    scripted(desk(), call("transfer_to_orders"), "Which order?")[0].run("Hello", thread="t")
    smaller, _ = scripted(Agent("front", "Front.", handoffs=[Agent("other")]), "Hi.")
    assert smaller.get("t").agent == "front"
    assert transcript(smaller.run("Seven", thread="t"))[-1] == "front: Hi."


def test_an_agent_reaches_only_its_own_peers_and_tools():
    team, model = scripted(
        desk(),
        call("lookup", order=7),
        call("transfer_to_orders"),
        [call("transfer_to_refunds"), call("transfer_to_boss")],
        "Sorry.",
    )
    run = team.run("Hello")
    assert model.requests[1].results == [
        "Not run. There is no tool 'lookup'. Your tools are: 'transfer_to_orders', 'transfer_to_refunds'."
    ]
    assert model.requests[3].results == [
        f"Not run. There is no tool 'transfer_to_{name}'. Your tools are: 'lookup', 'transfer_to_triage'."
        for name in ("refunds", "boss")
    ]
    assert run.agent == "orders"


def test_a_tool_beside_two_handoffs_runs_and_the_first_handoff_wins(send):
    entry = Agent("a", "A", tools=[lookup], handoffs=[Agent("b", "B"), Agent("c", "C")])
    with Endpoint([call("transfer_to_c"), call("lookup", order=1), call("transfer_to_b")], "Done.") as endpoint:
        run = send(Team(entry, model=endpoint.model()), "Go")
    assert (run.agent, endpoint.requests[1].system) == ("c", "C")
    assert endpoint.requests[1].results == [
        "Transferred to c.",
        "order 1 shipped",
        "Not run. Only one handoff is possible at a time, and the conversation goes to c.",
    ]


class Thinker(BaseChatModel):
    """Scripted, with the content blocks of a provider that keeps its reasoning in the history."""

    model_name: str
    replies: list
    seen: list

    @property
    def _llm_type(self):
        return "thinker"

    def bind_tools(self, tools, **_):
        return self

    def _generate(self, messages, stop=None, run_manager=None, **_):
        self.seen.append(messages)
        return ChatResult(generations=[ChatGeneration(message=self.replies.pop(0))])


def thought(tool, args):
    return AIMessage(
        [
            {"type": "reasoning", "id": "rs_1", "encrypted_content": "private"},
            {"type": "text", "text": "One moment.", "id": "msg_1"},
            {"type": "function_call", "id": "fc_1", "call_id": "theirs", "name": tool},
        ],
        tool_calls=[{"name": tool, "args": args, "id": "theirs"}],
        additional_kwargs={"signatures": {"theirs": "private"}},
        id="resp_1",
    )


def test_reasoning_stays_with_the_agent_and_model_that_made_it():
    replies = [thought("lookup", {"order": 1}), thought("transfer_to_b", {}), AIMessage("Done.")]
    model = Thinker(model_name="one", replies=replies, seen=[])
    Team(Agent("a", tools=[lookup], handoffs=[Agent("b")]), model=model).run("Go", thread="t")
    own = model.seen[1][1]
    ours = own.tool_calls[0]["id"]
    assert own.content[0]["encrypted_content"] == "private"
    assert (own.content[2]["call_id"], own.additional_kwargs) == (ours, {"signatures": {ours: "private"}})

    other = Thinker(model_name="two", replies=[AIMessage("Yes.")], seen=[])
    Team(Agent("a", tools=[lookup]), model=other).run("Again", thread="t")
    for prompt in model.seen[2], other.seen[0]:
        assert prompt[1].content == "One moment."
        assert not any(word in repr(prompt) for word in ("private", "rs_1", "msg_1", "fc_1", "resp_1"))
