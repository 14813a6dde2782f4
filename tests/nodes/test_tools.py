import asyncio
import threading
from datetime import date
from decimal import Decimal
from typing import Annotated, Literal

import pytest
from langchain_core.callbacks import get_usage_metadata_callback
from langchain_core.tools import BaseTool, InjectedToolCallId, ToolException
from langchain_core.tools import tool as langchain_tool
from pydantic import BaseModel, Field

from support.talk import echo_results, scripted
from teamgraph import Agent, Context, InvalidInput, Team, approve, tool
from teamgraph.testing import Endpoint, call


def results(tools, *calls, **options):
    team, model = scripted(Agent("a", tools=tools), list(calls), "Done.")
    team.run("Go", **options)
    return model.requests[1].results


def test_the_calls_of_one_reply_run_side_by_side_and_answer_in_order():
    meeting = threading.Barrier(3, timeout=30)

    def blocking(n: int) -> int:
        meeting.wait()
        return n

    async def awaiting() -> str:
        await asyncio.to_thread(meeting.wait)
        return "async"

    calls = call("blocking", n=1), call("awaiting"), call("blocking", n=2)
    assert results([blocking, awaiting], *calls) == ["1", "async", "2"]


def test_a_tool_that_raises_gives_an_error_result_and_its_siblings_finish():
    def divide(by: int) -> float:
        return 1 / by

    assert results([divide], call("divide", by=0), call("divide", by=2)) == [
        "Error: ZeroDivisionError: division by zero",
        "0.5",
    ]


class Address(BaseModel):
    city: str


def test_the_model_sees_the_signature_and_the_function_gets_typed_values():
    got = []

    def ship(
        to: Address,
        on: date,
        json: Annotated[Decimal, Field(gt=0, description="Dollars.")],
        ctx: Context,
        title: Literal["Dr", "Prof"] = "Dr",
        boxes: int = Field(default=1, le=3),
    ) -> Address:
        """Ship it."""
        got.append((to, on, json, title, boxes, ctx.agent))
        return to

    team, model = scripted(
        Agent("a", tools=[ship]), call("ship", to={"city": "Oslo"}, on="2027-01-02", json=19.99), "Ok."
    )
    team.run("Go")
    assert got == [(Address(city="Oslo"), date(2027, 1, 2), Decimal("19.99"), "Dr", 1, "a")]
    assert model.requests[1].results == ['{"city":"Oslo"}']
    function = model.requests[0].body["tools"][0]["function"]
    parameters = function["parameters"]
    assert (function["description"], parameters["required"]) == ("Ship it.", ["to", "on", "json"])
    assert list(parameters["properties"]) == ["to", "on", "json", "title", "boxes"]
    assert parameters["properties"]["json"]["description"] == "Dollars."


def test_results_that_are_not_text_become_json():
    values = [None, [], {"n": 2**70, "when": date(2027, 1, 2)}, [{"type": "file", "name": "a.txt"}]]

    def give(index: int):
        return values[index]

    assert results([give], *[call("give", index=n) for n in range(4)]) == [
        "null",
        "[]",
        '{"n":1180591620717411303424,"when":"2027-01-02"}',
        '[{"type":"file","name":"a.txt"}]',
    ]


def test_langchain_tools_work_as_they_are():
    @langchain_tool
    def double(n: int, tool_call_id: Annotated[str, InjectedToolCallId]) -> int:
        """Double a number."""
        return 2 * n

    @langchain_tool
    async def refuse(why: str) -> str:
        """Refuse."""
        raise ToolException(why)

    class Shout(BaseTool):
        name: str = "shout"
        description: str = "Shout."

        def _run(self, text: str) -> str:
            return text.upper()

    calls = call("double", n=4), call("refuse", why="closed"), call("shout", text="hi"), call("double", n="x")
    found = results([double, refuse, Shout()], *calls)
    assert found[:3] == ["8", "Error: ToolException: closed", "HI"]
    assert found[3].startswith("Not run. Invalid arguments: n:")


def test_a_langchain_tool_can_be_put_behind_approval():
    @langchain_tool
    def pay(amount: float) -> str:
        """Pay."""
        return f"paid {amount}"

    gated = tool(pay, approval=lambda amount: amount > 10)
    team, _ = scripted(Agent("a", tools=[gated]), [call("pay", amount=50), call("pay", amount="nan")], echo_results)
    [item] = team.run("Go", thread="t").pending
    output = team.resume("t", {item.id: approve()}).output
    assert output == "paid 50.0 | Not run. Invalid arguments: amount: Input should be a finite number"


def test_a_tool_gets_deps_and_the_user_and_can_still_be_called_plainly():
    @tool
    def who(ctx: "Context") -> str:
        return f"{ctx.deps['shop']} {ctx.user} {ctx.thread}"

    @tool(name="plus")
    def add(a: int, b: int) -> int:
        return a + b

    assert results([who], call("who"), deps={"shop": "north"}, user="u1", thread="t") == ["north u1 t"]
    assert (add(1, 2), add.name) == (3, "plus")


def test_forgotten_deps_are_refused_before_an_answer_is_spent():
    @tool(approval=True)
    def pay(ctx: Context) -> str:
        return ctx.deps["shop"]

    team, _ = scripted(Agent("a", tools=[pay]), call("pay"), echo_results, deps_type=dict)
    answers = {team.run("Go", thread="t", deps={}).pending[0].id: approve()}
    with pytest.raises(InvalidInput, match=r"needs deps=dict"):
        team.resume("t", answers)
    assert team.resume("t", answers, deps={"shop": "north"}).output == "north"


def test_a_tool_can_run_another_team():
    inner, _ = scripted(Agent("inner"), "From inside.", "From inside again.")

    def consult(question: str) -> str:
        return inner.run(question).output

    async def aconsult(question: str) -> str:
        return (await inner.arun(question)).output

    found = results([consult, aconsult], call("consult", question="?"), call("aconsult", question="?"))
    assert sorted(found) == ["From inside again.", "From inside."]


def test_langchain_callbacks_see_the_model_calls():
    with Endpoint("Hi.") as endpoint, get_usage_metadata_callback() as counted:
        run = Team(Agent("a"), model=endpoint.model()).run("Go")
    assert counted.usage_metadata["scripted"]["total_tokens"] == run.usage.tokens
