"""Tools from a server that is built with the official SDK, over both transports."""

import asyncio
import json
import socket
import sys
from contextlib import contextmanager

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from support import mcp_shop
from support.processes import child
from support.talk import echo_results, scripted, then
from teamgraph import Agent, SetupError, approve, respond
from teamgraph.mcp import HttpServer, StdioServer
from teamgraph.testing import call


@contextmanager
def http_shop():
    with socket.create_server(("127.0.0.1", 0)) as listening, child(mcp_shop.over_http, listening):
        url = f"http://127.0.0.1:{listening.getsockname()[1]}/mcp"
        listening.close()  # the child has its own, so the port dies with it
        with HttpServer(url, headers={"x-key": "s3cret"}, connect_timeout=200) as server:
            yield server


@pytest.fixture(scope="module", params=["stdio", "http"])
def shop(request):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("BANK_PASSWORD", "s3cret")
        stdio = StdioServer(sys.executable, mcp_shop.__file__, env={"SHOP_KEY": "given"}, connect_timeout=200)
        with stdio if request.param == "stdio" else http_shop() as server:
            yield server


def clerk(tools, *calls):
    return scripted(Agent("clerk", tools=tools), then(list(calls), echo_results))


def whoami(shop):
    return json.loads(shop.tools(allow=["whoami"])[0]())


def test_no_span_holds_the_text_of_an_error_result(shop, monkeypatch):
    exporter, tracers = InMemorySpanExporter(), TracerProvider(shutdown_on_exit=False)
    tracers.add_span_processor(SimpleSpanProcessor(exporter))
    team, _ = clerk(shop.tools(allow=["lookup"]), call("lookup", order=-1))
    monkeypatch.setattr(trace, "get_tracer_provider", lambda: tracers)
    assert "no such order" in team.run("Go").output
    spans = "".join(span.to_json() for span in exporter.get_finished_spans())
    assert "execute_tool lookup" in spans and "no such order" not in spans


def test_an_agent_gets_the_allowed_tools_and_no_other(shop):
    calls = call("lookup", order=7), call("lookup", order=-1), call("lookup", order="x"), call("refund", book="book")
    team, model = clerk(shop.tools(allow=["lookup"]), *calls)
    found, failed, invalid, refused = team.run("Hi").output.split(" | ")
    assert found == "order 7 has shipped"
    assert failed == "Error: Error executing tool lookup: no such order"
    assert invalid == "Not run. Invalid arguments: order: 'x' is not of type 'integer'"
    assert refused.startswith("Not run.")
    [shown] = [tool["function"] for tool in model.requests[0].body["tools"]]
    assert (shown["description"], shown["parameters"]["required"]) == ("Get an order's status.", ["order"])


def test_an_approval_rule_sees_the_default_that_the_server_will_use(shop, tmp_path):
    book = tmp_path / "book"
    tools = shop.tools(approval={"refund": lambda amount: amount > 100})
    team, _ = clerk(tools, call("refund", book=str(book), amount=5), call("refund", book=str(book)))
    [item] = team.run("Hi", thread="t").pending
    assert (item.kind, item.note, book.read_text()) == ("approval", "", "5.0\n")
    assert team.resume("t", {item.id: approve({"amount": 200})}).status == "done"
    assert book.read_text() == "5.0\n200.0\n"


@pytest.mark.parametrize("option", ["allow", "approval", "idempotent"])
def test_a_misspelt_name_is_refused(shop, option):
    with pytest.raises(SetupError, match=f"no tool 'refnud', which `{option}` names. It has: 'lookup', 'refund'"):
        shop.tools(**{option: ["refnud"]})


def test_one_connection_serves_sync_code_and_every_event_loop(shop):
    async def from_a_loop():
        team, _ = clerk(await shop.atools(), call("whoami"))
        runs = await asyncio.gather(*(team.arun("Hi") for _ in range(2)))
        as_in_a_notebook = clerk(shop.tools(), call("whoami"))[0].run("Hi")
        return {json.loads(run.output)["pid"] for run in [*runs, as_in_a_notebook]}

    assert asyncio.run(from_a_loop()) == asyncio.run(from_a_loop()) == {whoami(shop)["pid"]}


def test_a_server_gets_only_the_secrets_that_it_is_given_and_none_is_stored(shop, tmp_path):
    seen = json.loads(clerk(shop.tools(), call("whoami"))[0].run("Hi").output)
    if isinstance(shop, StdioServer):
        assert {"SHOP_KEY", "PATH", "BANK_PASSWORD"} & set(seen["env"]) == {"SHOP_KEY", "PATH"}
    else:
        assert seen["knows_key"]
    stored = b"".join(path.read_bytes() for path in tmp_path.glob("teamgraph.db*") if path.is_file())
    assert b"knows_key" in stored
    assert b"s3cret" not in stored + repr([shop, shop.tools()]).encode()


def test_a_hung_call_is_an_unknown_outcome_whatever_the_server_says_of_it(shop):
    before = whoami(shop)["pid"]
    [item] = clerk(shop.tools(timeout=0.1), call("hang"))[0].run("Hi").pending
    assert (item.kind, "no result within 0.1 seconds" in item.note) == ("unknown_outcome", True)
    assert whoami(shop)["pid"] == before


def test_a_question_from_the_server_fails_the_call(shop):
    output = clerk(shop.tools(), call("confirm"))[0].run("Hi").output
    assert output.startswith("Error: The MCP server")
    assert "elicitation" in output.lower()


def test_pictures_reach_the_model_only_on_request(shop):
    assert shop.tools(allow=["photo"])[0]() == "the parcel\n[A file of type image/png, which cannot be shown.]"
    assert clerk(shop.tools(images=True), call("photo"))[0].run("Hi").messages[2].content == [
        {"type": "text", "text": "the parcel"},
        {"type": "image", "base64": "cGljdHVyZQ==", "mime_type": "image/png"},
    ]


def test_a_huge_result_is_cut(shop):
    told, kept = shop.tools(allow=["report"])[0](size=5_000_001).split("\n")
    assert told == "[The result had 5,000,001 characters. Only the first 5,000,000 were kept.]"
    assert len(kept) == 5_000_000


def test_a_server_that_dies_in_a_call_is_not_asked_again(shop, tmp_path):
    """Last, since the HTTP server stays dead."""
    book = tmp_path / "book"
    team, _ = clerk(shop.tools(), call("die", book=str(book)))
    [item] = team.run("Hi", thread="t").pending
    assert (item.kind, "gave no usable answer" in item.note) == ("unknown_outcome", True)
    assert team.resume("t").pending[0].id == item.id
    assert team.resume("t", {item.id: respond("It was paid.")}).output == "It was paid."
    assert book.read_text() == "500\n"
