"""Guarantee 10: forks are separate."""

import pytest

from support import processes
from support.shop import Books, World, answer_all, desk, office, results, solo
from teamgraph import Context, InvalidAnswer, InvalidInput, Limits, ThreadUnfinished, approve, reject, respond
from teamgraph.testing import call


@pytest.fixture
def world():
    return World()


@pytest.mark.parametrize("make_team", [desk, office])
def test_a_fork_of_any_step_reaches_the_same_end_and_leaves_its_source_alone(db_url, world, make_team):
    team = make_team(db_url, world)
    source = answer_all(team, team.run("Go", thread="t"))
    steps, repeated = team.history("t"), []

    for step in steps:
        world.reset()
        fork = team.fork("t", at=step)
        assert (len(fork.messages), fork.usage.calls, fork.pending) == (step.messages, 0, [])
        fork = answer_all(team, team.resume(fork.thread))
        assert (fork.output, results(fork), fork.state.refunded) == (source.output, results(source), 25)
        repeated.append(world.deeds["refund 1"])

    assert (team.get("t"), team.history("t")) == (source, steps)
    assert repeated == sorted(repeated, reverse=True) and (repeated[0], repeated[-2]) == (1, 0)


def test_a_fork_has_new_pending_ids(db_url, world):
    team = solo(db_url, world.tools(), call("refund", order=1), "Done.", state=Books)
    source = team.run("Go", thread="t")
    team.fork("t", to="fork")
    (item,) = team.resume("fork").pending

    for thread, other in ("fork", source.pending[0]), ("t", item):
        with pytest.raises(InvalidAnswer):
            team.resume(thread, {other.id: approve()})

    assert team.resume("fork", {item.id: reject()}).status == "done"
    assert team.get("t") == source


def test_a_fork_has_a_new_budget(db_url, world):
    replies = call("lookup", order=1), call("lookup", order=2), "Done."
    team = solo(db_url, world.tools(), *replies, state=Books, limits=Limits(calls=2))
    assert team.run("Go", thread="t").status == team.resume("t").status == "stopped"

    run = team.resume(team.fork("t").thread)

    assert (run.output, run.usage.calls) == ("Done.", 1)


def test_a_fork_remembers_the_effects_before_its_step(db_url, world):
    team = solo(db_url, world.tools(), call("refund", order=1), "Done.", call("refund", order=1), state=Books)
    answer_all(team, team.run("Go", thread="t"))

    (item,) = team.run("Again", thread=team.fork("t").thread).pending

    assert item.note == "The same call already succeeded on this thread."


def test_a_call_that_a_fork_makes_again_has_its_own_idempotency_key(db_url):
    def pay(ctx: Context) -> str:
        return ctx.idempotency_key

    team = solo(db_url, [pay], call("pay"), "Done.")
    source = team.run("Go", thread="t")
    step = next(step for step in team.history("t") if step.next == ("solo.tools",))

    assert results(team.resume(team.fork("t", at=step).thread)) != results(source)


def test_forking_with_an_unsettled_effect_raises(db_url, world):
    processes.crash(office, db_url, "after refund 1")
    team = office(db_url, world)

    for step in team.history("t"):
        with pytest.raises(ThreadUnfinished, match="'refund'"):
            team.fork("t", at=step, to="fork")

    assert [info.thread for info in team.threads()] == ["t"]
    team.resume("t", {item.id: respond("refunded") for item in team.get("t").pending})
    assert team.fork("t", to="fork").output == "Settled."


def test_a_fork_needs_a_top_level_step_and_an_unused_name(db_url, world):
    team = office(db_url, world)
    team.run("Go", thread="t")
    steps = team.checkpointer.list({"configurable": {"thread_id": "t"}})
    inner = next(where for step in steps if (where := step.config["configurable"])["checkpoint_ns"])

    with pytest.raises(InvalidInput, match="no top-level step"):
        team.fork("t", at=inner["checkpoint_id"])
    with pytest.raises(InvalidInput, match="exists already"):
        team.fork("t", to="t")
