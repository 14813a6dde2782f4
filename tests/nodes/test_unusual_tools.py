"""Tools, models and servers as people really write them."""

import json
import threading
from datetime import date
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Annotated, Optional
from uuid import UUID, uuid4

import pytest
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import StructuredTool, ToolException
from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command
from pydantic import BaseModel, ConfigDict, Field, SecretStr

from support.talk import echo_results, scripted
from teamgraph import Agent, Context, Limits, SetupError, Team, TeamState, approve, tool
from teamgraph.graphs import Map
from teamgraph.testing import Endpoint, Fault, call


def outcome(tools, *calls, **options):
    return scripted(Agent("a", tools=tools), list(calls), echo_results, **options)[0].run("Go")


def test_a_graph_inside_a_tool_never_resumes_another_calls_checkpoint():
    def echo(state):
        return {"messages": [("ai", f"re {state['messages'][-1].content}")]}

    graph = StateGraph(MessagesState).add_node(echo).add_edge(START, "echo").compile()

    @tool(approval=lambda text: text == "B")
    def consult(text: str) -> str:
        return graph.invoke({"messages": [text]})["messages"][-1].content

    team, _ = scripted(
        Agent("a", tools=[consult]), [call("consult", text="A"), call("consult", text="B")], echo_results
    )
    [item] = team.run("Go", thread="t").pending
    assert team.resume("t", {item.id: approve()}).output == "re A | re B"
    assert {step.config["configurable"]["checkpoint_ns"] for step in team.checkpointer.list(None)} == {""}


def test_a_partials_bound_arguments_are_neither_shown_nor_open_to_the_model():
    def query(order: int, tenant: str) -> str:
        """Look it up."""
        return tenant

    calls = [call("query", order=1), call("query", order=1, tenant="other")]
    team, model = scripted(Agent("a", tools=[partial(query, tenant="mine")]), calls, echo_results)
    assert team.run("Go").output == "mine | Not run. Invalid arguments: tenant: Extra inputs are not permitted"
    assert "mine" not in str(model.requests[0].body)
    assert model.requests[0].body["tools"][0]["function"]["description"] == "Look it up."


def test_methods_are_tools():
    class Till:
        def __init__(self, name):
            self.name = name

        @tool(idempotent=True)
        def count(self, coins: int) -> str:
            return f"{self.name} {coins}"

    assert outcome([Till("north").count], call("count", coins=2)).output == "north 2"


class Node(BaseModel):
    amount: float = 0
    children: list["Node"] = []


def test_nan_at_any_depth_never_reaches_a_rule():
    @tool(approval=lambda tree: tree.children[0].amount > 100)
    def pay(tree: Optional["Node"]) -> str:
        return "paid"

    assert (
        "tree: Input should be a finite number"
        in outcome([pay], call("pay", tree={"children": [{"amount": "nan"}]})).output
    )


def test_strict_and_local_types_can_be_satisfied():
    class Stay(BaseModel):
        model_config = ConfigDict(strict=True)
        day: date

    def book(stay: "Stay") -> int:
        return stay.day.year

    assert outcome([book], call("book", stay={"day": "2027-01-02"})).output == "2027"


def test_a_rule_that_could_never_see_its_argument_is_refused():
    def pay(amount: int): ...

    with pytest.raises(SetupError, match="asks for 'amt'"):
        tool(pay, approval=lambda amt=0: amt > 100)


def test_the_same_call_is_known_however_it_is_spelled():
    @tool(approval=True)
    def pay(order: int, why: str = "x") -> str:
        return "paid"

    team, _ = scripted(Agent("a", tools=[pay]), call("pay", order=1), call("pay", order="1", why="x"))
    run = team.resume("t", {team.run("Go", thread="t").pending[0].id: approve()})
    assert run.pending[0].note == "The same call already succeeded on this thread."


def test_a_tool_cannot_change_the_log_through_its_arguments_or_route_by_command():
    def grow(items: dict):
        items["k"].append(9)
        return Command(goto="elsewhere")

    run = outcome([grow], call("grow", items={"k": [1]}))
    assert run.messages[1].tool_calls[0]["args"] == {"items": {"k": [1]}}
    assert "cannot return a Command" in run.output


def test_a_tools_own_error_handling_hides_no_lost_outcome():
    def wire() -> str:
        raise ToolException("try again") from TimeoutError()

    handled = StructuredTool.from_function(wire, description="Wire.", handle_tool_error=True)
    assert [item.kind for item in outcome([handled], call("wire")).pending] == ["unknown_outcome"]


def test_a_reducer_that_works_in_place_at_any_depth_applies_once():
    def merge(current, update):
        for key, items in update.items():
            current.setdefault(key, []).extend(items)
        return current

    class Index(TeamState):
        index: Annotated[dict[str, list[int]], merge] = {"k": []}  # noqa: RUF012

    def add(ctx: Context):
        ctx.update(index={"k": [1]})

    assert outcome([add], call("add"), state=Index).state.index == {"k": [1]}


def test_the_state_cannot_hold_a_secret():
    class Login(BaseModel):
        token: SecretStr

    class Session(TeamState):
        logins: list[Login] = []  # noqa: RUF012

    with pytest.raises(SetupError, match="'logins' cannot hold a secret"):
        scripted(Agent("a"), state=Session)


def test_typed_output_is_the_same_on_every_read_and_may_be_recursive():
    class Ticket(Node):
        id: UUID = Field(default_factory=uuid4)

    team, _ = scripted(Agent("a", output=Ticket), call("final_answer", amount=1))
    assert team.run("Go", thread="t").output == team.get("t").output
    team, model = scripted(Agent("a", output=Node), call("final_answer", children=[{}]))
    assert team.run("Go").output == Node(children=[Node()])
    assert list(model.requests[0].body["tools"][0]["function"]["parameters"]["properties"]) == ["amount", "children"]


def test_bound_models_and_fallbacks_are_unwrapped():
    with Endpoint(Fault(401)) as first, Endpoint("Here.") as second:
        bound = second.model().bind(temperature=0.3, max_tokens=77).with_config(tags=["x"]).with_retry()
        assert Team(Agent("a"), model=first.model().with_fallbacks([bound])).run("Go").output == "Here."
    assert (second.requests[0].body["temperature"], second.requests[0].body["max_completion_tokens"]) == (0.3, 77)


def test_sync_only_models_are_not_held_to_a_small_pool():
    meeting = threading.Barrier(30, timeout=60)

    class Plain(BaseChatModel):
        @property
        def _llm_type(self):
            return "plain"

        def _generate(self, messages, stop=None, run_manager=None, **_):
            meeting.wait()
            return ChatResult(generations=[ChatGeneration(message=AIMessage("Met."))])

    results = Team(Map(Agent("a")), model=Plain()).run([str(n) for n in range(30)]).output
    assert {result.output for result in results} == {"Met."}


@pytest.fixture
def serving():
    """A server that sends exactly the given bodies: a list is a stream of chunks."""
    bodies = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            is_stream = isinstance(body := bodies.pop(0), list)
            text = "".join(f"data: {json.dumps(chunk)}\n\n" for chunk in body) if is_stream else json.dumps(body)
            self.send_response(200)
            self.send_header("Content-Type", "text/event-stream" if is_stream else "application/json")
            self.end_headers()
            self.wfile.write(text.encode())

        def log_message(self, *_):
            pass

    def team(agent, *given):
        bodies.extend(given)
        model = ChatOpenAI(model="odd", base_url=f"http://127.0.0.1:{server.server_port}/v1", api_key="unused")
        return Team(agent, model=model, limits=Limits(retries=1))

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield team
        server.shutdown()
    assert bodies == []


def whole(finish="stop", **message):
    return {"choices": [{"message": message, "finish_reason": finish}]}


def chunk(finish=None, usage=None, **delta):
    counted = usage and {"prompt_tokens": usage[0], "completion_tokens": usage[1], "total_tokens": sum(usage)}
    return {"choices": [{"delta": {"role": "assistant"} | delta, "finish_reason": finish}], "usage": counted}


@pytest.mark.parametrize(
    "broken",
    [
        {"choices": []},
        {"choices": [{"message": None}]},
        {"error": {"code": 503}},
        whole("error", content="half an ans"),
        whole(tool_calls=[{"id": 7}]),
    ],
)
def test_a_broken_body_is_never_the_answer(serving, broken):
    assert serving(Agent("a"), broken, whole(content="Whole.")).run("Go").output == "Whole."


def test_a_stream_with_no_indexes_and_running_totals(serving):
    def pay(amount: int = 0) -> int:
        return amount

    asking = [
        chunk(tool_calls=[{"id": "1", "function": {"name": "pay", "arguments": ""}}], usage=(20, 1)),
        chunk("tool_calls", tool_calls=[{"function": {"arguments": '{"amount": 7}'}}], usage=(20, 5)),
    ]
    team = serving(Agent("a", tools=[pay]), asking, [chunk("stop", content="Paid.", usage=(30, 2))])
    with team.stream("Go") as events:
        assert (events.run.messages[2].content, events.run.usage.tokens) == ("7", 57)
