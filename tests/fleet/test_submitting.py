"""What a caller sees of a fleet. Most tests share one worker, which serves two threads at once."""

import asyncio
import os
import sys
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

import pytest

from support.fleet import Till, fresh_database, said
from support.processes import PATIENCE, until
from teamgraph import (
    Agent,
    InvalidAnswer,
    InvalidInput,
    InvalidState,
    Limits,
    SetupError,
    Team,
    TeamError,
    UnknownThread,
    WrongUser,
    approve,
    reject,
    respond,
)
from teamgraph.fleet import UnknownSubmission, work
from teamgraph.fleet.turns import Turns
from teamgraph.runner import Runner
from teamgraph.testing import ScriptedModel


@pytest.fixture(scope="module")
def till(postgres_server, tmp_path_factory):
    with fresh_database(postgres_server) as url:
        yield Till(url, tmp_path_factory.mktemp("till"), key="k" * 32)


@pytest.fixture(scope="module")
def worker(till):
    team = till.team()
    with team.checkpointer:
        early = team.submit("hello")  # before DBOS has any tables
        assert early.status == "queued"
        with till.worker(concurrency=2, deps="the deps", target="shop:team") as process:
            assert early.result(PATIENCE).output == "till: hello"
            yield process


@pytest.fixture
def team(till, worker):
    with (team := till.team()).checkpointer:
        yield team


@pytest.fixture
def unserved(till, worker, request):
    """A team on the same database whose workers are all gone."""
    till.sql("INSERT INTO teamgraph_routes VALUES (%s, 'nobody')", request.node.name)
    with (team := replace(till, queue=request.node.name).team()).checkpointer:
        yield team


def held(till, submission):
    return till.sql("SELECT needs_answers FROM teamgraph_submissions WHERE id = %s", submission.id) == [(True,)]


def test_one_threads_messages_run_in_order_while_another_thread_goes_on(till, team):
    turns = [team.submit(text, thread="order") for text in ("wait order", "pay order-1", "pay order-2")]
    till.reached("order")
    assert team.submit("deps ?").result(PATIENCE).messages[-2].text == "the deps"
    assert [turn.status for turn in turns] == ["running", "queued", "queued"]

    till.open("order")
    assert said(turns[2].result(PATIENCE)) == ["wait order", "pay order-1", "pay order-2"]
    assert till.deeds("order") == ["pay order-1", "pay order-2"]
    first = turns[0].result()
    assert (first.output, said(first), first.usage.calls) == ("till: wait order", ["wait order"], 2)


async def test_the_async_way_and_a_handle_found_by_its_id(till, team):
    submitted = await team.asubmit("refund async", user="ann")
    with (other := till.team()).checkpointer:
        found = other.submission(submitted.id)
        assert found == submitted
        run = await found.aresult(PATIENCE)
        await other.asubmit_resume(found.thread, {run.pending[0].id: approve()}, by="bob")
        run = await found.aresult(PATIENCE)
    assert (run.status, run.user, run.decisions[0].by) == ("done", "ann", "bob")

    turns = await asyncio.gather(*(team.asubmit(f"{n}") for n in range(5)))
    assert [(await turn.aresult(PATIENCE)).output for turn in turns] == [f"till: {n}" for n in range(5)]


def test_waiting_runs_hold_no_worker_and_keep_their_messages_however_they_are_answered(till, team):
    answering = {
        "here": lambda thread, item: team.resume(thread, {item: approve()}),
        "queue": lambda thread, item: team.submit_resume(thread, {item: approve()}),
        "cancel": lambda thread, item: team.cancel(thread),
    }
    turns = {
        how: [team.submit(f"{deed} {how}-{n}", thread=how) for n, deed in enumerate(["refund", "pay", "pay"])]
        for how in answering
    }
    items = {how: turns[how][0].result(PATIENCE).pending[0].id for how in answering}  # three, on two slots
    until(lambda: all(held(till, turns[how][1]) for how in answering))
    assert till.deeds("here") == []

    for how, answer in answering.items():
        answer(how, items[how])
        late = team.submit(f"pay {how}-3", thread=how)
        assert said(late.result(PATIENCE)) == [f"refund {how}-0", *(f"pay {how}-{n}" for n in (1, 2, 3))]
        assert till.deeds(how) == [f"refund {how}-0"] * (how != "cancel") + [f"pay {how}-{n}" for n in (1, 2, 3)]
        assert turns[how][0].status == ("stopped" if how == "cancel" else "done")


def test_a_worker_resumes_a_run_that_began_outside_the_queue(till, team):
    run = team.run("refund outside", thread="outside")
    behind = team.submit("next", thread="outside")
    answers = team.submit_resume("outside", {run.pending[0].id: reject("no")})
    behind.result(PATIENCE)
    assert (answers.result().id, answers.result().output) == (run.id, "till: refund outside")
    assert till.deeds("outside") == []


async def test_a_message_waits_for_a_run_in_another_process(till, team):
    direct = asyncio.create_task(team.arun("wait direct", thread="direct"))
    await asyncio.to_thread(till.reached, "direct")
    behind = team.submit("next", thread="direct")
    until(lambda: till.sql("SELECT wake_at FROM teamgraph_submissions WHERE id = %s", behind.id)[0][0])
    till.open("direct")
    assert (await direct).status == "done"
    assert said(await behind.aresult(PATIENCE)) == ["wait direct", "next"]


def test_abandon_does_not_wait_for_answers(team):
    team.submit("refund abandoned", thread="abandoned")
    assert team.submit("next", thread="abandoned", abandon=True).result(PATIENCE).status == "done"


def test_a_failed_turn_raises_and_the_next_goes_on_with_its_message_in_the_log(team):
    failing, behind = team.submit("fail one", thread="failing"), team.submit("next", thread="failing")
    assert said(behind.result(PATIENCE)) == ["fail one", "next"]
    with pytest.raises(TeamError, match="scripted HTTP 400") as raised:
        failing.result()
    assert raised.value.run.status == failing.status == "failed"


def test_the_same_key_is_one_submission_and_tries_a_failed_one_again(till, team):
    first = team.submit("pay keyed fail keyed", key="k")
    with pytest.raises(TeamError):
        first.result(PATIENCE)
    till.open("keyed")
    assert team.submit("pay keyed fail keyed", key="k") == first
    assert first.result(PATIENCE).status == "done"
    assert team.submit("anything", key="k") == first
    assert team.run("anything", key="k").id == first.result().id
    assert till.deeds("keyed") == ["pay keyed"]


def test_cancel_stops_one_turn_and_leaves_the_others(till, team):
    running, queued, last = (team.submit(text, thread="cut") for text in ("wait cut", "pay cut-1", "pay cut-2"))
    till.reached("cut")
    queued.cancel()
    assert (queued.result().status, queued.result().reason, running.status) == ("stopped", "cancelled", "running")
    running.cancel()
    assert running.result(PATIENCE).reason == "cancelled"
    assert said(last.result(PATIENCE)) == ["wait cut", "pay cut-2"]
    last.cancel()
    assert (last.status, till.deeds("cut")) == ("done", ["pay cut-2"])
    till.open("cut")


def test_a_worker_goes_on_with_a_stopped_run_under_new_limits(till, team):
    run = team.submit("refund limited", thread="limited").result(PATIENCE)
    stopped = team.submit_resume("limited", {run.pending[0].id: approve()}, limits=Limits(calls=1)).result(PATIENCE)
    assert stopped.status == "stopped"
    assert team.submit_resume("limited", limits=Limits(calls=5)).result(PATIENCE).status == "done"


def test_bad_input_is_refused_when_it_is_submitted(till, unserved):
    item = unserved.run("refund never", thread="bad", user="ann").pending[0].id
    unserved.submit("hello", thread="bad-new", user="ann")
    unserved.submit("hello", thread="bad-anonymous")
    unserved.submit_resume("bad", {item: reject()})
    for error, match, attempt in [
        (InvalidInput, "empty", lambda: unserved.submit(" ")),
        (InvalidInput, "must be text", lambda: unserved.submit(7)),
        (InvalidInput, "thread id", lambda: unserved.submit("hello", thread="a\0b")),
        (InvalidState, "colour", lambda: unserved.submit("hello", state={"colour": 1})),
        (TeamError, "object", lambda: unserved.submit([{"type": "image", "data": object()}])),
        (WrongUser, "bob", lambda: unserved.submit("hello", thread="bad", user="bob")),
        (WrongUser, "bob", lambda: unserved.submit("hello", thread="bad-new", user="bob")),
        (WrongUser, "bob", lambda: unserved.run("hello", thread="bad-new", user="bob")),
        (WrongUser, "bob", lambda: unserved.submit("hello", thread="bad-anonymous", user="bob")),
        (UnknownThread, "nowhere", lambda: unserved.submit_resume("nowhere")),
        (InvalidAnswer, "not pending", lambda: unserved.submit_resume("bad", {"x": approve()})),
        (InvalidAnswer, "does not answer", lambda: unserved.submit_resume("bad", {item: respond(1)})),
        (InvalidAnswer, "answered already", lambda: unserved.submit_resume("bad", {item: approve()})),
        (UnknownSubmission, "'x'", lambda: unserved.submission("x")),
        (InvalidInput, "concurrency", lambda: work(unserved, concurrency=0)),
    ]:
        with pytest.raises(error, match=match):
            attempt()
    count = "SELECT count(*) FROM teamgraph_submissions WHERE queue LIKE 'test_bad_input%'"
    assert till.sql(count) == [(3,)]


def test_sqlite_and_a_missing_extra_are_named(sqlite_url, monkeypatch):
    team = Team(Agent("a"), model=ScriptedModel("Hi."), db=sqlite_url)
    with pytest.raises(SetupError, match="A fleet needs PostgreSQL"):
        team.submit("hello")
    for name in [name for name in sys.modules if name.startswith("teamgraph.fleet")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "dbos", None)
    with pytest.raises(SetupError, match=r"pip install '.*\[distributed\]'"):
        team.submit("hello")


def test_another_teams_work_is_left_alone(till, team):
    with (other := replace(till, agent="bank").team()).checkpointer:
        theirs = other.submit("hello", thread="theirs")
        assert team.submit("hello").result(PATIENCE).output == "till: hello"
        with pytest.raises(TimeoutError, match="Is a worker running for the queue 'bank-"):
            theirs.result(0)
        behind = team.submit("ours", thread="theirs")
        theirs.cancel()
        assert theirs.result().reason == "cancelled"
        assert behind.result(PATIENCE).output == "till: ours"

        turns = [whose.submit(text, thread="both") for whose, text in [(team, "wait both"), (other, "hello")]]
        till.open("both")
        until(lambda: till.sql("SELECT wake_at FROM teamgraph_submissions WHERE id = %s", turns[1].id)[0][0])
        assert [turn.status for turn in turns] == ["done", "queued"]


def test_the_worker_of_a_lookalike_team_is_refused(team):
    with pytest.raises(SetupError, match="bank:team is wired like shop:team"):
        work(team, target="bank:team")


def test_nothing_submitted_is_readable_without_the_key_or_pickled(till, unserved):
    unserved.submit("secret-text", thread="secret-thread", user="secret-user", key="secret-key")
    tables = "SELECT schemaname || '.' || tablename FROM pg_tables WHERE schemaname IN ('public', %s)"
    dump = "".join(
        row for (name,) in till.sql(tables, till.jobs_schema) for (row,) in till.sql(f"SELECT t::text FROM {name} t")
    )
    assert "secret" not in dump
    assert b"secret".hex() not in dump
    assert till.sql(f"SELECT DISTINCT serialization FROM {till.jobs_schema}.workflow_status") == [("portable_json",)]


def test_what_was_submitted_goes_with_its_thread_and_its_user(till, unserved):
    deleted, erased = unserved.submit("hello", thread="deleted"), unserved.submit("hello", user="erased")
    unserved.delete("deleted")
    unserved.erase_user("erased")
    for submission in deleted, erased:
        for attempt in submission.result, submission.cancel:
            with pytest.raises(UnknownSubmission):
                attempt()
        assert unserved.checkpointer.database.read(
            lambda connection, thread=submission.thread: not unserved.checkpointer.runs.thread_row(connection, thread)
        )


def test_a_thread_whose_first_message_is_queued_is_not_called_unknown(unserved):
    unserved.submit("hello", thread="early")
    with pytest.raises(UnknownThread, match="waits for a worker"):
        unserved.get("early")


def test_expire_spares_a_thread_with_queued_work(unserved):
    unserved.run("hello", thread="idle")
    unserved.run("hello", thread="spared")
    queued = unserved.submit("next", thread="spared")
    assert {"idle", "spared"} & set(unserved.checkpointer.expire(timedelta(0))) == {"idle"}
    assert queued.status == "queued"


async def test_a_message_that_a_worker_has_read_does_not_bring_an_erased_user_back(till, unserved, monkeypatch):
    submission, begin = unserved.submit("pay too-late", user="gone"), Runner.begin

    def erase_and_begin(*arguments):
        unserved.erase_user("gone")
        return begin(*arguments)

    monkeypatch.setattr(Runner, "begin", erase_and_begin)
    with pytest.raises(UnknownSubmission):
        await Turns(unserved._submitter.queue, "nobody", unserved._runner, None).serve(submission.id)
    assert (unserved.threads(user="gone"), till.deeds("too-late")) == ([], [])


def test_ended_jobs_and_old_submissions_are_removed(till, team):
    old, recent = team.submit("old"), team.submit("recent")
    assert old.result(PATIENCE).status == recent.result(PATIENCE).status == "done"
    till.sql("UPDATE teamgraph_submissions SET closed_at = closed_at - 8 * 86400 WHERE id = %s", old.id)
    until(lambda: not till.sql("SELECT 1 FROM teamgraph_submissions WHERE id = %s", old.id))
    for table in "workflow_status", "workflow_input", "workflow_output":
        query = f"SELECT 1 FROM {till.jobs_schema}.{table} WHERE starts_with(workflow_uuid, %s)"
        until(lambda query=query: not till.sql(query, recent.id))
    assert (recent.status, team.get(old.thread).output) == ("done", "till: old")


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_worker_has_no_connection_but_to_its_database(worker, postgres_server):
    own = {os.path.realpath(path).rpartition("/")[2] for path in Path(f"/proc/{worker.pid}/fd").iterdir()}
    tables = [Path(f"/proc/{worker.pid}/net/{kind}") for kind in ("tcp", "tcp6", "udp", "udp6")]
    sockets = [line.split() for table in tables if table.exists() for line in table.read_text().splitlines()[1:]]
    peers = {fields[2] for fields in sockets if f"socket:[{fields[9]}]" in own}
    assert peers == {f"0100007F:{postgres_server.port:04X}"}
