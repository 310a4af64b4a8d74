"""Gathering concurrent calls into batches, whatever their λ, without a timer."""

import asyncio
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial

from yoto_engine.formats.calls import Call, Outputs
from yoto_service.base.metrics import Histogram
from yoto_service.inference.executor import AdaptiveExecutor

Run = Callable[[Sequence[Call]], Sequence[Outputs | Exception]]


class Batcher:
    """The queue of one operation of one version.

    A batch is what came in one turn of the event loop, or while the batch before it ran in a thread.
    """

    def __init__(self, run: Run, most_rows: int, sizes: Histogram, any_size: bool) -> None:
        """With `any_size`, rows say nothing of a call's work, so each runs alone and never on the loop."""
        self._run = run
        self._most_rows = 0 if any_size else most_rows
        self._any_size = any_size
        self._sizes = sizes
        self._lane = AdaptiveExecutor("batch")
        self._loop = asyncio.get_running_loop()
        self._queue: deque[tuple[Call, asyncio.Future[Outputs]]] = deque()
        self._busy = False

    def submit(self, call: Call) -> asyncio.Future[Outputs]:
        """Cancelling the future drops the call, unless its batch has started."""
        future: asyncio.Future[Outputs] = self._loop.create_future()
        self._queue.append((call, future))
        if not self._busy:
            self._busy = True
            self._loop.call_soon(self._start)
        return future

    def _start(self) -> None:
        calls: list[Call] = []
        futures: list[asyncio.Future[Outputs]] = []
        rows = 0
        while self._queue and (not calls or rows + self._queue[0][0].rows <= self._most_rows):
            call, future = self._queue.popleft()
            if not future.cancelled():
                calls.append(call)
                futures.append(future)
                rows += call.rows
        if not calls:
            self._busy = False
            return
        self._sizes.observe(rows)
        size, work = rows.bit_length(), partial(self._answers, calls)
        if self._lane.is_quick(size) and not self._any_size:
            self._finish(futures, self._lane.here(size, work))
        else:
            self._lane.in_thread(size, work).add_done_callback(
                lambda done: self._finish(futures, done.result())
            )

    def _answers(self, calls: Sequence[Call]) -> Sequence[Outputs | Exception]:
        """If a batch fails, its calls run one by one, so that only the one at fault gets the error."""
        try:
            return self._run(calls)
        except Exception as error:
            return [error] if len(calls) == 1 else [self._answers([call])[0] for call in calls]

    def _finish(self, futures: list[asyncio.Future[Outputs]], answers: Sequence[Outputs | Exception]) -> None:
        for future, answer in zip(futures, answers, strict=True):
            if future.cancelled():
                continue
            if isinstance(answer, Exception):
                future.set_exception(answer)
            else:
                future.set_result(answer)
        self._busy = bool(self._queue)
        if self._busy:
            self._loop.call_soon(self._start)
