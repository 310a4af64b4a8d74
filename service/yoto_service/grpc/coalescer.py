"""Gathering the calls that grpcio has received, so that they can share a batch."""

import asyncio
from collections.abc import Callable
from functools import partial
from time import perf_counter

#: A turn of the event loop with nothing to do takes microseconds, and grpcio needs up to eight for a call.
_QUIET_TURNS = 10
#: While calls keep coming, the first of them are held no longer than this.
_LONGEST_SECONDS = 0.008
#: Once this many calls in a row have been held in vain, only every fourth is held.
_LONE_CALLS = 16


class Coalescer:
    """Holds calls until a few turns of the loop bring no more, so a lone call waits for no timer.

    grpcio hands over waiting calls one by one, and each would be answered before the next could join it.
    """

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._held: list[Callable[[], None]] = []
        self._lone_calls = 0

    def hold(self, start: Callable[[], None]) -> None:
        """Call `start` when the calls that are arriving now have all arrived."""
        if self._lone_calls >= _LONE_CALLS and self._lone_calls % 4:
            self._lone_calls += 1
            start()
            return
        if not self._held:
            self._loop.call_soon(self._look, 1, _QUIET_TURNS, perf_counter() + _LONGEST_SECONDS)
        self._held.append(start)

    def wait(self) -> asyncio.Future[None]:
        future: asyncio.Future[None] = self._loop.create_future()
        self.hold(partial(_wake, future))
        return future

    def _look(self, seen: int, turns_left: int, deadline: float) -> None:
        turns_left = _QUIET_TURNS if len(self._held) > seen else turns_left - 1
        if turns_left and perf_counter() < deadline:
            self._loop.call_soon(self._look, len(self._held), turns_left, deadline)
            return
        held, self._held = self._held, []
        self._lone_calls = self._lone_calls + 1 if len(held) == 1 else 0
        for start in held:
            start()


def _wake(future: asyncio.Future[None]) -> None:
    if not future.cancelled():
        future.set_result(None)
