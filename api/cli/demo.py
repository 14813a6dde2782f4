"""`teamgraph demo`: the support desk from first message to answer, across two processes, in a temporary folder."""

import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any

from typer import Option

from teamgraph.cli.display import follow, show_pending, show_usage
from teamgraph.cli.errors import without_passwords
from teamgraph.cli.targets import environment, load_team
from teamgraph.cli.terminal import say
from teamgraph.state.errors import InvalidInput, TeamError

MESSAGE = "Order 321 arrived broken. Please refund the $249."
RECORDING = Path(__file__).with_name("demo.jsonl")
DEFAULT_MODEL = "gpt-5-mini"
DB = "demo.db"


def demo(
    replay: Annotated[bool, Option("--replay", help="Replay even if an endpoint is configured.")] = False,
    record: Annotated[
        Path | None, Option(metavar="FILE", help="Run live at temperature 0, and save the replies if all goes well.")
    ] = None,
) -> None:
    """Watch the support desk hand off, pause and resume. Needs no key."""
    live = bool(os.environ.get("OPENAI_API_KEY")) and not replay
    if record and not (live and os.environ.get("TEAMGRAPH_MODEL")):
        raise InvalidInput("--record needs a live model. Set OPENAI_API_KEY and TEAMGRAPH_MODEL.")
    model = _recording(record.resolve()) if record else _live() if live else _replaying()
    with TemporaryDirectory(prefix="teamgraph-demo-") as folder, chdir(folder), model:
        _run_desk()


def _run_desk() -> None:
    desk = load_team("desk", DB)
    with desk.checkpointer:
        say(f"\n1. A customer writes to the desk (process {os.getpid()}).", "bold")
        say(f"customer> {MESSAGE}")
        run = follow(desk.stream(MESSAGE, thread="demo"))
        if not run.pending:
            raise _fell_short(f"the model asked for no refund that needs approval, and the run is {run.status}")

        say("\n2. The refund is large, so the run pauses. All of it is now in SQL.", "bold")
        show_pending(item := run.pending[0])

        command = ["teamgraph", "approve", "desk", item.id, "--by", "demo"]
        say(f"\n3. A second process approves it, and the run goes on there.\n$ {' '.join(command)}", "bold")
        if status := subprocess.run([sys.executable, "-m", *command, "--db", DB], check=False).returncode:
            raise _fell_short(f"the second process ended with status {status}")

        run = desk.get("demo")
        if run.status != "done":
            raise _fell_short(f"the model gave no answer after the approval, and the run is {run.status}")
        if not any(m.name == "refund" and getattr(m, "status", None) == "success" for m in run.messages):
            raise _fell_short("no refund was paid")
        say("\n4. The first process reads what each agent used, in both.", "bold")
        show_usage(run.usage)


def _fell_short(why: str) -> TeamError:
    return TeamError(f"The demo did not reach its end: {why}. `teamgraph demo --replay` shows a recorded run.")


@contextmanager
def _live() -> Iterator[None]:
    name, url = os.environ.get("TEAMGRAPH_MODEL") or DEFAULT_MODEL, os.environ.get("OPENAI_BASE_URL") or "OpenAI"
    say(f"Live: asking for the model {name} at {without_passwords(url)}.")
    with environment({"TEAMGRAPH_MODEL": name}):
        yield


@contextmanager
def _replaying() -> Iterator[None]:
    from teamgraph.testing import replay

    name = RECORDING.with_suffix(".model").read_text(encoding="utf-8").strip()
    say(f"Replaying the recorded replies of a real model, {name}. The graph, tools and database are real.")
    say("To go live, set OPENAI_API_KEY and TEAMGRAPH_MODEL, and OPENAI_BASE_URL for a server other than OpenAI's.")
    with _served(replay(RECORDING)):
        yield


@contextmanager
def _recording(path: Path) -> Iterator[None]:
    from langchain_openai import ChatOpenAI

    from teamgraph.testing import record

    name, draft = os.environ["TEAMGRAPH_MODEL"], Path("draft.jsonl").resolve()
    with _live(), _served(record(draft, ChatOpenAI(model=name, temperature=0, use_responses_api=False))):
        yield
    shutil.copyfile(draft, path)
    path.with_suffix(".model").write_text(f"{name}\n", encoding="utf-8")
    say(f"\nSaved the replies to {path}, and the model's name beside them.")


@contextmanager
def _served(script: Any) -> Iterator[None]:
    """On loopback, so that both processes reach the same script as they would reach a provider."""
    from teamgraph.testing import Endpoint

    with Endpoint(script) as endpoint, environment(endpoint.env | {"no_proxy": "127.0.0.1", "OPENAI_PROXY": ""}):
        yield
