"""Small patterns over asyncio."""

import asyncio
import contextlib
import importlib
import logging
import threading
from collections.abc import AsyncIterator, Coroutine, Iterable
from types import ModuleType
from typing import Any

from ..errors import LeaseLost, Unavailable

log = logging.getLogger(__name__)
# The SDKs share packages with import cycles, which two threads importing at once can find half made.
_importing = threading.Lock()


async def import_late(name: str, package: str | None = None) -> ModuleType:
    """Import an SDK, or a module that needs one, while the event loop goes on."""

    def load() -> ModuleType:
        with _importing:
            return importlib.import_module(name, package)

    return await asyncio.to_thread(load)


async def together[T](jobs: Iterable[Coroutine[Any, Any, T]]) -> list[T]:
    """Run the jobs at once. The first error cancels the rest and is raised as it is, not in a group."""
    waiting = list(jobs)
    if len(waiting) == 1:
        return [await waiting[0]]
    try:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(job) for job in waiting]
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None
    return [task.result() for task in tasks]


async def result_of[T](work: asyncio.Future[T]) -> T:
    """As `asyncio.shield`, which logs a traceback if the work fails after its waiter has gone. This does not."""
    if not work.done():
        work.add_done_callback(lambda done: done.cancelled() or done.exception())
        await asyncio.wait([work])
    return work.result()


@contextlib.asynccontextmanager
async def at_most(seconds: float | None) -> AsyncIterator[None]:
    """Leave the block, without an error, if it takes longer."""
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            yield


class Tasks:
    """Background tasks that are kept alive, have their errors logged, and end with their owner."""

    def __init__(self) -> None:
        self._running: set[asyncio.Task[Any]] = set()

    def spawn[T](self, job: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = asyncio.create_task(job)
        self._running.add(task)
        task.add_done_callback(self._finished)
        return task

    async def close(self, grace: float = 0) -> None:
        """Give the tasks `grace` seconds to finish, then cancel them."""
        await self.wait(grace)
        for task in self._running:
            task.cancel()
        await self.wait(None)

    async def wait(self, seconds: float | None) -> None:
        if self._running and seconds != 0:
            await asyncio.wait(self._running, timeout=seconds)

    def _finished(self, task: asyncio.Task[Any]) -> None:
        self._running.discard(task)
        error = None if task.cancelled() else task.exception()
        if isinstance(error, (Unavailable, LeaseLost)):
            log.warning("A background task met an outage: %s", error)
        elif error:
            log.error("A background task failed", exc_info=error)
