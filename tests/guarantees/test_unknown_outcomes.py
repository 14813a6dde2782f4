"""Guarantee 3: a call whose outcome is lost waits for a person."""

import asyncio
import socket
import struct
import sys
import urllib.error
import urllib.request
from contextlib import suppress
from threading import Event, Thread

import httpx
import openai
import pytest
import requests

from support import postgres
from support.processes import PATIENCE, until
from support.shop import Books, results, solo, turns
from teamgraph import (
    Agent,
    Context,
    Guardrails,
    InvalidAnswer,
    Limits,
    Team,
    ThreadUnfinished,
    approve,
    reject,
    respond,
    retry,
    tool,
)
from teamgraph.testing import Fault, ScriptedModel, call


def paying(db, pay, **options):
    return solo(db, [pay], call("pay"), "Done.", "Again.", state=Books, **options)


def kinds(run):
    return [item.kind for item in run.pending]


@pytest.fixture
def gate():
    yield (gate := Event())
    gate.set()


@pytest.fixture
def slow_pay(gate):
    @tool(timeout=0.05)
    def pay(ctx: Context[Books]) -> str:
        gate.wait(PATIENCE)
        ctx.update(refunded=25)
        return "paid late"

    return pay


@pytest.fixture
def keys():
    return []


@pytest.fixture
def lost(db_url, keys):
    """A team whose first payment has timed out."""

    def pay(ctx: Context) -> str:
        keys.append(ctx.idempotency_key)
        if len(keys) == 1:
            raise TimeoutError("the bank did not answer")
        return "paid"

    team = paying(db_url, pay)
    team.run("Pay", thread="t")
    return team


def test_neither_resume_nor_approve_repeats_a_lost_call(lost, keys):
    (item,) = lost.get("t").pending
    assert (item.kind, item.tool) == ("unknown_outcome", "pay") and "the bank did not answer" in item.note

    assert lost.resume("t").pending == [item]
    with pytest.raises(InvalidAnswer, match=r"retry\(\), respond\(\), reject\(\)"):
        lost.resume("t", {item.id: approve()})
    assert lost.cancel("t").pending == [item]
    assert lost.resume("t").pending == [item]
    with pytest.raises(ThreadUnfinished):
        lost.run("Pay", thread="t")

    assert len(keys) == 1


def test_retry_runs_it_again_with_the_same_idempotency_key(lost, keys):
    run = lost.resume("t", {lost.get("t").pending[0].id: retry()})
    lost.run("Pay", thread="other")

    assert results(run) == ["paid"]
    assert keys[0] == keys[1] != keys[2]


@pytest.mark.parametrize(
    ("answer", "told"),
    [
        (respond({"paid": True}), '{"paid":true}'),
        (reject("No trace of it."), "A person found that this call did not take effect. No trace of it."),
    ],
)
def test_respond_and_reject_settle_it_without_running_it(lost, keys, answer, told):
    run = lost.resume("t", {lost.get("t").pending[0].id: answer})

    assert (run.output, results(run), len(keys)) == ("Done.", [told], 1)


def test_a_retry_that_is_lost_again_needs_a_new_answer(db_url):
    def pay() -> str:
        raise ConnectionResetError

    team = paying(db_url, pay)
    (first,) = team.run("Pay", thread="t").pending
    (second,) = team.resume("t", {first.id: retry()}).pending

    assert second.id != first.id
    with pytest.raises(InvalidAnswer, match="answered already"):
        team.resume("t", {first.id: retry()})


def test_a_late_result_after_the_run_has_paused_settles_the_item(db_url, slow_pay, gate):
    team = paying(db_url, slow_pay)
    (item,) = team.run("Pay", thread="t").pending
    assert "may still be running" in item.note

    gate.set()
    until(lambda: not team.get("t").pending)

    assert team.get("t").reason == team.threads()[0].reason == "a late result has come; resume() goes on"
    with pytest.raises(InvalidAnswer):
        team.resume("t", {item.id: retry()})
    run = team.resume("t")
    assert (run.output, results(run), run.state.refunded) == ("Done.", ["paid late"], 25)


def test_a_late_result_during_the_run_needs_no_person(db_url, slow_pay, gate):
    def watch() -> str:
        until(team.checkpointer.pending)
        gate.set()
        until(lambda: not team.checkpointer.pending())
        return "watched"

    team = solo(db_url, [slow_pay, watch], [call("pay"), call("watch")], "Done.", state=Books)
    run = team.run("Pay")

    assert (run.output, results(run)) == ("Done.", ["paid late", "watched"])


def test_a_late_result_does_not_overrule_a_person(db_url, slow_pay, gate):
    team = paying(db_url, slow_pay)
    run = team.run("Pay", thread="t")
    run = team.resume("t", {run.pending[0].id: respond("paid, says the bank")})

    gate.set()
    database = team.checkpointer.database
    ledger = database.tables.ledger
    until(lambda: database.read(lambda c: c.execute(ledger.select().where(ledger.c.kind == "late_result")).all()))

    assert team.get("t") == run


def test_an_async_tool_that_times_out_is_unknown_whatever_it_raises_then(db_url):
    @tool(timeout=0.05)
    async def pay() -> str:
        try:
            await asyncio.Event().wait()
        finally:
            raise ValueError("could not tidy up")

    assert kinds(paying(db_url, pay).run("Pay")) == ["unknown_outcome"]


@pytest.mark.parametrize("raised", [asyncio.CancelledError, ValueError])
async def test_a_call_that_is_cancelled_half_way_is_unknown(db_url, raised):
    started = asyncio.Event()

    async def pay() -> str:
        started.set()
        try:
            await asyncio.Event().wait()
        finally:
            raise raised

    team = paying(db_url, pay)
    task = asyncio.create_task(team.arun("Pay", thread="t"))
    await started.wait()
    task.cancel()
    await asyncio.wait([task])

    assert (team.get("t").status, kinds(team.get("t"))) == ("stopped", ["unknown_outcome"])


def test_a_failed_task_group_in_a_tool_is_an_ordinary_error(sqlite_url):
    async def decline():
        raise ValueError("declined")

    async def pay() -> str:
        async with asyncio.TaskGroup() as group:
            group.create_task(decline())

    assert paying(sqlite_url, pay).run("Pay").output == "Done."


def test_a_tool_that_exits_is_unknown_and_ends_nothing_else(sqlite_url):
    def pay() -> str:
        sys.exit(1)

    async def apay() -> str:
        sys.exit(1)

    for function in pay, tool(apay, name="pay"):
        assert kinds(paying(sqlite_url, function).run("Pay")) == ["unknown_outcome"]


@pytest.fixture
def bank(closed_port):
    """URLs of a server that reads a payment and then misbehaves as the path says."""
    server, held = socket.create_server(("127.0.0.1", 0)), []
    replies = {
        b"/cut": b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: 99\r\n\r\n{",
        b"/gateway": b"HTTP/1.1 504 Gateway Timeout\r\nContent-Length: 0\r\n\r\n",
        b"/declined": b"HTTP/1.1 402 Payment Required\r\nContent-Length: 0\r\n\r\n",
    }

    def serve():
        with suppress(OSError):
            while True:
                held.append(connection := server.accept()[0])
                path = (connection.recv(65_536).split() or [b"", b"/hang"])[1]
                if path == b"/reset":
                    connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                if path != b"/hang":
                    connection.sendall(replies.get(path, b""))
                    connection.close()

    (thread := Thread(target=serve, daemon=True)).start()
    port = server.getsockname()[1]
    yield lambda how: f"http://127.0.0.1:{closed_port if how == 'refused' else port}/{how}"
    server.shutdown(socket.SHUT_RDWR)
    thread.join()
    for one in server, *held:
        one.close()


def with_urllib(url, timeout):
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=timeout) as response:
            response.read()
    except urllib.error.HTTPError as error:
        error.close()
        raise


def with_requests(url, timeout):
    with requests.Session() as session:
        session.trust_env = False
        session.post(url, timeout=timeout).raise_for_status()


def with_httpx(url, timeout):
    httpx.post(url, timeout=timeout, trust_env=False, verify=False).raise_for_status()


async def with_async_httpx(url, timeout):
    async with httpx.AsyncClient(timeout=timeout, trust_env=False, verify=False) as client:
        (await client.post(url)).raise_for_status()


def with_an_sdk(url, timeout):
    http = openai.DefaultHttpxClient(trust_env=False, verify=False)
    with openai.OpenAI(api_key="unused", base_url=url, timeout=timeout, max_retries=0, http_client=http) as client:
        client.get(url, cast_to=object)


@pytest.mark.parametrize("send", [with_urllib, with_requests, with_httpx, with_async_httpx, with_an_sdk])
def test_a_timeout_or_dropped_connection_inside_a_tool_is_unknown_and_a_refusal_is_an_error(sqlite_url, bank, send):
    def pay() -> str:
        return send(bank(how), 0.1 if how == "hang" else PATIENCE)

    team, found = paying(sqlite_url, pay), {}
    for how in "hang", "drop", "reset", "cut", "gateway", "declined", "refused":
        run = team.run("Pay")
        found[how] = kinds(run)[0] if run.pending else results(run)[0].partition(":")[0]

    unknown = dict.fromkeys(["hang", "drop", "reset", "cut", "gateway"], "unknown_outcome")
    assert found == unknown | {"declined": "Error", "refused": "Error"}


@pytest.mark.parametrize("tries", [("refused", "drop"), ("drop", "refused")])
@pytest.mark.parametrize("send", [with_urllib, with_requests, with_httpx])
def test_a_refused_try_does_not_hide_a_lost_one(sqlite_url, bank, send, tries):
    def pay() -> str:
        try:
            try:
                send(bank(tries[0]), PATIENCE)
            except Exception:
                send(bank(tries[1]), PATIENCE)
        except Exception:
            raise RuntimeError("the payment failed") from None

    assert kinds(paying(sqlite_url, pay).run("Pay")) == ["unknown_outcome"]


def test_a_database_connection_that_drops_inside_a_tool_is_unknown(sqlite_url, postgres_url):
    def pay() -> str:
        with postgres.connect(postgres_url) as connection:
            connection.execute("SELECT pg_terminate_backend(pg_backend_pid())")

    assert kinds(paying(sqlite_url, pay).run("Pay")) == ["unknown_outcome"]


def supervised(db, tools, *replies, **options):
    brain = turns(boss=[call("delegate_to_clerk", task="Pay"), "Reported."], clerk=replies)
    boss = Agent("boss", "boss", workers=[Agent("clerk", "clerk", tools=tools)])
    return Team(boss, model=ScriptedModel(brain), db=db, **options)


async def test_an_unknown_outcome_outranks_a_workers_timeout(db_url):
    async def pay() -> str:
        loop.time = lambda: real_time() + 1_000  # the task's time runs out exactly here
        await asyncio.Event().wait()

    loop = asyncio.get_running_loop()
    real_time = loop.time
    limits = Limits(task_seconds=500, tool_seconds=2_000)
    team = supervised(db_url, [pay], call("pay"), "Paid.", limits=limits)

    run = await team.arun("Go", thread="t")

    assert (run.status, kinds(run), run.usage.calls) == ("waiting", ["unknown_outcome"], 2)
    assert results(await team.aresume("t", {run.pending[0].id: respond("paid")})) == ["Paid."]


def test_an_unknown_outcome_outranks_a_workers_failure(db_url):
    def pay() -> str:
        raise TimeoutError

    @tool(approval=True)
    def close(account: int) -> str:
        return "closed"

    def check(proposed):
        if proposed.args == {"account": 2}:
            raise RuntimeError("the check is down")

    reply = [call("pay"), call("close", account=1)]
    team = supervised(db_url, [pay, close], reply, guardrails=Guardrails(tool_call=check))
    unknown, approval = team.run("Go", thread="t").pending

    assert team.resume("t", {approval.id: approve({"account": 2})}).pending == [unknown]
    (told,) = results(team.resume("t", {unknown.id: respond("paid")}))
    assert told.startswith("The task failed") and told.endswith("side effects:\n- pay({}): done")


def test_a_worker_that_fails_after_an_effect_reports_it(db_url):
    def pay() -> str:
        return "paid"

    (told,) = results(supervised(db_url, [pay], call("pay"), Fault(401)).run("Go"))

    assert told.startswith("The task failed") and told.endswith("side effects:\n- pay({}): done")
