"""`teamgraph run`, in this process, with a scripted model."""

import shlex
import sys
from importlib import import_module
from pathlib import Path

import pytest
from typer.testing import CliRunner

from teamgraph.checkpoints import SQLStore
from teamgraph.cli import app
from teamgraph.testing import Endpoint

JOBS = '''
from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from teamgraph import Agent, Limits, Team, tool
from teamgraph.graphs import Pipeline
from teamgraph.testing import Fault, ScriptedModel, call

if TYPE_CHECKING:
    from decimal import Decimal

faults = []

def echo(folder: Path, *, most_pages: int = 3, share: float | None = None, deep: bool = True,
         price: Decimal | None = None, model=None, db=None):
    """Say what was given.

    Args:
        folder: Where the papers
            are kept.
    """
    def tell(message: str) -> str:
        print("noise")
        return repr((message, folder.name, most_pages, share, deep))
    return Team(Pipeline(tell), model=model, db=db)

def stages():
    def split(text: str) -> dict:
        return {"words": text.split()}
    def count(found: dict) -> str:
        return f"{len(found['words'])} words"
    return Team(Pipeline(split, count))

def parrot():
    return Team(Agent("parrot"), model=ScriptedModel(lambda request: request.last))

parrot.default_message = "Polly"

def payer(account: str, *, calls: int = 9, loud: bool = True):
    @tool(approval=True)
    def pay(amount: int) -> str:
        return f"paid {amount} from {account}"

    def obey(request):
        return Fault(faults.pop()) if faults else request.last if request.results else call("pay", amount=5)

    return Team(Agent("clerk", tools=[pay]), model=ScriptedModel(obey), limits=Limits(calls=calls))

def filer(folder: Path = Path(), *, api_key: str = "", loud: bool = True, own: str = ""):
    @tool(approval=True)
    def file(message: str) -> str:
        return repr((folder.resolve().name, api_key, loud))
    return Team(file, db=own or None)

def plain(model=None, db=None):
    return Team(Agent("clerk"), model=model, db=db)

def untyped(shop): ...

def clashing(thread: str = ""): ...

ready = parrot()
'''


@pytest.fixture(autouse=True)
def jobs(isolated, monkeypatch, tmp_path):
    Path("jobs.py").write_text(JOBS)
    monkeypatch.syspath_prepend(tmp_path)
    yield import_module("jobs")
    del sys.modules["jobs"]


def run(*args, input=None, status=0):
    result = CliRunner().invoke(app, ["run", *args], input=input, catch_exceptions=False)
    assert result.exit_code == status, result.output
    assert status == 0 or result.stdout == ""
    return result


def advice(result):
    return shlex.split(result.stderr.splitlines()[-1].removeprefix("Go on with: teamgraph run "))


def test_parameters_become_typed_options_and_stdout_has_the_result_alone():
    result = run("jobs:echo", "--folder", "a/b", "hello", "--most-pages=7", "--share", "0.5", "--no-deep")
    assert result.stdout == "('hello', 'b', 7, 0.5, False)\n"
    assert "tell starts a task: hello" in result.stderr
    assert "noise" in result.stderr
    assert run("jobs:echo", "hi", "--folder", "a").stdout == "('hi', 'a', 3, None, True)\n"


def test_function_stages_show_no_data():
    assert run("jobs:stages", "a b").stderr.splitlines()[1:6] == [
        "    split starts a task: a b",
        "    split ends its task, done",
        "    count starts a task",
        "    count ends its task, done: 2 words",
        "agent  calls  tokens in  tokens out  cost",
    ]


def test_help_is_the_apps_own():
    shown = " ".join(run("jobs:echo", "--help").stdout.split())
    for part in "Say what was given.", "Where the papers are kept. [required]", "--most-pages", "--resume":
        assert part in shown
    assert "--price" not in shown
    assert "teamgraph run APP --help" in " ".join(run("--help").stdout.split())


def test_the_default_message_and_a_reply_shown_once_as_text():
    assert run("jobs:parrot").output.count("Polly") == 1
    assert run("jobs:ready", "[red]x\x1b[2J").stdout == "[red]x\\x1b[2J\n"


def test_model_and_db_reach_the_team(monkeypatch):
    with Endpoint("Hello.", "Again.") as endpoint:
        for name, value in endpoint.env.items():
            monkeypatch.setenv(name, value)
        for expected in "Hello.\n", "Again.\n":
            assert run("jobs:plain", "Hi", "--model", "chosen", "--db", "own.db", "--thread", "t").stdout == expected
    assert endpoint.requests[1].body["model"] == "chosen"
    assert "Hello." in str(endpoint.requests[1].messages)
    assert Path("own.db").exists()


def test_an_approval_is_asked_for_again_after_a_bad_edit():
    result = run("jobs:payer", "Pay", "--account", "main", input="e\nlots\na\na\n")
    assert result.stdout == "paid 5 from main\n"
    assert "Error: " in result.stderr


def test_an_unanswered_run_goes_on_with_its_options():
    waiting = run("jobs:payer", "Pay", "--account", "petty cash", "--no-loud", "--db", "own.db", status=1)
    assert advice(waiting)[:-1] == ["jobs:payer", "--db", "own.db", "--resume"]
    assert run(*advice(waiting), input="a\n").stdout == "paid 5 from petty cash\n"
    assert run(*advice(waiting)).stdout == "paid 5 from petty cash\n"


def test_any_command_goes_on_with_the_stored_options_from_any_folder(monkeypatch, tmp_path):
    monkeypatch.setenv("TEAMGRAPH_DB", url := f"sqlite:///{tmp_path}/own.db")
    for thread in "abc":
        run("jobs:filer", "Go", "--no-loud", "--thread", thread, "--user", "ann", status=1)
    monkeypatch.chdir(tmp_path.parent)
    assert run("jobs:filer", "--resume=a", input="a\n").stdout == f"{(tmp_path.name, '', False)}\n"
    assert run("jobs:filer", "--resume", "b", "--loud", input="a\n").stdout == f"{(tmp_path.name, '', True)}\n"
    team = sys.modules["jobs"].filer()
    assert CliRunner().invoke(app, ["approve", "jobs:filer", team.get("c").pending[0].id]).exit_code == 0
    assert team.get("c").output == repr((tmp_path.name, "", False))

    assert team.memories("ann") == []
    team.delete("a")
    with SQLStore(url) as store:
        assert len(store.list_namespaces()) == 2
        team.erase_user("ann")
        assert store.list_namespaces() == []


@pytest.mark.parametrize(
    ("name", "value"), [("jobs:filer", "--api-key=hunter2"), ("jobs:payer", "--account=x://a:hunter2@b")]
)
def test_a_secret_is_not_stored_and_is_asked_for_again(name, value):
    run(name, "Go", value, "--thread", "t", status=1)
    assert not any(b"hunter2" in path.read_bytes() for path in Path().glob("teamgraph.db*"))
    option = value.partition("=")[0]
    assert option in run(name, "--resume", "t", status=2).stderr
    assert f"'{option}' was not stored" in CliRunner().invoke(app, ["resume", name, "t"]).stderr
    assert "hunter2" in run(name, "--resume", "t", value, input="a\n").stdout


def test_an_app_with_its_own_database_is_given_its_options_again():
    waiting = run("jobs:filer", "Go", "--own", "sqlite:///own.db", "--no-loud", status=1)
    assert advice(waiting)[:-1] == ["jobs:filer", "--no-loud", "--own", "sqlite:///own.db", "--resume"]
    assert run(*advice(waiting), input="a\n").stdout.endswith("False)\n")


def test_a_message_to_a_waiting_thread_gets_the_command_that_goes_on_and_changes_nothing():
    run("jobs:payer", "Pay", "--account", "main", "--thread", "t", status=1)
    refused = run("jobs:payer", "Pay", "--account", "other", "--thread", "t", status=1).stderr
    assert refused.endswith(
        "is waiting, so the message was not sent. Go on with: teamgraph run jobs:payer --resume t\n"
    )
    assert run("jobs:payer", "--resume", "t", input="a\n").stdout == "paid 5 from main\n"


def test_a_thread_is_its_owners_on_resume_and_for_a_new_message():
    run("jobs:payer", "Pay", "--account", "main", "--thread", "t", "--user", "ann", status=1)
    for args in ["--resume", "t"], ["Pay", "--account", "other", "--thread", "t"]:
        assert (
            "does not belong to user='bob'" in run("jobs:payer", *args, "--user", "bob", input="a\n", status=1).stderr
        )
    assert run("jobs:payer", "--resume", "t", "--user", "ann", input="a\n").stdout == "paid 5 from main\n"
    assert run("jobs:payer", "Again", "--account", "main", "--thread", "t", input="/abandon Pay\na\n").stdout


def test_a_stopped_run_goes_on_under_a_higher_limit():
    stopped = run("jobs:payer", "Pay", "--account", "main", "--calls", "1", input="a\n", status=1)
    assert "The run is stopped" in stopped.stderr
    assert run(*advice(stopped), "--limit", "calls=5").stdout == "paid 5 from main\n"


def test_a_failed_run_goes_on_and_the_advice_has_no_password(jobs):
    jobs.faults.append(400)
    failed = run("jobs:payer", "Pay", "--account", "bank://me:hunter2@there", status=1)
    assert "hunter2" not in failed.stderr
    assert run(*advice(failed), input="a\n").stdout == "paid 5 from bank://me:***@there\n"


@pytest.mark.parametrize(
    ("args", "status", "said"),
    [
        (["nope"], 1, "There is no app 'nope'"),
        (["jobs:ready"], 1, "needs a message"),
        (["jobs:echo", "hi"], 2, "--folder"),
        (["jobs:echo", "hi", "--folder", ".", "--most-pages", "many"], 2, "--most-pages"),
        (["jobs:parrot", "--colour", "red"], 2, "--colour"),
        (["jobs:untyped", "hi"], 1, "'shop' cannot be an option"),
        (["jobs:clashing", "hi"], 1, "'thread', which `teamgraph run` uses itself"),
        (["jobs:parrot", "hi", "--resume", "t"], 1, "takes no MESSAGE"),
        (["jobs:parrot", "--resume", "absent"], 1, "'absent'"),
        (["jobs:parrot", "--limit", "calls=1"], 1, "needs --resume"),
    ],
)
def test_mistakes_are_named(args, status, said):
    assert said in run(*args, status=status).stderr
