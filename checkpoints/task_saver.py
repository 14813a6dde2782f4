"""Lets a task's graph run on its own, and still be saved under the thread, in a namespace named after the task.

LangGraph names a subgraph's namespace by the order of calls in its node. That order is not the same on a resume
when a node starts many tasks, and a background task outlives its node.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    BaseCheckpointSaver,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
    DeltaChannelHistory,
)

TASK = "__teamgraph_task"
"""The key in `configurable` of the task's id."""
FRESH = "__teamgraph_fresh"
"""Set if the task is known to have no checkpoints, which saves a read."""


def namespace(task: str | None) -> str:
    return f"task:{task}" if task else ""


class TaskSaver(BaseCheckpointSaver[Any]):
    def __init__(self, saver: BaseCheckpointSaver[Any]) -> None:
        super().__init__()
        self._saver = saver

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        if config["configurable"].get(FRESH) and not config["configurable"].get("checkpoint_ns"):
            return None
        if (found := await self._saver.aget_tuple(_inside(config))) is None:
            return None
        ns = config["configurable"].get("checkpoint_ns", "")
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
        saved = await self._saver.aput(_inside(config), checkpoint, metadata, new_versions)
        return _at(saved, config["configurable"].get("checkpoint_ns", ""))

    async def aput_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = ""
    ) -> None:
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
    return _at(config, "|".join(filter(None, [namespace(where[TASK]), where.get("checkpoint_ns")])))


def _at(config: RunnableConfig, ns: str) -> RunnableConfig:
    return {**config, "configurable": config["configurable"] | {"checkpoint_ns": ns}}
