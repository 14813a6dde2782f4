"""Every pattern runs inside every other, with an approval and a crash at the innermost level."""

import pytest

from support.talk import by_agent, then
from teamgraph import Agent, Context, StorageError, Team, TeamState, approve, retry, tool
from teamgraph.checkpoints import SQLCheckpointer
from teamgraph.graphs import GroupChat, Map, Parallel, Pipeline, Refine, Router, Vote
from teamgraph.testing import ScriptedModel, call, crash_everywhere


class Books(TeamState):
    paid: int = 0


def once(_):
    return ["the item"]


WRAPPERS = {
    "pipeline": lambda inner: Pipeline(lambda text: text, inner),
    "parallel": lambda inner: Parallel(inner, lambda text: "other"),
    "map": lambda inner: Map(inner, over=once),
    "vote": lambda inner: Vote(inner, lambda text: "other"),
    "router": lambda inner: Router(rules={"never": lambda text: "other"}, default=inner),
    "refine": lambda inner: Refine(inner, lambda work: True),
    "group_chat": lambda inner: GroupChat(inner, lambda text: "DONE"),
    "supervisor": lambda inner: Agent(f"boss{getattr(inner, 'name', '') or ''}", "boss", workers=[inner]),
}
SCRIPT = by_agent(
    cashier=then(call("pay"), "the money is paid"),
    boss=lambda request: request.last if request.results else call(request.tools[0], task="Pay"),
)


def make(db, outer, inner, effect):
    @tool(approval=True)
    def pay(ctx: Context[Books]) -> str:
        effect(ctx.idempotency_key)
        ctx.update(paid=5)
        return "paid"

    member = WRAPPERS[outer](WRAPPERS[inner](Agent("cashier", "cashier", tools=[pay])))
    return Team(member, model=ScriptedModel(SCRIPT), db=db, state=Books)


@pytest.mark.parametrize("inner", WRAPPERS)
@pytest.mark.parametrize("outer", WRAPPERS)
def test_every_pattern_runs_inside_every_other(sqlite_url, monkeypatch, outer, inner):
    keys, doomed = [], SQLCheckpointer(sqlite_url)

    def lose(*_, **__):
        raise StorageError("The process has crashed.")

    def pay_and_crash(key):
        keys.append(key)
        monkeypatch.setattr(doomed.database, "write", lose)

    team = make(doomed, outer, inner, pay_and_crash)
    [approval] = team.run("Pay", thread="t").pending
    assert (approval.kind, approval.agent, keys) == ("approval", "cashier", [])
    with pytest.raises(StorageError):
        team.resume("t", {approval.id: approve()})

    team = make(sqlite_url, outer, inner, keys.append)
    assert team.get("t").status == "crashed"
    [unknown] = team.resume("t").pending
    assert (unknown.kind, len(keys)) == ("unknown_outcome", 1)
    run = team.resume("t", {unknown.id: retry()})
    assert (run.status, run.state.paid, keys[1:]) == ("done", 5, keys[:1])
    assert "the money is paid" in str(run.output)
    assert run.usage.by_agent["cashier"].calls == 2


@pytest.mark.parametrize(("outer", "inner"), [("pipeline", "vote"), ("supervisor", "refine"), ("group_chat", "map")])
def test_nested_patterns_survive_a_crash_at_any_commit(db_url, outer, inner):
    report = crash_everywhere(lambda db: make(db, outer, inner, lambda key: None), "Pay", db=db_url, sample=12)
    assert (report.run.state.paid, report.crashes) == (5, 12)
