"""Stops a thread's run from outside, in whichever process it is."""

import asyncio
import time
from functools import partial

from teamgraph.checkpoints import admission
from teamgraph.checkpoints.columns import check_name
from teamgraph.checkpoints.runs import HELD, Runs, status_of
from teamgraph.state.records import Status

WAIT_SECONDS = 5


def cancel(runs: Runs, thread: str) -> Status:
    """The run's status once it has stopped, or `running` if it has not noticed yet."""
    ask = partial(admission.cancel, runs=runs, thread=thread)
    epoch = runs.database.write(check_name(thread, "A thread id"), ask).result()
    # To wait inside an event loop for a run of this process could block that very run.
    deadline = time.monotonic() + (0 if epoch in HELD and _in_event_loop() else WAIT_SECONDS)
    while True:
        row = runs.database.read(lambda connection: runs.known_row(connection, thread))
        if (status := status_of(row)) != "running" or row.epoch != epoch or time.monotonic() >= deadline:
            return status
        time.sleep(0.05)


def _in_event_loop() -> bool:
    try:
        return bool(asyncio.get_running_loop())
    except RuntimeError:
        return False
