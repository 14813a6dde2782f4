"""A stored database of every format opens whole, and its paused threads go on."""

import shutil

import pytest
from langgraph.types import Command

from support import stored
from teamgraph import approve
from teamgraph.checkpoints import SQLCheckpointer
from teamgraph.checkpoints.migrations import FORMAT

CONFIG = {"configurable": {"thread_id": "graph"}}


@pytest.mark.parametrize("moved", [False, True], ids=["in place", "moved to PostgreSQL"])
@pytest.mark.parametrize("kind", stored.KEYS)
@pytest.mark.parametrize("version", range(1, FORMAT + 1))
def test_a_stored_database_opens_whole(request, version, kind, moved):
    shutil.copy(stored.FOLDER / f"{version}-{kind}.sqlite", "old.db")
    saver = SQLCheckpointer("sqlite:///old.db", key=stored.KEYS[kind])
    if moved:
        saver, old = SQLCheckpointer(request.getfixturevalue("postgres_url")), saver
        assert sorted(saver.import_threads(old)) == ["graph", "team"]
    assert len(list(saver.list(None))) == 15

    graph = stored.graph(saver)
    assert repr(graph.get_state(CONFIG).values["odd"]) == repr(stored.ODD)
    answered = graph.invoke(Command(resume="yes"), CONFIG)
    assert [message.content for message in answered["messages"]] == ["Hi", "Hello. " * 30, "You said yes."]

    team = stored.team(saver)
    run = team.run("Settle my bill", thread="team", user="u1", key="k1")
    assert (run.status, run.usage.calls, [item.args for item in run.pending]) == ("waiting", 5, [{"amount": 50}])
    run = team.resume("team", {run.pending[0].id: approve()})
    assert (run.output, run.usage.calls, [payment.amount for payment in run.state.payments]) == ("Settled.", 7, [5, 50])
    assert [result.output for result in run.results] == ["Paid.", "PAY", "Paid."]
    shelf = team.shelf("team")
    assert (shelf.plan(), shelf.artifact("receipt@1").content) == ("Settle up.", "paid 5")
    assert [memory.text for memory in team.memory("u1").recall("card")] == ["Pays by card"]
