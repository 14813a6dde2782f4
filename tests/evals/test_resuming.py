"""No finished trial is paid for twice, and none is taken for a team or a case that has changed."""

import asyncio
import os
import signal
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from support import evaluated, processes
from teamgraph import Agent, Team
from teamgraph.checkpoints import SQLCheckpointer
from teamgraph.evals import Case, Judge, aevaluate, evaluate
from teamgraph.evals.fingerprints import fingerprint
from teamgraph.testing import Fault, Reply, ScriptedModel, call

CASES = [Case("one", "ok"), Case("two", "ok")]


def clerk(db, *replies, instructions=""):
    model = ScriptedModel(*replies, lambda request: "ok")
    return Team(Agent("clerk", instructions), model=model, db=db), model


def reused(report):
    return [trial.reused for trial in report.trials]


def test_a_killed_evaluation_goes_on_in_another_process(sqlite_url):
    with processes.child(evaluated.four_trials, sqlite_url) as process:
        assert processes.exit_code(process) == -signal.SIGKILL
    report = evaluated.four_trials(sqlite_url)
    assert SQLCheckpointer(sqlite_url).threads() == []
    assert Path("asked").read_text().split() == ["1", "2", "3", "3", "4"]
    assert (reused(report), report.success, report.usage.calls) == ([True, True, False, False], 1, 4)


@pytest.mark.parametrize("change", [None, "data", "server"])
def test_data_that_tools_changed_is_no_change_of_the_team(sqlite_url, monkeypatch, change):
    def ship() -> str:
        """Ship."""
        stock["left"] -= 1
        return "ok"

    def interrupt(trial):
        raise RuntimeError("stop")

    def tried(**options):
        model = ScriptedModel(lambda request: request.last if request.results else call("ship"))
        team = Team(Agent("clerk", tools=[ship]), model=model, db=sqlite_url)
        return evaluate(team, CASES, checks=[lambda trial: stock["left"] > 0], concurrency=1, **options)

    stock = {"left": 10}
    with pytest.raises(RuntimeError, match="stop"):
        tried(on_trial=interrupt)
    if change == "data":
        stock["left"] = 50
    if change == "server":
        monkeypatch.delenv("OPENAI_BASE_URL")
    assert reused(tried()) == [change is None, False]


def test_a_new_version_of_an_installed_package_is_a_change(monkeypatch):
    (file := Path("site-packages/shop.py").absolute()).parent.mkdir()
    file.touch()
    monkeypatch.setitem(sys.modules, "shop", SimpleNamespace(__file__=str(file)))
    exec("def price(): ...", shop := {"__name__": "shop"})
    before = fingerprint(shop["price"])
    os.utime(file, (1, 1))
    assert fingerprint(shop["price"]) != before


def test_an_evaluation_that_ended_is_run_afresh_unless_it_is_to_be_reused(sqlite_url):
    team, model = clerk(sqlite_url)
    evaluate(team, CASES)
    second = evaluate(team, CASES)
    assert (reused(second), model.script.calls) == ([False, False], 4)
    third = evaluate(team, CASES, reuse=True, checks=[lambda trial: trial.case.id == "one"])
    assert (third.success, third.usage, third.latency(50)) == (0.5, second.usage, second.latency(50))
    changed = [CASES[0], Case("two", "ok", then=["more"])]
    assert reused(evaluate(team, changed, reuse=True, repeats=2)) == [True, False, False, False]
    assert reused(evaluate(clerk(sqlite_url, instructions="Be brief.")[0], CASES[:1], reuse=True)) == [False]
    team.memory().remember("A new policy")
    assert reused(evaluate(team, CASES[:1], reuse=True)) == [False]


def test_an_interruption_keeps_finished_trials_but_not_those_of_an_outage(sqlite_url):
    def interrupt(trial):
        if trial.case.id == "two":
            raise RuntimeError("stop")

    team, model = clerk(sqlite_url, Fault(401))
    with pytest.raises(RuntimeError, match="stop"):
        evaluate(team, CASES, concurrency=1, on_trial=interrupt)
    report = evaluate(team, CASES)
    assert (reused(report), report.success, len(model.requests)) == ([False, True], 1, 3)


async def test_cancelling_leaves_nothing_running(sqlite_url):
    def hang(request):
        evaluation.cancel()
        return Reply("Never sent.", delay=600)

    team = Team(Agent("clerk"), model=ScriptedModel("ok", hang), db=sqlite_url)
    evaluation = asyncio.create_task(aevaluate(team, CASES, concurrency=1, db=sqlite_url))
    with pytest.raises(asyncio.CancelledError):
        await evaluation
    assert [thread.status for thread in team.threads()] == ["stopped", "done"]


def test_a_verdict_on_deps_is_kept_and_a_new_check_gets_new_deps(sqlite_url):
    def tried(check):
        [trial] = evaluate(clerk(sqlite_url)[0], CASES[:1], checks=[check], deps=lambda case: 7, reuse=True).trials
        return trial.passed, trial.reused

    assert [tried(lambda trial: trial.deps == 7) for _ in range(2)] == [(True, False), (True, True)]
    assert tried(lambda trial: trial.deps > 6) == (True, False)


def test_only_a_judge_that_failed_is_asked_again(sqlite_url):
    team, model = clerk(sqlite_url)
    judge = ScriptedModel(Fault(401), call("final_answer", reason="fine", passed=True))
    rates = [evaluate(team, CASES[:1], checks=[Judge("Is fine.", model=judge)], reuse=True).success for _ in range(3)]
    assert (rates, model.script.calls, len(judge.requests)) == ([None, 1, 1], 1, 2)


def test_what_is_kept_of_a_trial_goes_with_its_thread(sqlite_url):
    team, _ = clerk(sqlite_url)
    [trial] = evaluate(team, [Case("one", user="ann")], checks=[lambda trial: "private words"], db=sqlite_url).trials
    assert "private words" in str(team.shelf(trial.threads[0]).artifact("evaluation-record").content)
    assert "private words" not in str(team.store.search(()))
    team.erase_user("ann")
    assert reused(evaluate(team, [trial.case], checks=[lambda trial: True], reuse=True, db=sqlite_url)) == [False]


MODULE = '''
import functools, re
from pydantic import BaseModel, Field
from langchain_core.tools import tool as langchain_tool
from langgraph.graph import MessagesState, StateGraph
from teamgraph import *
from teamgraph.graphs import Vote

RATES, WORDS = {"vat": 19}, {"north", "south", "east"}

class Total(BaseModel):
    cents: int = Field(description="In cents")

class Till:
    def __init__(self): self.fee = 30
    @staticmethod
    def rounded(amount): return amount // 10

@functools.cache
def taxed(amount): return Till.rounded(amount * RATES["vat"])

till = Till()

@tool(approval=lambda amount: amount > 100)
def price(amount: int) -> int:
    """Work out a price."""
    return taxed(amount) + till.fee

@langchain_tool
def region(name: str) -> bool:
    """Check a region."""
    return name in WORDS

graph = StateGraph(MessagesState).add_node("echo", lambda state: {"messages": "echoed"}).set_entry_point("echo")
clerk = Agent("clerk", lambda state: "Be kind", tools=[price, region], output=Total)
vote = Vote(clerk, graph.compile(), rule="majority")
boss = Agent("boss", handoffs=[Handoff(clerk, view=views.last_turns(4))], workers=[vote])
team = Team(boss, model="gpt-5-mini", limits=Limits(calls=50), guardrails=Guardrails(input=lambda text: None))
'''
EDITS = {
    '"vat": 19': '"vat": 20', '"east"': '"west"', "In cents": "In pence", "fee = 30": "fee = 31", "// 10": "* 10",
    "> 100": "> 200", "a price": "the price", "name in": "name not in", "echoed": "said", "Be kind": "Be curt",
    "turns(4)": "turns(5)", "majority": "unanimous", "5-mini": "5-nano", "calls=50": "calls=51",
    "text: None": "text: Stop('')",
}  # fmt: skip


def test_a_fingerprint_follows_the_team_into_its_code(monkeypatch):
    def digest(source):
        exec(source, space := {"__name__": "__main__"})
        return fingerprint(space["team"])

    monkeypatch.setenv("OPENAI_API_KEY", "unused")
    assert digest(MODULE) == digest("# A comment\n" + MODULE)
    assert len({digest(MODULE), *(digest(MODULE.replace(old, new)) for old, new in EDITS.items())}) == len(EDITS) + 1
