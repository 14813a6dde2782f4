import operator
from datetime import UTC, datetime
from decimal import Decimal
from typing import Annotated, Any
from uuid import UUID, uuid4

import pytest
from pydantic import BaseModel, Field

from support.talk import by_agent, echo_results, scripted, then
from teamgraph import Agent, Context, InvalidState, SetupError, Team, TeamState
from teamgraph.testing import ScriptedModel, call


class Item(BaseModel):
    sku: str
    price: Decimal


def extend_in_place(current, update):
    current.extend(update)
    return current


class Shop(TeamState):
    visit: UUID = Field(default_factory=uuid4)
    tier: str = "basic"
    credit: Annotated[int, Field(ge=0), operator.add] = 10
    cart: Annotated[list[Item], operator.add] = []  # noqa: RUF012
    notes: Annotated[list[str], extend_in_place] = ["opened"]  # noqa: RUF012
    anything: Any = None


def put(fields: dict, ctx: Context[Shop]) -> str:
    ctx.update(fields)
    return "ok"


def updating(*updates, **options):
    calls = [call("put", fields=update) for update in updates]
    return scripted(Agent("a", tools=[put]), calls, echo_results, state=Shop, **options)[0].run("Go", thread="t")


def test_tools_update_the_state_and_instructions_read_it(db_url):
    def upgrade(ctx: Context[Shop]) -> str:
        ctx.update(tier="silver", credit=5)
        ctx.update(tier="gold", credit=ctx.state.credit, cart=[{"sku": "mug", "price": "4.50"}])
        return f"{ctx.state.tier} after {len(ctx.state.messages)} messages"

    agent = Agent("a", lambda state: f"{state.tier} {state.credit} {state.visit}", tools=[upgrade])
    team, model = scripted(agent, call("upgrade"), echo_results, "Again.", state=Shop, db=db_url)
    run = team.run("Go", thread="t")
    visit = run.state.visit
    assert (run.output, run.state.cart) == ("gold after 2 messages", [Item(sku="mug", price=Decimal("4.50"))])
    team.run("More", thread="t", state={"credit": 1, "tier": "basic"})
    assert [r.system for r in model.requests] == [f"basic 10 {visit}", f"gold 30 {visit}", f"basic 31 {visit}"]


def test_a_first_message_can_bring_state():
    team, _ = scripted(Agent("a"), "Hi.", state=Shop)
    with pytest.raises(InvalidState, match="'teir' is not a field"):
        team.run("Go", state={"teir": "gold"})
    state = team.run("Go", state={"tier": "gold", "notes": ["known"]}).state
    assert (state.tier, state.notes, state.credit) == ("gold", ["opened", "known"], 10)


def test_a_field_added_later_starts_from_its_default():
    scripted(Agent("a"), "Hi.")[0].run("Go", thread="t")
    assert updating({"notes": ["new"]}).state.notes == ["opened", "new"]


def test_a_field_outlives_a_version_of_the_team_that_lacks_it():
    updating({"tier": "gold"})
    scripted(Agent("a"), "Hi.")[0].run("Go", thread="t")
    assert updating({"notes": ["new"]}).state.tier == "gold"


@pytest.mark.parametrize(
    ("update", "message"),
    [
        ({"teir": "gold"}, "'teir' is not a field to update. The fields are: 'visit', 'tier'"),
        ({"messages": []}, "'messages' is not a field to update"),
        ({"tier": 5}, "tier: Input should be a valid string"),
        ({"credit": -11}, "credit: Input should be greater than or equal to 0"),
        ({"cart": "mug"}, "The reducer of 'cart' refused the update"),
    ],
)
def test_an_invalid_update_is_never_written(update, message):
    run = updating(update)
    assert message in run.output
    assert (run.state.tier, run.state.credit, run.state.cart) == ("basic", 10, [])


def test_parallel_writes_merge_by_reducer_or_fail_the_later_call():
    run = updating(
        {"tier": "gold", "notes": ["a"]},
        {"tier": "tin", "notes": ["b"]},
        {"notes": ["c"], "credit": -6},
        {"credit": -6},
    )
    assert (run.state.tier, run.state.notes, run.state.credit) == ("gold", ["opened", "a", "c"], 4)
    first, second, third, fourth = run.output.split(" | ")
    assert (first, third) == ("ok", "ok")
    assert "a parallel call had set 'tier', which has no reducer. It returned: ok" in second
    assert "credit: Input should be greater than or equal to 0" in fourth


def test_nested_workers_return_only_their_changes():
    def leaf(request):
        if request.results:
            return "Noted."
        return call("put", fields={"notes": [request.last]} | ({"tier": request.last} if "1" in request.last else {}))

    script = by_agent(
        lead=then([call("delegate_to_middle", task=name) for name in "ab"], "Done."),
        middle=lambda r: "Ok." if r.results else [call("delegate_to_leaf", task=f"{r.last}{n}") for n in (1, 2)],
        leaf=leaf,
    )
    lead = Agent("lead", "lead", workers=[Agent("middle", "middle", workers=[Agent("leaf", "leaf", tools=[put])])])
    team, _ = scripted(lead, script, state=Shop)
    run = team.run("Go", thread="t")
    assert (run.status, run.state.notes, run.state.tier) == ("done", ["opened", "a1", "a2"], "a1")
    assert [(r.input, r.status) for r in run.results if r.agent == "middle"] == [("a", "done"), ("b", "failed")]
    assert scripted(lead, state=Shop)[0].get("t") == run


def test_only_update_changes_the_state():
    def meddle(how: str, ctx: Context[Shop]) -> str:
        ctx.state.notes.append("sneaked in")
        ctx.state.messages.clear()
        if how == "assign":
            ctx.state.tier = "gold"
        ctx.update(credit=1)
        raise RuntimeError("after the update")

    calls = [call("meddle", how="assign"), call("meddle", how="raise")]
    run = scripted(Agent("a", tools=[meddle]), calls, echo_results, state=Shop)[0].run("Go")
    assert run.output == "Error: tier: Instance is frozen | Error: RuntimeError: after the update"
    assert (run.state.notes, run.state.credit, len(run.messages)) == (["opened"], 10, 5)


def test_values_come_back_exactly_or_are_refused_by_name(db_url):
    value = [(1, 2), 2**70, 1e20, "\0\ud800", {3}, datetime(2027, 1, 2, tzinfo=UTC), Item(sku="a", price=1)]

    def keep(storable: bool, ctx: Context[Shop]) -> str:
        ctx.update(anything=value if storable else object())
        return "ok"

    agent, calls = Agent("a", tools=[keep]), [call("keep", storable=False), call("keep", storable=True)]
    run = scripted(agent, calls, echo_results, state=Shop, db=db_url)[0].run("Go", thread="t")
    assert run.output.startswith("Error: Cannot store 'anything'")
    assert repr(scripted(agent, state=Shop, db=db_url)[0].get("t").state.anything) == repr(value)


def test_a_state_class_is_checked_when_the_team_is_built():
    class NoDefault(TeamState):
        customer: str

    class BadReducer(TeamState):
        total: Annotated[int, lambda only: only] = 0

    for state, message in (
        (dict, "subclass of TeamState"),
        (NoDefault, "none: 'customer'"),
        (BadReducer, "two arguments"),
    ):
        with pytest.raises(SetupError, match=message):
            Team(Agent("a"), model=ScriptedModel(), state=state)
