"""How long the commands that need no model take, and whether they import the model stack."""

import subprocess
import sys
import time
from statistics import median

from plumbing import clean_environment, empty_database, print_table
from processes import OURS
from targets import Target, verdict

COMMANDS = "--help", "threads", "pending", "history long", "trace long --json"
MODEL_STACK = {"openai", "langchain_openai", "langchain_core.language_models.chat_models", "langgraph.pregel"}


def startup(arena, options):
    if OURS not in arena.pythons:
        return
    with empty_database() as db:
        with arena.workers(OURS) as workers:
            workers[OURS].ask("turn", db, "long", 1)
        heavy = {command: sorted(MODEL_STACK & _imported(command, db)) for command in COMMANDS}
        rows = [
            [f"`teamgraph {command.split()[0]}`", _milliseconds(command, db, options.rounds), ", ".join(found) or "no"]
            for command, found in heavy.items()
        ]
    print("\nStart-up of the commands that need no model:")
    print_table(["Command", "From start to exit, ms", "Imports the model stack"], rows)
    count = sum(map(bool, heavy.values()))
    yield Target("Reading commands that import the model stack", str(count), "0", verdict(not count))


def _run(command, db, *flags):
    arguments = [sys.executable, *flags, "-m", "teamgraph", *command.split()]
    environment = clean_environment() | {"TEAMGRAPH_DB": db}
    return subprocess.run(arguments, env=environment, capture_output=True, text=True, check=True)


def _imported(command, db):
    return {line.rpartition("|")[2].strip() for line in _run(command, db, "-X", "importtime").stderr.splitlines()}


def _milliseconds(command, db, rounds):
    samples = []
    for _ in range(rounds):
        began = time.perf_counter()
        _run(command, db)
        samples.append(1000 * (time.perf_counter() - began))
    return median(samples)
