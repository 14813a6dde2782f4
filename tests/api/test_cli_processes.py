"""What only real processes show: the demo, a terminal, and what a command imports."""

import re
import subprocess
import sys
from pathlib import Path

import pexpect
import pytest

from teamgraph import Agent, Team
from teamgraph.cli import app
from teamgraph.testing import Endpoint, Fault, ScriptedModel, call

TO_THE_PAUSE = call("transfer_to_refunds"), call("refund", order_id=321, amount=249)


@pytest.fixture
def demo(capfd, monkeypatch):
    """The first process is this one, which saves its start-up; the second is a real one."""

    def demo(*args, env=None):
        for name, value in (env or {}).items():
            monkeypatch.setenv(name, value)
        status = app(["demo", *args], standalone_mode=False)
        return status or 0, *capfd.readouterr()

    return demo


def test_the_demo_replays_twice_and_leaves_the_users_files_alone(demo):
    own = dict.fromkeys(("state.py", "teamgraph.db", "teamgraph-shop.db", "demo.db"), b"raise SystemExit('mine')")
    for name, content in own.items():
        Path(name).write_bytes(content)
    first = subprocess.run([sys.executable, "-m", "teamgraph", "demo"], capture_output=True, text=True, check=False)
    second = demo("--replay", env={"TEAMGRAPH_DB": "sqlite:///teamgraph.db", "OPENAI_API_KEY": "unused"})

    for status, output, errors in (first.returncode, first.stdout, first.stderr), second:
        assert (status, errors) == (0, "")
        story = (
            "^Replaying the recorded replies of a real model, SmolLM2", "To go live, set OPENAI_API_KEY",
            "triage hands off to refunds", "Approval needed", "A second process", r"Refunded \$249.00 on order 321",
            "\nrefunds> ", "\ntriage +1 ", "\nrefunds +2 ", "\ntotal +3 ",
        )  # fmt: skip
        assert re.search(".*".join(story), output, re.DOTALL), output
    assert {path.name: path.read_bytes() for path in Path().iterdir()} == own


def test_the_demo_goes_live_and_records(demo):
    with Endpoint(*TO_THE_PAUSE, "It is on its way.") as endpoint:
        status, output, _ = demo("--record", "new.jsonl", env=endpoint.env | {"TEAMGRAPH_MODEL": "chosen"})
    assert status == 0
    assert output.startswith(f"Live: asking for the model chosen at {endpoint.url}.")
    assert "refunds> It is on its way." in output
    assert {(request.body["model"], request.body["temperature"]) for request in endpoint.requests} == {("chosen", 0)}
    assert (len(Path("new.jsonl").read_text().splitlines()), Path("new.model").read_text()) == (3, "chosen\n")


@pytest.mark.parametrize(
    ("replies", "why"),
    [(["Sorry."], "asked for no refund"), ([Fault(401)], "401"), ([*TO_THE_PAUSE, Fault(401)], "second process")],
)
def test_the_demo_says_so_when_a_live_model_falls_short(demo, replies, why):
    with Endpoint(*replies) as endpoint:
        status, output, errors = demo(env=endpoint.env)
    assert status == 1
    assert why in errors
    assert "total" not in output


def test_a_failed_recording_keeps_the_old_one(demo):
    Path("old.jsonl").write_text("old")
    with Endpoint("Sorry.") as endpoint:
        assert demo("--record", "old.jsonl", env=endpoint.env)[0] == 1
    assert Path("old.jsonl").read_text() == "old"


def test_chat_in_a_terminal_survives_ctrl_c_in_a_model_call_and_in_a_tool():
    Path("office.py").write_text("""
import time
from teamgraph import Agent, Team, tool
from teamgraph.testing import Reply, ScriptedModel, call

@tool(approval=True)
def pay(amount: int) -> str:
    time.sleep(600)

def hang(request):
    print("thinking", flush=True)
    return Reply("Never sent.", delay=600)

team = Team(Agent("clerk", tools=[pay]), model=ScriptedModel(hang, call("pay", amount=5), lambda request: request.last))
""")
    command = str(Path(sys.executable).with_name("teamgraph"))
    with pexpect.spawn(command, ["chat", "office:team", "--thread", "t"], encoding="utf-8", timeout=60) as terminal:
        for expected, typed in [
            ("you> ", "pay up\r"),
            ("thinking", "\x03"),
            ("The run is stopped: interrupted.", ""),
            ("you> ", "/resume\r"),
            ("[r]eject? ", "a\r"),
            ("clerk calls pay(amount=5)", "\x03"),
            ("[t]ry again? ", "d\r"),
            ("(optional)> ", "it arrived\r"),
            ("clerk>", ""),
            ("it arrived", ""),
            ("you> ", "\x04"),
            ("--thread t", ""),
            (pexpect.EOF, ""),
        ]:
            terminal.expect_exact(expected)
            assert "Traceback" not in terminal.before
            if typed:
                terminal.send(typed)
    assert terminal.exitstatus == 0


def imported_by(*commands):
    code = f"""
import sys
from teamgraph.cli import app
for command in {commands!r}:
    assert not app(command.split(), standalone_mode=False), command
print(*sys.modules, file=sys.stderr)
"""
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stderr.split()


def test_help_imports_nothing_heavy():
    heavy = "langgraph", "langchain", "sqlalchemy", "openai"
    assert [name for name in imported_by("--help", "chat --help") if name.startswith(heavy)] == []


def test_housekeeping_imports_no_agents_and_no_provider():
    Team(Agent("clerk"), model=ScriptedModel("Hello.")).run("Hi", thread="t")
    modules = imported_by(
        "threads", "pending", "history t", "fork t", "cancel t", "import teamgraph.db --db new.db", "prune t -y",
        "delete t -y", "expire --older-than 0s -y",
    )  # fmt: skip
    assert "teamgraph.checkpoints" in modules
    assert [name for name in modules if name.startswith(("langchain_openai", "openai", "teamgraph.nodes"))] == []
