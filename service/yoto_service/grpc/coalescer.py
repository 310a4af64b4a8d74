"""Letting calls that arrive together go on together."""

import asyncio
from time import perf_counter

#: A turn of the event loop with nothing to do takes microseconds, and grpcio needs up to eight for a call.
_QUIET_TURNS = 10
#: While calls keep coming, the first of them are held no longer than this.
_LONGEST_SECONDS = 0.008


class Coalescer:
    """grpcio hands over waiting calls one by one, so each would be answered before the next could join it.

    Calls are held here until a few turns of the loop bring no more; a lone one waits for no timer. They are
    then read back to back, which also keeps that code in the processor's cache.
    """

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._held: list[asyncio.Future[None]] = []

    def wait(self) -> asyncio.Future[None]:
        if not self._held:
            self._loop.call_soon(self._look, 1, _QUIET_TURNS, perf_counter() + _LONGEST_SECONDS)
        self._held.append(future := self._loop.create_future())
        return future

    def _look(self, seen: int, patience: int, deadline: float) -> None:
        patience = _QUIET_TURNS if len(self._held) > seen else patience - 1
        if patience and perf_counter() < deadline:
            self._loop.call_soon(self._look, len(self._held), patience, deadline)
            return
        for future in self._held:
            if not future.cancelled():
                future.set_result(None)
        self._held.clear()
