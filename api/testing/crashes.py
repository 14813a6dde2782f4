"""Crash a team at each of its commits in turn, and check that it always resumes to the same result."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass, field
from math import inf
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory
from threading import Lock
from typing import Any
from uuid import uuid4

from sqlalchemy import Connection

from teamgraph.checkpoints import SQLCheckpointer
from teamgraph.checkpoints.database import Transaction
from teamgraph.checkpoints.runs import RunRecord
from teamgraph.inputs import Input
from teamgraph.run import Run
from teamgraph.state.answers import Answer, Pending, approve, retry
from teamgraph.state.errors import InvalidInput, StorageError, TeamError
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
    sample: int | None = None,
    seed: int = 0,
) -> CrashReport:
    """Hold a conversation once for each commit that it makes, losing that commit and all that follow.

    A new team then takes over. Raises `AssertionError` if the output, the state, the log or the workers' results
    differ from a run without a crash, if a stored reply is asked for again, or if a call with side effects starts
    twice without a `retry()`.

    Args:
        make_team: Builds the team on the given `db`. Its model must answer by the request, as a function or a
            replay does: a reply that a crash lost is asked for again.
        inputs: The user's messages.
        answer: Answers pending items. By default it approves, and retries unknown outcomes.
        before: Resets your own world before each conversation.
        after: Checks it after each.
        db: A database URL. By default a temporary SQLite file.
        sample: For a long conversation: crash at only so many commits, drawn at random from `seed`.
    """
    if not inputs:
        raise InvalidInput("Give crash_everywhere at least one message to send.")
    with TemporaryDirectory() as folder:
        url = db or f"sqlite:///{Path(folder, 'crashes.db')}"
        # Each conversation has a thread of its own, so two savers do for all. New ones would compile their SQL anew.
        with SQLCheckpointer(url) as doomed, SQLCheckpointer(url) as survivor:
            fuse = Fuse(doomed)

            def hold(fatal_commit: int | None) -> tuple[_Conversation, dict[str, Any]]:
                if before:
                    before()
                conversation = _Conversation(inputs, answer or _default_answer, deps)
                with fuse.blowing_at(conversation.thread, fatal_commit):
                    conversation.hold(make_team(doomed))
                if fuse.blown:
                    conversation.hold(make_team(survivor))
                result = conversation.audit(survivor)
                if after:
                    after(conversation.run)
                return conversation, result

            whole, expected = hold(None)
            report = CrashReport(whole.run)
            commits = range(1, fuse.writes[whole.thread] + 1)
            for commit in commits if sample is None else Random(seed).sample(commits, min(sample, len(commits))):
                try:
                    conversation, found = hold(commit)
                    for name in expected:
                        if found[name] != expected[name]:
                            raise AssertionError(f"{name} is\n{found[name]!r}\nand not\n{expected[name]!r}")
                except AssertionError as error:
                    when = f"After a crash at commit {commit}" if fuse.blown else "In a second run without a crash"
                    raise AssertionError(f"{when}: {error}") from error
                report.crashes += fuse.blown
                report.unknown_outcomes += conversation.unknown
            return report


class Fuse:
    """Loses one of a thread's writes and all that follow, as the death of its process would.

    Writes commit in the order they were queued, so this covers every way in which they can share commits.
    """

    def __init__(self, saver: SQLCheckpointer) -> None:
        self._write, self._lock = saver.database.write, Lock()
        self._fatal: dict[str, float] = {}
        self.writes: Counter[str] = Counter()
        self.blown = False
        saver.database.write = self._guarded  # type: ignore[method-assign]

    @contextmanager
    def blowing_at(self, thread: str, commit: int | None) -> Iterator[None]:
        self._fatal[thread] = commit or inf
        try:
            yield
        except TeamError:
            if not self._is_dead(thread):
                raise
        finally:
            self.blown = self._is_dead(thread)

    def _is_dead(self, thread: str) -> bool:
        return self.writes[thread] >= self._fatal.get(thread, inf)

    def _guarded(self, thread: str, work: Callable[[Transaction], Any], **options: Any) -> Future[Any]:
        def lost(transaction: Transaction) -> None:
            raise StorageError("The process has crashed.")

        with self._lock:
            self.writes[thread] += options.get("touch", True)  # heartbeats come by the clock, so they are not counted
            return self._write(thread, lost if self._is_dead(thread) else work, **options)


@dataclass
class _Conversation:
    inputs: Sequence[Input]
    answer: Callable[[Pending], Answer]
    deps: Any
    thread: str = field(default_factory=lambda: f"crash-{uuid4()}")
    starts: Counter[str] = field(default_factory=Counter)
    unknown: list[Pending] = field(default_factory=list)

    def hold(self, team: Team[Any, Any, Any]) -> None:
        """As a client would after a crash: send the same messages again, with the same keys."""
        for number, message in enumerate(self.inputs):
            self._follow(team, input=message, key=str(number))
            for _ in range(MOST_ROUNDS):
                if self.run.status != "waiting":
                    break
                self.unknown += [item for item in self.run.pending if item.kind == "unknown_outcome"]
                self._follow(team, answers={item.id: self.answer(item) for item in self.run.pending})
            else:
                raise AssertionError(f"The run still waits after {MOST_ROUNDS} rounds of answers: {self.run.reason}")

    def audit(self, saver: SQLCheckpointer) -> dict[str, Any]:
        """Check that no effect was repeated unasked, delete the thread, and return all that must match."""

        def read(connection: Connection) -> list[RunRecord]:
            row = saver.runs.known_row(connection, self.thread)
            return [run for key in range(len(self.inputs)) if (run := saver.runs.by_key(connection, row, str(key)))]

        runs = saver.database.read(read)
        saver.delete_thread(self.thread)
        lines = [line for run in runs for line in run.ledger.values()]
        asked = Counter(line.detail["call"] for line in lines if line.detail.get("action") in ("retry", "respond"))
        for entry in (entry for run in runs for entry in run.journal.values()):
            if entry.effect and self.starts[entry.id] > 1 + asked[entry.id]:
                raise AssertionError(f"{entry.tool} ran again unasked.")
        return _result(self.run) | {"the number of stored replies": sum("reply" in line.detail for line in lines)}

    def _follow(self, team: Team[Any, Any, Any], **options: Any) -> None:
        with team.stream(thread=self.thread, deps=self.deps, **options) as events:
            self.starts.update(happened.call for happened in events if isinstance(happened, ToolStarted))
            self.run = events.run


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
