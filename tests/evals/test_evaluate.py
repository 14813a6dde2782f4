"""Evaluations of real teams, with scripted models."""

import asyncio
import json
import re
from decimal import Decimal

import pytest
from pydantic import BaseModel

from support.evaluated import PRICES, by_rule, desk, lookup, refund
from teamgraph import Agent, Context, InvalidInput, Memory, SetupError, Team, TeamError, approve, ask_user, tool
from teamgraph.checkpoints import SQLCheckpointer
from teamgraph.evals import Case, Judge, aevaluate, compare, evaluate, single_agent
from teamgraph.evals.checks import expectations
from teamgraph.graphs import Pipeline
from teamgraph.testing import Fault, Reply, ScriptedModel, call


def test_the_report_counts_what_the_model_was_asked(db_url, sqlite_url):
    model = ScriptedModel(by_rule)
    cases = [Case("lookup 7", "shipped"), Case("lookup 404", "shipped", id="lost")]
    report = evaluate(team := desk(sqlite_url + "-real", model), cases, repeats=2, db=db_url)
    assert (report.usage.calls, report.usage.tokens) == (model.script.calls, 1_200)
    assert (report.trials[0].trace().usage, team.threads()) == (report.trials[0].usage, [])
    assert re.sub(r"[\d.]+ s\n", "_ s\n", str(report)) == (
        "                   team\n"
        "cases x repeats    2 x 2\n"
        "success            50.0%\n"
        "95% interval       9.5% to 90.5%\n"
        "pass^2             50.0%\n"
        "tokens per task    300\n"
        "cost per task      $0.300\n"
        "latency p50        _ s\n"
        "latency p99        _ s\n"
        "errors of triage   0\n"
        "errors of clerk    2\n"
        "\n"
        "Failed: lost (2 trials)\n"
        "  expected: wanted 'shipped', and the answer was 'Order 404: Error: LookupError: no such order'"
    )


class Answer(BaseModel):
    total: int
    note: str = "fine"


@pytest.mark.parametrize(
    ("answer", "expected", "passed"),
    [
        ("It has  SHIPPED.", "has shipped", True),
        ("It is unshipped.", "shipped", False),
        ("That is $42.00.", 42, True),
        ("That is $4.50.", "4.5", True),
        ("Order A-42", "42", True),
        ("已经发货了", "发货", True),
        *((text, "42", False) for text in ("420", "42.5", "1.42", "It is -42", "42,000")),
        ("That is $1,200.50.", 1200.5, True),
        ("It is 1200", "1,200", True),
        ("Items 1,2,300", 2300, False),
        ("I can\u2019t.", "can't", True),
        ("Die Größe", "gr", False),
        ("Заказ непринят", "принят", False),
        ("a and b", [], False),
        ("a and b", ["a", "b"], True),
        ("a and b", ["a", "c"], False),
        (Answer(total=1), {"total": 1}, True),
        (Answer(total=1), {"total": True}, False),
        (Answer(total=1), Answer(total=2), False),
        (Answer(total=1), "fine", True),
        (Answer(total=1), "note", False),
        (0, 0, True),
    ],
)
def test_what_meets_an_expectation(answer, expected, passed):
    class Tried:
        case, output, transcript = Case("Hi", expected), answer, []

    assert [verdict.passed for verdict in expectations(Tried, alone=False)] == [passed]


def test_only_true_passes_a_check(sqlite_url):
    def asserts(trial):
        raise AssertionError("too slow")

    async def waits(trial):
        return trial.case.data["order"] == trial.steps[-1].args["order"]

    checks = [waits, lambda t: None, lambda t: 0.2, lambda t: "too rude", lambda t: t.output.total, asserts]
    [trial] = evaluate(desk(sqlite_url), [{"input": "lookup 7", "order": 7}], checks=checks).trials
    assert trial.why.split("\n") == [
        "check: returned None",
        "check: returned 0.2",
        "check: too rude",
        "check: AttributeError: 'str' object has no attribute 'total'",
        "asserts: too slow",
    ]


def test_golden_trajectories(sqlite_url):
    goldens = {
        "lookup": True,
        'triage: transfer_to_clerk -> clerk: lookup {"order": 7}': True,
        "... lookup ...": True,
        "triage: lookup": False,
        'transfer_to_clerk\nlookup {"order": 8}\nrefund': False,
    }
    report = evaluate(desk(sqlite_url), [Case("lookup 7", trajectory=golden) for golden in [*goldens, []]])
    assert [trial.passed for trial in report.trials] == [*goldens.values(), False]
    assert report.trials[4].why == (
        "trajectory: (- is missing, + was not expected)\n"
        "  triage: transfer_to_clerk\n"
        '- lookup {"order": 8}\n'
        "- refund\n"
        '+ clerk: lookup {"order": 7}'
    )
    assert evaluate(desk(sqlite_url), [Case("lookup 7", trajectory=report.trials[0].steps)]).success == 1


async def test_the_steps_of_parallel_workers_come_in_the_order_asked_for(sqlite_url):
    second_began = asyncio.Event()

    async def fetch(n: int) -> str:
        """Fetch."""
        second_began.set() if n == 2 else await second_began.wait()
        return f"found {n}"

    def reply(request):
        if request.last.startswith("found"):
            return call("lookup", order=int(request.last[-1]))
        if request.results:
            return "Done."
        if "fetch" in request.tools:
            return call("fetch", n=int(request.last))
        return [call("delegate_to_worker", task=task) for task in "12"]

    boss = Agent("boss", workers=[Agent("worker", "Work.", tools=[fetch, lookup])])
    golden = [f'delegate_to_worker, fetch {{"n": {n}}}, lookup {{"order": {n}}}' for n in (1, 2)]
    (await aevaluate(Team(boss, model=ScriptedModel(reply), db=sqlite_url), [Case("Go", trajectory=golden)])).require()


def test_nothing_is_approved_by_default_and_nothing_is_left_to_approve(sqlite_url):
    paid, team = [], desk(sqlite_url)
    cases = [Case("refund 7", "refunded"), Case("refund 8", status="waiting", trajectory='refund {"order": 8}')]
    report = evaluate(team, cases, deps=lambda case: paid)
    assert report.trials[0].why.startswith("status: waiting, not done: approval of refund. Answer it with on_pending=")
    assert (report.trials[1].passed, paid, report.trials[0].db.pending()) == (True, [], [])


def test_each_trial_has_its_own_deps(sqlite_url):
    options = {"deps": lambda case: [], "on_pending": lambda item: approve(), "repeats": 2}
    evaluate(desk(sqlite_url), ["refund 7"], checks=[lambda trial: trial.deps == [7]], **options).require()


def test_approving_everything_does_not_repeat_a_lost_call(sqlite_url):
    def pay() -> str:
        """Pay."""
        raise ConnectionResetError

    team = Team(Agent("clerk", tools=[pay]), model=ScriptedModel(call("pay")), db=sqlite_url)
    [trial] = evaluate(team, [Case("Pay", "paid")], on_pending=lambda item: approve()).trials
    assert "unknown_outcome of pay" in trial.why


@pytest.mark.parametrize("user", [None, "ann"])
def test_a_trial_sees_no_other_trials_memories_nor_the_real_users(sqlite_url, user):
    def visit(ctx: Context) -> str:
        """Note a visit."""
        known = sorted(memory.text for memory in ctx.memory.recall())
        ctx.memory.remember("visited")
        return f"{ctx.user == 'ann'} {known}"

    model = ScriptedModel(lambda request: request.last if request.results else call("visit"))
    team = Team(Agent("clerk", tools=[visit]), model=model, db=sqlite_url)
    team.memory("ann").remember("private")
    team.memory().remember("policy")
    case = Case("Hi", f"{user == 'ann'} ['policy']", user=user)
    evaluate(team, [case], repeats=2, concurrency=1).require()
    assert {memory.text for memory in team.memory("ann").recall()} == {"private", "policy"}


def test_a_judge_is_paid_for_and_fails_apart_from_the_team(sqlite_url):
    def rule(request):
        material = json.loads(request.last)
        if material["reference"]["verdict"] is None:
            return Fault(401)
        assert material["conversation"] == [{"user": "lookup 7"}, {"team": "Order 7: shipped"}]
        assert material["calls"][-1] == {"call": 'clerk: lookup {"order": 7}', "status": "ok", "result": "shipped"}
        assert "Is polite." in request.system
        ruling = call("final_answer", reason="curt", passed=material["reference"]["verdict"])
        return Reply(calls=[ruling], usage=(5, 5))

    cases = [Case("lookup 7", data={"verdict": verdict}) for verdict in (True, False, None)]
    report = evaluate(desk(sqlite_url), cases, checks=[Judge("Is polite.", model=ScriptedModel(rule))])
    assert [trial.passed for trial in report.trials] == [True, False, None]
    assert (report.success, report.cost, report.errors) == (0.5, Decimal("0.3"), {"triage": 0, "clerk": 0})
    assert "judges, in all      20 tokens, $0.0200" in str(report)
    assert (report.trials[1].why, len(report.trials[1].db.threads())) == ("judge: curt", 3)


@pytest.mark.parametrize("budget", [{"total_tokens": 800}, {"total_cost": 0.8}])
def test_the_budget_counts_judges_and_the_same_call_goes_on(sqlite_url, budget):
    ruling = Reply(calls=[call("final_answer", reason="fine", passed=True)], usage=(90, 10))
    team = desk(sqlite_url, model := ScriptedModel(by_rule))
    options = {"checks": [Judge("Is fine.", model=ScriptedModel(lambda request: ruling))], "concurrency": 1} | budget
    with pytest.raises(TeamError, match=r"reached total_\w+=[\d.]+ after 2 of 3 trials"):
        evaluate(team, ["lookup 7"], repeats=3, **options)
    assert (evaluate(team, ["lookup 7"], repeats=3, **options).success, model.script.calls) == (1, 9)


def test_the_trials_of_an_encrypted_team_are_not_stored_in_the_clear(sqlite_url):
    with pytest.raises(SetupError, match="database is encrypted"):
        evaluate(desk(SQLCheckpointer(sqlite_url, key="k" * 32)), [Case("lookup 7", "shipped")])


def test_what_a_check_raises_to_end_a_test_comes_through(sqlite_url):
    async def check(trial):
        pytest.fail("no good")

    with pytest.raises(pytest.fail.Exception, match="no good"):
        evaluate(desk(sqlite_url), ["lookup 7"], checks=[check])


def test_a_failed_run_is_a_failed_trial(sqlite_url):
    report = evaluate(desk(sqlite_url, ScriptedModel(Fault(401))), ["lookup 7"], checks=[Judge("Is polite.")])
    assert (report.success, report.errors) == (0, {"triage": 1})
    assert report.trials[0].why.startswith("status: failed, not done: the model 'scripted' failed")


async def test_simulated_users_talk_at_once_and_both_sides_remember(sqlite_url):
    together = asyncio.Barrier(3)

    async def greet() -> str:
        """Greet."""
        await together.wait()
        return "greeted"

    def clerk(request):
        if request.last == "Hello":
            return [call("greet"), call("ask_user", question="Your name?")]
        if request.results and request.results[0] == "greeted":
            return call("remember", text=f"Is called {request.last}", core=True)
        return "Noted." if request.results else re.search(r"Is called \w+", request.system)[0]

    def user(request):
        if "Your name?" in request.last:
            return re.search(r"My name is (\w+)", request.messages[1]["content"])[1]
        if "Your goal" not in request.last:
            return "[DONE]"
        return "Who am I?" if "Noted." in str(request.messages) else "Hello"

    team = Team(Agent("clerk", tools=[greet, ask_user], memory=Memory()), model=ScriptedModel(clerk), db=sqlite_url)
    cases = [
        Case("Sign up", name, persona="Shy", memories=[f"My name is {name}"], then=["Be known"], user="guest")
        for name in ("Ann", "Bo", "Cy")
    ]
    report = await aevaluate(team, cases, simulator=(simulator := ScriptedModel(user)))
    report.require()
    assert [turn.text for turn in report.trials[1].transcript] == ["Hello", "Noted.", "Who am I?", "Is called Bo"]
    assert (len(report.trials[1].threads), report.usage.calls) == (2, 12)
    assert sum(trial.simulator_usage.calls for trial in report.trials) == simulator.script.calls == 15


def test_a_simulated_user_is_bounded_and_its_failure_is_not_the_teams(sqlite_url):
    def user(request):
        return Fault(401) if "Absent" in request.last else "And?"

    team = Team(Agent("clerk"), model=ScriptedModel(lambda request: "Yes."), db=sqlite_url)
    cases = [Case("Chat", "yes", persona=persona) for persona in ("Endless", "Absent")]
    report = evaluate(team, cases, simulator=ScriptedModel(user), turns=2)
    assert [(trial.passed, len(trial.transcript)) for trial in report.trials] == [(True, 4), (None, 0)]
    assert (report.success, report.tokens) == (1, report.trials[0].usage.tokens)


def test_a_team_is_compared_with_one_agent_that_has_its_tools_and_approvals(sqlite_url):
    model = ScriptedModel(by_rule)
    cases = [Case("lookup 7", trajectory="transfer_to_clerk -> clerk: lookup"), Case("refund 7", status="waiting")]
    both = compare(desk(sqlite_url, model), cases)
    assert [(report.name, report.success, report.tokens) for report in both.reports] == [
        ("single agent", 1, 150),
        ("team", 1, 250),
    ]
    alone = next(request for request in model.requests if "You work alone" in request.system)
    assert alone.tools == ["lookup", "refund"]
    assert "## triage\nRoute the customer.\n\n## clerk\nLook after orders." in alone.system
    assert both.to_pandas().groupby("team").tokens.sum().to_dict() == {"single agent": 300, "team": 500}


def test_the_single_agent_of_a_pattern(sqlite_url):
    def count(text: str) -> int:
        """Count."""
        return len(text)

    def stage(text: str) -> str:
        return text

    first = Agent("first", lambda state: f"{len(state.messages)} so far", tools=[lookup, refund], workers=[count])
    last = Agent("last", tools=[tool(count, name="lookup"), refund], output=Answer)
    model = ScriptedModel(call("final_answer", total=3))
    team = Team(Pipeline(first, stage, last), model=model, db=sqlite_url, prices=PRICES)
    assert single_agent(team).run("Go").output == Answer(total=3)
    assert model.requests[0].tools == ["first_lookup", "refund", "last_lookup", "count", "final_answer"]
    assert "## first\n1 so far" in model.requests[0].system


@pytest.mark.parametrize(
    ("case", "options", "message"),
    [
        ("Hi", {}, "Any answer would pass the case 'Hi'"),
        (Case("Hi", "x", state={"tier": 1}), {}, "The case 'Hi': .*tier"),
        (Case("Hi", "x"), {"repeats": 0}, "repeats must be a whole number"),
        (Case("Hi", "x"), {"total_cost": 0}, "total_cost must be a number above 0"),
        (Case("Hi", "x"), {"total_cost": 1, "checks": [Judge("Kind", model=ScriptedModel(model_name="new"))]}, "price"),
        (Case("Hi", "x"), {"repeat": 2}, "There is no option 'repeat'"),
        (Case("Hi", "x"), {"deps": []}, "deps must be a function of the case"),
        (Case("Hi", "x"), {"checks": ["polite"]}, "checks must be a list of Judges"),
    ],
)
def test_mistakes_are_refused_before_anything_is_spent(sqlite_url, case, options, message):
    with ScriptedModel() as model, pytest.raises((SetupError, InvalidInput), match=message):
        evaluate(desk(sqlite_url, model), [Case("lookup 7", "shipped"), case], **options)
