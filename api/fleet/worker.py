"""A worker process: DBOS hands it jobs, while it shows that it is alive and looks after the others' work."""

import logging
import os
import signal
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from contextvars import Context
from pathlib import Path
from threading import Event, Thread, current_thread, main_thread
from typing import TYPE_CHECKING, Any

from teamgraph.blocking import Job
from teamgraph.checkpoints import liveness
from teamgraph.checkpoints.stalls import end_stalled
from teamgraph.checkpoints.submissions import UnknownSubmission
from teamgraph.fleet.queue import APPLICATION, VERSION, WORKFLOW, Queue, fingerprint, job_queue
from teamgraph.fleet.turns import Turns
from teamgraph.fleet.upkeep import Upkeep
from teamgraph.state.errors import InvalidInput, SetupError, StorageError, explain, needing_extra

with needing_extra("distributed", "A fleet"):
    from dbos import DBOS, DBOSPortableJSONSerializer

if TYPE_CHECKING:
    from teamgraph.team import Team

log = logging.getLogger("teamgraph.fleet")
MAX_CONCURRENCY = 2_000
POLL_SECONDS, SWEEP_SECONDS = 0.1, 0.5
TAKEOVERS = 5
"""A job that has outlived so many workers may be what kills them. It is put aside for a while."""


class _LoggedError(Exception):
    """Fails a job whose fault is in the log already."""


def work(team: "Team[Any, Any, Any]", *, deps: Any = None, concurrency: int = 50, target: str | None = None) -> None:
    """Serve the team's queue until SIGTERM or Ctrl+C, and then hand its runs over at their next step.

    Args:
        deps: For every run.
        concurrency: How many threads each worker of this queue serves at once. The worker started last decides.
        target: Where the team is defined, by default this process's command line. Unless the queue is named, a
            worker with the same target as an earlier one takes over its queue.
    """
    if not (isinstance(concurrency, int) and 1 <= concurrency <= MAX_CONCURRENCY):
        raise InvalidInput(f"concurrency must be from 1 to {MAX_CONCURRENCY:,}, not {concurrency!r}.")
    if current_thread() is not main_thread():
        raise SetupError("work() must be called on the main thread, where signals arrive.")
    if os.environ.get("DBOS__CLOUD") == "true":
        raise SetupError("Unset DBOS__CLOUD: it would connect this worker to DBOS's hosted service.")
    team._check.deps(deps)
    queue, runner = team._submitter.queue, team._runner
    target = None if team._queue else target
    turns = Turns(queue, _find_route(team, target), runner, deps)
    _report_unserved(queue, turns.route)
    with (
        _stopping_on_signals(turns.draining),
        _heartbeat(queue, turns.route, target, runner.lease_seconds) as steady,
        _taking_jobs(turns, concurrency) as schema,
    ):
        log.info("Serving the queue %r, up to %d threads at once.", turns.route, concurrency)
        upkeep = Upkeep(queue, turns.route, schema, runner.lease_seconds)
        while not turns.draining.is_set():
            try:
                upkeep.sweep(take_over=steady.is_set())
            except Exception as error:
                log.warning("Could not look after the queue: %s", explain(error))
            time.sleep(SWEEP_SECONDS)  # a signal handler that sets an event would deadlock with a wait on it
        runner.drain()
        log.info("Handing %d runs over at their next step.", len(runner.running))


def _find_route(team: "Team[Any, Any, Any]", target: str | None) -> str:
    """A caller knows a team by its wiring alone. Only its worker's target shows that a new wiring is the same team."""
    queue, crew = team._submitter.queue, team._crew
    others = queue.workers.alive()

    def refuse_a_lookalike(route: str) -> None:
        for other in others:
            if other.queue == route and target and other.target not in (None, target):
                raise SetupError(
                    f"{target} is wired like {other.target}, which has a worker on this database, so they would take "
                    "each other's work. Give each a name of its own: Team(..., queue='name')."
                )

    lineage = fingerprint(crew.shape.entry, crew.remembering.app, target or [Path(sys.argv[0]).name, *sys.argv[1:]])
    return queue.workers.route([queue.name] if team._queue else [queue.name, lineage], refuse_a_lookalike)


def _report_unserved(queue: Queue, own: str) -> None:
    served = {own, *(other.queue for other in queue.workers.alive())}
    for name, count in queue.database.glance(queue.submissions.backlog):
        if name not in served:
            log.warning("The queue %r has no worker. Submissions that wait for one: %d.", name, count)


@contextmanager
def _stopping_on_signals(stop: Event) -> Iterator[None]:
    """A second signal ends the process at once, which to the others is a crash."""
    before = {number: signal.getsignal(number) for number in (signal.SIGTERM, signal.SIGINT)}

    def on_signal(*_: object) -> None:
        for number in before:
            signal.signal(number, signal.SIG_DFL)
        stop.set()

    for number in before:
        signal.signal(number, on_signal)
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


@contextmanager
def _heartbeat(queue: Queue, route: str, target: str | None, seconds: float) -> Iterator[Event]:
    """The event is clear for a while after a gap: if the database was away, the others have been silent too."""
    steady, ended = Event(), Event()

    def keep_beating() -> None:
        last = time.monotonic()
        while not ended.wait(seconds / 3):
            steady.clear()
            with suppress(StorageError):
                queue.workers.beat(route, target, seconds)
                if time.monotonic() - last < seconds * 2 / 3:
                    steady.set()
                last = time.monotonic()
                end_stalled(queue.database, seconds)  # here, since the other threads may be among those that wait

    queue.workers.beat(route, target, seconds)
    steady.set()
    (thread := Thread(target=keep_beating, name="teamgraph-heartbeat", daemon=True)).start()
    try:
        yield steady
    finally:
        ended.set()
        thread.join()
        with suppress(StorageError):
            queue.workers.leave()


@contextmanager
def _taking_jobs(turns: Turns, concurrency: int) -> Iterator[str]:
    queue, runner = turns.queue, turns.runner
    schema, engine = queue.workers.make_jobs_schema(), queue.workers.engine_for_jobs(runner.lease_seconds)
    DBOS(
        config={
            "name": APPLICATION,
            "application_version": VERSION,
            "executor_id": liveness.this_process(),
            "system_database_engine": engine,
            "dbos_system_schema": schema,
            "serializer": DBOSPortableJSONSerializer(),
            "use_listen_notify": False,  # a pooler would not keep it
            "enable_otlp": False,
            "log_level": "ERROR",
        }
    )
    logging.getLogger("dbos").addFilter(lambda record: not (record.exc_info and record.exc_info[0] is _LoggedError))
    try:
        DBOS.workflow(name=WORKFLOW, max_recovery_attempts=TAKEOVERS)(_job(turns))
        DBOS.listen_queues([name := job_queue(turns.route)])
        DBOS.launch()
        # No partition for each thread: DBOS would walk them all at every poll, and the order is ours to keep anyway.
        DBOS.register_queue(
            name, worker_concurrency=concurrency, polling_interval_sec=POLL_SECONDS, on_conflict="always_update"
        )
        queue.workers.announce(schema)
        yield schema
    finally:
        turns.draining.set()
        with ThreadPoolExecutor(1) as thread:  # DBOS stops taking jobs, and waits for those that it has
            ending = thread.submit(DBOS.destroy, destroy_registry=True, workflow_completion_timeout_sec=86_400)
            while not ending.done():
                runner.drain()  # again and again, for a run that was just beginning
                wait([ending], 0.02)
        engine.dispose()


def _job(turns: Turns) -> Callable[[str], None]:
    def serve_thread(submission: str) -> None:
        try:
            # In an empty context, so that tools do not find themselves inside a DBOS workflow.
            Context().run(Job, turns.serve(submission)).result()
        except UnknownSubmission:  # its thread was deleted
            return
        except BaseException as error:
            log.error(
                "The thread of submission %s cannot go on, and will be tried again: %s", submission, explain(error)
            )
            raise _LoggedError from None  # DBOS stores it, and the cause could quote a message

    return serve_thread
