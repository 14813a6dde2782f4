"""Housekeeping that works on many rows at once takes all that it should, and no more."""

from datetime import timedelta

from sqlalchemy import select

from teamgraph import Agent, Memory, Team, ask_user
from teamgraph.checkpoints import housekeeping
from teamgraph.testing import ScriptedModel, call


def reply(request):
    return call("ask_user", question="Which?") if request.messages[-1]["content"] == "ask" else "Noted."


def rows(team, table):
    return team.checkpointer.database.read(lambda connection: connection.execute(select(table)).all())


def test_expiry_in_batches_spares_the_waiting_and_their_memories(db_url, monkeypatch):
    monkeypatch.setattr(housekeeping, "BATCH", 2)
    team = Team(Agent("aide", tools=[ask_user], memory=Memory()), model=ScriptedModel(reply), db=db_url)
    with team.checkpointer as saver:
        for thread in "a", "b", "waits", "c", "d":
            team.run("ask" if thread == "waits" else "hello", thread=thread, user="ann")
            team.memory("ann", thread=thread).remember(f"Of {thread}")
        assert sorted(saver.expire(timedelta(0))) == ["a", "b", "c", "d"]
        assert {row.thread for table in saver.database.tables.owned for row in rows(team, table)} == {"waits"}
        assert [memory.text for memory in team.memories("ann")] == ["Of waits"]


def test_a_fork_stores_nothing_that_came_after_its_step(sqlite_url):
    team = Team(Agent("aide"), model=ScriptedModel(reply), db=sqlite_url)
    with team.checkpointer as saver:
        team.run("an early word " * 20, thread="source")
        step = team.history("source")[-1]
        team.run("a later secret " * 20, thread="source")
        team.fork("source", at=step, to="fork")
        team.delete("source")
        stored = b"".join(row.data for table in saver.database.tables.owned for row in rows(team, table))
        assert b"an early word" in stored
        assert b"a later secret" not in stored
        assert [message.text for message in team.get("fork").messages] == ["an early word " * 20, "Noted."]
