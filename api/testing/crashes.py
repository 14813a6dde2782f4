"""Crash a team at each of its commits in turn, and check that it always resumes to the same result."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from uuid import uuid4

from sqlalchemy import Connection, event

from teamgraph.checkpoints import SQLCheckpointer
from teamgraph.inputs import Input
from teamgraph.run import Run
from teamgraph.state.answers import Answer, Pending, approve, retry
from teamgraph.state.errors import StorageError, TeamError
from teamgraph.state.events import ToolStarted
from teamgraph.team import Team

MOST_ROUNDS = 100


@dataclass
class CrashReport:
    run: Run[Any, Any]
    """The run without a crash, which all the others matched."""
    crashes: int = 0
    unknown_outcomes: list[Pending] = field(default_factory=list)
    """The calls that some crash left for a person to settle."""


def crash_everywhere(
    make_team: Callable[[SQLCheckpointer], Team[Any, Any, Any]],
    *inputs: Input,
    answer: Callable[[Pending], Answer] | None = None,
    deps: Any = None,
    before: Callable[[], object] | None = None,
    after: Callable[[Run[Any, Any]], object] | None = None,
    db: str | None = None,
) -> CrashReport:
    """Hold a conversation once for each commit that it makes, losing that commit and all that follow.

    A new team then takes over. Raises `AssertionError` if the output, the state, the log or the workers' results
    differ from a run without a crash, or if a call with side effects starts twice without a `retry()`.

    Args:
        make_team: Builds the team on the given `db`. Its model must answer by the request, as a function or a
            replay does: a reply that a crash lost is asked for again.
        inputs: The user's messages.
        answer: Answers pending items. By default it approves, and retries unknown outcomes.
        before: Resets your own world before each conversation.
        after: Checks it after each.
        db: A database URL. By default a temporary SQLite file.
    """
    with TemporaryDirectory() as folder:
        url = db or f"sqlite:///{Path(folder, 'crashes.db')}"

        def trial(commit: int | None) -> _Trial:
            if before:
                before()
            attempt = _Trial(make_team, url, inputs, answer or _default_answer, deps, commit)
            attempt.hold()
            if after:
                after(attempt.run)
            return attempt

        report = CrashReport(trial(None).run)
        for commit in count(1):
            if not (attempt := trial(commit)).crashed:
                break
            report.crashes += 1
            report.unknown_outcomes += attempt.unknown
            for name, expected in _result(report.run).items():
                if (found := _result(attempt.run)[name]) != expected:
                    raise AssertionError(
                        f"After a crash at commit {commit}, {name} is\n{found!r}\nand not\n{expected!r}"
                    )
        return report


@dataclass
class _Trial:
    make_team: Callable[[SQLCheckpointer], Team[Any, Any, Any]]
    url: str
    inputs: Sequence[Input]
    answer: Callable[[Pending], Answer]
    deps: Any
    fatal_commit: int | None

    def __post_init__(self) -> None:
        self.thread, self.commits, self.crashed = f"crash-{uuid4()}", 0, False
        self.starts: Counter[str] = Counter()
        self.unknown: list[Pending] = []

    def hold(self) -> None:
        with SQLCheckpointer(self.url) as doomed:
            doomed.database.connect()
            doomed.database.batch_size = 1  # so that every write is a boundary
            event.listen(doomed.database.engine, "after_cursor_execute", self._notice_write)
            event.listen(doomed.database.engine, "commit", self._commit)
            try:
                self._converse(self.make_team(doomed))
            except TeamError:
                if not self.crashed:
                    raise
        with SQLCheckpointer(self.url) as saver:
            team = self.make_team(saver)
            if self.crashed:
                self._converse(team)
            self._check_repeats(saver)
            team.delete(self.thread)

    def _converse(self, team: Team[Any, Any, Any]) -> None:
        """As a client would after a crash: send the same messages again, with the same keys."""
        for number, message in enumerate(self.inputs):
            self._follow(team, input=message, key=str(number))
            for _ in range(MOST_ROUNDS):
                if not self.run.pending:
                    break
                self.unknown += [item for item in self.run.pending if item.kind == "unknown_outcome"]
                self._follow(team, answers={item.id: self.answer(item) for item in self.run.pending})

    def _follow(self, team: Team[Any, Any, Any], **options: Any) -> None:
        with team.stream(thread=self.thread, deps=self.deps, **options) as events:
            for happened in events:
                if isinstance(happened, ToolStarted):
                    self.starts[happened.call] += 1
            self.run = events.run

    def _check_repeats(self, saver: SQLCheckpointer) -> None:
        runs, calls = saver.runs, [call for call, starts in self.starts.items() if starts > 1]
        for call in calls:
            entry = runs.database.read(lambda connection: runs.journal_around(connection, self.thread, [call]))[call]  # noqa: B023
            retried = sum((item.tool, item.args) == (entry.tool, entry.args) for item in self.unknown)
            if entry.effect and self.starts[call] > 1 + retried + len(entry.answers):
                raise AssertionError(f"After a crash at commit {self.fatal_commit}, {entry.tool} ran again unasked.")

    def _notice_write(self, connection: Connection, cursor: Any, statement: str, *_: Any) -> None:
        if statement.startswith("INSERT"):
            connection.info["wrote"] = True

    def _commit(self, connection: Connection) -> None:
        if connection.info.pop("wrote", False):
            self.commits += 1
            if self.fatal_commit and self.commits >= self.fatal_commit:
                self.crashed = True
                connection.connection.rollback()
                raise StorageError("The process has crashed.")


def _default_answer(item: Pending) -> Answer:
    if item.kind == "question":
        raise AssertionError(f"Pass `answer`, to answer the question {item.question!r}.")
    return approve() if item.kind == "approval" else retry()


def _result(run: Run[Any, Any]) -> dict[str, Any]:
    log = [
        (
            message.type,
            message.name,
            message.content,
            [(c["name"], c["args"]) for c in getattr(message, "tool_calls", ())],
        )
        for message in run.messages
    ]
    return {
        "the status": run.status,
        "the log": log,
        "the output": run.output,
        "the state": {name: value for name, value in run.state if name != "messages"},
        "the results": [(result.agent, result.input, result.status, result.output) for result in run.results],
    }
