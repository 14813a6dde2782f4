"""Live progress: here, on a terminal and in a Jupyter kernel."""

import io
import os
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from pathlib import Path

import pytest
from jupyter_client.manager import start_new_kernel
from pexpect.fdpexpect import fdspawn

from support.processes import run_script
from support.talk import scripted
from teamgraph import Agent, TeamError, tool
from teamgraph.testing import Fault, call

HOSTILE = "[red]x[/red] <b>:smile:</b> \x1b[2J\x1b]0;title\x07"
SPELLED_OUT = r"[red]x[/red] <b>:smile:</b> \x1b[2J\x1b]0;title\x07"
# The tool ends only when the test has seen its call, so progress that came at the end would never come.
SCRIPT = f"""
import pathlib, time
from teamgraph import Agent, Team
from teamgraph.testing import ScriptedModel, call

def look(what: str) -> str:
    while not pathlib.Path("seen").exists():
        time.sleep(0.02)
    return what

model = ScriptedModel(call("transfer_to_clerk"), call("look", what={HOSTILE!r}), lambda request: request.last)
team = Team(Agent("triage", handoffs=[Agent("clerk", tools=[look])]), model=model)
with team.stream("Go", thread="t") as stream:
    run = stream.watch()
print(run.status)
"""
ENDING = f"  clerk got from look: {SPELLED_OUT}\nclerk> {SPELLED_OUT}\ndone\n"


def without_colour(text):
    return re.sub(r"\x1b\[[\d;]*m", "", text).replace("\r\n", "\n")


def test_on_a_terminal():
    screen, device = os.openpty()
    Path("script.py").write_text(f"import os\nos.dup2(os.open({os.ttyname(device)!r}, os.O_WRONLY), 1)\n{SCRIPT}")
    with ThreadPoolExecutor() as pool, fdspawn(screen, encoding="utf-8", timeout=120) as terminal:
        pool.submit(run_script, "script.py").add_done_callback(lambda _: os.close(device))
        try:
            terminal.expect_exact("triage hands off to clerk")
            terminal.expect_exact("clerk calls look")
        finally:
            Path("seen").touch()
        rest = without_colour(terminal.read())
    assert rest.endswith(ENDING)
    assert "\x1b" not in rest


def test_in_a_kernel(monkeypatch, tmp_path):
    for name in "IPYTHONDIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR":
        monkeypatch.setenv(name, str(tmp_path))
    printed, displayed = [], []

    def take(message):
        if message["msg_type"] == "display_data":
            displayed.append(message["content"]["data"])
        printed.append(message["content"].get("text", ""))
        if "clerk calls look" in printed[-1]:
            Path("seen").touch()

    manager, client = start_new_kernel()
    try:
        reply = client.execute_interactive(
            f"{SCRIPT}display(team, run, team.trace('t'))", output_hook=take, timeout=120
        )
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
    assert reply["content"]["status"] == "ok"
    assert without_colour("".join(printed)).endswith(ENDING)
    team, run, trace = (data["text/html"] for data in displayed)
    assert "triage hands off to clerk" in team
    assert "&lt;b&gt;:smile:&lt;/b&gt;" in run
    assert trace.startswith("<iframe")


async def test_an_async_watch_ends_with_what_the_run_waits_for(capsys):
    @tool(approval=True)
    def pay(amount: int) -> str:
        return "paid"

    team, _ = scripted(Agent("a", tools=[pay]), call("pay", amount=5))
    async with team.astream("Go") as stream:
        run = await stream.watch()
    assert capsys.readouterr().out == f"Approval needed ({run.pending[0].id}): a calls pay\n  amount = 5\n"


def test_a_failure_is_raised_and_replies_can_be_left_out(capsys):
    team, _ = scripted(Agent("a"), "Hello.", Fault(401))
    with team.stream("Go") as stream:
        assert stream.watch(replies=False).output == "Hello."
    with pytest.raises(TeamError, match="401"), team.stream("Go") as stream:
        stream.watch()
    assert capsys.readouterr().out == ""


def test_what_cannot_be_printed_as_it_is_does_not_end_the_run(monkeypatch):
    def sales(task: str) -> dict:
        return {date(2026, 1, 2): 5}

    team, _ = scripted(Agent("a", workers=[sales]), call("delegate_to_sales", task="Count"), "Fünf.")
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(written := io.BytesIO(), encoding="ascii"))
    with team.stream("Go") as stream:
        assert stream.watch().status == "done"
    assert written.getvalue().endswith(b"sales ends its task, done\na> F\\xfcnf.\n")
