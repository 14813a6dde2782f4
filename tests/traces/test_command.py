"""`teamgraph trace`."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

from support.talk import scripted
from teamgraph import Agent
from teamgraph.cli import app
from teamgraph.testing import call

THREAD = "../[red]t"


@pytest.fixture(autouse=True)
def model():
    team, model = scripted(Agent("triage", "Route.", handoffs=[Agent("clerk")]), call("transfer_to_clerk"), "Hello.")
    team.run("Hi", thread=THREAD)
    return model


def trace(*words):
    return CliRunner().invoke(app, ["trace", *words])


def test_it_writes_the_page_in_this_folder_without_the_model_stack():
    code = f"""
import sys
from teamgraph.cli import app
app(["trace", {THREAD!r}], standalone_mode=False)
assert not [name for name in sys.modules if name.startswith(("langchain_openai", "openai", "teamgraph.team"))]
"""
    ran = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)
    assert (ran.returncode, ran.stderr) == (0, "")
    first, *table, last = ran.stdout.splitlines()
    assert first.startswith(f"Thread {THREAD}, done: 1 run, ")
    assert [row.split()[:2] for row in table[1:]] == [["triage", "1"], ["clerk", "1"], ["total", "2"]]
    assert last == "Wrote trace-..%2F%5Bred%5Dt.html"
    assert f"<h1>{THREAD}</h1>" in Path(last[6:]).read_text(encoding="utf-8")


def test_json_refers_to_messages_and_tools_by_position(model):
    found = json.loads(trace(THREAD, "--json").stdout)
    first, handoff, second = found["events"]
    assert (first["type"], handoff["type"], handoff["to"], found["usage"]["cost"]) == (
        "ModelCall",
        "Handoff",
        "clerk",
        None,
    )
    for event, request in zip((first, second), model.requests, strict=True):
        prompt = [message["text"] for start, stop in event["prompt"] for message in found["messages"][start:stop]]
        assert prompt == [message["content"] for message in request.messages]
        assert [tool["name"] for tool in found["toolsets"][event["tools"]]] == request.tools
    assert list(Path().glob("*.html")) == []


def test_json_is_valid_whatever_a_member_returned():
    def measure(text: str) -> dict:
        return {(1, 2): float("nan"), "text": "\ud800"}

    scripted(measure)[0].run("Go", thread="odd")
    found = json.loads(trace("odd", "--json").stdout, parse_constant=pytest.fail)
    assert found["events"][0]["result"] == {"1,2": "NaN", "text": "\ud800"}


@pytest.mark.parametrize(
    ("words", "error"),
    [
        (["nobody"], "nobody"),
        ([THREAD, "-o", "teamgraph.db"], "must end in .html"),
        ([THREAD, "-o", "missing/page.html"], "missing/page.html"),
        ([THREAD, "--db", "other.db"], "no database file"),
    ],
)
def test_a_mistake_is_named_and_nothing_is_written(words, error):
    result = trace(*words)
    assert (result.exit_code, result.stdout, error in result.stderr) == (1, "", True)
    assert {path.stem for path in Path().iterdir()} == {"teamgraph"}
    assert trace(THREAD, "--json").exit_code == 0
