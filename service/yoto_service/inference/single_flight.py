"""Doing a piece of work once for all callers who want it at the same time."""

import asyncio
from collections.abc import Callable, Coroutine, Hashable
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class SingleFlight(Generic[T]):
    """Work in progress, by key. It goes on when a caller gives up, since others may be waiting."""

    def __init__(self) -> None:
        self._tasks: dict[Hashable, asyncio.Task[T]] = {}

    def start(self, key: Hashable, work: Callable[[], Coroutine[Any, Any, T]]) -> asyncio.Task[T]:
        """Begin the work, unless it is under way."""
        if key not in self._tasks:
            self._tasks[key] = asyncio.create_task(work())
            self._tasks[key].add_done_callback(lambda _: self._forget(key))
        return self._tasks[key]

    async def join(self, key: Hashable, work: Callable[[], Coroutine[Any, Any, T]]) -> T:
        """The result of the work that is under way, or else of new work."""
        task = self.start(key, work)
        await asyncio.wait([task])
        return task.result()

    async def join_next(self, key: Hashable, work: Callable[[], Coroutine[Any, Any, T]]) -> T:
        """The result of work that began after this call, and so has seen all that happened before it."""
        if key in self._tasks:
            await asyncio.wait([self._tasks[key]])
        return await self.join(key, work)

    def _forget(self, key: Hashable) -> None:
        if not (task := self._tasks.pop(key)).cancelled():
            task.exception()  # asyncio would log a failure that every caller stopped waiting for
