"""Worker processes that are killed, frozen and shut down."""

import os
import re
import signal
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import pytest

from support import postgres
from support.fleet import Till, command, eventually, fresh_database, said
from support.processes import PATIENCE, child, exit_code, run_script
from teamgraph import approve, respond, retry


@pytest.fixture(scope="module")
def url(postgres_server):
    with fresh_database(postgres_server) as url:
        yield url


@pytest.fixture
def till(url, tmp_path, request):
    return Till(url, tmp_path, queue=request.node.name)


@pytest.fixture
def team(till):
    with (team := till.team()).checkpointer:
        yield team


@pytest.mark.timeout(900)
def test_three_workers_take_300_threads_while_one_is_killed_and_one_frozen(till, team):
    till, turns, holding = replace(till, lease_seconds=15), {}, {}

    def submit(thread, middle="pay"):
        turns[thread] = {text: team.submit(text, thread=thread) for text in ("hello", f"{middle} {thread}", "bye")}

    def work_until(condition):
        """However slow the machine is, as long as payments are being made."""
        while not condition():
            paid = len(till.deeds())
            eventually(lambda paid=paid: time.sleep(0.1) or len(till.deeds()) > paid or condition())

    def settle():
        """As a person would, once the old workers are gone: look whether the payment was made."""
        for item in team.checkpointer.pending():
            if item.thread in turns and item.id not in settled:
                settled[item.id] = item
                made = f"pay {item.args['what']}" in till.deeds()
                team.submit_resume(item.thread, {item.id: respond("paid") if made else retry()})

    with ExitStack() as stack:
        workers = [stack.enter_context(till.worker(elsewhere=True, concurrency=20)) for _ in range(3)]
        till.ready(*workers)
        while len(holding) < 2:  # until two workers are each in the middle of a payment
            submit(thread := f"t{len(turns)}", "pay_slowly")
            if holding.setdefault(till.reached(thread), thread) != thread:
                till.open(thread)
        killed, frozen = (worker for worker in workers if worker.pid in holding)
        with ThreadPoolExecutor(20) as callers:
            submitted = callers.map(submit, [f"t{n}" for n in range(len(turns), 300)])
            work_until(lambda: len(till.deeds()) > 50)
            killed.kill()
            work_until(lambda: len(till.deeds()) > 150)
            os.kill(frozen.pid, signal.SIGSTOP)
            list(submitted)

        for thread in holding.values():
            work_until(lambda thread=thread: team.get(thread).status == "waiting")
        os.kill(frozen.pid, signal.SIGCONT)
        till.open(holding[frozen.pid])
        frozen.terminate()
        assert exit_code(frozen) == 0

        settled, last = {}, [list(own.values())[-1] for own in turns.values()]
        for turn in last:
            work_until(lambda turn=turn: turn.status == "done" or settle())

    assert {item.kind for item in settled.values()} == {"unknown_outcome"}
    assert {item.thread for item in settled.values()} >= set(holding.values())
    assert Counter(till.deeds()) == {f"pay t{n}": 1 for n in range(300)}
    for thread, own in turns.items():
        log = team.get(thread).messages
        told = [message.text for message in log if message.type != "tool" and message.text]
        assert told == [line for text in own for line in (text, f"till: {text}")]
    assert till.sql("SELECT status, count(*) FROM teamgraph_runs WHERE thread ~ '^t[0-9]' GROUP BY 1") == [
        ("done", 900)
    ]


def test_sigterm_hands_runs_over_at_a_step_and_a_kill_loses_nothing(till, team):
    with till.worker() as first:
        drained = team.submit("pay_slowly drained wait second pay end", thread="drained")
        behind = team.submit("next", thread="drained")
        till.reached("drained")
        first.terminate()
        eventually(lambda: "Handing 1 runs over" in till.log(first))
        till.open("drained")  # the call in flight ends, and is saved
        assert exit_code(first) == 0
    assert (drained.status, behind.status, team.get("drained").pending) == ("queued", "queued", [])
    assert not (till.folder / "at-second").exists()

    with till.worker() as second:  # on this host, its lock shows that it is dead
        run = team.submit("refund killed wait answered", thread="killed").result(PATIENCE)
        answers = team.submit_resume("killed", {run.pending[0].id: approve()})
        assert till.reached("second") == till.reached("answered") == second.pid
    till.open("second")
    till.open("answered")

    with till.worker():
        assert said(behind.result(PATIENCE)) == ["pay_slowly drained wait second pay end", "next"]
        assert drained.status == answers.result(PATIENCE).status == "done"
    assert sorted(till.deeds()) == ["pay drained", "pay end", "refund killed"]
    assert drained.result().usage.calls == 4


def test_work_is_kept_through_a_wrong_deployment_a_lost_cancel_and_a_database_restart(
    till, team, postgres_server, capfd
):
    with till.worker(elsewhere=True):
        kept, cancelled = (team.submit(f"wait {name} pay {name}", thread=name) for name in ("kept", "cancelled"))
        till.reached("kept"), till.reached("cancelled")
    cancelled.cancel()  # its worker is dead, but its lease has not lapsed
    till.open("kept"), till.open("cancelled")
    till.lapse()

    with replace(till, agent="renamed").worker() as wrong:
        assert cancelled.result(PATIENCE).reason == "cancelled"
        eventually(lambda: "which this team does not have" in till.log(wrong))
        wrong.terminate()
        assert exit_code(wrong) == 0
        assert "Traceback" not in till.log(wrong) + capfd.readouterr().err
    assert kept.status == "queued"

    fatal = team.submit("pay fatal")
    jobs = f"UPDATE {till.jobs_schema}.workflow_status SET recovery_attempts = 6 WHERE starts_with(workflow_uuid, %s)"
    till.sql(jobs, fatal.id)  # as after six workers had died on it

    with till.worker() as right:
        till.skip_delay(fatal), till.skip_delay(kept)
        assert f"{fatal.id} was running on several workers that died" in till.log(right)
        assert fatal.result(PATIENCE).status == "done"
        assert kept.result(PATIENCE).status == "done"
        running = team.submit("wait restart pay restart")
        till.reached("restart")
        postgres_server.restart("fast")
        till.open("restart")
        assert running.result(PATIENCE).status == team.submit("next").result(PATIENCE).status == "done"
    assert sorted(till.deeds()) == ["pay fatal", "pay kept", "pay restart"]


def test_a_process_that_froze_while_it_sent_a_batch_does_not_keep_its_threads_locked(till, team):
    team.run("hello", thread="locked")
    with replace(till, lease_seconds=1).worker(), postgres.frozen_in_a_batch(till.url, "locked"):
        assert team.submit("next", thread="locked").thread == "locked"


def test_a_deploy_that_adds_a_tool_keeps_the_queue_and_another_team_stays_apart(till):
    till = replace(till, queue=None)
    new, bank = replace(till, extra_tool="greet"), replace(till, extra_tool="lend")
    with ExitStack() as stack:
        old_team, new_team, bank_team = teams = till.team(), new.team(), bank.team()
        for team in teams:
            stack.enter_context(team.checkpointer)
        with till.worker(target="shop:team") as worker:
            till.ready(worker)
        before, after = old_team.submit("one", thread="deployed"), new_team.submit("two", thread="deployed")
        early, theirs = new_team.submit("early"), bank_team.submit("theirs")

        with new.worker(target="shop:team"):
            late = old_team.submit("three", thread="deployed")  # from a caller that is not deployed yet
            assert said(late.result(PATIENCE)) == ["one", "two", "three"]
            assert [before.status, after.status, early.result(PATIENCE).status] == ["done"] * 3
            with bank.worker(target="bank:team") as worker:
                assert theirs.result(PATIENCE).status == "done"
                assert bank_team.submit("wait bank") and till.reached("bank") == worker.pid
            left = bank_team.submit("theirs again")
            assert new_team.submit("ours").result(PATIENCE).status == "done"
            assert left.status == "queued"


def test_the_first_fleet_of_the_docs_runs(till, url, monkeypatch):
    page = (Path(__file__).parents[2] / "docs" / "deployment.md").read_text()
    shop, caller, _ = re.findall(r"^```py\n(.*?)^```", page, re.DOTALL | re.MULTILINE)
    Path("shop.py").write_text(shop + "\ndef deps(): print('made')\n")
    Path("caller.py").write_text(caller)
    monkeypatch.setenv("TEAMGRAPH_DB", url)
    with (stranded := replace(till, queue="old").team()).checkpointer:
        stranded.submit("hello")

    with child(command, "worker.log", "worker", "shop:team", "--deps", "shop:deps") as process:
        status, output, errors = run_script("caller.py")
        os.kill(process.pid, signal.SIGINT)
        assert (status, errors, exit_code(process)) == (0, "", 0)
    lines = Path("worker.log").read_text().splitlines()
    assert f"```text\n{output}```" in page
    assert "The queue 'old' has no worker. Submissions that wait for one: 1." in lines
    assert (lines[0], lines[-1]) == ("made", "Handing 0 runs over at their next step.")
