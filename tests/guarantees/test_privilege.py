"""Guarantee 9, and what is never stored or stored only encrypted."""

import pytest
from sqlalchemy import MetaData

from support.shop import Books, World, results, solo, turns
from teamgraph import Agent, Context, Team, WrongUser, approve, ask_user, respond, tool
from teamgraph.checkpoints import SQLCheckpointer
from teamgraph.testing import Endpoint, ScriptedModel, call


def everything_in(saver):
    """Every column of every table, as the database holds it."""
    tables = MetaData()
    tables.reflect(saver.database.engine)
    with saver.database.engine.connect() as connection:
        cells = [cell for table in tables.tables.values() for row in connection.execute(table.select()) for cell in row]
    return b"\n".join(cell if isinstance(cell, bytes) else str(cell).encode() for cell in cells)


@pytest.mark.parametrize("name", ["refund", "transfer_to_vault", "delegate_to_vault", "delegate_to_refunds"])
def test_an_agent_reaches_only_its_own_tools_and_peers(sqlite_url, name):
    vault = Agent("vault", "vault")
    refunds = Agent("refunds", "refunds", tools=World().tools(), handoffs=[vault], workers=[vault])
    model = ScriptedModel(turns(triage=[call(name, order=1, task="Pay"), "Sorry."]))

    run = Team(Agent("triage", "triage", handoffs=[refunds]), model=model, db=sqlite_url, state=Books).run("Go")

    assert results(run) == [f"Not run. There is no tool {name!r}. Your tools are: 'transfer_to_refunds'."]
    assert (run.agent, run.results, World().deeds) == ("triage", [], {})


def test_a_worker_does_not_inherit_its_supervisors_tools(sqlite_url):
    brain = turns(boss=[call("delegate_to_clerk", task="Go"), "Done."], clerk=[call("email", to="ann"), "I cannot."])
    boss = Agent("boss", "boss", tools=World().tools(), workers=[Agent("clerk", "clerk")])

    run = Team(boss, model=ScriptedModel(brain), db=sqlite_url, state=Books).run("Go")

    assert (results(run), World().deeds) == (["I cannot."], {})


@pytest.mark.parametrize(("first", "second"), [("ann", "bob"), ("ann", None), (None, "bob")])
def test_a_thread_belongs_to_its_first_user(db_url, first, second):
    team = solo(db_url, [], "Your balance is 5.", "Again.")
    before = team.run("Hi", thread="t", user=first, key="k")
    team.fork("t", to="fork")

    for options in {"thread": "t"}, {"thread": "t", "key": "k"}, {"thread": "t", "abandon": True}, {"thread": "fork"}:
        with pytest.raises(WrongUser) as refusal:
            team.run("Hi", user=second, **options)
        assert refusal.value.run is None

    assert team.get("t") == before


def test_a_tool_acts_for_the_threads_user_whoever_approves(db_url):
    @tool(approval=True)
    def whose(ctx: Context) -> str:
        return ctx.user

    team = solo(db_url, [whose], call("whose"), "Done.")
    run = team.run("Go", user="ann")

    assert results(team.resume(run.thread, {run.pending[0].id: approve()}, by="maria")) == ["ann"]


def test_a_team_inside_a_tool_keeps_to_its_own_thread(db_url):
    inner = solo(db_url, [], "Inner.")

    def consult() -> str:
        return inner.run("Question", thread="sync").output

    async def aconsult() -> str:
        return (await inner.arun("Question", thread="async")).output

    run = solo(db_url, [consult, aconsult], [call("consult"), call("aconsult")], "Outer.").run("Go")

    assert results(run) == [inner.get("sync").output, inner.get("async").output] == ["Inner.", "Inner."]


def test_deps_and_credentials_are_never_stored(db_url):
    @tool(approval=True)
    def charge(ctx: Context) -> int:
        return len(ctx.deps["token"])

    brain = turns(boss=[call("delegate_to_clerk", task="visible task"), "Done."], clerk=[call("charge"), "Charged."])
    boss = Agent("boss", "boss", workers=[Agent("clerk", "clerk", tools=[charge])])
    with Endpoint(brain) as endpoint:
        team, deps = Team(boss, model=endpoint.model(api_key="sk-SECRET"), db=db_url), {"token": "SECRET"}
        run = team.run("Go", deps=deps)
        team.resume(run.thread, {run.pending[0].id: approve()}, deps=deps)

    assert "6" in [request.last for request in endpoint.requests]
    assert b"visible task" in (stored := everything_in(team.checkpointer)) and b"SECRET" not in stored


@pytest.mark.parametrize("key", [None, "k" * 32], ids=["plain", "encrypted"])
def test_an_encrypted_database_holds_no_users_text_in_any_column(db_url, key):
    def note(text: str, ctx: Context[Books]) -> str:
        ctx.update(seen=["PRIVATE state"])
        raise TimeoutError("PRIVATE error")

    brain = turns(
        boss=[call("delegate_to_clerk", task="PRIVATE task"), "PRIVATE answer"],
        clerk=[[call("note", text="PRIVATE argument"), call("ask_user", question="PRIVATE question")], "PRIVATE reply"],
    )
    boss = Agent("boss", "boss", workers=[Agent("clerk", "clerk", tools=[note, ask_user])])
    team = Team(boss, model=ScriptedModel(brain), db=SQLCheckpointer(db_url, key=key), state=Books)
    names = {"thread": "PRIVATE thread", "user": "PRIVATE user", "key": "PRIVATE key"}

    run = team.run("PRIVATE input", state={"seen": ["PRIVATE seed"]}, **names)
    paused = everything_in(team.checkpointer)
    run = team.resume(run.thread, {item.id: respond("PRIVATE response") for item in run.pending}, by="PRIVATE person")
    team.fork(run.thread, to="PRIVATE fork")

    assert (run.output, team.run("PRIVATE input", **names)) == ("PRIVATE answer", run)
    assert {info.thread for info in team.threads(user="PRIVATE user")} == {"PRIVATE thread", "PRIVATE fork"}
    assert (b"PRIVATE" in paused + everything_in(team.checkpointer)) == (key is None)
