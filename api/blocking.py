"""The sync API's way into the async one: an event loop on a thread of its own, so it also works inside Jupyter's."""

import asyncio
import atexit
import os
from collections.abc import Coroutine
from concurrent.futures import Future, wait
from contextlib import suppress
from functools import cache
from threading import Lock, Thread
from typing import Any, Generic, TypeVar

from teamgraph.state.errors import SetupError

T = TypeVar("T")
_starting = Lock()


class Job(Generic[T]):
    """A coroutine that runs on the background loop, with the caller's context variables."""

    def __init__(self, coroutine: Coroutine[Any, Any, T]) -> None:
        self._loop = background_loop()
        if running_loop() is self._loop:
            coroutine.close()
            raise SetupError("Inside an async tool, await the team's arun() or aresume(): a sync call would deadlock.")
        self.future: Future[T] = Future()
        self._loop.call_soon_threadsafe(self._start, coroutine)

    def result(self) -> T:
        """Wait for the end. Ctrl+C stops the work, waits until that is recorded, and is then raised."""
        try:
            while not wait([self.future], timeout=1).done:  # an endless wait is deaf to Ctrl+C on Windows
                pass
        except BaseException:
            self.stop()
            raise
        return self.future.result()

    def stop(self) -> None:
        self._loop.call_soon_threadsafe(self._cancel)
        wait([self.future])

    def _start(self, coroutine: Coroutine[Any, Any, T]) -> None:
        self._task = self._loop.create_task(coroutine)
        self._task.add_done_callback(self._finish)

    def _cancel(self) -> None:
        self._task.cancel()

    def _finish(self, task: asyncio.Task[T]) -> None:
        try:
            self.future.set_result(task.result())
        except BaseException as error:
            self.future.set_exception(error)


async def in_background(coroutine: Coroutine[Any, Any, T]) -> T:
    """Await work that has to run on the background loop, from any loop."""
    return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(coroutine, background_loop()))


def background_loop() -> asyncio.AbstractEventLoop:
    with _starting:
        return _loop(os.getpid())


def running_loop() -> asyncio.AbstractEventLoop | None:
    with suppress(RuntimeError):
        return asyncio.get_running_loop()
    return None


@cache
def _loop(pid: int) -> asyncio.AbstractEventLoop:
    """One for each process, since a forked child has no threads."""
    loop = asyncio.new_event_loop()

    def serve() -> None:
        while True:
            with suppress(KeyboardInterrupt, SystemExit):  # raised by an async tool; its own run reports it
                loop.run_forever()

    Thread(target=serve, name="teamgraph-loop", daemon=True).start()

    @atexit.register
    def close_connections() -> None:
        if os.getpid() == pid:
            wait([asyncio.run_coroutine_threadsafe(loop.shutdown_asyncgens(), loop)], timeout=1)

    return loop
