"""Real processes to kill, freeze and race. They fork from a server that has done the slow imports once."""

import asyncio
import multiprocessing
import os
import runpy
import signal
import sys
import tempfile
import threading
import time
from contextlib import contextmanager
from functools import cache
from multiprocessing import forkserver
from pathlib import Path
from unittest.mock import patch

from sqlalchemy import event

from support import shop
from teamgraph import Agent, InvalidAnswer, Team, TeamError, ThreadBusy, approve
from teamgraph.checkpoints import SQLCheckpointer
from teamgraph.testing import ScriptedModel, call

PATIENCE = 90
CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(["support.preloaded"])


@cache
def _start_server():
    """Python 3.11 does not hand `sys.path` to the server, which would then preload nothing, and not say so."""
    path = filter(None, [str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH")])
    with patch.dict(os.environ, PYTHONPATH=os.pathsep.join(path)):
        forkserver.ensure_running()


@contextmanager
def child(target, *args):
    _start_server()
    process = CONTEXT.Process(target=_in_environment, args=(dict(os.environ), target, args))
    process.start()
    try:
        yield process
    finally:
        process.kill()
        process.join()
        process.close()


def _in_environment(environment, target, args):
    os.environ.clear()
    os.environ.update(environment)
    target(*args)


def run_script(path, *arguments):
    """Like `python path arguments`, less the wait for imports. Returns the exit code, stdout and stderr."""
    with tempfile.TemporaryDirectory() as folder:
        outputs = Path(folder, "stdout"), Path(folder, "stderr")
        with child(_script, [str(path), *arguments], outputs) as process:
            process.join()
            return process.exitcode, *(output.read_text() for output in outputs)


def _script(argv, outputs):
    for descriptor, output in enumerate(outputs, 1):
        with output.open("w") as file:
            os.dup2(file.fileno(), descriptor)
    sys.argv, sys.path[0] = argv, str(Path(argv[0]).resolve().parent)
    multiprocessing.set_start_method(None, force=True)
    runpy.run_path(argv[0], run_name="__main__")


def exit_code(process):
    process.join(PATIENCE)
    return process.exitcode


def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not (found := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.01)
    return found


def crash(make_team, db, fatal):
    """Run thread "t" in a process that gets SIGKILL at a point of its `World`, or after so many commits."""
    with child(_doomed, make_team, db, fatal) as process:
        assert exit_code(process) == -signal.SIGKILL


def _doomed(make_team, db, fatal):
    world, saver, commits = shop.World(fatal), SQLCheckpointer(db), []
    saver.database.connect()

    @event.listens_for(saver.database.engine, "commit")
    def count(connection):
        if threading.current_thread().name.startswith("teamgraph-writer"):
            world.reach(len(commits))
            commits.append(None)

    team = make_team(saver, world, lease_seconds=3_600)  # so that only its lock can show that it is dead
    shop.answer_all(team, team.run("Order 1 is broken", thread="t", key="k"))


def gated(db, world, *, hold, **options):
    """A team that pays and then emails. It is held in `pay` or in the model until the file "go" exists."""

    def wait_at(place):
        if place == hold:
            Path("held").touch()
            until(Path("go").exists)

    def pay() -> str:
        world.do("pay")
        wait_at("pay")
        return "paid"

    def first(request):
        wait_at("model")
        return call("pay")

    return shop.solo(db, [pay, world.tools()[2]], first, call("email", to="ann"), "Done.", state=shop.Books, **options)


def run_gated(db, hold, lease_seconds=3_600, asynchronous=False):
    """Leaves how the run ended in the file "ending"."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
    team = gated(db, shop.World(), hold=hold, lease_seconds=lease_seconds)
    try:
        run = asyncio.run(team.arun("Pay", thread="t")) if asynchronous else team.run("Pay", thread="t")
        ending = f"{run.status}: {run.reason}"
    except (TeamError, KeyboardInterrupt) as error:
        ending = type(error).__name__
    for thread in threading.enumerate():
        if thread.name == "teamgraph-tool" and Path("go").exists():
            thread.join()
    team.checkpointer.close()
    Path("ending").write_text(ending)


def run_without_temp(db):
    tempfile.tempdir = str(Path("missing").resolve())
    run_gated(db, "model", 1)


def freeze(process, can_write):
    """SIGSTOP, but not in mid-transaction, where the process would keep its database lock."""
    while True:
        os.kill(process.pid, signal.SIGSTOP)
        until(lambda: _is_stopped(process.pid))
        if can_write():
            return
        os.kill(process.pid, signal.SIGCONT)
        time.sleep(0.02)


def _is_stopped(pid):
    return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].startswith("T")


def approver(db, items, barrier, outcomes):
    world = shop.World()
    team = cashier(db, world)
    for thread, item in items:
        barrier.wait(PATIENCE)
        try:
            outcomes.put((thread, team.resume(thread, {item: approve()}, by=str(os.getpid())).status, os.getpid()))
        except (InvalidAnswer, ThreadBusy):
            outcomes.put((thread, "refused", os.getpid()))


def cashier(db, world):
    def brain(request):
        return "Refunded." if request.results else call("refund", order=int(request.last))

    return Team(Agent("cashier", tools=world.tools()), model=ScriptedModel(brain), db=db, state=shop.Books)


def talker(db, messages, barrier):
    team = echo(db)
    barrier.wait(PATIENCE)

    def sent(message):
        try:
            return team.run(message, thread="t")
        except ThreadBusy:
            return None

    for message in messages:
        assert until(lambda message=message: sent(message)).output == f"re: {message}"


def echo(db):
    return Team(Agent("echo"), model=ScriptedModel(lambda request: f"re: {request.last}"), db=db)
