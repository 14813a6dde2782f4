"""Servers that are unreachable, odd or broken."""

import json
import sys
from pathlib import Path

import psutil
import pytest

from support import mcp_rogue
from support.kernel import printed_in_a_kernel
from support.processes import run_script, until
from support.talk import echo_results, scripted, then
from teamgraph import Agent, InvalidInput, Limits, SetupError, reject, retry
from teamgraph.mcp import HttpServer, StdioServer
from teamgraph.testing import call

ROGUE = sys.executable, "-IS", mcp_rogue.__file__


def outcome(tools, **args):
    """What came of one call: the result that the model got, or the note of an unknown outcome."""
    team, _ = scripted(
        Agent("a", tools=tools), then(call(tools[0].name, **args), echo_results), limits=Limits(retries=1)
    )
    run = team.run("Hi")
    return run.output or f"{run.pending[0].kind}: {run.pending[0].note}"


def listing(**schemas):
    tools = [{"name": name, "inputSchema": {"type": "object", **schema}} for name, schema in schemas.items()]
    return StdioServer(*ROGUE, json.dumps(tools))


def returning(*content, **more):
    return {"reply": {"result": {"content": content, **more}}}


def pid(act, **args):
    return json.loads(act(**args))["pid"]


def wait_until_gone(process):
    until(lambda: not psutil.pid_exists(process))


@pytest.fixture
def site():
    with mcp_rogue.over_http() as site:
        yield site


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        (["no-such-program"], "No such file or directory"),
        ([sys.executable, "-ISc", "print('not JSON')"], "Connection closed"),
    ],
)
def test_a_server_that_does_not_start_is_a_setup_error(command, cause):
    with StdioServer(*command) as server, pytest.raises(SetupError, match=f"is unavailable.*{cause}"):
        server.tools()


def test_a_server_that_never_answers_is_given_up():
    mute = StdioServer(sys.executable, "-ISc", "import sys; sys.stdin.read()", connect_timeout=0.1)
    with mute, pytest.raises(SetupError, match=r"no answer within 0\.1 seconds"):
        mute.tools()


def test_errors_show_neither_headers_nor_the_url(site, closed_port):
    secret = {"headers": {"authorization": "Bearer s3cret"}}
    with HttpServer(f"{site.url}?key=s3cret", **secret) as server:
        tools, site.locked = server.tools(), True
        assert outcome(tools) == f"Error: The MCP server '127.0.0.1:{site.port}' answered with an error (HTTP 401)."
    for url, cause in ((site.url, "HTTP 401"), (f"http://me:s3cret@127.0.0.1:{closed_port}/s3cret", "ConnectError")):
        with (
            HttpServer(url, **secret) as server,
            pytest.raises(SetupError, match=rf"\d' is unavailable \({cause}\)\.$"),
        ):
            server.tools()


@pytest.mark.parametrize(
    ("mistake", "said"),
    [
        (lambda: HttpServer("server.py"), "begin with http"),
        (lambda: HttpServer("http://127.0.0.1:1", headers={"key": "s3cret\n"}), "header 'key' must be one line"),
        (lambda: StdioServer(["python", "server.py"]), "each argument as text"),
        (lambda: StdioServer("python", env={"KEY": None}), "variable 'KEY'"),
        (lambda: StdioServer(*ROGUE).tools(aproval=True), "no option 'aproval'"),
        (lambda: StdioServer(*ROGUE).tools(allow="act"), "list of tool names"),
        (lambda: StdioServer(*ROGUE).tools(idempotent={"act": False}), "list of tool names"),
        (lambda: listing(**{"a.b": {}, "a/b": {}}).tools(), "two tools that a model would know as 'a_b'"),
        (lambda: listing(bad={"properties": {"a": {"type": "word"}}}).tools(), "'bad' has an invalid schema"),
        (lambda: listing(long={"title": "x" * 100_000}).tools(), "'long' takes over 100,000 characters"),
    ],
)
def test_mistakes_are_named(mistake, said):
    with pytest.raises(SetupError, match=said) as raised:
        mistake()
    assert "s3cret" not in str(raised.value)


def test_a_call_that_may_have_run_is_never_reported_as_failed(site):
    lost = [
        {"status": 0},
        {"status": 202},
        {"status": 503},
        {"status": 504, "type": "text/html"},
        {"body": "{garbage"},
        {"type": "text/html"},
        {"type": "text/event-stream", "body": ""},
        {"reply": {"result": {"content": 3}}},
    ]
    known = {
        "an error (HTTP 403).": {"status": 403},
        "unavailable (HTTP 429). The call did not run.": {"status": 429},
        "an error (bad order).": {"reply": {"error": {"code": -32602, "message": "bad order"}}},
        '{"total": 3}': returning(structuredContent={"total": 3}),
        "audio/wav, which cannot be shown.]": returning({"type": "audio", "data": "", "mimeType": "audio/wav"}),
        "[A link: x:a]": returning({"type": "resource_link", "name": "a", "uri": "x:a"}),
    }
    with HttpServer(site.url) as server:
        calls = [call("act", **args) for args in (*lost, *known.values())]
        team, model = scripted(Agent("a", tools=server.tools()), calls, "Done.")
        pending = team.run("Hi", thread="t").pending
        assert [(item.kind, item.args) for item in pending] == [("unknown_outcome", args) for args in lost]
        team.resume("t", {item.id: reject() for item in pending})
    for result, ending in zip(model.requests[-1].results[len(lost) :], known, strict=True):
        assert result.endswith(ending)
    assert site.calls == len(calls)


def test_only_an_idempotent_call_is_tried_again(site):
    with HttpServer(site.url) as server:
        assert outcome(server.tools(idempotent=["act"]), status=0).startswith("Error: The MCP server")
    assert site.calls == 2


def test_an_http_server_may_go_away_and_come_back():
    with mcp_rogue.over_http() as site:
        server = HttpServer(site.url)
        tools = server.tools()
    with server:
        assert outcome(tools).endswith("is unavailable (ConnectError). The call did not run.")
        with mcp_rogue.over_http(site.port) as again:
            again.session = "second"
            assert (json.loads(outcome(tools))["tool"], again.calls) == ("act", 1)
            server.close()


def test_a_process_that_died_between_calls_is_started_again():
    with StdioServer(*ROGUE) as server:
        tools = server.tools()
        psutil.Process(first := pid(tools[0], print="a stray line")).kill()
        wait_until_gone(first)
        assert json.loads(outcome(tools))["pid"] != first


def test_a_retry_reaches_a_new_process():
    with StdioServer(*ROGUE) as server:
        team, _ = scripted(Agent("a", tools=server.tools()), call("act", die=True))
        [first] = team.run("Hi", thread="t").pending
        [second] = team.resume("t", {first.id: retry()}).pending
        assert (second.kind, second.id != first.id) == ("unknown_outcome", True)
        assert pid(server.tools()[0])


def test_a_frozen_process_is_replaced_although_each_call_gives_up_sooner():
    def answer():
        result = outcome(tools)
        return result.startswith("{") and json.loads(result)

    with StdioServer(*ROGUE, connect_timeout=3) as server:
        first, tools = pid(server.tools()[0], freeze=True), server.tools(timeout=1)
        assert outcome(tools).startswith("unknown_outcome")
        assert until(answer)["pid"] != first
    wait_until_gone(first)


def test_odd_names_are_made_usable_and_called_as_the_server_knows_them():
    names = ["files.read", "3d/print", "größe", "x" * 200]
    with listing(**dict.fromkeys(names, {})) as server:  # noqa: RUF024
        tools = server.tools()
        assert [tool.name for tool in tools] == ["files_read", "mcp_3d_print", "gr__e", "x" * 64]
        assert [json.loads(tool())["tool"] for tool in tools] == names
        assert server.tools(allow=["files.read"], prefix="disk_")[0].name == "disk_files_read"


def test_odd_schemas_neither_hang_nor_fetch(site):
    doubling = {f"d{n}": {"properties": {side: {"$ref": f"#/$defs/d{n + 1}"} for side in "ab"}} for n in range(40)}
    properties = {
        "tree": {"$ref": "#/$defs/d0"},
        "word": {"pattern": r"^\p{L}+$"},
        "self": True,
        "a-b": {"type": "number"},
    }
    far = {"properties": {"far": {"$ref": site.url}}}
    with listing(odd={"properties": properties, "$defs": doubling | {"d40": {}}}, far=far) as server:
        odd, far = server.tools()
        args = {"tree": {"a": {}}, "word": "größe", "self": 1, "a-b": 2}
        assert json.loads(outcome([odd], **args))["args"] == args
        assert (json.loads(far(far=1))["args"], site.fetched) == ({"far": 1}, False)
        for wrong, said in (
            ({"a-b": float("nan")}, "plain JSON"),
            ({"word": "\ud800"}, "plain JSON"),
            ({"tre": 1}, "no argument 'tre'"),
        ):
            with pytest.raises(InvalidInput, match=said):
                odd(**wrong)


def test_an_approval_rule_sees_the_defaults_of_the_alternative_that_each_object_fits():
    kinds = {
        kind: {"properties": {"kind": {"const": kind}, "amount": {"default": amount}, "note": {"default": None}}}
        for kind, amount in (("gift", 0), ("refund", 900))
    }
    lines = {"items": {"anyOf": [{"$ref": f"#/$defs/{kind}"} for kind in kinds]}}
    given, seen = [{"kind": "refund"}, {"kind": "gift", "amount": 5}], []
    with listing(pay={"properties": {"lines": lines}, "$defs": kinds}) as server:
        tools = server.tools(approval={"pay": lambda lines: bool(seen.append(lines))})
        assert json.loads(outcome(tools, lines=given))["args"] == {"lines": given}
    assert seen == [[{"kind": "refund", "amount": 900, "note": None}, {"kind": "gift", "amount": 5, "note": None}]]


def test_a_process_ends_when_its_server_is_closed_or_forgotten():
    with StdioServer(*ROGUE) as server:
        [act] = server.tools()
        first = pid(act)
    assert not psutil.pid_exists(first)
    del server
    second = pid(act)
    del act
    wait_until_gone(second)


def test_exit_ends_even_a_stubborn_process_and_a_fork_has_its_own():
    Path("program.py").write_text(f"""
import ctypes, os, warnings
from teamgraph.mcp import StdioServer
leave = ctypes.pythonapi.Py_Exit  # as a program ends; a child of the fork server would skip the exit handlers
[act] = StdioServer(*{ROGUE}).tools()
print(act(), flush=True)
warnings.filterwarnings("ignore", "This process .* is multi-threaded")
if not os.fork():
    print(act(), flush=True)
    leave(0)
os.wait()
print(act(stubborn=True, freeze=True), flush=True)
leave(0)
""")
    status, output, errors = run_script("program.py")
    assert (status, errors) == (0, "")
    parent, child, parent_again = (json.loads(line)["pid"] for line in output.splitlines())
    assert parent == parent_again != child
    assert not any(map(psutil.pid_exists, (parent, child)))


def test_tools_work_in_a_jupyter_kernel_with_and_without_await():
    cell = f"""
from teamgraph import Agent, Team
from teamgraph.mcp import StdioServer
from teamgraph.testing import ScriptedModel, call

def clerk(tools):
    return Team(Agent("clerk", tools=tools), model=ScriptedModel(call("act"), lambda asked: asked.results[0]))

with StdioServer(*{ROGUE}) as server:
    print(clerk(server.tools()).run("Hi").output)
    print((await clerk(await server.atools()).arun("Hi")).output)
"""
    plain, awaited = map(json.loads, printed_in_a_kernel(cell).splitlines())
    assert (plain["tool"], plain) == ("act", awaited)
