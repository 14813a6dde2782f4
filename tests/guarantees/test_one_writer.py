"""Guarantee 4: one writer for each thread."""

import asyncio
import os
import signal
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from itertools import count
from pathlib import Path
from threading import Event, current_thread

import pytest
from sqlalchemy import event, make_url, select

from support import postgres, processes
from support.processes import child, exit_code, gated, run_gated, until
from support.shop import Books, World, answer_all, office, results, solo
from support.talk import scripted
from teamgraph import Agent, ThreadBusy, respond
from teamgraph.testing import call


def rows(team):
    database = team.checkpointer.database
    tables = database.tables.threads, *database.tables.owned
    return database.read(lambda connection: [sorted(connection.execute(select(t)).all(), key=repr) for t in tables])


def can_write(url):
    if url.startswith("postgres"):
        with postgres.connect(url) as connection:
            return bool(connection.execute("SELECT 1 FROM teamgraph_threads FOR UPDATE SKIP LOCKED").fetchone())
    with closing(sqlite3.connect(make_url(url).database, timeout=0)) as connection:
        try:
            return bool(connection.execute("BEGIN IMMEDIATE"))
        except sqlite3.OperationalError:
            return False


def test_a_second_runner_gets_thread_busy(db_url):
    team = gated(db_url, world := World(), hold=None)
    with child(run_gated, db_url, "pay") as holder:
        until(Path("held").exists)

        assert (team.get("t").status, team.get("t").pending) == ("running", [])
        for attempt in (
            lambda: team.run("Again", thread="t"),
            lambda: team.run("Again", thread="t", abandon=True),
            lambda: team.resume("t"),
            lambda: team.delete("t"),
        ):
            with pytest.raises(ThreadBusy):
                attempt()
        Path("go").touch()
        assert exit_code(holder) == 0

    assert (team.get("t").output, world.deeds["pay"]) == ("Done.", 1)


@pytest.mark.parametrize("hold", ["model", "pay"])
def test_a_frozen_holder_that_wakes_after_a_takeover_writes_nothing(db_url, hold):
    team = gated(db_url, world := World(), hold=None)
    with child(run_gated, db_url, hold, 1) as holder:
        until(Path("held").exists)
        processes.freeze(holder, lambda: can_write(db_url))
        until(lambda: team.get("t").status == "crashed")
        run = team.resume("t")
        if hold == "pay":
            run = team.resume("t", {run.pending[0].id: respond("paid")})
        before = rows(team)

        Path("go").touch()
        os.kill(holder.pid, signal.SIGCONT)
        assert exit_code(holder) == 0

    assert Path("ending").read_text() == "ThreadBusy"
    assert rows(team) == before
    assert (results(run), world.deeds) == (["paid", "sent"], {"pay": 1, "email ann": 1})


def test_a_frozen_holder_that_was_cancelled_does_not_go_on(db_url):
    team = gated(db_url, world := World(), hold=None)
    with child(run_gated, db_url, "model", 1) as holder:
        until(Path("held").exists)
        processes.freeze(holder, lambda: can_write(db_url))
        until(lambda: team.get("t").status == "crashed")
        assert team.cancel("t").status == "stopped"

        Path("go").touch()
        os.kill(holder.pid, signal.SIGCONT)
        assert exit_code(holder) == 0

    assert (team.get("t").reason, world.deeds) == ("cancelled", {})


def test_a_holder_whose_event_loop_is_blocked_keeps_its_lease(db_url):
    other = solo(db_url, [])

    def expiry():
        return rows(other)[0][0].expires_at

    async def block() -> str:
        first = expiry()
        until(lambda: expiry() > first + 1)
        return "woke"

    assert solo(db_url, [block], call("block"), "Done.", lease_seconds=1).run("Go").output == "Done."


def test_concurrent_messages_lose_no_turn(db_url):
    batches = [[f"{who}{n}" for n in range(5)] for who in "abcd"]
    barrier = processes.CONTEXT.Barrier(len(batches))
    with ExitStack() as stack:
        talkers = [stack.enter_context(child(processes.talker, db_url, batch, barrier)) for batch in batches]
        assert [exit_code(talker) for talker in talkers] == [0] * len(batches)

    log = [message.text for message in processes.echo(db_url).get("t").messages]
    assert sorted(log[::2]) == [message for batch in batches for message in batch]
    assert log[1::2] == [f"re: {message}" for message in log[::2]]


async def test_of_concurrent_tasks_each_gets_its_turn_or_thread_busy(db_url):
    team = processes.echo(db_url)

    ends = await asyncio.gather(*(team.arun(f"m{n}", thread="t") for n in range(20)), return_exceptions=True)

    taken = [f"m{n}" for n, end in enumerate(ends) if not isinstance(end, ThreadBusy)]
    assert 0 < len(taken) < 20
    assert [message.text for message in team.get("t").messages] == [t for m in taken for t in (m, f"re: {m}")]


async def test_a_caller_that_is_cancelled_again_and_again_gives_the_thread_back(db_url):
    """Web frameworks built on anyio cancel every await of a request whose client has left."""
    team = processes.echo(db_url)
    await team.arun("Hello", thread="t")
    for head_start in range(1, 40, 3):
        task = asyncio.create_task(team.arun("Left", thread="t"))
        for _ in range(head_start):
            await asyncio.sleep(0.0002 if head_start > 1 else 0)
        while task.cancel():
            await asyncio.sleep(0)

        assert (await team.arun("Back", thread="t")).output == "re: Back"


def test_a_host_without_a_temporary_folder_relies_on_the_heartbeat(db_url):
    team = gated(db_url, World(), hold=None)
    with child(processes.run_without_temp, db_url) as holder:
        until(Path("held").exists)
        holder.kill()
        holder.join()

    until(lambda: team.get("t").status == "crashed")
    assert team.resume("t").output == "Done."


def test_postgres_restarts_during_a_model_call(postgres_server):
    def restart(request):
        postgres_server.restart()
        return call("email", to="ann")

    with postgres.fresh_schema(postgres_server.url) as url:
        team = solo(url, (world := World()).tools(), restart, "Done.", state=Books)
        run = team.run("Go")
        team.checkpointer.close()

    assert (run.output, run.usage.calls, world.deeds) == ("Done.", 2, {"email ann": 1})


def test_commits_whose_acknowledgement_is_lost_repeat_nothing(postgres_url):
    team, commits = office(postgres_url, world := World()), count(1)
    team.threads()

    @event.listens_for(team.checkpointer.database.engine, "commit")
    def commit_and_hang_up(connection):
        if current_thread().name.startswith("teamgraph-writer") and next(commits) % 2:
            connection.connection.driver_connection.commit()
            connection.connection.driver_connection.close()

    run = answer_all(team, team.run("Go", thread="t"))

    assert (run.output, run.state.refunded, len(run.decisions)) == ("Settled.", 25, 1)
    assert (set(world.deeds.values()), team.get("t")) == ({1}, run)


def test_a_run_that_ends_while_it_is_being_listed_is_not_called_crashed(db_url):
    asked, go = Event(), Event()

    def hold() -> bool:
        asked.set()
        return go.wait(processes.PATIENCE)

    team, reader = solo(db_url, [hold], call("hold"), "Done."), solo(db_url, [])
    reader.threads()
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(team.run, "Go", thread="t")
        asked.wait(processes.PATIENCE)

        @event.listens_for(reader.checkpointer.database.engine, "after_cursor_execute")
        def end_the_run(connection, cursor, statement, *_):
            if statement.startswith("SELECT"):
                go.set()
                running.result()

        assert [info.status for info in reader.threads()] == ["running"]


def test_a_process_that_froze_while_it_sent_a_batch_is_cut_off(postgres_url):
    team, _ = scripted(Agent("a"), "One.", "Two.", db=postgres_url, lease_seconds=1)
    team.run("Hi", thread="t")
    with postgres.frozen_in_a_batch(postgres_url, "t"):
        assert team.run("Again", thread="t").output == "Two."
