"""Where work runs: on the event loop if it is quick, and otherwise in a thread."""

import asyncio
from collections.abc import Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from time import perf_counter
from typing import TypeVar

from yoto_spec.config.cpus import usable_cpus

T = TypeVar("T")

#: Shorter work costs the loop less than handing it to a thread and back. With one core a thread gets nothing
#: done sooner, and is worth its cost only to let other calls past long work.
QUICK_SECONDS = 0.02 if usable_cpus() == 1 else 0.001
#: A larger request is parsed and answered in threads, apart from the small ones.
LARGE_BYTES = 512 * 1024

# One thread, since parsing takes several times a request's size in memory.
_PARSER = ThreadPoolExecutor(1, "parse")


async def parse_request(size: int, parse: Callable[[], T]) -> T:
    """Parse a request of `size` bytes, without holding up the event loop if it is large."""
    if size <= LARGE_BYTES:
        return parse()
    return await asyncio.get_running_loop().run_in_executor(_PARSER, parse)


class AdaptiveExecutor:
    """Runs one kind of work for one model, and learns how long each size of it takes.

    Its thread is not shared, so slow work delays only more of the same.
    """

    def __init__(self, name: str) -> None:
        self._thread = ThreadPoolExecutor(1, name)
        self._seconds: dict[Hashable, float] = {}

    def is_quick(self, size: Hashable) -> bool:
        """Whether work of this size may run on the loop. A size that has not been timed counts as slow."""
        return self._seconds.get(size, QUICK_SECONDS) < QUICK_SECONDS

    def here(self, size: Hashable, work: Callable[[], T]) -> T:
        """Do the work in the calling thread, and time it."""
        start = perf_counter()
        result = work()
        took = perf_counter() - start
        # Noise only ever adds time, so a fast run is believed at once, and a slow one by degrees.
        self._seconds[size] = min(took, (3 * self._seconds.get(size, took) + took) / 4)
        return result

    def in_thread(self, size: Hashable, work: Callable[[], T]) -> asyncio.Future[T]:
        """Do the work in the executor's thread. Cancelling the future drops it, unless it has started."""
        return asyncio.get_running_loop().run_in_executor(self._thread, self.here, size, work)
