"""`RemoteAgent` against an agent made of the SDK alone, against servers that misbehave, and against a served team."""

import asyncio
import gzip
from contextlib import contextmanager
from pathlib import Path

import pytest
from a2a.server.request_handlers.response_helpers import agent_card_to_dict
from opentelemetry import trace
from starlette.applications import Starlette
from starlette.responses import JSONResponse, PlainTextResponse, RedirectResponse, Response
from starlette.routing import Route

from support import peers, shop
from support.peers import calling, said, serving
from support.processes import PATIENCE, child, exit_code, until
from support.talk import echo_results, scripted, then
from teamgraph import (
    Agent,
    Context,
    Limits,
    SetupError,
    Team,
    TeamError,
    ThreadBusy,
    approve,
    ask_user,
    reject,
    respond,
    retry,
)
from teamgraph.a2a import RemoteAgent, bearer_tokens, create_app
from teamgraph.graphs import Parallel, Pipeline
from teamgraph.testing import call

TOKEN = "a-token-0123456789"


@pytest.fixture(scope="module")
def plain_process(tmp_path_factory):
    log = tmp_path_factory.mktemp("plain") / "log.txt"
    bound, url = peers.listener()
    with bound, child(peers.run_plain_agent, bound, url, log):
        until(lambda: _answers(url))
        yield url, log


def _answers(url):
    try:
        return RemoteAgent.from_card(url)
    except SetupError:
        return None


@pytest.fixture
def url(plain_process):
    plain_process[1].write_text("")
    return plain_process[0]


@pytest.fixture
def heard(plain_process):
    return lambda: plain_process[1].read_text().splitlines()


def hold():
    return f"hold {Path('go').resolve()}"


def is_linked(team):
    """Whether the journal of thread "t" holds a remote task's id, and no message is under way."""
    runs = team.checkpointer.runs

    def read(connection):
        row = runs.thread_row(connection, "t")
        entries = runs.journal(connection, "t", row.run).values() if row else ()
        return any(e.tool == "remote_task" for e in entries) and not any(e.pending for e in entries)

    return runs.database.read(read)


def boss(remote, task, **options):
    brain = then(call(f"delegate_to_{remote.name}", task=task), echo_results)
    return scripted(Agent("boss", workers=[remote]), brain, **options)[0]


def test_it_is_an_entry_a_worker_or_a_part(url):
    remote = RemoteAgent.from_card(url)
    assert (remote.name, Team(remote)._crew.descriptions[remote.name]) == (
        "plain_agent",
        "Does as told. Holds, asks and fails.",
    )
    assert Team(remote).run("sums").output == "did sums"
    assert Team(RemoteAgent("rest", f"{url}/rest.json")).run("sums").output == "did sums"
    assert boss(remote, "sums").run("Go").output == "did sums"

    def double(quote: dict[str, int]) -> int:
        return quote["price"] * 2

    assert Team(Pipeline(remote, double)).run("data").output == 6
    run = (team := Team(remote)).run("file")
    assert run.output == "Here.\n\nIt sent the file artifact:plain_agent/.._a_b.bin@1"
    assert team.shelf(run.thread).artifact("plain_agent/.._a_b.bin").content == b"\0\1"


def test_the_turns_of_a_thread_share_a_context_that_no_other_thread_has(url, db_url):
    team = Team(RemoteAgent("plain", url), db=db_url)
    with team.checkpointer:
        first = team.run("chat", thread="t").output
        team.run("sums", thread="t")
        team.fork("t", to="f")
        assert team.run("chat", thread="t").output == first
        assert first not in (team.run("chat", thread=other).output for other in ("u", "f"))


def test_its_questions_become_pending_items(url, heard):
    run = boss(RemoteAgent("plain", url), "ask size").run("Go", thread="t")
    assert [(item.kind, item.agent, item.question) for item in run.pending] == [("question", "plain", "Which size?")]
    team = boss(RemoteAgent("plain", url), "ask size")
    assert team.resume("t").pending == run.pending
    run = team.resume("t", {run.pending[0].id: respond("ask colour")})
    assert run.pending[0].question == "Which colour?"
    assert team.resume("t", {run.pending[0].id: respond("red")}).output == "chose red"
    assert heard() == ["ask size", "ask colour", "red"]


def test_a_fork_leaves_an_open_task_to_its_source(url, heard):
    team = Team(RemoteAgent("plain", url))
    [question] = team.run("ask size", thread="t").pending
    team.fork("t", to="f")
    [item] = team.resume("f").pending
    assert item.kind == "unknown_outcome"
    [item] = team.resume("f", {item.id: retry()}).pending
    assert team.resume("f", {item.id: respond("S")}).output == "chose S"
    assert team.resume("t", {question.id: respond("L")}).output == "chose L"
    assert heard() == ["ask size", "ask size", "S", "L"]


def test_a_rejected_or_abandoned_question_cancels_the_remote_task(url, heard):
    team = boss(RemoteAgent("plain", url), "ask size")
    run = team.run("Go")
    assert "was rejected: No idea" in team.resume(run.thread, {run.pending[0].id: reject("No idea")}).output
    team = Team(RemoteAgent("plain", url))
    team.run("ask colour", thread="t")
    assert team.run("sums", thread="t", abandon=True).output == "did sums"
    assert heard() == ["ask size", "cancelled", "ask colour", "cancelled", "sums"]


def test_a_failed_task_is_a_failed_result_and_a_resume_sends_a_new_one(url, heard):
    [result] = boss(remote := RemoteAgent("plain", url), "fail").run("Go").results
    assert (result.status, result.error) == ("failed", "plain failed: its task ended as failed. No stock")
    team = Team(remote)
    for go in lambda: team.run("blank", thread="t"), lambda: team.resume("t"):
        with pytest.raises(TeamError, match="gave no answer"):
            go()
    assert heard() == ["fail", "blank", "blank"]


def test_after_a_kill_a_resume_reattaches_and_sends_nothing(url, heard):
    team = Team(RemoteAgent("plain", url))
    with child(peers.run_remote, url, Path.cwd(), hold()):
        until(lambda: is_linked(team))
    Path("go").touch()
    assert team.get("t").status == "crashed"
    assert team.resume("t").output == f"did {hold()}"
    assert heard() == [hold()]


def test_cancel_reaches_the_remote_task_of_a_run_that_has_crashed(url, heard):
    team = Team(RemoteAgent("plain", url))
    with child(peers.run_remote, url, Path.cwd(), hold()):
        until(lambda: is_linked(team))
    assert (team.cancel("t").reason, heard()) == ("cancelled", [hold(), "cancelled"])


@pytest.mark.parametrize("depth", ["entry", "worker"])
async def test_cancel_reaches_the_remote_task_which_only_a_retry_sends_again(url, heard, depth):
    team = Team(RemoteAgent("plain", url)) if depth == "entry" else boss(RemoteAgent("plain", url), hold())
    running = asyncio.create_task(team.arun(hold(), thread="t"))
    await asyncio.to_thread(until, lambda: is_linked(team))
    await asyncio.to_thread(team.cancel, "t")
    assert ((await running).reason, heard()) == ("cancelled", [hold(), "cancelled"])
    Path("go").touch()
    [item] = (await team.aresume("t")).pending
    assert (item.kind, heard()) == ("unknown_outcome", [hold(), "cancelled"])
    assert (await team.aresume("t", {item.id: retry()})).output == f"did {hold()}"


@pytest.mark.parametrize(
    ("depth", "stop"),
    [("entry", "Ctrl+C"), ("part", "Ctrl+C"), ("worker", "Ctrl+C"), ("worker", "drain"), ("part", "drain")],
)
async def test_a_run_that_breaks_off_leaves_the_remote_task_to_a_resume(url, heard, depth, stop):
    remote = RemoteAgent("plain", url)
    team = boss(remote, hold()) if depth == "worker" else Team(Pipeline(remote) if depth == "part" else remote)
    running = asyncio.create_task(team.arun(hold(), thread="t"))
    await asyncio.to_thread(until, lambda: is_linked(team))
    running.cancel() if stop == "Ctrl+C" else team._runner.drain()  # as a worker does on SIGTERM
    await asyncio.wait([running])
    assert team.get("t").status == "stopped"
    Path("go").touch()
    assert ((await team.aresume("t")).output, heard()) == (f"did {hold()}", [hold()])


def test_a_task_that_is_out_of_time_is_an_unknown_outcome_and_not_for_the_supervisor_to_order_again(url, heard):
    team = boss(RemoteAgent("plain", url), "ask size")
    [question] = team.run("Go", thread="t").pending
    [item] = team.resume("t", {question.id: respond(hold())}, limits=Limits(task_seconds=1)).pending
    assert item.kind == "unknown_outcome"
    Path("go").touch()
    run = team.resume("t", {item.id: retry()}, limits=Limits(task_seconds=PATIENCE))
    assert (run.output, heard()) == (f"chose {hold()}", ["ask size", hold()])


def test_a_message_that_was_answered_with_no_task_is_not_sent_again_after_a_crash(url, heard):
    with child(peers.die_before_journaling_the_answer, url, Path.cwd(), "chat") as process:
        assert exit_code(process) == 9
    [item] = Team(RemoteAgent("plain", url)).resume("t").pending
    assert (item.kind, heard()) == ("unknown_outcome", ["chat"])


def test_cancel_reaches_the_remote_task_of_a_run_that_waits(url, heard):
    team = boss(RemoteAgent("plain", url), "ask size")
    team.run("Go", thread="t")
    assert (team.cancel("t").reason, heard()) == ("cancelled", ["ask size", "cancelled"])
    assert [item.kind for item in team.resume("t").pending] == ["unknown_outcome"]


async def test_a_runner_that_has_lost_its_thread_leaves_the_remote_task_to_the_next(url, heard):
    team = Team(RemoteAgent("plain", url))
    running, database = asyncio.create_task(team.arun(hold(), thread="t")), team.checkpointer.database
    await asyncio.to_thread(until, lambda: is_linked(team))
    database.write_alone(
        ["t"], lambda work: work.flushed().execute(database.tables.threads.update().values(epoch=None))
    )
    with pytest.raises(ThreadBusy):
        await running
    Path("go").touch()
    assert ((await team.aresume("t")).output, heard()) == (f"did {hold()}", [hold()])


def test_a_task_that_is_no_longer_needed_is_cancelled(url, heard):
    def quick(text: str) -> str:
        until(lambda: is_linked(team) or heard())
        return "first"

    team = Team(Parallel(RemoteAgent("plain", url), quick, first=True))
    assert team.run(hold(), thread="t").output == "first"
    assert heard() == [hold(), "cancelled"]


def test_a_reply_over_the_limit_is_not_read(url):
    [item] = Team(RemoteAgent("plain", url, max_bytes=10_000)).run("big", thread="t").pending
    assert item.kind == "unknown_outcome"
    assert "max_bytes=10,000" in item.note
    assert len(Team(RemoteAgent("plain", url)).resume("t", {item.id: retry()}).output) == 100_000


@contextmanager
def misbehaving(**replies):
    """Each name is the path of an agent with a sound card, which gives these replies and repeats the last."""

    async def card(request):
        return JSONResponse(agent_card_to_dict(peers.plain_card(f"{request.base_url}{request.path_params['name']}")))

    async def rpc(request):
        script = replies[request.path_params["name"]]
        reply = script.pop(0) if len(script) > 1 else script[0]
        await request.body()
        if reply is None:
            await request.receive()  # until the client gives up
        return JSONResponse({"jsonrpc": "2.0", "id": 1, **reply}) if isinstance(reply, dict) else reply or Response()

    routes = [Route("/{name}/.well-known/agent-card.json", card), Route("/{name}", rpc, methods=["POST"])]
    with serving(Starlette(routes=routes)) as url:
        yield url


def task(state, **more):
    return {"id": "r", "contextId": "c", "status": {"state": f"TASK_STATE_{state}"}, **more}


def error(code, message="No."):
    return {"error": {"code": code, "message": message}}


def test_a_refusal_is_a_failed_result_and_any_other_fault_an_unknown_outcome(closed_port):
    working = {"result": {"task": task("WORKING")}}
    done = {"result": task("COMPLETED", artifacts=[{"artifactId": "a", "parts": [{"text": "Done."}]}])}
    faults = {
        "denied": ([PlainTextResponse(f"Bad {TOKEN}", 401)], "failed", "HTTP 401 Bad ***"),
        "moved": ([RedirectResponse(f"http://127.0.0.1:{closed_port}")], "failed", "HTTP 307"),
        "invalid": ([error(-32602, "Too vague.")], "failed", "Too vague"),
        "broken": ([PlainTextResponse("Oops", 500)], "unknown", "HTTP 500"),
        "internal": ([error(-32603)], "unknown", "no usable reply"),
        "garbage": ([PlainTextResponse("<html>")], "unknown", "JSON"),
        "empty": ([{"result": {"task": {}}}], "unknown", "no id"),
        "packed": ([Response(gzip.compress(b"{}"), headers={"Content-Encoding": "gzip"})], "unknown", "compressed"),
        "forgetful": ([working, error(-32001)], "unknown", "no longer knows"),
        "locked": ([working, PlainTextResponse("", 403)], "unknown", "retry() reattaches"),
        "restarting": ([working, PlainTextResponse("", 503), done], "done", "Done."),
    }
    with misbehaving(**{name: replies for name, (replies, _, _) in faults.items()}) as url:
        for name, (_, ending, words) in faults.items():
            run = boss(RemoteAgent(name, f"{url}/{name}", token=TOKEN), "Pay").run("Go")
            told = f"{run.pending[0].kind} {run.pending[0].note}" if run.pending else repr(run.results[0])
            assert (ending in told, words in told) == (True, True), (name, told)
    [result] = boss(RemoteAgent("gone", f"http://127.0.0.1:{closed_port}"), "Pay").run("Go").results
    assert result.status == "failed"
    assert f"127.0.0.1:{closed_port}" in result.error
    assert not [path for path in Path().glob("teamgraph.db*") if TOKEN.encode() in path.read_bytes()]


def test_silence_ends_in_an_unknown_outcome_that_a_person_can_settle():
    with misbehaving(silent=[None]) as url:
        team = Team(RemoteAgent("silent", f"{url}/silent", timeout=3))
        [item] = team.run("Pay", thread="t").pending
    assert (item.kind, "nothing came within 3 seconds" in item.note) == ("unknown_outcome", True)
    assert team.resume("t", {item.id: respond("Paid.")}).output == "Paid."


def test_nothing_goes_to_another_origin_unless_it_is_trusted(url, heard):
    card = JSONResponse(agent_card_to_dict(peers.plain_card(url)))
    with serving(Starlette(routes=[Route("/card.json", lambda request: card)])) as elsewhere:
        with pytest.raises(TeamError, match=f"another origin, '{url}'"):
            Team(RemoteAgent("plain", f"{elsewhere}/card.json", token=TOKEN)).run("sums")
        assert heard() == []
        assert Team(RemoteAgent("plain", f"{elsewhere}/card.json", origins=[url])).run("sums").output == "did sums"


@pytest.mark.parametrize(
    ("make", "problem"),
    [
        (lambda: RemoteAgent("a", "localhost:8000"), "http or https"),
        (lambda: RemoteAgent("a", "http://ann:hunter2@localhost"), "no password"),
        (lambda: RemoteAgent("a", "http://localhost", token="hunter2\n"), "printable ASCII"),
        (lambda: Agent("b", tools=[RemoteAgent("a", "http://localhost")]), "not a tool"),
    ],
)
def test_bad_settings_are_refused(make, problem):
    with pytest.raises(SetupError, match=problem) as refusal:
        make()
    assert "hunter2" not in str(refusal.value)


def test_two_teams_share_a_trace_and_each_keeps_its_own_approvals():
    world, seen = shop.World(), []

    def whoami(ctx: Context) -> str:
        seen.append((ctx.user, trace.get_current_span().get_span_context().trace_id))
        return "noted"

    replies = call("whoami"), call("refund", order=1), "Refunded."
    theirs = shop.solo("sqlite:///theirs.db", [whoami, world.tools()[1]], *replies, state=shop.Books)
    span = trace.NonRecordingSpan(trace.SpanContext(trace_id=0xABC, span_id=1, is_remote=False))
    with serving(create_app(theirs, authenticate=bearer_tokens({"ann": TOKEN}))) as url, trace.use_span(span):
        ours = Team(RemoteAgent("desk", url, headers=lambda user: {"Authorization": f"Bearer {tokens[user]}"}))
        tokens = {"u": TOKEN}
        [item], [approval] = ours.run("Refund", thread="t", user="u").pending, theirs.checkpointer.pending()
        [item] = ours.resume("t", {item.id: respond(f"approve {approval.id}")}).pending
        assert ("was not taken" in item.note, world.deeds) == (True, {})
        theirs.resume(approval.thread, {approval.id: approve()})
        assert ours.resume("t").output == "Refunded."
    assert seen == [("ann", 0xABC)]


async def test_cancelling_a_served_task_cancels_the_remote_one_that_it_waits_on():
    inner = shop.solo("sqlite:///inner.db", [ask_user], call("ask_user", question="Size?"))
    with serving(create_app(inner)) as inner_url, serving(create_app(Team(RemoteAgent("inner", inner_url)))) as url:
        async with calling(url) as caller:
            task = await caller.send("A hat")
            assert said(task) == ("input_required", "Size?")
            await caller.cancel(task)
    assert inner.threads()[0].reason == "cancelled"
