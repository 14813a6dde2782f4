"""The contenders' environments, and the processes that a run starts."""

import json
import subprocess
import sys
import venv
from contextlib import ExitStack, closing, contextmanager
from http.client import HTTPConnection
from pathlib import Path
from typing import NamedTuple

from plumbing import clean_environment

HERE = Path(__file__).parent
ON_LANGGRAPH = ("langgraph", "langchain", "langchain-openai", "openai", "langgraph-checkpoint-sqlite")
POSTGRES = ("langgraph-checkpoint-postgres", "psycopg-binary", "psycopg-pool")


class Contender(NamedTuple):
    name: str
    module: str
    packages: tuple[str, ...]

    def python(self, folder):
        """A peer's own interpreter, installed on first use. Ours is the one that runs the benchmark."""
        if self is OURS:
            return sys.executable
        home = folder / self.name
        if not (done := home / ".installed").exists():
            print(f"Installing {self.name} in {home}", file=sys.stderr)
            venv.create(home, with_pip=True, symlinks=True)
            subprocess.run([home / "bin/python", "-m", "pip", "install", "--quiet", *self.packages], check=True)
            done.touch()
        return home / "bin/python"


OURS = Contender("teamgraph", "ours", ("teamgraph", "langgraph", "langchain-openai", "openai"))
SWARM = Contender("langgraph-swarm", "swarm", ("langgraph-swarm", *ON_LANGGRAPH, *POSTGRES))
CONTENDERS = (
    OURS,
    SWARM,
    Contender("langgraph-supervisor", "supervisor", ("langgraph-supervisor", *ON_LANGGRAPH)),
    Contender("deepagents", "deep", ("deepagents", *ON_LANGGRAPH)),
    Contender("openai-agents", "sdk", ("openai-agents", "openai")),
)


class Cost(NamedTuple):
    cpu: float
    wall: float


class Worker:
    """A process of worker.py, whose orders these are."""

    def __init__(self, contender, process):
        self.contender, self.process = contender, process
        self._send("load", contender.module)

    def ask(self, order, *arguments):
        self._send(order, *arguments)
        return self.reply()

    def reply(self):
        if not (line := self.process.stdout.readline()):
            raise SystemExit(f"{self.contender.name} failed: see its error above.")
        return Cost(**json.loads(line))

    def _send(self, order, *arguments):
        print(json.dumps([order, arguments]), file=self.process.stdin, flush=True)


class Arena:
    """The endpoint, and the contenders that were chosen."""

    def __init__(self, contenders, folder, port):
        self.pythons, self.port = {contender: contender.python(folder) for contender in contenders}, port
        self.settings = {"OPENAI_BASE_URL": f"http://127.0.0.1:{port}/v1", "OPENAI_API_KEY": "unused"}

    @contextmanager
    def workers(self, *among):
        """New processes by contender, each with its library imported and the `imports` that this cost."""
        with ExitStack() as stack:
            started = {
                contender: Worker(contender, stack.enter_context(_script(python, "worker.py", self.settings)))
                for contender, python in self.pythons.items()
                if contender in (among or CONTENDERS)
            }
            for worker in started.values():
                worker.imports = worker.reply()
            try:
                yield started
            finally:
                for worker in started.values():  # so that they end side by side
                    worker.process.stdin.close()

    def versions(self, contender):
        program = "import sys, importlib.metadata as m; print(*map(m.version, sys.argv[1:]))"
        found = subprocess.check_output([self.pythons[contender], "-I", "-c", program, *contender.packages], text=True)
        return dict(zip(contender.packages, found.split(), strict=True))

    def counts(self):
        """The calls, messages and bytes that the endpoint got since it was last asked, and its CPU clock."""
        with closing(HTTPConnection("127.0.0.1", self.port)) as connection:
            connection.request("GET", "/counts")
            return json.load(connection.getresponse())


@contextmanager
def arena(contenders, folder):
    with _script(sys.executable, "endpoint.py", {}) as endpoint:
        yield Arena(contenders, folder, int(endpoint.stdout.readline()))


def _script(python, name, settings):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    return subprocess.Popen([python, HERE / name], env=clean_environment() | settings, **pipes)
