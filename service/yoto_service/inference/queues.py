"""The bound on what may be waiting for each model."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import TypeVar

from yoto_spec.errors import Overloaded, quote

T = TypeVar("T")


class Queues:
    """Counts unanswered calls. Each reference has its own bound, so a slow model costs the others nothing."""

    def __init__(self, most_calls: int, most_bytes: int) -> None:
        self._most_calls = most_calls
        self._most_bytes = most_bytes
        self._waiting: dict[str, tuple[int, int]] = {}

    def admit(self, ref: str, size: int, start: Callable[[], asyncio.Future[T]]) -> asyncio.Future[T]:
        """Start a call of `size` bytes and count it until it is done, or raise `Overloaded`."""
        calls, total = self._waiting.get(ref, (0, 0))
        if calls >= self._most_calls or (calls and total + size > self._most_bytes):
            raise Overloaded(
                f"model {quote(ref)} has {calls:,} calls of {total:,} bytes waiting, and takes no more; "
                "try again shortly, or add a replica"
            )
        future = start()
        self._waiting[ref] = calls + 1, total + size
        future.add_done_callback(partial(self._leave, ref, size))
        return future

    def _leave(self, ref: str, size: int, _future: object) -> None:
        calls, total = self._waiting.pop(ref)
        if calls > 1:
            self._waiting[ref] = calls - 1, total - size
