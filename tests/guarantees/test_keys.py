"""The same key twice is one run."""

import pytest

from support import processes
from support.shop import Books, World, answer_all, desk, solo
from teamgraph import TeamError
from teamgraph.testing import Fault, call


@pytest.fixture
def team(db_url):
    return solo(db_url, World().tools(), call("email", to="ann"), "First.", "Second.", state=Books)


def test_the_same_key_twice_is_one_run(team):
    first = team.run("Go", thread="t", key="k")

    assert team.run("Go", thread="t", key="k") == first
    assert (first.output, World().deeds) == ("First.", {"email ann": 1})


def test_the_key_of_an_older_run_gives_that_run(team):
    first = team.run("Go", thread="t", key="1")
    second = team.run("More", thread="t", key="2")

    assert team.run("Go", thread="t", key="1") == first
    team.checkpointer.prune(["t"])
    assert team.run("Go", thread="t", key="1").output == "First."
    assert team.get("t") == second


def test_a_key_without_a_thread_names_one_thread_for_each_user(team):
    ann = team.run("Go", key="k", user="ann")

    assert team.run("Go", key="k", user="ann") == ann
    assert team.run("Go", key="k", user="bob").thread != ann.thread
    assert World().deeds == {"email ann": 2}


def test_a_key_gives_a_waiting_run_as_it_stands(db_url):
    team = desk(db_url, World())
    waiting = team.run("Broken", thread="t", key="k")

    assert team.run("Broken", thread="t", key="k", abandon=True) == waiting


def test_a_key_recovers_a_crashed_run(db_url):
    processes.crash(desk, db_url, "after lookup 1")
    team = desk(db_url, World())
    crashed = team.get("t")

    run = answer_all(team, team.run("Order 1 is broken", thread="t", key="k"))

    assert (crashed.status, run.id, run.output) == ("crashed", crashed.id, "Refunded.")
    assert [message.text for message in run.messages if message.type == "human"] == ["Order 1 is broken"]


def test_a_key_recovers_a_failed_run(db_url):
    replies = iter([Fault(401), "Done."])
    team = solo(db_url, World().tools(), call("email", to="ann"), lambda request: next(replies), state=Books)
    with pytest.raises(TeamError) as failure:
        team.run("Go", key="k")

    run = team.run("Go", key="k")

    assert (run.id, run.output, World().deeds) == (failure.value.run.id, "Done.", {"email ann": 1})
