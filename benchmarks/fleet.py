"""Measures a fleet on a throwaway PostgreSQL server with default settings, and prints the figures of
docs/deployment.md, ready to paste.

    python benchmarks/fleet.py [--threads 200]

The model is scripted and answers at once, so all that is measured is overhead.
"""

import argparse
import os
import random
import signal
import string
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from statistics import median, quantiles

import psutil

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support import postgres
from support.fleet import Till
from support.processes import until

ALONE = 40
# The server that the arithmetic is done for. These are assumptions, and the page says so.
CORES, WAL_MB_A_SECOND, FLUSH_MS, COMMITS_A_FLUSH = 16, 100, 1, 20
COUNTERS = """
    SELECT pg_snapshot_xmax(pg_current_snapshot())::text::bigint,
           (SELECT sum(n_tup_ins + n_tup_upd + n_tup_del) FROM pg_stat_user_tables),
           pg_current_wal_insert_lsn() - '0/0',
           (SELECT count(*) FROM teamgraph_checkpoints)
"""


def message():
    return "".join(random.choices(string.ascii_lowercase + "     ", k=400)) + "\npay it"


def cpu_seconds(process):
    """With its children, living or ended."""
    total = sum(process.cpu_times()[:4])
    for child in process.children():
        with suppress(psutil.NoSuchProcess):
            total += sum(child.cpu_times()[:2])
    return total


@contextmanager
def counting(till, server):
    """What the server did meanwhile, for each step. A connection reports its rows when it closes."""
    postmaster = psutil.Process(int((server.folder / "data" / "postmaster.pid").read_text().split()[0]))

    def totals():
        until(lambda: till.sql("SELECT count(*) FROM pg_stat_activity WHERE backend_type = 'client backend'") == [(1,)])
        counts = dict(zip(("commits", "rows", "wal", "steps"), map(float, till.sql(COUNTERS)[0]), strict=True))
        return Counter(counts | {"cpu": cpu_seconds(postmaster)})

    before, per_step = totals(), {}
    yield per_step
    done = totals() - before
    per_step |= {name: amount / done["steps"] for name, amount in done.items()} | {"steps": done["steps"]}


@contextmanager
def fleet(till, workers, **options):
    with ExitStack() as stack:
        processes = [stack.enter_context(till.worker(**options)) for _ in range(workers)]
        till.ready(*processes)
        yield processes


def drained(till):
    """Every turn has ended, and its job has been removed."""
    jobs = f"SELECT 1 FROM {till.jobs_schema}.workflow_status"
    left = f"SELECT 1 FROM teamgraph_submissions WHERE closed_at IS NULL UNION {jobs}"
    while till.sql(left):
        time.sleep(0.5)


def latencies(till):
    """Of turns that are submitted one at a time."""
    with (team := till.team()).checkpointer, fleet(till, 1):
        seconds = []
        for _ in range(ALONE):
            time.sleep(random.random() / 10)  # not in step with the worker's polling
            began = time.perf_counter()
            assert team.submit(message()).result().status == "done"
            seconds.append(time.perf_counter() - began)
        drained(till)
    return seconds[1:]


def throughput(till, workers, threads):
    """Turns a second over a backlog of three turns on each thread. The workers are frozen while it is submitted."""
    name = f"load{workers}"
    till = replace(till, queue=name)
    with (team := till.team()).checkpointer, fleet(till, workers) as processes:
        for process in processes:
            psutil.Process(process.pid).suspend()
        with ThreadPoolExecutor(20) as callers:
            for _ in range(3):
                list(callers.map(lambda n: team.submit(message(), thread=f"{name}-{n}"), range(threads)))
        cpu, began = sum(cpu_seconds(psutil.Process(process.pid)) for process in processes), time.time()
        for process in processes:
            psutil.Process(process.pid).resume()
        drained(till)
        cpu = sum(cpu_seconds(psutil.Process(process.pid)) for process in processes) - cpu
    [(ended,)] = till.sql("SELECT max(closed_at) FROM teamgraph_submissions")
    assert till.sql("SELECT DISTINCT status FROM teamgraph_runs") == [("done",)]
    return 3 * threads / (ended - began), cpu / (3 * threads)


def takeover(till, sent, *, elsewhere):
    """Seconds from the signal until another worker is in the tool that the first was in."""
    till, gate = replace(till, queue=f"takeover-{sent.name}", lease_seconds=15), sent.name
    with (team := till.team()).checkpointer, fleet(till, 2, elsewhere=elsewhere):
        submission = team.submit(f"wait {gate}")
        holder, began = till.reached(gate), time.perf_counter()
        os.kill(holder, sent)
        until(lambda: till.reached(gate) != holder)
        seconds = time.perf_counter() - began
        till.open(gate)
        assert submission.result().status == "done"
    return seconds


def report(version, seconds, alone, one, two, busy, killed, frozen):
    steps = alone["steps"] / ALONE
    ceilings = {
        f"{CORES} cores": (f"{CORES} s / {busy['cpu'] * 1000:.2f} ms", CORES / busy["cpu"]),
        f"{WAL_MB_A_SECOND} MB of WAL a second": (
            f"{WAL_MB_A_SECOND} MB / {alone['wal'] / 1000:.1f} kB",
            WAL_MB_A_SECOND * 1e6 / alone["wal"],
        ),
        f"{FLUSH_MS} ms a flush, shared by {COMMITS_A_FLUSH} commits": (
            f"{COMMITS_A_FLUSH * 1000 // FLUSH_MS:,} / {alone['commits']:.1f}",
            COMMITS_A_FLUSH * 1000 / FLUSH_MS / alone["commits"],
        ),
    }
    top = min(limit for _, limit in ceilings.values()) / steps
    limits = "\n".join(f"| {what} | {sum_} | {round(limit, -2):,.0f} |" for what, (sum_, limit) in ceilings.items())
    print(f"""\
Measured on {os.cpu_count()} cores, which the workers and PostgreSQL {version} share. A turn here is {steps:.0f} steps.

| | |
|---|---|
| One worker | {one[0]:.0f} turns a second, at {one[1] * 1000:.0f} ms of its CPU each |
| Two workers | {two[0]:.0f} turns a second |
| From `submit` to the result, when idle | {median(seconds) * 1000:.0f} ms; nine in ten within {quantiles(seconds, n=10)[-1] * 1000:.0f} ms |
| Takeover from a worker killed on the same host | {killed:.1f} s |
| Takeover from a frozen or unreachable one, with `lease_seconds=15` | {frozen:.1f} s |

| For each step, the queue included | Commits | Rows written | WAL | Server CPU |
|---|---|---|---|---|
| One turn at a time | {alone["commits"]:.2f} | {alone["rows"]:.1f} | {alone["wal"] / 1000:.1f} kB | |
| Under load, when threads share commits | {busy["commits"]:.2f} | {busy["rows"]:.1f} | {busy["wal"] / 1000:.1f} kB | {busy["cpu"] * 1000:.2f} ms |

| Suppose a server with | Its limit | Steps a second |
|---|---|---|
{limits}

The lowest limit is about **{round(top, -1):,.0f} turns a second**, which would keep {top * one[1]:.0f} worker processes busy.""")  # noqa: E501


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=200)
    threads = parser.parse_args().threads
    with postgres.throwaway_server(durable=True) as server, tempfile.TemporaryDirectory() as folder:
        till = Till(server.url, Path(folder))
        killed = takeover(till, signal.SIGKILL, elsewhere=False)  # first, since it makes the tables
        frozen = takeover(till, signal.SIGSTOP, elsewhere=True)
        with counting(till, server) as alone:
            seconds = latencies(till)
        with counting(till, server) as busy:
            one = throughput(till, 1, threads)
        two = throughput(till, 2, threads)
        version = till.sql("SHOW server_version")[0][0].split(".")[0]
    report(version, seconds, alone, one, two, busy, killed, frozen)


if __name__ == "__main__":
    main()
