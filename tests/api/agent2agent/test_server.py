"""The official A2A client against a served team."""

import asyncio
import signal
import socket
from pathlib import Path

import httpx
import pytest
from a2a.client import A2AClientError
from a2a.helpers import get_data_parts, new_data_part
from a2a.server.tasks.task_manager import append_artifact_to_task
from a2a.types import Part, Task, TaskState
from a2a.utils import errors
from pydantic import BaseModel
from starlette.applications import Starlette
from starlette.routing import Mount
from typer.testing import CliRunner

from support import shop
from support.peers import calling, http, said, serve_command, serving
from support.processes import exit_code, until
from support.talk import scripted, then
from teamgraph import Agent, Guardrails, Limits, SetupError, Stop, Team, approve, ask_user, tool, write_artifact
from teamgraph.a2a import bearer_tokens, create_app
from teamgraph.checkpoints import SQLCheckpointer
from teamgraph.cli import app as cli
from teamgraph.testing import Fault, Reply, ScriptedModel, call

ANN, BOB = "ann-token-0123456789", "bob-token-0123456789"
TOKENS = bearer_tokens({"ann": ANN, "bob": BOB})
CARD = "/.well-known/agent-card.json"


def counting(request):
    return f"{request.last} #{sum(message['role'] == 'user' for message in request.messages)}"


def cashier(*tools, **options):
    brain = then(call(tools[0].name, order=7), lambda request: f"Result: {request.results[0]}")
    return scripted(Agent("cashier", tools=tools), brain, state=shop.Books, **options)[0]


async def test_the_card_shows_descriptions_and_the_mount_but_no_instructions_workers_or_tools():
    refunds = Agent("refunds", "SECRET", description="Refunds orders.", tools=shop.World().tools())
    team, _ = scripted(Agent("triage", "SECRET rules", handoffs=[refunds], workers=[Agent("clerk")]), "Hello.")
    app = create_app(team, authenticate=TOKENS)
    with serving(Starlette(routes=[Mount("/agents/desk", app)], lifespan=app.router.lifespan_context)) as url:
        async with http() as plain, calling(f"{url}/agents/desk", ANN) as ann:
            card = await plain.get(f"{url}/agents/desk{CARD}")
            assert said(await ann.send("Hi")) == ("completed", "Hello.")
    assert [(skill["id"], skill["description"]) for skill in card.json()["skills"]] == [
        ("triage", "The agent triage."),
        ("refunds", "Refunds orders."),
    ]
    assert card.json()["securitySchemes"]["bearer"]["httpAuthSecurityScheme"] == {"scheme": "Bearer"}
    assert not [word for word in ("SECRET", "clerk", "lookup") if word in card.text]


async def test_a_context_is_a_thread_of_its_caller_and_a_repeat_is_one_run(db_url):
    team, model = scripted(Agent("echo"), counting, db=SQLCheckpointer(db_url, key="k" * 32))
    with team.checkpointer, serving(create_app(team, authenticate=TOKENS)) as url:
        async with calling(url, ANN) as ann, calling(url, BOB) as bob:
            first, *repeats = await asyncio.gather(*(ann.send("one", message_id="m") for _ in range(3)))
            second = await ann.send("two", message_id="m", context_id=first.context_id)
            assert [said(task)[1] for task in (first, *repeats, second)] == ["one #1"] * 3 + ["two #2"]
            assert await ann.send("one", message_id="m") == await ann.get(first) == first
            assert len(model.requests) == 2

            for reach in bob.get, bob.cancel, lambda task: bob.send("x", task_id=task.id):
                with pytest.raises(errors.TaskNotFoundError):
                    await reach(first)
            assert said(await bob.send("mine", context_id=first.context_id))[1] == "mine #1"

            page = await ann.list(page_size=1, include_artifacts=True)
            rest = await ann.list(page_token=page.next_page_token)
            assert (list(page.tasks), page.total_size) == ([second], 2)
            assert ([task.id for task in rest.tasks], rest.next_page_token) == ([first.id], "")
            assert not (await ann.list(status=TaskState.TASK_STATE_FAILED)).tasks
            assert (await ann.list(status=TaskState.TASK_STATE_COMPLETED, context_id=first.context_id)).total_size == 2

            team.erase_user("ann")
            with pytest.raises(errors.TaskNotFoundError):
                await ann.get(first)
            assert [info.user for info in team.threads()] == ["bob"]


async def test_a_thread_made_by_other_means_is_out_of_reach():
    team, _ = scripted(Agent("echo"), counting)
    await team.arun("private", thread="t", key="k")
    with serving(create_app(team)) as url:
        async with calling(url) as caller:
            assert said(await caller.send("hi", context_id="t"))[1] == "hi #1"
            team.fork("t", to=team.threads()[0].thread + "2")
            with pytest.raises(errors.InvalidParamsError, match="not available"):
                await caller.send("hi", context_id="t2")
            assert (await caller.list()).total_size == 1


async def test_a_stream_has_the_answer_and_the_documents_it_names_and_nothing_internal():
    more = asyncio.Event()

    class Halting(ScriptedModel):
        async def _astream(self, *args, **kwargs):
            async for chunk in super()._astream(*args, **kwargs):
                yield chunk
                if chunk.text == "It is in":
                    loops.append(asyncio.get_running_loop())
                    await more.wait()

    loops, answer = [], "It is in artifact:report@1, not in artifact:none@1."
    notes = [call("write_artifact", name="report", content="Fine."), call("write_artifact", name="n", content="SECRET")]
    brain = shop.turns(boss=[call("delegate_to_clerk", task="SECRET task"), answer], clerk=[notes, "SECRET chatter"])
    team = Team(Agent("boss", "boss", workers=[Agent("clerk", "clerk", tools=[write_artifact])]), model=Halting(brain))
    with serving(create_app(team)) as url:
        async with calling(url) as caller:
            task, events = await caller.send("Report", wait=False), []
            async for event in caller.subscribe(task):
                events.append(event)
                if event.HasField("artifact_update"):
                    loops[0].call_soon_threadsafe(more.set)
            stored, replayed = await caller.get(task), await caller.stream("Report")
    assert events[1].artifact_update.artifact.parts[0].text == "It is in"
    for stream in events, replayed:
        seen = Task()
        for event in stream[1:-1]:
            append_artifact_to_task(seen, event.artifact_update)
        assert seen.artifacts == stored.artifacts
        assert stream[-1].status_update.status.state == TaskState.TASK_STATE_COMPLETED
        assert "SECRET" not in str(stream)
    assert [(item.name, item.parts[0].text) for item in stored.artifacts] == [("answer", answer), ("report", "Fine.")]


async def test_data_and_files_go_in_and_typed_answers_come_out_exactly():
    class Quote(BaseModel):
        cents: int

    team, model = scripted(Agent("quoter", output=Quote), '{"cents": 5}', f'{{"cents": {2**53 + 1}}}')
    with serving(create_app(team)) as url:
        async with calling(url) as caller:
            small = await caller.send("Price", new_data_part({"sku": 1}), Part(raw=b"a,b", media_type="text/csv"))
            large = await caller.send("Price", Part(raw=b"png", media_type="image/png"))
            with pytest.raises(errors.ContentTypeNotSupportedError, match="application/zip"):
                await caller.send(Part(raw=b"PK", media_type="application/zip"))
            with pytest.raises(errors.InvalidParamsError, match="exactly"):
                await caller.send(new_data_part({"ids": [2**53 + 1]}))
            with pytest.raises(errors.InvalidParamsError, match="empty"):
                await caller.send(" ")
            with pytest.raises(errors.InvalidParamsError, match="context id"):
                await caller.send("Price", context_id="a\0")
    assert model.requests[0].last == 'Price\n{"sku": 1}\na,b'
    assert "data:image/png;base64,cG5n" in str(model.requests[1].messages)
    assert get_data_parts(small.artifacts[0].parts) == [{"cents": 5}]
    assert said(large)[1] == f'{{"cents": {2**53 + 1}}}'


async def test_questions_are_answered_one_at_a_time_and_a_repeated_answer_counts_once():
    both = [call("ask_user", question="Size?"), call("ask_user", question="Colour?")]
    team, _ = scripted(Agent("shop", tools=[ask_user]), both, lambda request: " ".join(request.results))
    with serving(create_app(team)) as url:
        async with calling(url) as caller:
            task = await caller.send("A hat")
            assert said(task) == ("input_required", "Size?")
            with pytest.raises(errors.UnsupportedOperationError, match=f"{task.id} waits for input"):
                await caller.send("L", context_id=task.context_id)
            for _ in range(2):
                assert said(await caller.send("L", task_id=task.id, message_id="a")) == ("input_required", "Colour?")
            await caller.stream("red", task_id=task.id)
            assert said(await caller.get(task)) == ("completed", "L red")
            with pytest.raises(errors.UnsupportedOperationError, match="has ended"):
                await caller.send("blue", task_id=task.id)


async def test_only_the_operator_approves_and_the_task_then_shows_the_result():
    world = shop.World()
    team = cashier(world.tools()[1])
    with serving(create_app(team)) as url:
        async with calling(url) as caller:
            task = await caller.send("Refund")
            [item] = team.checkpointer.pending()
            assert said(task) == ("auth_required", "The task waits for the agent's operator.")
            for ids in {"task_id": task.id}, {"context_id": task.context_id}:
                with pytest.raises(errors.UnsupportedOperationError, match="operator"):
                    await caller.send(f"approve {item.id}", **ids)
            await anext(watching := caller.subscribe(task))
            assert not world.deeds
            await cashier(world.tools()[1]).aresume(item.thread, {item.id: approve()})
            assert [event async for event in watching][-1].status_update.status.state == TaskState.TASK_STATE_COMPLETED
            assert said(await caller.get(task)) == ("completed", "Result: refunded")


async def test_a_grant_covers_one_kind_and_a_decision_must_name_its_item():
    @tool(approval=True)
    def pay(order: int) -> str:
        raise TimeoutError("SECRET gateway")

    team = cashier(pay)
    with serving(create_app(team, authenticate=TOKENS, grants=["approval"])) as url:
        async with calling(url, ANN) as ann:
            task = await ann.send("Pay")
            item = task.status.message.message_id
            assert said(task)[1] == f'Approve pay {{"order":7}}? Reply "approve {item}" or "reject {item} <reason>".'
            for vague in "yes", "approve", f"retry {item}", f"approve {item} only half":
                with pytest.raises(errors.InvalidParamsError, match="Reply"):
                    await ann.send(vague, task_id=task.id)
            assert said(await ann.send(f"approve {item}", task_id=task.id))[0] == "auth_required"
    with serving(create_app(team, authenticate=TOKENS, grants=["unknown_outcome"])) as url:
        async with calling(url, ANN) as ann:
            task = await ann.get(task)
            assert "SECRET" not in str(task)
            settled = await ann.send(f"respond {task.status.message.message_id} it went through", task_id=task.id)
    assert said(settled) == ("completed", "Result: it went through")
    assert team.get(team.threads()[0].thread).decisions[0].by.startswith("ann (A2A message ")


async def test_cancel_stops_the_run_and_frees_the_context_and_the_callers_share():
    team, model = scripted(Agent("slow"), Reply("never", delay=600), "Next.")
    with serving(create_app(team, max_tasks=1)) as url:
        async with calling(url) as caller:
            task = await caller.send("Wait", wait=False)
            until(lambda: model.requests)
            with pytest.raises(errors.UnsupportedOperationError, match="1 tasks at work"):
                await caller.send("More")
            assert said(await caller.cancel(task)) == said(await caller.cancel(task)) == ("canceled", "")
            assert team.threads()[0].reason == "cancelled"
            with pytest.raises(errors.TaskNotCancelableError):
                await caller.cancel(await caller.send("Again", context_id=task.context_id))


async def test_a_task_that_the_team_no_longer_fits_waits_for_the_operator(monkeypatch):
    @tool(idempotent=True)
    async def wait(order: int) -> str:
        world.do("wait")
        await asyncio.Event().wait()

    world = shop.World()
    monkeypatch.setattr("teamgraph.a2a.jobs.DRAIN_SECONDS", 0)
    with serving(create_app(cashier(wait))) as url:
        async with calling(url) as caller:
            task = await caller.send("Wait", wait=False)
        until(lambda: world.deeds)
    with serving(create_app(cashier(ask_user))) as url:
        async with calling(url) as caller:
            assert said(await caller.settled(task))[0] == "auth_required"


async def test_no_reason_and_no_raw_error_reaches_the_caller(monkeypatch, caplog):
    guardrails = Guardrails(input=lambda text: Stop("SECRET rule") if text == "bad" else None)
    team, _ = scripted(Agent("a"), Fault(401), guardrails=guardrails, limits=Limits(retries=0))
    with serving(create_app(team)) as url:
        async with calling(url) as caller:
            assert said(await caller.send("bad")) == ("rejected", "The agent does not take this request.")
            task = await caller.send("hi")
            assert said(task) == ("failed", "The agent failed. Its operator can see why.")
            monkeypatch.setattr(team.checkpointer.database, "read", lambda work: Path("SECRET").read_text())
            with pytest.raises(errors.InternalError, match=r"^Internal error$"):
                await caller.get(task)
    assert "scripted HTTP 401" in caplog.text


async def test_the_gate_refuses_strangers_web_pages_and_large_requests():
    team, model = scripted(Agent("a"))
    with serving(create_app(team, max_bytes=1000)) as url, serving(create_app(team, authenticate=TOKENS)) as secured:
        async with http() as plain:

            async def chunks():
                yield b" " * 2000

            for header in {"Host": "evil.example"}, {"Origin": "http://evil.example"}, {"Via": "proxy"}:
                assert (await plain.post(url, json={}, headers=header)).status_code == 403
                assert (await plain.get(url + CARD, headers=header)).status_code == 403
            assert (await plain.post(url, content="{}", headers={"Content-Type": "text/plain"})).status_code == 415
            assert (await plain.post(url, json={"a": "x" * 1000})).status_code == 413
            chunked = await plain.post(url, content=chunks(), headers={"Content-Type": "application/json"})
            assert chunked.status_code == 413
            crowded = await plain.post(secured, json=[{"a": 0}] * 10_000, headers={"Authorization": f"Bearer {ANN}"})
            assert (crowded.status_code, "20,000 JSON values" in crowded.text) == (413, True)
        for token in None, ANN + "x":
            async with calling(secured, token) as stranger:
                with pytest.raises(A2AClientError, match="401"):
                    await stranger.send("Hi")
    async with httpx.AsyncClient(transport=httpx.ASGITransport(create_app(team), client=("192.0.2.1", 1))) as afar:
        assert (await afar.post("http://localhost", json={})).status_code == 403
    assert not model.requests


def test_bad_settings_are_refused(monkeypatch):
    with pytest.raises(SetupError, match="Cannot grant 'approvals'"):
        create_app(scripted(Agent("a"))[0], grants=["approvals"])
    with pytest.raises(SetupError, match="token of their own"):
        bearer_tokens({"ann": ANN, "bob": ANN})
    assert "needs authentication" in CliRunner().invoke(cli, ["serve", "no:team", "--host", "0.0.0.0"]).stderr
    for tokens, problem in ("", "CALLER=TOKEN"), ("hunter2", "CALLER=TOKEN"), ("ann=hunter2", "16 or more"):
        monkeypatch.setenv("TEAMGRAPH_A2A_TOKENS", tokens)
        assert problem in (error := CliRunner().invoke(cli, ["serve", "no:team"]).stderr)
        assert "hunter2" not in error


SERVED = """
from pathlib import Path
from support import shop
from support.processes import until
from teamgraph import Agent, Team
from teamgraph.testing import ScriptedModel, call

world = shop.World()

def hold(place):
    world.do(place)
    until(Path("go").exists)

def pay(where: str) -> str:
    hold(f"pay {where}") if "tool" in where else world.do(f"pay {where}")
    return where

def brain(request):
    if not request.results:
        return call("pay", where=request.last)
    return f"Paid: {request.results[0]}" if "model" not in request.results or Path("go").exists() else stall()

def stall():
    from teamgraph.testing import Reply
    world.do("model held")
    return Reply("never", delay=600)

def team():
    return Team(Agent("till", tools=[pay]), model=ScriptedModel(brain))
"""


async def test_tasks_go_on_after_a_kill_or_a_shutdown_and_repeat_no_effect():
    Path("served.py").write_text(SERVED)
    world, saver = shop.World(), SQLCheckpointer("sqlite:///teamgraph.db")
    with serve_command("served.py:team") as (process, url):
        async with calling(url) as caller:
            between, within = [await caller.send(where, wait=False) for where in ("model", "tool")]
        until(lambda: world.deeds["model held"] and world.deeds["pay tool"])
        process.kill()

    Path("go").touch()
    with serve_command("served.py:team") as (process, url):
        until(lambda: sorted(info.status for info in saver.threads()) == ["done", "waiting"])  # with nobody asking
        async with calling(url) as caller:
            assert said(await caller.get(between)) == ("completed", "Paid: model")
            assert said(await caller.get(within))[0] == "auth_required"
            [item] = saver.pending()
            answered = CliRunner().invoke(cli, ["respond", "served.py:team", item.id, "by hand"])
            assert said(await caller.get(within)) == ("completed", "Paid: by hand"), answered.output

            Path("go").unlink()
            drained = await caller.send("tool again", wait=False)
        until(lambda: world.deeds["pay tool again"])
        process.terminate()
        until(lambda: _is_closed(url))
        Path("go").touch()
        assert exit_code(process) == -signal.SIGTERM

    with serving(create_app(__import__("served").team())) as url:
        async with calling(url) as caller:
            assert said(await caller.settled(drained)) == ("completed", "Paid: tool again")
    assert world.deeds == {"pay model": 1, "model held": 1, "pay tool": 1, "pay tool again": 1}


def _is_closed(url):
    try:
        socket.create_connection(("127.0.0.1", httpx.URL(url).port)).close()
    except ConnectionError:
        return True
    return False
