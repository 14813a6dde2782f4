"""`SQLCheckpointer`: LangGraph's saver contract, and the housekeeping around it."""

import asyncio
import builtins
import os
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Collection, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from datetime import timedelta
from itertools import islice
from secrets import token_hex
from typing import Any, Literal, Self, TypeVar

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    BaseCheckpointSaver,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
    DeltaChannelHistory,
)
from sqlalchemy import URL, Connection, Engine

from teamgraph.checkpoints import cancelling, carrying, history
from teamgraph.checkpoints.codec import Codec, LenientCodec
from teamgraph.checkpoints.columns import check_name
from teamgraph.checkpoints.copying import Copying
from teamgraph.checkpoints.database import Database, Transaction
from teamgraph.checkpoints.housekeeping import Housekeeping
from teamgraph.checkpoints.lease import LEASE, Keeper
from teamgraph.checkpoints.runs import Runs
from teamgraph.checkpoints.steps import Steps
from teamgraph.state.answers import Pending
from teamgraph.state.errors import InvalidInput
from teamgraph.state.records import Status, Step, ThreadInfo

T = TypeVar("T")


class SQLCheckpointer(BaseCheckpointSaver[Any]):
    """Saves any LangGraph graph, sync or async, to SQLite or PostgreSQL. The tables are made on first use.

    Args:
        db: A SQLAlchemy URL, or your own sync engine.
        schema: The PostgreSQL schema for the tables. It is created if need be.
        prefix: Begins the name of every table.
        key: Encrypts all that users and models wrote; 32 or more random characters. Default: `TEAMGRAPH_KEY`.
            False means no key, even if that is set.
        types: Allow only these classes, and those that their fields mention, in stored values.
            By default any pydantic model, dataclass, named tuple or enum that the program has loaded is allowed.
    """

    def __init__(
        self,
        db: str | URL | Engine,
        *,
        schema: str | None = None,
        prefix: str = "teamgraph_",
        key: str | bytes | Literal[False] | None = None,
        types: Iterable[Any] | None = None,
    ) -> None:
        super().__init__()
        key = os.environ.get("TEAMGRAPH_KEY") or None if key is None else None if key is False else key
        self.database = Database(db, schema=schema, prefix=prefix, key=key, codec=Codec(types))
        self.steps, self.runs = Steps(self.database), Runs(self.database, LenientCodec(self.database.codec))
        self.exact_runs = Runs(self.database, self.database.codec)
        """Unlike `runs`, refuses a value whose class is not loaded: for a run that is to be shown or resumed."""
        self.keeper = Keeper(self.runs)
        self._housekeeping = Housekeeping(self.steps, self.runs)
        self._copying = Copying(self._housekeeping)

    def close(self) -> None:
        """Close the connections. Your own engine is left open."""
        self.database.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    # Housekeeping

    def threads(
        self,
        *,
        status: Status | None = None,
        user: str | None = None,
        older_than: timedelta | None = None,
        limit: int | None = None,
    ) -> builtins.list[ThreadInfo]:
        """The threads that match, most recently used first."""
        return self.database.read(lambda connection: self.runs.listing(connection, status, user, older_than, limit))

    def pending(self) -> builtins.list[Pending]:
        """All that waits for a person, on every thread, the longest-waiting first."""
        return self.database.read(self.runs.pending)

    def history(self, thread: str) -> builtins.list[Step]:
        """A thread's top-level steps, oldest first."""

        def read(connection: Connection) -> builtins.list[Step]:
            self.runs.known_row(connection, thread)
            return history.outline(self.steps, connection, thread)

        return self.database.read(read)

    def fork(self, thread: str, *, at: Step | str | None = None, to: str | None = None) -> str:
        """Start the thread `to` from a step of `history()`, by default the last. Returns the new thread's id."""
        to = f"{check_name(thread, 'A thread id')[:380]}-{token_hex(4)}" if to is None else to
        self._copying.fork(thread, at.id if isinstance(at, Step) else at, to)
        return to

    def cancel(self, thread: str) -> Status:
        """Stop a team's run on the thread, in whichever process it is. Returns its status a moment later."""
        return cancelling.cancel(self.runs, thread)

    def expire(self, older_than: timedelta) -> builtins.list[str]:
        """Delete the threads that were not used for so long, except running, crashed and paused ones."""
        if older_than < timedelta(0):
            raise InvalidInput(f"older_than must not be negative, as {older_than!r} is.")
        return self._housekeeping.expire(older_than)

    def erase_user(self, user: str) -> None:
        """Delete a user's threads with all they own, and their memories. Raises `ThreadBusy` while one runs."""
        self._housekeeping.erase_user(check_name(user, "A user"))

    def import_threads(
        self, source: BaseCheckpointSaver[Any], threads: Iterable[str] | None = None
    ) -> builtins.list[str]:
        """Copy threads from any saver, each whole or not at all. Returns them, without those that were here already."""
        wanted = None if threads is None else _names(threads)
        if isinstance(source, SQLCheckpointer):
            owners = {info.thread: info.user for info in source.threads()}
            moved = [t for t in (owners if wanted is None else wanted) if self._copying.move_in(source._copying, t)]
            carrying.import_shared(source._copying.items, self._copying.items, owners, wanted)
            return moved
        found = defaultdict(builtins.list)
        scopes: Any = [None] if wanted is None else [{"configurable": {"thread_id": thread}} for thread in wanted]
        for scope in scopes:
            for step in source.list(scope):
                where = step.config["configurable"]
                found[str(where["thread_id"])].append((where["checkpoint_ns"], where["checkpoint_id"]))
        if missing := set(wanted or ()) - found.keys():
            raise InvalidInput(f"The source has no threads named {sorted(missing)}. Nothing was imported.")
        return [thread for thread, steps in found.items() if self._copying.import_from(source, thread, sorted(steps))]

    async def aimport_threads(
        self, source: BaseCheckpointSaver[Any], threads: Iterable[str] | None = None
    ) -> builtins.list[str]:
        """`import_threads` for async callers, and for LangGraph's async savers."""
        return await asyncio.to_thread(self.import_threads, source, threads)

    # The saver contract

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        return self.steps.fetch(config)

    def list(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> Iterator[CheckpointTuple]:
        return history.listing(self.steps, config, filter or {}, before, limit)

    def put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        return self._write_and_wait(config, self.steps.put(config, checkpoint, metadata, new_versions))

    def put_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = ""
    ) -> None:
        work = self.steps.put_writes(config, writes, task_id, task_path)
        self._write_and_wait(config, work, linger=self.steps.checkpoint_follows(config, writes))

    def get_delta_channel_history(
        self, *, config: RunnableConfig, channels: Sequence[str]
    ) -> Mapping[str, DeltaChannelHistory]:
        return self.database.read(lambda connection: history.delta_history(self.steps, connection, config, channels))

    def delete_thread(self, thread_id: str) -> None:
        """Delete a thread with all that it owns. Raises `ThreadBusy` while a team runs on it."""
        self._housekeeping.delete(check_name(str(thread_id), "A thread id"))

    def delete_for_runs(self, run_ids: Sequence[str]) -> None:
        self._housekeeping.delete_runs(_ids(run_ids))

    def copy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        self._copying.copy(str(source_thread_id), str(target_thread_id))

    def prune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest") -> None:
        """Drop the threads' earlier steps. A paused run and a `DeltaChannel` keep what they need."""
        if strategy not in ("keep_latest", "delete"):
            raise InvalidInput(f"{strategy!r} is not a strategy. Choose 'keep_latest' or 'delete'.")
        for thread in _names(thread_ids):
            (self._housekeeping.delete if strategy == "delete" else self._housekeeping.keep_latest)(thread)

    def get_next_version(self, current: Any, channel: None) -> Any:
        """Plain integers will do, since no row is keyed by version. An imported thread keeps its kind of version."""
        if isinstance(current, str):
            return f"{int(current.partition('.')[0]) + 1:032}.0"
        return (current or 0) + 1

    def with_allowlist(self, extra_allowlist: Collection[tuple[str, ...]]) -> Self:
        """LangGraph's strict mode is for its own serializer, which is not used here. See `types`."""
        return self

    def _write_and_wait(self, config: RunnableConfig, work: Callable[[Transaction], T], *, linger: bool = False) -> T:
        if LEASE in config["configurable"]:
            return self._write(config, work, linger=linger).result()
        return self.database.write_and_wait(str(config["configurable"]["thread_id"]), work, linger=linger)

    def _write(self, config: RunnableConfig, work: Callable[[Transaction], T], *, linger: bool = False) -> Future[T]:
        thread, lease = str(config["configurable"]["thread_id"]), config["configurable"].get(LEASE)
        if lease and lease.runs is self.runs and lease.thread == thread:
            return lease.write(work, linger=linger)  # type: ignore[no-any-return]
        return self.database.write(thread, work, linger=linger)

    # The same for async callers

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        return await asyncio.to_thread(self.get_tuple, config)

    async def alist(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> AsyncIterator[CheckpointTuple]:
        steps = self.list(config, filter=filter, before=before, limit=limit)
        while some := await asyncio.to_thread(builtins.list, islice(steps, 16)):
            for step in some:
                yield step

    async def aput(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        return await asyncio.wrap_future(
            self._write(config, self.steps.put(config, checkpoint, metadata, new_versions))
        )

    async def aput_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = ""
    ) -> None:
        work = self.steps.put_writes(config, writes, task_id, task_path)
        await asyncio.wrap_future(self._write(config, work, linger=self.steps.checkpoint_follows(config, writes)))

    async def aget_delta_channel_history(
        self, *, config: RunnableConfig, channels: Sequence[str]
    ) -> Mapping[str, DeltaChannelHistory]:
        return await asyncio.to_thread(self.get_delta_channel_history, config=config, channels=channels)

    async def adelete_thread(self, thread_id: str) -> None:
        await asyncio.to_thread(self.delete_thread, thread_id)

    async def adelete_for_runs(self, run_ids: Sequence[str]) -> None:
        await asyncio.to_thread(self.delete_for_runs, run_ids)

    async def acopy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        await asyncio.to_thread(self.copy_thread, source_thread_id, target_thread_id)

    async def aprune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest") -> None:
        await asyncio.to_thread(self.prune, thread_ids, strategy=strategy)


def _ids(ids: Iterable[str]) -> list[str]:
    if isinstance(ids, str):  # it would be taken letter by letter
        raise InvalidInput(f"Pass a list of ids, such as [{ids!r}].")
    return [str(one) for one in ids]


def _names(threads: Iterable[str]) -> list[str]:
    return [check_name(thread, "A thread id") for thread in _ids(threads)]
