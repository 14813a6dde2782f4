"""A till that does what each message says, and worker processes for it. Effects are lines in a file."""

import logging
import os
import runpy
import sys
import tempfile
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from support import postgres
from support.processes import child, until
from teamgraph import Agent, Context, Team, tool
from teamgraph.checkpoints import SQLCheckpointer
from teamgraph.testing import Fault, ScriptedModel, call


@dataclass(frozen=True)
class Till:
    """The message "pay 1 wait a" calls `pay` with "1", then `wait` with "a", and is then answered."""

    url: str
    folder: Path
    key: str | None = None
    lease_seconds: float = 3_600
    """So long that no load on the machine makes a worker seem dead."""
    queue: str | None = None
    agent: str = "till"
    extra_tool: str | None = None

    def team(self):
        def pay(what: str) -> str:
            self.note(f"pay {what}")
            return "paid"

        @tool(approval=True)
        def refund(what: str) -> str:
            self.note(f"refund {what}")
            return "refunded"

        @tool(idempotent=True)
        def wait(what: str) -> str:
            (self.folder / f"at-{what}").write_text(str(os.getpid()))
            while self.folder.exists() and not (self.folder / f"go-{what}").exists():
                time.sleep(0.05)
            return "waited"

        def pay_slowly(what: str) -> str:
            return f"{pay(what)} and {wait(what)}"

        @tool(idempotent=True)
        def deps(what: str, ctx: Context) -> str:
            return str(ctx.deps)

        def extra() -> str:
            return "extra"

        extra.__name__ = self.extra_tool or "extra"

        def brain(request):
            last = max(at for at, message in enumerate(request.messages) if message["role"] == "user")
            text = request.messages[last]["content"].splitlines()[-1]
            words = text.split()[2 * sum(message["role"] == "tool" for message in request.messages[last:]) :]
            if words[:1] == ["fail"] and not (self.folder / f"go-{words[1]}").exists():
                return Fault(400)
            return call(words[0], what=words[1]) if words[1:] and words[0] != "fail" else f"{self.agent}: {text}"

        return Team(
            Agent(self.agent, tools=[pay, refund, wait, pay_slowly, deps, *([extra] if self.extra_tool else [])]),
            model=ScriptedModel(brain),
            db=SQLCheckpointer(self.url, key=self.key),
            lease_seconds=self.lease_seconds,
            queue=self.queue,
        )

    def note(self, deed):
        with (self.folder / "deeds").open("a") as file:
            file.write(f"{deed}\n")

    def deeds(self, containing=""):
        path = self.folder / "deeds"
        return [deed for deed in (path.read_text().splitlines() if path.exists() else ()) if containing in deed]

    def reached(self, gate):
        """The id of the process that waits there."""
        path = self.folder / f"at-{gate}"
        return int(until(lambda: path.exists() and path.read_text()))

    def open(self, gate):
        (self.folder / f"go-{gate}").touch()

    @contextmanager
    def worker(self, *, elsewhere=False, **options):
        """`elsewhere` is as on another host, where only the heartbeat tells that it is dead."""
        with child(_serve, self, elsewhere, options) as process:
            yield process

    def log(self, process):
        path = self.folder / f"log-{process.pid}"
        return path.read_text() if path.exists() else ""

    def ready(self, *processes):
        until(lambda: all("Serving" in self.log(process) for process in processes))

    def sql(self, query, *arguments):
        with postgres.connect(self.url) as connection:
            cursor = connection.execute(query, arguments or None)
            return cursor.fetchall() if cursor.description else None

    def lapse(self):
        """As when `lease_seconds` have passed with no heartbeat."""
        self.sql("UPDATE teamgraph_threads SET expires_at = 0; UPDATE teamgraph_workers SET expires_at = 0")

    def skip_delay(self, submission):
        """Wait until the submission is put aside, and make it due."""
        due = "UPDATE teamgraph_submissions SET wake_at = 0 WHERE id = %s AND wake_at > extract(epoch FROM now())"
        eventually(lambda: self.sql(f"{due} RETURNING id", submission.id))

    @property
    def jobs_schema(self):
        return self.sql("SELECT value FROM teamgraph_settings WHERE name = 'jobs_schema'")[0][0]


def _serve(till, elsewhere, options):
    from teamgraph.fleet import work

    if elsewhere:
        tempfile.tempdir = tempfile.mkdtemp(dir=till.folder)
    logging.basicConfig(filename=till.folder / f"log-{os.getpid()}")
    logging.getLogger("teamgraph.fleet").setLevel(logging.INFO)
    work(till.team(), **options)


def command(output, *arguments):
    """`teamgraph arguments`, for a child process."""
    with Path(output).open("w") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    sys.argv[1:] = arguments
    sys.stdout.reconfigure(line_buffering=True)
    runpy.run_module("teamgraph", run_name="__main__")


@contextmanager
def fresh_database(server):
    """DBOS makes a schema of its own, so a fresh schema would not do."""
    name = f"fleet_{os.urandom(6).hex()}"
    with postgres.connect(server.url) as admin:
        admin.execute(f"CREATE DATABASE {name}")
    try:
        yield f"{server.url.rpartition('/')[0]}/{name}"
    finally:
        with postgres.connect(server.url) as admin:
            admin.execute(f"DROP DATABASE {name} WITH (FORCE)")


def eventually(condition):
    """`until`, for a long wait or a costly condition."""
    return until(lambda: condition() or time.sleep(0.1))


def said(run):
    """The users' messages in the thread's log."""
    return [message.text for message in run.messages if message.type == "human"]
