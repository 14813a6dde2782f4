"""The saver as a team's graphs see it during a run.

A task's graph runs on its own, and is saved under the thread in a namespace named after the task. LangGraph would name
it by the order of calls in its node, which is not the same on a resume, and a background task outlives its node.

Our own nodes take their results from the journal and the ledger when they run again, so only their steps are stored.
A user's graph inside one is saved in full.
"""

import asyncio
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    BaseCheckpointSaver,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
    DeltaChannelHistory,
    copy_checkpoint,
    empty_checkpoint,
)

from teamgraph.checkpoints.lease import LEASE
from teamgraph.checkpoints.steps import BRANCH, Last, address
from teamgraph.checkpoints.values import JOIN

if TYPE_CHECKING:
    from teamgraph.checkpoints.saver import SQLCheckpointer

CHECKPOINT_FORMAT = 4
"""That of LangGraph's graphs; `empty_checkpoint` still gives 2."""
ROUTING = BRANCH, JOIN, "__"
"""Begin the channels that say what runs next. An abandoned run leaves some behind."""
TASK = "__teamgraph_task"
"""The key in `configurable` of the task's id."""
LATEST = "__teamgraph_latest"
"""The key of the checkpoint to go on from, if it is at hand, which saves a read."""


def namespace(task: str | None) -> str:
    return f"task:{task}" if task else ""


class TaskSaver(BaseCheckpointSaver[Any]):
    def __init__(self, saver: "SQLCheckpointer") -> None:
        super().__init__()
        self._saver = saver
        self._queued: WeakValueDictionary[int, Future[RunnableConfig]] = WeakValueDictionary()
        """By a lease's epoch, the last step that it did not wait for."""

    async def begin(
        self, config: RunnableConfig, values: dict[str, Any], node: str, after: Last | None = None
    ) -> RunnableConfig:
        """Store the checkpoint from which `node` takes an input, and return the config that goes on from it.

        LangGraph would spend two checkpoints and a step of its own on this.
        """
        kept = {name: value for name, value in values.items() if not name.startswith(ROUTING)}
        values, where = kept | {BRANCH + node: None}, config["configurable"]
        versions: ChannelVersions = dict.fromkeys(values, 1)
        checkpoint = empty_checkpoint()
        checkpoint.update({"v": CHECKPOINT_FORMAT, "channel_values": values, "channel_versions": versions})
        metadata = CheckpointMetadata(source="loop", step=after.number + 1 if after else 0, parents={})
        parent = _with(config, checkpoint_id=after and after.id)
        await self._store(parent, copy_checkpoint(checkpoint), metadata, versions, wait=TASK not in where)
        latest = CheckpointTuple(address(where["thread_id"], "", checkpoint["id"]), checkpoint, metadata)
        return _with(config, **{LATEST: latest})

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        ns = config["configurable"].get("checkpoint_ns", "")
        if not ns and (latest := config["configurable"].get(LATEST)):
            return latest  # type: ignore[no-any-return]
        lease = config["configurable"][LEASE]
        if (queued := self._queued.get(lease.epoch)) and not queued.done():  # or a task tried again would begin anew
            await asyncio.wrap_future(lease.write(lambda _: None))
        if (found := await asyncio.to_thread(self._saver.steps.fetch, _inside(config), ours=not ns)) is None:
            return None
        parent = found.parent_config and _with(found.parent_config, checkpoint_ns=ns)
        return found._replace(config=_with(found.config, checkpoint_ns=ns), parent_config=parent)

    async def aput(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        if ns := config["configurable"].get("checkpoint_ns", ""):
            await self._saver.aput(_inside(config), checkpoint, metadata, new_versions)
        else:  # the last one shares the commit that ends the task or the run
            goes_on = any(name.startswith(BRANCH) for name in checkpoint["channel_values"])
            await self._store(config, checkpoint, metadata, new_versions, wait=goes_on)
        return address(config["configurable"]["thread_id"], ns, checkpoint["id"])

    async def aput_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = ""
    ) -> None:
        if config["configurable"].get("checkpoint_ns"):
            await self._saver.aput_writes(_inside(config), writes, task_id, task_path)

    async def aget_delta_channel_history(
        self, *, config: RunnableConfig, channels: Sequence[str]
    ) -> Mapping[str, DeltaChannelHistory]:
        return await self._saver.aget_delta_channel_history(config=_inside(config), channels=channels)

    def get_next_version(self, current: Any, channel: None) -> Any:
        return self._saver.get_next_version(current, channel)

    def with_allowlist(self, extra_allowlist: Any) -> "TaskSaver":
        return self

    async def _store(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        changed: ChannelVersions,
        *,
        wait: bool,
    ) -> None:
        work = self._saver.steps.put(_inside(config), checkpoint, metadata, changed, ours=True)
        lease = config["configurable"][LEASE]
        if wait:
            await asyncio.wrap_future(lease.queue(work, linger=False))
        else:
            self._queued[lease.epoch] = lease.queue(work)


def _inside(config: RunnableConfig) -> RunnableConfig:
    where = config["configurable"]
    return _with(config, checkpoint_ns="|".join(filter(None, [namespace(where.get(TASK)), where.get("checkpoint_ns")])))


def _with(config: RunnableConfig, **configurable: Any) -> RunnableConfig:
    return {**config, "configurable": config["configurable"] | configurable}
