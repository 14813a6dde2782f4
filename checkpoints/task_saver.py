"""The saver as a team's graphs see it during a run.

A task's graph runs on its own, and is saved under the thread in a namespace named after the task. LangGraph would name
it by the order of calls in its node, which is not the same on a resume, and a background task outlives its node.

Our own nodes take their results from the journal and the ledger when they run again, so only their steps are stored.
A user's graph inside one is saved in full.
"""

import asyncio
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    BaseCheckpointSaver,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
    DeltaChannelHistory,
)

from teamgraph.checkpoints.lease import LEASE
from teamgraph.checkpoints.steps import BRANCH

if TYPE_CHECKING:
    from teamgraph.checkpoints.saver import SQLCheckpointer

TASK = "__teamgraph_task"
"""The key in `configurable` of the task's id."""
FRESH = "__teamgraph_fresh"
"""Set if the conversation is known to have no checkpoints, which saves a read."""


def namespace(task: str | None) -> str:
    return f"task:{task}" if task else ""


class TaskSaver(BaseCheckpointSaver[Any]):
    def __init__(self, saver: "SQLCheckpointer") -> None:
        super().__init__()
        self._saver = saver

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        ns = config["configurable"].get("checkpoint_ns", "")
        if config["configurable"].get(FRESH) and not ns:
            return None
        if (found := await asyncio.to_thread(self._saver.steps.fetch, _inside(config), ours=not ns)) is None:
            return None
        return found._replace(
            config=_at(found.config, ns), parent_config=found.parent_config and _at(found.parent_config, ns)
        )

    async def aput(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        where = config["configurable"]
        if ns := where.get("checkpoint_ns"):
            return _at(await self._saver.aput(_inside(config), checkpoint, metadata, new_versions), ns)
        lease, stored = where[LEASE], {**config, "configurable": where | {"checkpoint_id": checkpoint["id"]}}
        if metadata["source"] == "input":  # no work comes before the next checkpoint, which holds the input too
            lease.skipped[checkpoint["id"]] = where.get("checkpoint_id")
            return stored
        parent = lease.skipped.pop(where["checkpoint_id"], where["checkpoint_id"])
        config = _inside({**config, "configurable": where | {"checkpoint_id": parent}})
        work = self._saver.steps.put(config, checkpoint, metadata, new_versions, ours=True)
        if any(name.startswith(BRANCH) for name in checkpoint["channel_values"]):
            await asyncio.wrap_future(lease.write(work))
        else:  # no step follows, so it shares the commit that ends the task or the run
            lease.queue(work)
        return stored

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


def _inside(config: RunnableConfig) -> RunnableConfig:
    where = config["configurable"]
    return _at(config, "|".join(filter(None, [namespace(where.get(TASK)), where.get("checkpoint_ns")])))


def _at(config: RunnableConfig, ns: str) -> RunnableConfig:
    return {**config, "configurable": config["configurable"] | {"checkpoint_ns": ns}}
