"""Turns the arguments of `run` and `resume` into work for the queue."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from secrets import token_hex
from typing import Any

from sqlalchemy import Connection

from teamgraph.checkpoints.columns import check_name
from teamgraph.checkpoints.runs import RunRecord
from teamgraph.checkpoints.submissions import Item
from teamgraph.fleet.queue import Queue
from teamgraph.fleet.submission import Submission
from teamgraph.snapshots import Snapshots
from teamgraph.state.answers import Answer
from teamgraph.state.errors import ThreadBusy


@dataclass(frozen=True)
class Submitter:
    queue: Queue
    snapshots: Snapshots

    def message(self, record: RunRecord, abandon: bool) -> Submission[Any, Any]:
        id, data = token_hex(12), {"user": record.user, "detail": record.detail, "abandon": abandon}
        return self._add(Item(id, record.thread, self.queue.name, key=record.key or id, data=data))

    def resume(
        self, thread: str, answers: Mapping[str, Answer], by: str | None, limits: dict[str, Any]
    ) -> Submission[Any, Any]:
        def checked_run(connection: Connection) -> str:
            with suppress(ThreadBusy):  # raised after the answers were checked. They can wait for the thread
                self.snapshots.resumable(connection, thread, answers)
            return str(self.queue.saver.runs.known_row(connection, thread).run)

        run = self.queue.database.read(checked_run)
        plain = {item: (answer.action, answer.value) for item, answer in answers.items()}
        data = {"answers": plain, "by": by, "limits": limits}
        return self._add(Item(token_hex(12), thread, self.queue.name, run=run, data=data))

    def find(self, id: str) -> Submission[Any, Any]:
        check_name(id, "A submission's id")
        thread = self.queue.database.glance(lambda connection: self.queue.submissions.thread_of(connection, id))
        return Submission(id, thread, self.queue, self.snapshots)

    def _add(self, item: Item) -> Submission[Any, Any]:
        return Submission(self.queue.add(item), item.thread, self.queue, self.snapshots)
