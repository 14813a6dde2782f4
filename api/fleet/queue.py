"""A team's way to its workers. A DBOS job says that a thread has work; the work itself stays with the thread."""

from collections.abc import Callable
from concurrent.futures import Future
from hashlib import blake2b
from secrets import token_hex
from typing import TypeVar

from teamgraph.checkpoints import SQLCheckpointer
from teamgraph.checkpoints.database import Transaction
from teamgraph.checkpoints.submissions import Item, Submissions
from teamgraph.checkpoints.workers import Workers
from teamgraph.state.errors import SetupError, needing_extra
from teamgraph.state.shape import Shape

with needing_extra("distributed", "A fleet"):
    from dbos import DBOSClient, DBOSPortableJSONSerializer, EnqueueOptions

T = TypeVar("T")
APPLICATION, WORKFLOW = "teamgraph", "serve_thread"
VERSION = "1"
"""Fixed, since DBOS hands a job only to workers of its version, and by default derives that from the code."""


def default_name(app: str, shape: Shape) -> str:
    """The same in every process that builds this wiring, whatever its prompts and models."""
    members = sorted((node.name, sorted(node.tools)) for node in shape.nodes)
    return fingerprint(shape.entry, app, members, sorted(map(tuple, shape.edges)))


def fingerprint(entry: str, *traits: object) -> str:
    return f"{entry}-{blake2b(repr(traits).encode(), digest_size=6).hexdigest()}"


class Queue:
    def __init__(self, saver: SQLCheckpointer, name: str) -> None:
        if (engine := saver.database.engine).name != "postgresql":
            raise SetupError(
                f"A fleet needs PostgreSQL, and this team's database is {engine.url!r}. "
                "Pass db='postgresql://user:password@host/database', or use run()."
            )
        self.saver, self.database, self.name = saver, saver.database, name
        self.submissions, self.workers = Submissions(saver.exact_runs), Workers(saver.database)
        self._client: DBOSClient | None = None

    def add(self, item: Item) -> str:
        """Store the item and its job in one transaction. Returns the submission's id."""

        def work(transaction: Transaction) -> str:
            add = self.submissions.add_message if item.key else self.submissions.add_resume
            id, needs_job = add(transaction, item)
            if needs_job:
                self._enqueue(transaction, item.thread)
            return id

        return self.database.write(item.thread, work).result()

    def change(self, thread: str, work: Callable[[Transaction], T]) -> Future[T]:
        """A write that does not count as a use of the thread."""
        return self.database.write(thread, work, touch=False)

    def wake(self, transaction: Transaction, thread: str) -> None:
        """Give a thread that is held a job. Any other has one already, if it has work."""
        if self.submissions.end_hold(transaction.flushed(), thread):
            self._enqueue(transaction, thread)

    def _enqueue(self, transaction: Transaction, thread: str) -> None:
        if (first := self.submissions.peek(connection := transaction.flushed(), thread)) is None:
            return
        if self._client is None and (schema := self.workers.jobs_schema(connection)):
            self._client = DBOSClient(
                system_database_engine=self.database.engine,
                dbos_system_schema=schema,
                serializer=DBOSPortableJSONSerializer(),
                application_name=APPLICATION,
                lazy=True,
            )
        if self._client is None or first.route is None:  # no worker has run this team yet. The first one wakes it
            self.submissions.hold(transaction, first.id)
            return
        options: EnqueueOptions = {
            "workflow_name": WORKFLOW,
            "workflow_id": f"{first.id}-{token_hex(4)}",
            "queue_name": job_queue(first.route),
            "app_version": VERSION,
        }
        self._client.enqueue_in_transaction(connection, options, first.id)


def job_queue(name: str) -> str:
    """DBOS keeps some names for itself."""
    return f"team:{name}"


def submission_of(job: str) -> str:
    return job.partition("-")[0]
