"""cancel(), Ctrl+C and leaving a stream all end in `stopped`, with the lease released and nothing repeated."""

import asyncio
import os
import signal
from contextlib import suppress
from pathlib import Path

import pytest

from support.processes import child, exit_code, gated, run_gated, until
from support.shop import Books, World, desk, office, results, solo
from teamgraph import InvalidAnswer, InvalidInput, approve, events, respond
from teamgraph.testing import Reply, call


def finish(team, hold):
    run = team.resume("t")
    if hold == "pay":
        assert [item.kind for item in run.pending] == ["unknown_outcome"]
        run = team.resume("t", {run.pending[0].id: respond("paid")})
    return results(run)


def test_cancel_stops_a_run_in_another_process(db_url):
    team = gated(db_url, world := World(), hold=None)
    with child(run_gated, db_url, "pay") as holder:
        until(Path("held").exists)
        team.cancel("t")
        assert exit_code(holder) == 0

    assert Path("ending").read_text() == "stopped: cancelled"
    assert (finish(team, "pay"), world.deeds) == (["paid", "sent"], {"pay": 1, "email ann": 1})


@pytest.mark.parametrize("asynchronous", [False, True], ids=["sync", "asyncio.run"])
def test_ctrl_c_stops_the_run_and_is_raised(db_url, asynchronous):
    team = gated(db_url, world := World(), hold=None)
    with child(run_gated, db_url, "pay", 3_600, asynchronous) as holder:
        until(Path("held").exists)
        os.kill(holder.pid, signal.SIGINT)
        assert exit_code(holder) == 0  # although its tool still hangs

    assert Path("ending").read_text() == "KeyboardInterrupt"
    assert (team.get("t").status, team.get("t").reason) == ("stopped", "interrupted")
    assert (finish(team, "pay"), world.deeds) == (["paid", "sent"], {"pay": 1, "email ann": 1})


def test_cancel_withdraws_approvals_and_resume_asks_again(db_url):
    team = desk(db_url, world := World())
    (old,) = team.run("Broken", thread="t").pending

    run = team.cancel("t")

    assert (run.status, run.reason, run.pending) == ("stopped", "cancelled", [])
    with pytest.raises(InvalidAnswer):
        team.resume("t", {old.id: approve()})
    (new,) = team.resume("t").pending
    assert (new.args, world.deeds["refund 1"], world.deeds["email ann"]) == (old.args, 0, 1)


async def test_a_cancel_just_before_a_pause_is_not_lost(db_url):
    def cancel_first(request):
        team.cancel("t")
        return call("refund", order=1)

    team = solo(db_url, World().tools(), cancel_first, state=Books)

    run = await team.arun("Go", thread="t")

    assert (run.status, run.reason, run.pending) == ("stopped", "cancelled", [])
    assert team.get("t") == run


def test_cancel_leaves_a_finished_run_alone(db_url):
    team = solo(db_url, [], "Hello.")
    run = team.run("Hi", thread="t")

    assert team.cancel("t") == run


@pytest.fixture
def stalling(db_url):
    """A team whose model hangs the first time that it is asked after the email."""
    replies = iter([Reply("Never.", delay=3_600), "Done."])
    asked = []

    def second(request):
        asked.append(request)
        return next(replies)

    return solo(db_url, World().tools(), call("email", to="ann"), second, state=Books), asked


def test_leaving_a_stream_early_stops_the_run(stalling):
    team, asked = stalling
    with team.stream("Go", thread="t") as stream:
        assert isinstance(next(stream), events.ToolStarted)
        until(lambda: asked)

    with pytest.raises(InvalidInput, match="left before its end"):
        _ = stream.run
    assert (team.get("t").status, team.get("t").reason) == ("stopped", "interrupted")
    assert (team.resume("t").output, World().deeds) == ("Done.", {"email ann": 1})


async def test_leaving_an_async_stream_early_stops_the_run(stalling):
    team, asked = stalling
    async with team.astream("Go", thread="t") as stream:
        assert isinstance(await anext(stream), events.ToolStarted)
        await asyncio.to_thread(until, lambda: asked)

    assert (team.get("t").status, team.get("t").reason) == ("stopped", "interrupted")
    assert ((await team.aresume("t")).output, World().deeds) == ("Done.", {"email ann": 1})


@pytest.mark.parametrize("make_team", [desk, office])
async def test_a_run_that_is_interrupted_over_and_over_still_ends_and_repeats_nothing(db_url, make_team):
    """Each try gets a little longer than the one before it, so the cancels land all over the run."""
    team, run, seconds = make_team(db_url, world := World()), None, 0.001

    def answer(item):
        return approve() if item.kind == "approval" else respond("found done")

    while not (run and run.status == "done"):
        with suppress(TimeoutError, InvalidAnswer):  # a late result may settle an item first
            async with asyncio.timeout(seconds := seconds * 1.05):
                await (
                    team.aresume("t", {p.id: answer(p) for p in run.pending}) if run else team.arun("Go", thread="t")
                )
        run = team.get("t")
        assert run.status in ("stopped", "waiting", "done")

    assert run.output in ("Refunded.", "Settled.")
    settled = [decision.pending.tool for decision in run.decisions if decision.answer.action == "respond"]
    for name, deed in ("refund", "refund 1"), ("email", "email ann"):
        assert world.deeds[deed] in ((0, 1) if name in settled else (1,))
