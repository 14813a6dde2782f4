import subprocess
import sys
from decimal import Decimal

import pytest
from langgraph.types import interrupt

from support.talk import by_agent, echo_results, scripted, then
from teamgraph import Agent, Context, InvalidAnswer, approve, ask_user, reject, respond, tool
from teamgraph.testing import call


@pytest.fixture
def paid():
    return []


@pytest.fixture
def refund(paid):
    @tool(approval=lambda amount: amount > 100)
    def refund(order: int, amount: float) -> str:
        """Refund an order."""
        paid.append((order, amount))
        return f"refunded {amount}"

    return refund


def test_each_gated_call_has_its_own_answer_and_the_others_run_on(refund, paid):
    calls = [call("refund", order=order, amount=amount) for order, amount in enumerate([500, 20, 600, 700])]
    team, model = scripted(Agent("a", tools=[refund]), calls, "Done.")
    run = team.run("Go", thread="t")
    assert (run.status, run.output, paid) == ("waiting", None, [(1, 20)])
    first, second, third = run.pending
    assert (first.kind, first.agent, first.tool, first.args) == ("approval", "a", "refund", {"order": 0, "amount": 500})

    answers = {first.id: approve(), second.id: reject("Too much."), third.id: approve({"amount": 70})}
    assert team.resume("t", answers).status == "done"
    assert sorted(paid) == [(0, 500), (1, 20), (3, 70)]
    assert model.requests[1].results == [
        "refunded 500.0",
        "refunded 20.0",
        "A person rejected this call. Too much.",
        'The approver changed the arguments to {"order": 3, "amount": 70}. Result: refunded 70.0',
    ]


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        (None, "None does not answer the approval"),
        (True, r"Use one of: approve\(\), reject\(\)"),
        (approve, "does not answer"),
        (respond("yes"), r"respond\(\) does not answer"),
        (approve({"amount": "lots"}), "amount: Input should be a valid number"),
        (approve({"amonut": 5}), "no argument 'amonut'. It has: 'order', 'amount'"),
    ],
)
def test_a_bad_answer_is_refused_and_the_item_stays(refund, paid, answer, message):
    team, _ = scripted(Agent("a", tools=[refund]), call("refund", order=1, amount=500))
    waiting = team.run("Go", thread="t")
    with pytest.raises(InvalidAnswer, match=message):
        team.resume("t", {waiting.pending[0].id: answer})
    assert (team.get("t"), paid) == (waiting, [])


@pytest.mark.parametrize(
    "rule",
    [
        lambda amount: amount > 100,
        lambda order, amount: amount > 100,
        lambda args: args["amount"] > 100,
        lambda **args: args["amount"] > 100,
    ],
)
def test_a_rule_sees_the_arguments_as_the_tool_will(rule):
    @tool(approval=rule)
    def refund(order: int, amount: Decimal = Decimal(900)) -> str:
        return "refunded"

    calls = [call("refund", order=1, amount="5"), call("refund", order=2, amount="500"), call("refund", order=3)]
    run = scripted(Agent("a", tools=[refund]), calls)[0].run("Go")
    assert [item.args["order"] for item in run.pending] == [2, 3]


def test_nan_and_a_broken_rule_do_not_slip_past_approval(refund, paid):
    def by_limit(amount, ctx: Context):
        return amount > ctx.deps["limit"]

    other = tool(refund.function, name="other", approval=by_limit)
    calls = [call("refund", '{"order": 1, "amount": NaN}'), call("other", order=1, amount=1)]
    run = scripted(Agent("a", tools=[refund, other]), calls)[0].run("Go", deps={})
    assert [(item.tool, item.note) for item in run.pending] == [
        ("other", "The approval rule could not decide (KeyError: 'limit').")
    ]
    assert paid == []


def test_workers_at_any_depth_ask_and_wait_while_their_siblings_finish(db_url, refund, paid):
    leaf = Agent("leaf", "leaf", tools=[ask_user, refund])
    lead = Agent("lead", "lead", workers=[Agent("middle", "middle", workers=[leaf])])
    first_moves = {
        "ask": call("ask_user", question="Which?"),
        "pay": call("refund", order=1, amount=500),
        "idle": "Idle.",
    }
    script = by_agent(
        lead=then(call("delegate_to_middle", task="all"), echo_results),
        middle=then([call("delegate_to_leaf", task=task) for task in first_moves], echo_results),
        leaf=lambda request: echo_results(request) if request.results else first_moves[request.last],
    )
    run = scripted(lead, script, db=db_url)[0].run("Go", thread="t")
    question, approval = run.pending
    assert (question.kind, question.agent, question.question) == ("question", "leaf", "Which?")
    assert [result.status for result in run.results] == ["partial", "partial", "partial", "done"]

    team, model = scripted(lead, script, db=db_url)
    assert team.resume("t", {question.id: respond("The blue one")}).pending == [approval]
    assert team.resume("t", {approval.id: approve()}).output == "The blue one | refunded 500.0 | Idle."
    assert (len(model.requests), paid) == (4, [(1, 500)])


def test_a_tool_can_ask_with_langgraphs_interrupt():
    got = []

    def book() -> str:
        got.append([interrupt("When?"), interrupt({"seats": "How many?"}), interrupt("Notes?")])
        return "booked"

    team, _ = scripted(Agent("a", tools=[book]), call("book"), echo_results)
    run, asked, answers = team.run("Go", thread="t"), [], [(1, 2), {}, None]
    for answer in answers:
        asked.append(run.pending[0].question)
        run = team.resume("t", {run.pending[0].id: respond(answer)})
    assert (asked, got, run.output) == (["When?", {"seats": "How many?"}, "Notes?"], [answers], "booked")


PROGRAM = """
import sys
from teamgraph import Agent, Team, approve, tool
from teamgraph.testing import ScriptedModel, call

@tool(approval=True)
def refund(amount: int) -> str:
    print("paid", amount)
    return "refunded"

model = ScriptedModel(lambda request: "Sorted." if request.results else call("refund", amount=5))
team = Team(Agent("a", tools=[refund]), model=model)
run = team.resume("t", {team.get("t").pending[0].id: approve()}) if sys.argv[1:] else team.run("Go", thread="t")
print(run.status, run.output, run.usage.calls)
"""


def test_a_new_process_resumes():
    def launch(*args):
        done = subprocess.run(
            [sys.executable, "-W", "error", "-c", PROGRAM, *args], capture_output=True, text=True, check=True
        )
        return done.stdout + done.stderr

    assert launch() == "waiting None 1\n"
    assert launch("approve") == "paid 5\ndone Sorted. 2\n"
