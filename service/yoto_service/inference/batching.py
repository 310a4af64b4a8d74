"""Gathering concurrent calls into batches, whatever their λ, without a timer."""

import asyncio
from collections import deque
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from yoto_service.inference.answers import Answer, Choice
from yoto_service.inference.executor import AdaptiveExecutor
from yoto_spec.api.requests import Request
from yoto_spec.errors import YotoError


@dataclass(slots=True, eq=False)
class QueuedCall:
    request: Request
    choice: Choice
    #: Requests with the same key, and the same choice, can be merged.
    merge_key: Hashable | None
    rows: int
    #: How many bytes it took to send.
    size: int
    #: Writes the reply, in the form of the interface that the call came through.
    render: Callable[[Answer], Any]
    reply: asyncio.Future[Any]
    arrived: float


class Batcher:
    """A queue of calls to one operation of one version.

    A batch is what came in one turn of the event loop, or while the batch before it ran in a thread. Its
    inputs are read, its network is run and its replies are written in one go, on the loop if that is quick.
    """

    def __init__(
        self,
        answer: Callable[[Sequence[QueuedCall]], list[Answer]],
        record: Callable[[Sequence[tuple[QueuedCall, Answer]]], None],
        is_predictable: Callable[[Sequence[QueuedCall]], bool],
        most_rows: int,
    ) -> None:
        """`is_predictable` says whether a batch's rows and bytes tell how long it will take."""
        self._answer = answer
        self._record = record
        self._is_predictable = is_predictable
        self._most_rows = most_rows
        self._executor = AdaptiveExecutor("batch")
        self._loop = asyncio.get_running_loop()
        self._queue: deque[QueuedCall] = deque()
        self._busy = False

    def submit(self, call: QueuedCall) -> None:
        """Queue a call. Cancelling its reply drops it, unless its batch has started."""
        self._queue.append(call)
        if not self._busy:
            self._busy = True
            self._loop.call_soon(self._start)

    def _start(self) -> None:
        batch: list[QueuedCall] = []
        rows = size = 0
        while self._queue and (not batch or rows + self._queue[0].rows <= self._most_rows):
            call = self._queue.popleft()
            if not call.reply.cancelled():
                batch.append(call)
                rows += call.rows
                size += call.size
        if not batch:
            self._busy = False
            return
        scale, work = (rows.bit_length(), size.bit_length()), partial(self._run, batch)
        if self._executor.is_quick(scale) and self._is_predictable(batch):
            self._finish(batch, self._executor.here(scale, work))
        else:
            running = self._executor.in_thread(scale, work)
            running.add_done_callback(lambda done: self._finish(batch, done.result()))

    def _run(self, batch: Sequence[QueuedCall]) -> list[tuple[Answer, Any] | Exception]:
        """Each call's answer and reply. A batch that fails is halved, until the call at fault is alone."""
        try:
            answers = self._answer(batch)
            return [(answer, call.render(answer)) for call, answer in zip(batch, answers, strict=True)]
        except Exception as error:
            if len(batch) == 1:
                # A traceback would keep the request, which may be large, until the garbage collector ran.
                return [error.with_traceback(None) if isinstance(error, YotoError) else error]
        half = len(batch) // 2
        return self._run(batch[:half]) + self._run(batch[half:])

    def _finish(self, batch: Sequence[QueuedCall], results: Sequence[tuple[Answer, Any] | Exception]) -> None:
        answered = []
        for call, result in zip(batch, results, strict=True):
            if call.reply.cancelled():
                continue
            if isinstance(result, Exception):
                call.reply.set_exception(result)
            else:
                answered.append((call, result[0]))
                call.reply.set_result(result[1])
        self._busy = bool(self._queue)
        if self._busy:
            self._loop.call_soon(self._start)
        self._record(answered)
