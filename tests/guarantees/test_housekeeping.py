"""Listing, deleting, pruning, expiring and moving a team's threads keeps what unfinished work needs."""

from datetime import timedelta

import pytest
from sqlalchemy import select

from support import processes
from support.shop import World, answer_all, desk, office
from teamgraph import InvalidAnswer, UnknownThread, approve
from teamgraph.checkpoints import SQLCheckpointer


@pytest.fixture
def mixed(db_url):
    """A team with a crashed thread "t", and one named after each other status."""
    processes.crash(desk, db_url, "after lookup 1")
    team = desk(db_url, World())
    answer_all(team, team.run("Go", thread="done", user="ann"))
    team.cancel(team.run("Go", thread="stopped", user="bob").thread)
    team.run("Go", thread="waiting", user="ann")
    return team


def test_threads_are_listed_by_status_user_and_age(mixed):
    def listed(*status, **conditions):
        return [info.thread for info in mixed.threads(*status, **conditions)]

    assert listed() == listed(older_than=timedelta(0)) == ["waiting", "stopped", "done", "t"]
    assert [listed(status) for status in ("crashed", "running", "done", "stopped")] == [
        ["t"],
        [],
        ["done"],
        ["stopped"],
    ]
    assert (listed(user="ann"), listed("done", user="bob")) == (["waiting", "done"], [])
    assert (listed(older_than=timedelta(hours=1)), listed(limit=1)) == ([], ["waiting"])
    (info,) = mixed.threads("waiting")
    assert (info.user, info.reason, list(info.pending)) == ("ann", "approval of refund", mixed.get("waiting").pending)


def test_expire_keeps_paused_and_crashed_threads(mixed):
    assert mixed.checkpointer.expire(timedelta(hours=1)) == []
    assert sorted(mixed.checkpointer.expire(timedelta(0))) == ["done", "stopped"]

    assert [answer_all(mixed, mixed.resume(thread)).output for thread in ("t", "waiting")] == ["Refunded."] * 2


def test_delete_leaves_no_row_and_no_item(db_url):
    team = office(db_url, World())
    (item,) = team.run("Go", thread="t", user="ann").pending

    team.delete("t")

    with pytest.raises(UnknownThread):
        team.resume("t", {item.id: approve()})
    database = team.checkpointer.database
    for table in database.tables.threads, *database.tables.owned:
        assert database.read(lambda connection, table=table: connection.execute(select(table)).all()) == []
    team.run("Go", thread="t", user="bob")
    with pytest.raises(InvalidAnswer):
        team.resume("t", {item.id: approve()})


def finishes_without_a_repeat(team, paused):
    assert team.get("t") == paused
    run = answer_all(team, paused)
    assert (run.status, run.state.refunded, sorted(run.state.seen)) == ("done", 25, ["emailed ann", "order 1"])
    assert set(World().deeds.values()) == {1}


@pytest.mark.parametrize("make_team", [desk, office])
def test_a_pruned_run_still_resumes_also_inside_a_worker(db_url, make_team):
    team = make_team(db_url, World())
    paused = team.run("Go", thread="t")

    team.checkpointer.prune(["t"])

    assert len(team.history("t")) == 1
    finishes_without_a_repeat(make_team(db_url, World()), paused)


@pytest.mark.parametrize("direction", [1, -1], ids=["to postgres", "to sqlite"])
def test_a_paused_thread_moves_to_another_database(sqlite_url, postgres_url, direction):
    old, new = (sqlite_url, postgres_url)[::direction]
    paused = office(old, World()).run("Go", thread="t", user="ann")

    with SQLCheckpointer(old) as source, SQLCheckpointer(new, key="k" * 32) as target:
        assert target.import_threads(source) == ["t"]
        finishes_without_a_repeat(office(target, World()), paused)
