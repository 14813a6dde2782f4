"""Times each feature at a usual size and at ten times that, and prints Markdown tables.

    python benchmarks/features.py [SECTION ...] [--database postgres] [--scale 0.1] [--cpu]

The model is the scripted loopback endpoint of the peers' benchmark. A figure is the median of three tries,
except for whole commands and for what can be done only once.
"""

import asyncio
import os
import sys
import time
from contextlib import chdir
from datetime import timedelta
from itertools import count
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory
from uuid import uuid4

sys.path.append(str(Path(__file__).with_name("peers")))
import httpx
from desk import GATED, desk
from langchain_core.embeddings import DeterministicFakeEmbedding
from plumbing import DATABASES, ROOT, clean_environment, empty_database, parser, print_table, server_of
from processes import arena
from recall import add_memories, corpus
from sqlalchemy import insert, select
from stopwatch import Stopwatch, cpu_clock
from workload import ANSWER, INSTRUCTIONS, MODEL, lookup, question

from teamgraph import Agent, Limits, Memory, Team, approve
from teamgraph.graphs import Map

DESK = f"{ROOT}/benchmarks/desk.py:desk"
orders = count(1)


def answered(run):
    assert run.output == ANSWER, run
    return run


def new_question():
    return question(next(orders))


def turn(team, thread=None, **options):
    return answered(team.run(new_question(), thread=thread, **options))


def grown(team, thread, turns):
    while team.history(thread)[-1].messages < 6 * turns:
        for _ in range(10):
            turn(team, thread)


def long_thread(watch, sizes):
    team, tight = desk(watch.db), desk(watch.db, limits=Limits(context_tokens=8_000))
    turn(team, "long")
    for turns in sizes:
        grown(team, "long", turns)
        on_a_thread(watch, team, "long")
        watch.time("`resume` with an approval", lambda run: resumed(team, run), lambda: paused(team))
        watch.time("A turn that compacts it all into 8,000 tokens", lambda fork: turn(tight, fork), forker(team))
        compacted = turn(tight, forker(team)()).thread
        watch.time("A turn after that", lambda thread=compacted: turn(tight, thread))
        watch.time_command("history", "long")
        watch.time_command("fork", "long")
        watch.time_command("trace", "long", "--output", "trace.html")


def forker(team, thread="long"):
    return lambda: team.checkpointer.fork(thread)


def paused(team):
    return team.run(question(GATED), thread=forker(team)())


def resumed(team, run):
    answered(team.resume(run.thread, {run.pending[0].id: approve()}))


def on_a_thread(watch, team, thread):
    steps = team.history(thread)
    watch.time("`get`", lambda: team.get(thread))
    watch.time("`history`", lambda: team.history(thread))
    watch.time("`trace`", lambda: team.trace(thread))
    watch.time("A trace's page", lambda trace: trace.save("trace.html"), lambda: team.trace(thread), tries=1)
    watch.time("`fork` at the last step", lambda: team.fork(thread))
    watch.time("`fork` at the second step", lambda: team.fork(thread, at=steps[1]))
    watch.time("`prune` of a fork", lambda fork: team.checkpointer.prune([fork]), forker(team, thread))
    watch.time("`delete` of a fork", team.delete, forker(team, thread))


def interfaces(watch, sizes):
    team = desk(watch.db)
    with (
        asyncio.Runner() as loop,
        watch.server("worker", DESK),
        watch.server("serve", DESK, "--port", "0") as serving,
        httpx.Client(base_url=serving.split()[-1], headers={"A2A-Version": "1.0"}, timeout=60) as http,
    ):

        def streamed(text):
            with team.stream(text, thread=thread) as stream:
                list(stream)
            answered(stream.run)

        def over_a2a(text):
            message = {"messageId": uuid4().hex, "contextId": "long", "role": "ROLE_USER", "parts": [{"text": text}]}
            request = {"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": {"message": message}}
            assert ANSWER in http.post("/", json=request).text

        over_a2a(new_question())
        [thread] = (info.thread for info in team.threads())
        ways = {
            "`run`": lambda text: answered(team.run(text, thread=thread)),
            "`arun`": lambda text: answered(loop.run(team.arun(text, thread=thread))),
            "`stream`": streamed,
            "A2A, to `teamgraph serve`": over_a2a,
            "`submit`, to `teamgraph worker`": lambda text: answered(team.submit(text, thread=thread).result(60)),
        }
        for turns in sizes:
            grown(team, thread, turns)
            for name, way in ways.items():
                watch.time(name, way, new_question)
            watch.time_command("chat", DESK, "--thread", thread, typed=new_question())


def wide_thread(watch, sizes):
    team = Team(Map(Agent("orders", INSTRUCTIONS["orders"], tools=[lookup])), model=MODEL, db=watch.db)
    for workers in sizes:
        thread = team.run("\n".join(new_question() for _ in range(workers))).thread
        on_a_thread(watch, team, thread)
        watch.time("`prune`", lambda thread=thread: team.checkpointer.prune([thread]), tries=1)
        watch.time("`delete`", lambda thread=thread: team.delete(thread), tries=1)


def many_threads(watch, sizes):
    team = desk(watch.db)
    saver = team.checkpointer
    for size in sizes:
        numbers = range(size)
        done, waiting = turn(team).thread, team.run(question(GATED)).thread
        clone(saver, done, [number for number in numbers if number % 100])
        clone(saver, waiting, [number for number in numbers if not number % 100])
        assert len(saver.pending()) > size // 100
        watch.time("`pending`", saver.pending)
        watch.time("`threads(limit=20)`", lambda: team.threads(limit=20))
        watch.time('`threads("waiting")`', lambda: team.threads("waiting"))
        watch.time('`threads("crashed")`', lambda: team.threads("crashed"))
        watch.time("`threads(user=...)`", lambda: team.threads(user="user-7"))
        watch.time("`threads()`, all of them", team.threads)
        watch.time("`get`", lambda done=done: team.get(done))
        watch.time("A first turn", lambda: turn(team))
        watch.time("`delete`", team.delete, lambda: turn(team).thread)
        watch.time("`erase_user`", team.erase_user, lambda: turn(team, user="ann") and "ann")
        watch.time("`expire`, with nothing to delete", lambda: saver.expire(timedelta(days=30)))
        watch.time_command("pending")
        watch.time_command("threads --limit 20")
        watch.time_command("threads")
        watch.time("`expire` of them all", lambda: saver.expire(timedelta(0)), tries=1)
        saver.prune([info.thread for info in saver.threads()], strategy="delete")


def clone(saver, thread, numbers):
    """Copies of the rows that listings read, under new names. Real runs would take most of an hour."""
    tables = saver.database.tables
    with saver.database.engine.begin() as connection:
        for table in tables.threads, tables.runs, tables.journal:
            rows = connection.execute(select(table).where(table.c.thread == thread)).mappings().all()
            copies = [{**row, "thread": f"thread-{number}"} for number in numbers for row in rows]
            if table is tables.threads:
                for number, copy in zip(numbers, copies, strict=True):
                    copy.update(owner=f"user-{number // 10}", updated_at=time.time() - Random(number).random() * 3600)
            connection.execute(insert(table), copies)
    analyse(saver)


def analyse(saver):
    if saver.database.engine.name == "postgresql":  # as autovacuum would within a minute
        with saver.database.engine.begin() as connection:
            connection.exec_driver_sql("ANALYZE")


def memories(watch, sizes, embeddings=None):
    random, team = Random(0), desk(watch.db, memory=Memory(), embeddings=embeddings)
    for size in sizes:
        texts = corpus(random, size)
        add_memories(team, f"user-{size}", texts, random)
        analyse(team.checkpointer)
        on_memories(watch, team, f"user-{size}", lambda texts=texts: " ".join(random.choice(texts).split()[:5]))


def on_memories(watch, team, user, query):
    memory = team.memory(user)

    def remembered():
        return memory.remember(f"{query()} {next(orders)}").id

    watch.time("`recall`", memory.recall, query, tries=15)
    watch.time("`recall` with no query", memory.recall)
    watch.time("`remember`", remembered)
    watch.time("`update`", lambda id: memory.update(id, f"Moved to number {next(orders)}"), remembered)
    watch.time("`forget`", memory.forget, remembered)
    watch.time("A first turn with memory", lambda: turn(team, user=user))
    watch.time("`memories`, all of them", lambda: team.memories(user))
    watch.time("`erase_user`", lambda: team.erase_user(user), tries=1)


def vectors(watch, sizes):
    memories(watch, sizes, DeterministicFakeEmbedding(size=384))


SECTIONS = {
    "long": (long_thread, 30, "turns", "One long thread"),
    "interfaces": (interfaces, 30, "turns", "One more turn through each interface"),
    "wide": (wide_thread, 100, "workers", "One thread of a fan-out"),
    "many": (many_threads, 10_000, "threads", "Many threads, of which one in a hundred waits"),
    "memories": (memories, 10_000, "memories", "One user's memories"),
    "vectors": (vectors, 1_000, "memories", "The same with made-up embeddings of 384 numbers"),
}


def main():
    command = parser(__doc__)
    command.add_argument("sections", nargs="*", help=f"any of {', '.join(SECTIONS)}; default: all")
    command.add_argument("--database", choices=DATABASES, default="sqlite")
    command.add_argument("--scale", type=float, default=1, help="multiplies every size")
    command.add_argument(
        "--cpu", action="store_true", help="report CPU time, for a busy machine; it leaves out servers"
    )
    options = command.parse_args()
    if unknown := set(options.sections) - set(SECTIONS):
        command.error(f"there is no section {', '.join(unknown)}; choose among {', '.join(SECTIONS)}")
    with arena([], None) as ring, TemporaryDirectory() as folder, chdir(folder):
        environment = clean_environment() | ring.settings
        os.environ.clear()
        os.environ.update(environment)
        for name in options.sections or SECTIONS:
            section, usual, unit, title = SECTIONS[name]
            sizes = [round(usual * options.scale) * factor for factor in (1, 10)]
            database = "postgres" if section is interfaces else options.database  # the queue needs it
            with server_of(database) as server, empty_database(server) as db:
                section(watch := Stopwatch(cpu_clock if options.cpu else time.perf_counter, db), sizes)
            print(f"\n{title}, on {DATABASES[database]}, ms:")
            rows = [[feature, few, many, f"{many / few:.1f}x"] for feature, (few, many) in watch.figures.items()]
            print_table(["", *(f"{size:,} {unit}" for size in sizes), "Growth"], rows)


if __name__ == "__main__":
    main()
