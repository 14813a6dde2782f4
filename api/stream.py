"""A run's events, for sync and async readers. Leaving the `with` block early stops the run."""

import asyncio
from collections.abc import Callable, Coroutine
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any, Generic, Self, TypeAlias, TypeVar

from teamgraph.blocking import Job
from teamgraph.state.errors import InvalidInput
from teamgraph.state.events import Event

if TYPE_CHECKING:
    from teamgraph.run import Run

RunT = TypeVar("RunT", bound="Run[Any, Any]")
Start: TypeAlias = Callable[[Callable[[Event], None]], Coroutine[Any, Any, RunT]]


class Stream(Generic[RunT]):
    def __init__(self, start: Start[RunT]) -> None:
        self._start, self._events = start, SimpleQueue[Event | None]()
        self._job: Job[RunT] | None = None
        self._reported = False

    def __enter__(self) -> Self:
        self._job = Job(self._start(self._events.put))
        self._job.future.add_done_callback(lambda _: self._events.put(None))
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        assert self._job
        self._job.stop()
        error = self._job.future.exception()
        if isinstance(error, Exception) and not (kind or self._reported):
            raise error

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Event:
        if self._job and (event := self._events.get()):
            return event
        self._events.put(None)
        _ = self.run  # raises what the run raised
        raise StopIteration

    def watch(self, *, replies: bool = True) -> RunT:
        """Print the events as they come, in a terminal or a notebook, and return the run.

        Args:
            replies: Whether to print what the agents say to the user.
        """
        from teamgraph.cli.display import progress, show_standing

        with progress(replies) as show:
            for event in self:
                show(event)
        show_standing(self.run)
        return self.run

    @property
    def run(self) -> RunT:
        """The run, once it has ended. This waits for that."""
        if self._job is None:
            raise InvalidInput("Use the stream in a `with` block.")
        self._reported = True
        try:
            return self._job.result()
        except asyncio.CancelledError:
            raise InvalidInput(
                "The stream was left before its end, which stopped the run. See team.get(thread)."
            ) from None


class AsyncStream(Generic[RunT]):
    def __init__(self, start: Start[RunT]) -> None:
        self._start, self._events = start, asyncio.Queue[Event | None]()
        self._task: asyncio.Task[RunT] | None = None
        self._reported = False

    async def __aenter__(self) -> Self:
        self._task = asyncio.create_task(self._start(self._events.put_nowait))
        self._task.add_done_callback(lambda _: self._events.put_nowait(None))
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        assert self._task
        self._task.cancel()
        await asyncio.wait([self._task])
        if not self._task.cancelled() and (error := self._task.exception()) and not (kind or self._reported):
            raise error

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        if self._task and (event := await self._events.get()):
            return event
        self._events.put_nowait(None)
        _ = self.run  # raises what the run raised
        raise StopAsyncIteration

    async def watch(self, *, replies: bool = True) -> RunT:
        from teamgraph.cli.display import progress, show_standing

        with progress(replies) as show:
            async for event in self:
                show(event)
        show_standing(self.run)
        return self.run

    @property
    def run(self) -> RunT:
        """The run, once its events have been read to their end."""
        if self._task is None or not self._task.done() or self._task.cancelled():
            raise InvalidInput("Read the stream to its end, in an `async with` block, before you ask for its run.")
        self._reported = True
        return self._task.result()
