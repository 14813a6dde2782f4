"""The commands, run in this process, on real databases and with a scripted model."""

import getpass
import json
import operator
import sqlite3
import sys
from contextlib import closing
from importlib import import_module
from pathlib import Path
from threading import Event
from typing import Annotated, TypedDict

import pytest
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, StateGraph
from sqlalchemy import make_url
from typer.testing import CliRunner

from support.processes import until
from teamgraph import Agent, Team
from teamgraph.checkpoints import SQLCheckpointer
from teamgraph.cli import app
from teamgraph.testing import Endpoint, Reply, ScriptedModel, call

# The scripted model obeys a message such as `pay {"amount": 5}`, reports results, and echoes anything else.
OFFICE = """
from dataclasses import dataclass

from langgraph.types import interrupt

from teamgraph import Agent, Context, Limits, Team, TeamState, ask_user, tool
from teamgraph.testing import Fault, ScriptedModel, call

effects, faults = [], []

@dataclass
class Form:
    field: str

class State(TeamState):
    form: Form | None = None

@tool(approval=True)
def pay(amount: int, ctx: Context, memo: str = "") -> str:
    effects.append((amount, memo, ctx.deps))
    return f"paid {amount}"

def mail() -> str:
    effects.append("mail")
    if len(effects) == 1:
        raise TimeoutError
    return "mailed"

@tool(idempotent=True)
def file(ctx: Context[State]) -> str:
    ctx.update(form=Form("name"))
    return "filed"

@tool(idempotent=True)
def survey() -> str:
    return interrupt(Form("age"))

def obey(request):
    if faults:
        return Fault(faults.pop())
    if request.results:
        return " | ".join(request.results)
    orders = [part.split(" ", 1) for part in request.last.split(" & ")]
    return [call(*order) for order in orders] if request.last.endswith("}") else f"heard {request.last}"

def make(**options):
    clerk = Agent("clerk", tools=[pay, mail, file, survey, ask_user], workers=[Agent("aide")])
    return Team(clerk, model=ScriptedModel(obey), state=State, **options)

def frugal():
    return make(limits=Limits(calls=1))

def elsewhere():
    return make(db="sqlite:///elsewhere.db")

def bank():
    return "the bank"
"""
TEAM = "office:make"
ODD = "[bold red]x[/] :smile: \x1b[2J\x1b]0;title\x07\r\x9b\u202e"


@pytest.fixture(autouse=True)
def office(isolated, monkeypatch, tmp_path):
    Path("office.py").write_text(OFFICE)
    monkeypatch.syspath_prepend(tmp_path)
    yield import_module("office")
    for name in "office", "mine":
        sys.modules.pop(name, None)


def cli(*args, input=None):
    result = CliRunner().invoke(app, args, input=input, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def error(*args, input=None):
    result = CliRunner().invoke(app, args, input=input, catch_exceptions=False)
    assert result.exit_code == 1, result.output
    (line,) = result.stderr.splitlines()
    return line


def listed(*args, field="thread"):
    return [item[field] for item in json.loads(cli(*args, "--json"))]


def chat(*lines, team=TEAM, options=()):
    return cli("chat", team, "--thread", "t", *options, input="".join(f"{line}\n" for line in lines))


def waiting(office, message='pay {"amount": 5}', thread="t"):
    return office.make().run(message, thread=thread).pending[0].id


# Chat


def test_chat_streams_each_answer_once_and_shows_workers():
    assert chat("hello there, desk", "", 'delegate_to_aide {"task": "sort"}').splitlines()[1:] == [
        "you> hello there, desk",
        "clerk> heard hello there, desk",
        "you> ",
        'you> delegate_to_aide {"task": "sort"}',
        "    aide starts a task: sort",
        "    aide ends its task, done: heard sort",
        "clerk> heard sort",
        "you> ",
        "The thread is saved. Continue it with --thread t",
    ]


def test_chat_does_not_send_a_mistyped_command():
    assert "/abandon MESSAGE" in chat("/resmue")
    assert listed("threads") == []


def test_chat_shows_an_answer_that_came_without_tokens():
    Path("mine.py").write_text(
        "from teamgraph import Team\ndef shout(text: str): return text.upper()\nteam = Team(shout)"
    )
    assert "shout> HELLO\n" in chat("hello", team="mine:team")


@pytest.mark.parametrize(
    ("typed", "effects", "said"),
    [
        (["a"], [(5, "1", None)], "paid 5"),
        (["", "all of it", "r", "too much"], [], "rejected this call. too much"),
        (["e", "3", "007", "a"], [(3, "007", None)], "paid 3"),
        (["e", "lots", "", "a", "e", "4", "", "a"], [(4, "1", None)], "do not fit pay"),
        (["e", "3", ""], [], "It waits for an answer."),
    ],
    ids=["approve", "reject", "edit", "bad edit", "leave"],
)
def test_chat_approval(office, typed, effects, said):
    assert said in chat('pay {"amount": 5, "memo": "1"}', *typed)
    assert office.effects == effects


def test_chat_keeps_the_answers_given_before_leaving_and_asks_the_rest_later(office):
    chat('pay {"amount": 1} & pay {"amount": 2}', "a", options=["--user", "u1"])
    assert [amount for amount, *_ in office.effects] == [1]
    assert "does not belong to user='u2'" in error("chat", TEAM, "--thread", "t", "--user", "u2", input="a\n")
    output = chat("a", "thanks", options=["--by", "lead", "--deps", "office:bank"])
    assert "clerk> paid 1 | paid 2\nyou> thanks\nclerk> heard thanks" in output
    assert office.effects[1:] == [(2, "", "the bank")]


def test_chat_question():
    output = chat('ask_user {"question": "Which colour?"}', "", "teal")
    assert "  Which colour?\n" in output
    assert "clerk> teal\n" in output


@pytest.mark.parametrize(
    ("typed", "sent", "said"),
    [(["a", "t"], 2, "mailed"), (["d", "it went"], 1, "it went"), (["n"], 1, "A person found")],
)
def test_chat_unknown_outcome(office, typed, sent, said):
    assert f"clerk> {said}" in chat("mail {}", *typed)
    assert len(office.effects) == sent


def test_chat_survives_a_failed_turn_and_a_piped_one_exits_non_zero(office):
    office.faults.append(401)
    result = CliRunner().invoke(app, ["chat", TEAM], input="hello\n/resume\n/usage\n/quit\nunread\n")
    assert "401" in result.stderr
    assert "clerk> heard hello" in result.stdout
    assert "\ntotal " in result.stdout
    assert "unread" not in result.stdout
    assert result.exit_code == 1


def test_chat_can_abandon_work_that_the_team_no_longer_has(office):
    waiting(office)
    Path("mine.py").write_text(
        "from office import *\nteam = Team(Agent('clerk'), model=ScriptedModel(obey), state=State)"
    )
    result = CliRunner().invoke(app, ["chat", "mine:team", "--thread", "t"], input="a\n/abandon never mind\n")
    assert "the tool 'pay'" in result.stderr
    assert "clerk> heard never mind" in result.stdout


PROMPTS = [
    ['pay {"amount": 5}'],
    ['pay {"amount": 5}', "r"],
    ['pay {"amount": 5}', "e"],
    ['ask_user {"question": "Which?"}'],
    ["mail {}", "d"],
]


@pytest.mark.parametrize("typed", PROMPTS, ids=" ".join)
def test_chat_takes_no_command_for_an_answer(office, typed):
    output = chat(*typed, "/usage", "/abandon", "/quit", "unread", options=["--user", "ann"])
    run = office.make().get("t")
    assert (run.status, run.decisions, "unread" in output) == ("waiting", [], False)
    assert "clerk> heard never mind" in chat(*typed[1:], "/abandon never mind")
    assert (listed("pending"), office.effects) == ([], ["mail"] if typed[0] == "mail {}" else [])


def test_chat_gives_its_own_advice_on_a_thread_that_is_unfinished_or_busy(office):
    waiting(office)
    Path("mine.py").write_text(
        "from office import *\nteam = Team(Agent('clerk'), model=ScriptedModel(obey), state=State)"
    )
    result = CliRunner().invoke(app, ["chat", "mine:team", "--thread", "t"], input="a\nhello\n")
    assert result.stderr.endswith("waits for 'approval of pay'. Type /resume, or /abandon MESSAGE.\n")

    team = Team(Agent("clerk"), model=ScriptedModel(Reply("Never sent.", delay=600)))
    with team.stream("Hi", thread="busy"):
        until(lambda: team.threads("running"))
        refused = error("resume", TEAM, "busy")
    assert refused.endswith("Wait for it, or stop it with `teamgraph cancel`.")


def test_chat_with_the_desk_app(monkeypatch):
    with Endpoint(call("transfer_to_refunds"), call("refund", order_id=321, amount=249), "Done.") as endpoint:
        for name, value in endpoint.env.items():
            monkeypatch.setenv(name, value)
        output = chat("Refund 321", "approve", team="desk")
    assert "triage hands off to refunds" in output
    assert "Refunded $249.00 on order 321.\nrefunds> Done." in output


def test_what_users_and_models_wrote_stays_text(office):
    memo = f"{ODD}\n\u200b\ud800{'long ' * 200}end"
    waiting(office, f"pay {json.dumps({'amount': 5, 'memo': memo})}")
    office.make().run(f"ask_user {json.dumps({'question': ODD})}", thread=ODD, user=ODD)
    prompt, listing = chat(), cli("pending")
    for output in prompt, listing, cli("threads"), chat("r", "", ODD.replace("\r", "")), error("history", f"{ODD}?"):
        assert "[bold red]x[/] :smile: " in output
        assert output.replace("\n", "").isprintable()
    for output in prompt, listing:
        assert f"\\n\\u200b?{'long ' * 200}end" in output
    assert ODD in listed("threads", field="user")


# Answers


def test_approve_finds_the_thread_edits_and_records_who(office):
    first, second = waiting(office, 'pay {"amount": 5, "memo": ""}', "one"), waiting(office, thread="two")
    assert listed("pending", field="id") == [first, second]
    assert f"{second}  approval  two     clerk  pay(amount=5)\n" in cli("pending")

    cli("approve", TEAM, first, "--arg", "amount=3", "--arg", "memo=1=1", "--by", "lead", "--deps", "office:bank")
    assert "clerk> paid 5\nThread two is done." in cli("approve", TEAM, second)
    assert office.effects == [(3, "1=1", "the bank"), (5, "", None)]
    assert [office.make().get(thread).decisions[0].by for thread in ("one", "two")] == ["lead", getpass.getuser()]
    assert "is not pending" in error("approve", TEAM, first)
    assert cli("pending") == "Nothing is pending.\n"


@pytest.mark.parametrize(("arg", "said"), [("amount", "NAME=VALUE"), ("amount=x", "do not fit"), ("sum=1", "'amount'")])
def test_a_bad_edit_leaves_the_item_pending(office, arg, said):
    item = waiting(office)
    assert said in error("approve", TEAM, item, "--arg", arg)
    assert listed("pending", field="id") == [item]


def test_reject_shows_what_still_waits(office):
    output = cli("reject", TEAM, waiting(office, 'pay {"amount": 1} & pay {"amount": 2}'), "No budget.")
    assert output.endswith("  amount = 2\nThread t is waiting.\n")
    assert "No budget. | paid 2" in cli("approve", TEAM, *listed("pending", field="id"))
    assert office.effects == [(2, "", None)]


@pytest.mark.parametrize(("args", "value"), [(["[1]"], "[1]"), (["[1]", "--json"], [1])])
def test_respond(office, args, value):
    cli("respond", TEAM, waiting(office, 'ask_user {"question": "?"}'), *args)
    assert office.make().get("t").decisions[0].answer.value == value


def test_an_unknown_outcome_takes_retry_and_not_approve(office):
    item = waiting(office, "mail {}")
    assert "does not answer the unknown_outcome" in error("approve", TEAM, item)
    assert "clerk> mailed" in cli("retry", TEAM, item)
    assert office.effects == ["mail", "mail"]


def test_resume_under_a_higher_limit(office):
    office.frugal().run("file {}", thread="t")
    assert "Limits(calls=1)" in error("resume", "office:frugal", "t")
    assert "'tokens'" in error("resume", "office:frugal", "t", "--limit", "tokns=5")
    assert "greater than 0" in error("resume", "office:frugal", "t", "--limit", "calls=0")
    assert "clerk> filed" in cli("resume", "office:frugal", "t", "--limit", "calls=2")


# Targets and errors


def test_a_file_in_another_folder_is_a_target_and_db_chooses_its_database():
    Path("sub").mkdir()
    Path("sub/mine.py").write_text("from office import make\nteam = make()")
    chat("hello", team="sub/mine.py:team", options=["--db", "other.db"])
    assert listed("threads", "--db", "other.db") == ["t"]
    assert not Path("teamgraph.db").exists()


@pytest.mark.parametrize(
    ("args", "said"),
    [
        (["chat", "dsek"], "The apps are: 'desk'"),
        (["chat", "desk"], "TEAMGRAPH_MODEL"),
        (["chat", "nowhere:team"], "No module named 'nowhere'"),
        (["chat", "nowhere.py:team"], "There is no file"),
        (["chat", "office:"], "is not module:name"),
        (["chat", "office:mkae"], "'make'"),
        (["chat", "office:bank"], "gives str. It must be a Team"),
        (["chat", "mine:team"], "ZeroDivisionError: division by zero (mine.py, line 2)"),
        (["chat", "json.py:team"], "Rename the file"),
        (["chat", "office:elsewhere", "--db", "other.db"], "names its own database"),
        (["chat", TEAM, "--db", "sqlite:typo.db"], "not a database URL"),
        (["chat", TEAM, "--db", "localhost"], "not a database URL"),
        (["threads"], "There is no database file"),
        (["approve", TEAM, "abc"], "There is no database file"),
        (["import", "old.db"], "There is no database file"),
        (["import", "office:bank"], "LangGraph saver"),
        (["threads", "--db", "office.py"], "not a database"),
        (["threads", "--db", "mysql://u:hunter2@127.0.0.1/db"], "not supported"),
        (["threads", "--db", "u:hunter2@127.0.0.1/db"], "not a database URL"),
        (["threads", "--db", "postgresql://u:hunter2@127.0.0.1:PORT/db"], "failed"),
        (["threads", "--db", "postgresql://127.0.0.1:PORT/db?password=hunter2"], "failed"),
        (["prune"], "--all"),
    ],
)
def test_an_error_is_one_line_with_no_password_and_creates_no_database(closed_port, args, said):
    Path("mine.py").write_text("\nteam = 1 / 0")
    Path("json.py").touch()
    line = error(*(arg.replace("PORT", str(closed_port)) for arg in args))
    assert said in line
    assert "hunter2" not in line
    assert {path.name for path in Path().glob("*.db")} <= {"teamgraph-shop.db"}


def test_somebody_elses_database_is_left_as_it_is():
    with closing(sqlite3.connect("theirs.db")) as connection:
        connection.execute("CREATE TABLE notes (text)")
    before = Path("theirs.db").read_bytes()
    assert "no table teamgraph_threads" in error("threads", "--db", "theirs.db")
    assert "neither" in error("import", "theirs.db")
    assert Path("theirs.db").read_bytes() == before


# Housekeeping


def test_threads_by_status_user_and_age(office, db_url, monkeypatch):
    monkeypatch.setenv("TEAMGRAPH_DB", db_url)
    team = office.make()
    team.run("hello", thread="a", user="u1")
    team.run('pay {"amount": 5}', thread="b", user="u2")
    assert listed("threads") == listed("threads", "--older-than", "0s") == ["b", "a"]
    assert listed("threads", "--status", "done") == listed("threads", "--user", "u1") == ["a"]
    assert listed("threads", "--limit", "1") == ["b"]
    assert cli("threads", "--older-than", "1d") == "No threads.\n"
    assert cli("threads").splitlines()[1].startswith("b       waiting  u2    20")
    assert "30d" in error("threads", "--older-than", "30")


def test_schema_prefix_and_key(office, postgres_url, monkeypatch):
    schema = make_url(postgres_url).query["options"].rpartition("=")[2]
    with SQLCheckpointer(postgres_url, schema=schema, prefix="x_", key="k" * 32) as saver:
        office.make(db=saver).run("hello", thread="t")
    command = "threads", "--db", postgres_url, "--schema", schema, "--prefix", "x_"
    assert "TEAMGRAPH_KEY" in error(*command)
    monkeypatch.setenv("TEAMGRAPH_KEY", "k" * 32)
    assert listed(*command) == ["t"]
    assert "no table absent.x_threads" in error(*command, "--schema", "absent")


@pytest.mark.parametrize("field", ["number", "id"])
def test_fork_at_a_step_that_history_lists(office, field):
    team = office.make()
    team.run("one", thread="t")
    step = str(listed("history", "t", field=field)[-1])
    team.run("two", thread="t")
    assert step in cli("history", "t").split()
    assert cli("fork", "t", "--at", step, "--to", "copy") == "copy\n"
    assert [message.text for message in team.get("copy").messages] == ["one", "heard one"]
    assert "'999'" in error("fork", "t", "--at", "999")


@pytest.mark.parametrize("command", [["delete", "t"], ["prune", "t"], ["expire", "--older-than", "0s"]])
@pytest.mark.parametrize("typed", ["", "\n", "n\n"])
def test_nothing_is_destroyed_without_a_yes(office, command, typed):
    (team := office.make()).run("hello", thread="t")
    before = team.history("t")
    assert "--yes" in error(*command, input=typed)
    assert team.history("t") == before


def test_delete_checks_every_name_first(office):
    for thread in "abc":
        office.make().run("hello", thread=thread)
    assert "no thread 'x'" in error("delete", "a", "x", "--yes")
    cli("delete", "a", "b", input="y\n")
    assert listed("threads") == ["c"]


def test_prune_and_expire_spare_a_paused_run(office):
    office.make().run("hello", thread="idle")
    item = waiting(office)
    assert cli("prune", "--all", "--yes") == "Pruned 2 threads.\n"
    assert len(listed("history", "idle", field="id")) == 1
    assert cli("expire", "--older-than", "1h") == "Deleted 0 threads.\n"
    assert cli("expire", "--older-than", "0s", "--yes") == "Deleted 1 thread.\n"
    assert "paid 5" in cli("approve", TEAM, item)


def test_cancel_withdraws_an_approval(office):
    waiting(office)
    assert cli("cancel", "t") == "Thread t is stopped.\n"
    assert listed("pending") == []


def test_cancel_stops_a_live_run():
    asked = Event()
    team = Team(Agent("clerk"), model=ScriptedModel(lambda request: asked.set() or Reply("Late.", delay=600)))
    with team.stream("hello", thread="t") as stream:
        asked.wait()
        cli("cancel", "t")
        assert (stream.run.status, stream.run.reason) == ("stopped", "cancelled")


@pytest.mark.parametrize(
    "command",
    [
        ["pending"],
        ["threads"],
        ["history", "t"],
        ["fork", "t"],
        ["cancel", "t"],
        ["prune", "t", "-y"],
        ["delete", "t", "-y"],
    ],
    ids=lambda command: command[0],
)
def test_housekeeping_needs_none_of_the_users_classes(office, command):
    team = office.make()
    team.run("file {}", thread="t")
    team.run("file {} & survey {}", thread="t", state={"form": office.Form("first")})
    del sys.modules["office"]
    cli(*command)


# Import


class Notes(TypedDict):
    notes: Annotated[list, operator.add]


def notes_graph(saver):
    return StateGraph(Notes).add_node("add", lambda _: {"notes": ["added"]}).add_edge(START, "add").compile(saver)


def on(thread):
    return {"configurable": {"thread_id": thread}}


def test_import_from_an_official_saver(db_url):
    url = make_url(db_url)
    address = url.set(drivername="postgresql").render_as_string(hide_password=False)
    official = (
        SqliteSaver.from_conn_string(url.database)
        if "sqlite" in url.drivername
        else PostgresSaver.from_conn_string(address)
    )
    with official as saver:
        saver.setup()
        for thread in "ab":
            notes_graph(saver).invoke({"notes": [thread]}, on(thread))
    assert cli("import", db_url, "--thread", "a").startswith("Imported 1 thread.")
    assert cli("import", db_url).startswith("Imported 1 thread.")
    with SQLCheckpointer("sqlite:///teamgraph.db") as saver:
        assert notes_graph(saver).invoke({"notes": []}, on("b")) == {"notes": ["b", "added", "added"]}


def test_import_from_a_named_saver():
    Path("mine.py").write_text("from langgraph.checkpoint.memory import InMemorySaver\nsaver = InMemorySaver()")
    notes_graph(import_module("mine").saver).invoke({"notes": []}, on("a"))
    cli("import", "mine:saver")
    assert listed("threads") == ["a"]


def test_import_a_paused_run_into_an_encrypted_database(office, monkeypatch):
    item = waiting(office, 'pay {"amount": 5, "memo": "confidential"}')
    monkeypatch.setenv("TEAMGRAPH_KEY", "k" * 32)
    monkeypatch.setenv("TEAMGRAPH_SOURCE_KEY", "")
    cli("import", "teamgraph.db", "--db", "new.db")
    assert "paid 5" in cli("approve", TEAM, item, "--db", "new.db")
    assert not any(b"confidential" in path.read_bytes() for path in Path().glob("new.db*"))
