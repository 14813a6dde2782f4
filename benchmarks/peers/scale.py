"""Many workers, many conversations at once, and many threads in the life of a process."""

from collections import defaultdict
from contextlib import ExitStack
from statistics import median

import psutil
from plumbing import DATABASES, empty_database, in_turn, print_table, server_of
from processes import OURS, SWARM
from targets import at_least, at_most

BATCH = 20
ONE_IN = 20
SHORT_REPEATS = 5  # one pause of the garbage collector is much of a small fan-out


def fan_out(arena, options):
    few, many = options.workers // 10, options.workers
    seconds = defaultdict(list)
    with ExitStack() as stack, arena.workers(OURS, SWARM) as workers:
        for worker in workers.values():
            worker.ask("open_fan_out", stack.enter_context(empty_database()))
            worker.ask("fan_out", 5)
        for number in range(options.rounds):
            for size in [few] * SHORT_REPEATS + [many]:
                for contender in in_turn(number, workers):
                    seconds[contender, size].append(workers[contender].ask("fan_out", size).wall)
    took = {key: median(samples) for key, samples in seconds.items()}
    names = {OURS: "teamgraph's `Map`", SWARM: "`create_agent` under `Send`"}
    print("\nFan-out on SQLite, seconds:")
    print_table(
        ["Library", f"{few:,} workers", f"{many:,} workers"], [[names[c], took[c, few], took[c, many]] for c in workers]
    )
    for size in (few, many) if len(workers) == 2 else ():
        yield at_least(f"Speed with {size:,} workers, against `Send`", took[SWARM, size] / took[OURS, size], 2)
    if OURS in workers:
        growth = (took[OURS, many] / many) / (took[OURS, few] / few)
        yield at_most(f"Time per worker among {many:,}, against {few:,}", growth, 1.3)


def concurrent(arena, options):
    threads, rows = [f"thread-{number}" for number in range(options.conversations)], []
    for database in options.databases:
        samples = defaultdict(list)
        with server_of(database) as server, ExitStack() as stack, arena.workers(OURS, SWARM) as workers:
            dbs = {contender: stack.enter_context(empty_database(server)) for contender in workers}
            for contender, worker in workers.items():
                worker.ask("turns_at_once", dbs[contender], ["warm-1", "warm-2"], 1)
            for number in range(2 * options.rounds):
                for contender in in_turn(number, workers):
                    clock = arena.counts()["clock"]
                    cost = workers[contender].ask("turns_at_once", dbs[contender], threads, number + 1)
                    busy = (arena.counts()["clock"] - clock) / cost.wall
                    samples[contender].append((len(threads) / cost.wall, 1000 * cost.cpu / len(threads), 100 * busy))
        figures = {c: [median(column) for column in zip(*samples[c], strict=True)] for c in workers}
        rows += [[DATABASES[database], contender.name, *figures[contender]] for contender in workers]
        if len(workers) == 2:
            measure = f"Turns a second on {DATABASES[database]}, against {SWARM.name}"
            yield at_least(measure, figures[OURS][0] / figures[SWARM][0], 2)
    print(f"\n{len(threads)} conversations at once in one process:")
    print_table(["Database", "Library", "Turns a second", "CPU per turn, ms", "Endpoint busy, %"], rows, labels=2)


def memory(arena, options):
    """A whole turn on each of 10,000 threads would take minutes, so most only greet, which is one model call."""
    resident = {}
    with empty_database() as db, arena.workers(OURS) as workers:
        for worker in workers.values():
            for start in range(0, options.threads, BATCH):
                worker.ask("turns_at_once", db, [f"thread-{start + n}" for n in range(BATCH)], 1, ONE_IN)
                resident[start + BATCH] = psutil.Process(worker.process.pid).memory_info().rss / 1e6
    if resident:
        counts = [list(resident)[max(len(resident) * fifth // 5 - 1, 0)] for fifth in range(1, 6)]
        print("\nteamgraph's resident memory:")
        print_table(["Threads so far", *counts], [["MB", *(resident[count] for count in counts)]])
        first, last = counts[0], counts[-1]
        yield at_most(f"Memory after {last:,} threads, against {first:,}", resident[last] / resident[first], 1.05)
