"""Where work runs: on the event loop if it has proved quick, and otherwise in a thread of its own."""

import asyncio
import os
from collections.abc import Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from time import perf_counter
from typing import TypeVar

T = TypeVar("T")

_CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
#: Shorter work costs the loop less than handing it to a thread and back. With one core a thread gets nothing
#: done sooner, and is worth its cost only to let other calls past long work.
QUICK_SECONDS = 0.02 if _CORES == 1 else 0.001


class AdaptiveExecutor:
    """One kind of work for one model. Its thread is not shared, so slow work delays only more of the same."""

    def __init__(self, name: str) -> None:
        self._thread = ThreadPoolExecutor(1, name)
        self._seconds: dict[Hashable, float] = {}

    def is_quick(self, size: Hashable) -> bool:
        """Work of a size that has not been timed yet counts as slow."""
        return self._seconds.get(size, QUICK_SECONDS) < QUICK_SECONDS

    def here(self, size: Hashable, work: Callable[[], T]) -> T:
        start = perf_counter()
        result = work()
        took = perf_counter() - start
        # Noise only ever adds time, so a fast run is believed at once, and a slow one by degrees.
        self._seconds[size] = min(took, (3 * self._seconds.get(size, took) + took) / 4)
        return result

    def in_thread(self, size: Hashable, work: Callable[[], T]) -> asyncio.Future[T]:
        """Cancelling the future drops work that has not started."""
        return asyncio.get_running_loop().run_in_executor(self._thread, self.here, size, work)
