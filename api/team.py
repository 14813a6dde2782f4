"""`Team`: the way in."""

import asyncio
import os
from collections.abc import Callable, Coroutine, Mapping
from datetime import timedelta
from functools import cached_property, partial
from types import EllipsisType
from typing import TYPE_CHECKING, Any, Generic, get_origin

from langchain_core.embeddings import Embeddings
from langchain_core.runnables import Runnable
from langgraph.pregel import Pregel
from sqlalchemy import URL, Engine

from teamgraph.blocking import Job
from teamgraph.checkpoints import SQLCheckpointer, SQLStore, admission
from teamgraph.checkpoints.columns import check_name
from teamgraph.checkpoints.memories import Memories, memories_of
from teamgraph.checks import Checks
from teamgraph.embedding import as_node
from teamgraph.graphs.conversation import build
from teamgraph.graphs.roster import Roster
from teamgraph.inputs import Input
from teamgraph.nodes.agent import Agent, Member, ModelChoice, OutputT
from teamgraph.nodes.context import DepsT
from teamgraph.nodes.guardrails import Guardrails
from teamgraph.nodes.models import Models
from teamgraph.nodes.pattern import Pattern
from teamgraph.nodes.reflection import reflect_outside_a_run
from teamgraph.nodes.remembering import Remembering
from teamgraph.nodes.remote_call import call_off_all
from teamgraph.run import Run
from teamgraph.runner import Listener, Runner
from teamgraph.shelves import ThreadShelf
from teamgraph.snapshots import Snapshots
from teamgraph.state.answers import Answer
from teamgraph.state.errors import InvalidInput, SetupError
from teamgraph.state.limits import Limits, Price
from teamgraph.state.memory import Recollection
from teamgraph.state.records import Status, Step, ThreadInfo
from teamgraph.state.schema import StateSchema, StateT
from teamgraph.state.team_state import TeamState
from teamgraph.stream import AsyncStream, Start, Stream

if TYPE_CHECKING:
    from teamgraph.fleet import Submission
    from teamgraph.fleet.submitting import Submitter
    from teamgraph.traces import Trace

DEFAULT_DB = "sqlite:///teamgraph.db"


class Team(Generic[StateT, OutputT, DepsT]):
    """Members that work together on threads, each step of which is saved. One object serves any number of threads.

    Args:
        entry: Takes a thread's first message. Its handoffs and workers are members too.
        others: Members that are only mentioned by name.
        model: A name at an OpenAI-compatible endpoint, a LangChain chat model, or a list to fall back through.
            Default: `TEAMGRAPH_MODEL`.
        db: A SQLAlchemy URL or engine, or a `SQLCheckpointer`. Default: `TEAMGRAPH_DB`, else `teamgraph.db`.
        state: Your subclass of `TeamState`.
        limits: Bounds on each run.
        guardrails: Your checks of input, calls and output.
        prices: By model name, for models that genai-prices lacks or prices otherwise.
        deps_type: If given, every run and resume must bring `deps` of this type.
        lease_seconds: How long after its last heartbeat a runner on another host, or a frozen one, is replaced.
        app: Teams in one database share their memories if they have the same name here.
        embeddings: Any LangChain `Embeddings`. With it, memories are also found by meaning.
        queue: Names the queue of `submit` and the workers. Only lookalike teams need one; see docs/deployment.md.
    """

    def __init__(
        self,
        entry: Agent[OutputT] | Pattern[OutputT] | Callable[..., OutputT] | Pregel[Any, Any, Any, Any],
        *others: Member,
        model: ModelChoice | None = None,
        db: str | URL | Engine | SQLCheckpointer | None = None,
        state: type[StateT] = TeamState,  # type: ignore[assignment]
        limits: Limits = Limits(),  # noqa: B008
        guardrails: Guardrails = Guardrails(),  # noqa: B008
        prices: Mapping[str, Price] | None = None,
        deps_type: type[DepsT] | None = None,
        lease_seconds: float = 15,
        app: str = "default",
        embeddings: Embeddings | None = None,
        queue: str | None = None,
    ) -> None:
        if not isinstance(guardrails, Guardrails):
            raise SetupError(
                f"guardrails must be a Guardrails, such as Guardrails(input=check), not {guardrails!r:.60}."
            )
        if not lease_seconds >= 1:
            raise SetupError(f"lease_seconds must be at least 1, not {lease_seconds!r}.")
        self._queue = None if queue is None else check_name(queue, "A queue's name")
        self._models = Models(model, prices or {})
        self._roster, self._schema = Roster(entry, others, self._models), StateSchema(state)
        self._guardrails, self._limits, self._lease_seconds = guardrails, limits, lease_seconds
        self._check = Checks(self._roster, self._schema, get_origin(deps_type) or deps_type)
        self._check.limits(limits)
        if db is None:
            db = os.environ.get("TEAMGRAPH_DB") or DEFAULT_DB
        saver = db if isinstance(db, SQLCheckpointer) else SQLCheckpointer(db)
        self._wire(saver, Remembering(SQLStore(saver, embeddings=embeddings), app, self._roster.memories))

    def _wire(self, saver: SQLCheckpointer, remembering: Remembering) -> None:
        """Build all that depends on the database."""
        saver.database.codec.classes.declare(self._schema.model)
        self.checkpointer, self.store = saver, remembering.store
        graph, self._crew = build(self._roster, self._schema, saver, self._guardrails, remembering)
        self.graph = graph
        """The compiled graph, to inspect and draw."""
        self._snapshots = Snapshots(self._roster, self._crew, graph)
        self._runner = Runner(self._snapshots, self._crew, self._limits, self._lease_seconds)

    def run(
        self,
        input: Input,
        *,
        thread: str | None = None,
        user: str | None = None,
        deps: DepsT | None = None,
        key: str | None = None,
        abandon: bool = False,
        state: Mapping[str, Any] | None = None,
    ) -> Run[StateT, OutputT]:
        """Send a message, and work until the run is done, waiting or stopped. A failure raises `TeamError`.

        Args:
            input: Text, a list of content blocks, or a `HumanMessage`.
            thread: The conversation; by default a new one.
            user: A thread belongs to its first user, and refuses any other.
            deps: Anything that tools need. It is never stored, so pass it to `resume` too.
            key: The same key again gives the same run, and recovers it if it crashed or failed.
            abandon: Go on although the last run crashed or has pending items.
            state: An update of your fields, made before the first step.
        """
        return Job(self._begin(input, thread, user, deps, key, abandon, state)(None)).result()

    async def arun(
        self,
        input: Input,
        *,
        thread: str | None = None,
        user: str | None = None,
        deps: DepsT | None = None,
        key: str | None = None,
        abandon: bool = False,
        state: Mapping[str, Any] | None = None,
    ) -> Run[StateT, OutputT]:
        return await self._begin(input, thread, user, deps, key, abandon, state)(None)

    def resume(
        self,
        thread: str,
        answers: Mapping[str, Answer] | None = None,
        *,
        deps: DepsT | None = None,
        limits: Limits | None = None,
        by: str | None = None,
    ) -> Run[StateT, OutputT]:
        """Go on with a thread's last run, in any process.

        Args:
            answers: By pending id; taken all or none. With none, a crashed, failed or stopped run is recovered.
            limits: The fields that you set replace the team's, for the rest of this run.
            by: Who answered, for `Run.decisions`.
        """
        return Job(self._resume(thread, answers, deps, limits, by)(None)).result()

    async def aresume(
        self,
        thread: str,
        answers: Mapping[str, Answer] | None = None,
        *,
        deps: DepsT | None = None,
        limits: Limits | None = None,
        by: str | None = None,
    ) -> Run[StateT, OutputT]:
        return await self._resume(thread, answers, deps, limits, by)(None)

    def stream(self, input: Input | None = None, **options: Any) -> Stream[Run[StateT, OutputT]]:
        """A context manager of events. It takes `run`'s arguments or, with no input, `resume`'s."""
        return Stream(self._either(input, options))

    def astream(self, input: Input | None = None, **options: Any) -> AsyncStream[Run[StateT, OutputT]]:
        return AsyncStream(self._either(input, options))

    def submit(
        self,
        input: Input,
        *,
        thread: str | None = None,
        user: str | None = None,
        key: str | None = None,
        abandon: bool = False,
        state: Mapping[str, Any] | None = None,
    ) -> "Submission[StateT, OutputT]":
        """Have a worker `run` this after the thread's earlier messages. It is stored when this returns."""
        record = self._check.record(input, thread, user, key, state)
        return self._submitter.message(record, abandon)

    async def asubmit(self, input: Input, **options: Any) -> "Submission[StateT, OutputT]":
        return await asyncio.to_thread(self.submit, input, **options)

    def submit_resume(
        self,
        thread: str,
        answers: Mapping[str, Answer] | None = None,
        *,
        limits: Limits | None = None,
        by: str | None = None,
    ) -> "Submission[StateT, OutputT]":
        """Have a worker `resume` the thread's last run, ahead of the messages that wait."""
        answers, given = self._check.answers(answers, limits)
        return self._submitter.resume(thread, answers, by, given)

    async def asubmit_resume(
        self, thread: str, answers: Mapping[str, Answer] | None = None, **options: Any
    ) -> "Submission[StateT, OutputT]":
        return await asyncio.to_thread(self.submit_resume, thread, answers, **options)

    def submission(self, id: str) -> "Submission[StateT, OutputT]":
        """The handle that `submit` or `submit_resume` returned, in whichever process."""
        return self._submitter.find(id)

    def get(self, thread: str) -> Run[StateT, OutputT]:
        """The thread's last run, as it stands."""
        snapshot = self.checkpointer.database.read(lambda connection: self._snapshots.take(connection, thread))
        return self._snapshots.describe(snapshot.record, snapshot.values)

    async def aget(self, thread: str) -> Run[StateT, OutputT]:
        return await asyncio.to_thread(self.get, thread)

    def threads(
        self,
        status: Status | None = None,
        *,
        user: str | None = None,
        older_than: timedelta | None = None,
        limit: int | None = None,
    ) -> list[ThreadInfo]:
        """The database's threads that match, most recently used first."""
        return self.checkpointer.threads(status=status, user=user, older_than=older_than, limit=limit)

    def history(self, thread: str) -> list[Step]:
        """The thread's top-level steps, oldest first."""
        return self.checkpointer.history(thread)

    def trace(self, thread: str) -> "Trace":
        """All that the team did on the thread, and what it cost. It draws itself in a notebook."""
        from teamgraph.traces import read_trace

        return read_trace(self.checkpointer, thread)

    def fork(self, thread: str, at: Step | str | None = None, to: str | None = None) -> Run[StateT, OutputT]:
        """Copy the thread up to a step of `history()`, by default the last. Later effects are not undone."""
        return self.get(self.checkpointer.fork(thread, at=at, to=to))

    def cancel(self, thread: str) -> Run[StateT, OutputT]:
        """Stop the thread's run, in whichever process it is, and withdraw its approvals and questions."""
        self.checkpointer.cancel(thread)
        if self._roster.remotes and self.get(thread).status == "stopped":
            Job(call_off_all(self._roster.remotes, self.checkpointer.runs, thread)).result()
        return self.get(thread)

    def delete(self, thread: str) -> None:
        """Delete the thread with all that it owns."""
        self.checkpointer.database.read(partial(self.checkpointer.runs.require, thread=thread))
        self.checkpointer.delete_thread(thread)

    def shelf(self, thread: str) -> ThreadShelf:
        """Read what the thread's agents share: artifacts, the blackboard, the plan and the decisions."""
        self.checkpointer.database.read(lambda connection: self.checkpointer.runs.known_row(connection, thread))
        return ThreadShelf(self._crew.shelf, thread)

    def memory(
        self, user: str | EllipsisType | None = ..., *, agent: str | None = None, thread: str | None = None
    ) -> Memories:
        """One scope's memories, to read and change. With no arguments, the application's, which all its runs read."""
        if user is None and thread is None:  # as from `run.user`: every user would read what was meant for one
            raise InvalidInput(
                "A run with no user keeps its memories in its thread: pass thread=. "
                "For the application's, leave the user out."
            )
        user = None if user is ... else user
        if thread is not None:
            row = self.checkpointer.database.read(partial(self.checkpointer.runs.thread_row, thread=thread))
            if row:
                admission.check_owner(row, user)
        return self._crew.remembering.for_operator(user, agent, thread)

    def memories(self, user: str | None = None) -> list[Recollection]:
        """All that this application remembers of a user, in every scope. With no user, the application's own."""
        return memories_of(self.store, self._crew.remembering.app, user)

    def reflect(
        self,
        user: str | EllipsisType | None = ...,
        *,
        agent: str | None = None,
        thread: str | None = None,
        model: ModelChoice | None = None,
    ) -> list[Recollection]:
        """Condense a scope's new memories into insights, by default with the team's model. No budget covers this."""
        models, seconds = self._models.of("reflection", model), self._runner.limits.model_seconds
        return Job(reflect_outside_a_run(self.memory(user, agent=agent, thread=thread), models, seconds)).result()

    def erase_user(self, user: str) -> None:
        """Delete a user's threads with all they own, and their memories, in every application of the database."""
        self.checkpointer.erase_user(user)

    def as_node(self) -> Runnable[Any, Any]:
        """The team as a node of your own graph, whose state has `messages`. See docs/langgraph.md."""
        return as_node(self, self._crew.schema)

    def _repr_html_(self) -> str:
        from teamgraph.traces.notebook import team_html

        return team_html(self._crew.shape)

    def _begin(
        self,
        input: Input,
        thread: str | None = None,
        user: str | None = None,
        deps: Any = None,
        key: str | None = None,
        abandon: bool = False,
        state: Mapping[str, Any] | None = None,
    ) -> Callable[[Listener], Coroutine[Any, Any, Run[StateT, OutputT]]]:
        """Check the arguments now, and return what starts the run."""
        record = self._check.record(input, thread, user, key, state)
        self._check.deps(deps)
        return partial(self._runner.begin, record, deps, abandon)

    def _resume(
        self,
        thread: str,
        answers: Mapping[str, Answer] | None = None,
        deps: Any = None,
        limits: Limits | None = None,
        by: str | None = None,
    ) -> Callable[[Listener], Coroutine[Any, Any, Run[StateT, OutputT]]]:
        answers, given = self._check.answers(answers, limits)
        self._check.deps(deps)
        return partial(self._runner.resume, thread, answers, by, given, deps)

    @cached_property
    def _submitter(self) -> "Submitter":
        from teamgraph.fleet.queue import Queue, default_name
        from teamgraph.fleet.submitting import Submitter

        name = self._queue or default_name(self._crew.remembering.app, self._crew.shape)
        return Submitter(Queue(self.checkpointer, name), self._snapshots)

    def _either(self, input: Input | None, options: dict[str, Any]) -> Start[Any]:
        if input is None and "thread" not in options:
            raise InvalidInput("Give an input to start a run, or a thread to resume.")
        return self._resume(**options) if input is None else self._begin(input, **options)
