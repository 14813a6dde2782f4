"""What every worker does between jobs, so that no thread is left behind. It is all safe to do twice."""

import logging
import random
import time
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from dbos import DBOS

from teamgraph.checkpoints.database import Transaction
from teamgraph.checkpoints.submissions import UnknownSubmission
from teamgraph.fleet.queue import Queue, submission_of

log = logging.getLogger("teamgraph.fleet")
TIDY_SECONDS = 2
ASIDE_SECONDS = 300


@dataclass
class Upkeep:
    queue: Queue
    route: str
    schema: str
    retry_seconds: float
    _tidy_at: float = 0

    def sweep(self, *, take_over: bool) -> None:
        queue = self.queue
        if take_over and (dead := queue.workers.dead_with_jobs(self.schema)) and (jobs := DBOS.recover_workflows(dead)):
            log.warning("Taking over %d threads from a worker that is dead or frozen.", len(jobs))
        for id, thread in queue.database.glance(partial(queue.submissions.due, queue=self.route)):
            queue.change(thread, partial(self._wake, id, thread))  # one that fails is still due next time
        if time.monotonic() >= self._tidy_at:
            self._tidy_at = time.monotonic() + TIDY_SECONDS
            self._remove_ended_jobs()
            queue.database.glance(queue.submissions.forget_old)
            queue.workers.forget_dead()

    def _wake(self, id: str, thread: str, transaction: Transaction) -> None:
        self.queue.submissions.thread_of(transaction.flushed(), id)  # raises, rather than revive a deleted thread's row
        self.queue.wake(transaction, thread)

    def _remove_ended_jobs(self) -> None:
        ended = ["SUCCESS", "ERROR", "CANCELLED", "MAX_RECOVERY_ATTEMPTS_EXCEEDED"]
        jobs = DBOS.list_workflows(status=ended, limit=5_000, load_input=False, load_output=False)
        for job in jobs:
            if job.status == "MAX_RECOVERY_ATTEMPTS_EXCEEDED":  # at different times, to part it from its bystanders
                log.error("Submission %s was running on several workers that died.", submission_of(job.workflow_id))
                self._try_later(submission_of(job.workflow_id), random.uniform(0.1, 1) * ASIDE_SECONDS)
            elif job.status != "SUCCESS":
                self._try_later(submission_of(job.workflow_id), self.retry_seconds)
        if jobs:
            DBOS.delete_workflows([job.workflow_id for job in jobs])

    def _try_later(self, id: str, seconds: float) -> None:
        submissions = self.queue.submissions
        with suppress(UnknownSubmission):
            thread = self.queue.database.glance(partial(submissions.thread_of, id=id))
            self.queue.change(thread, partial(submissions.hold, id=id, seconds=seconds)).result()
