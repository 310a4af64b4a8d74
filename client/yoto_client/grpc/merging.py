"""Sending concurrent calls as the rows of one message, since grpcio spends long on each call."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass, field
from operator import itemgetter, length_hint
from typing import Any

import numpy as np

from yoto.v1 import inference_pb2 as pb
from yoto_client.inputs import FEW_ROWS, columns_of
from yoto_client.replies import prediction
from yoto_client.requests import predict_message
from yoto_client.results import Prediction
from yoto_spec.api.requests import Request, counts_by_request, merge, merge_key, weights_of_rows
from yoto_spec.config.limits import MIB
from yoto_spec.errors import InvalidInput, YotoError

Send = Callable[[pb.PredictRequest, float | None], Awaitable[pb.PredictResponse]]

#: A message is sent as soon as it holds this much.
_MOST_ROWS = 256
_MOST_BYTES = MIB
#: With this many messages of one form unanswered, calls gather until one is answered or they fill one.
_MOST_UNANSWERED = 4
_FIRST = itemgetter(0)


@dataclass(slots=True)
class _Call:
    request: Request
    rows: int
    future: asyncio.Future[Prediction]


@dataclass(slots=True)
class _Group:
    """Calls of one form that go in one message."""

    deadline: float | None
    calls: list[_Call] = field(default_factory=list)
    rows: int = 0
    size: int = 0
    task: asyncio.Task[None] | None = None


class Merger:
    """Gathers the calls that have the same `merge_key` and timeout, which together are their form."""

    def __init__(self, send: Send) -> None:
        self._send = send
        self._gathering: dict[Hashable, _Group] = {}
        self._unanswered: dict[Hashable, set[asyncio.Task[None]]] = {}

    async def predict(self, request: Request, seconds: float | None) -> Prediction:
        request.inputs = columns = columns_of(request.inputs)
        key, rows = merge_key(request)
        if key is None or rows > FEW_ROWS or not isinstance(columns, dict):
            return prediction(await self._send(predict_message(request), seconds))
        form = key, seconds

        loop = asyncio.get_running_loop()
        if (group := self._gathering.get(form)) is None:
            group = self._gathering[form] = _Group(None if seconds is None else loop.time() + seconds)
            loop.call_soon(self._send_if_room, form)
        call = _Call(request, rows, loop.create_future())
        group.calls.append(call)
        group.rows += rows
        group.size += rows * _row_bytes(columns)
        if group.rows >= _MOST_ROWS or group.size >= _MOST_BYTES:
            self._dispatch(form)
        try:
            return await call.future
        except asyncio.CancelledError:
            if group.task and all(each.future.done() for each in group.calls):
                group.task.cancel()
            raise

    def _send_if_room(self, form: Hashable) -> None:
        if form in self._gathering and len(self._unanswered.get(form, ())) < _MOST_UNANSWERED:
            self._dispatch(form)

    def _dispatch(self, form: Hashable) -> None:
        group = self._gathering.pop(form)
        group.task = asyncio.create_task(self._answer(group.calls, group.deadline))
        self._unanswered.setdefault(form, set()).add(group.task)

        def answered(task: asyncio.Task[None]) -> None:
            if task.cancelled():
                for call in group.calls:
                    call.future.cancel()
            self._unanswered[form].remove(task)
            if not self._unanswered[form]:
                del self._unanswered[form]
            self._send_if_room(form)

        group.task.add_done_callback(answered)

    async def _answer(self, calls: list[_Call], deadline: float | None) -> None:
        calls = [call for call in calls if not call.future.done()]
        if not calls:
            return
        seconds = None if deadline is None else deadline - asyncio.get_running_loop().time()
        try:
            if len(calls) == 1:
                results = [prediction(await self._send(predict_message(calls[0].request), seconds))]
            else:
                results = _split(await self._send(_merged(calls), seconds), calls)
        except Exception as error:
            is_common_to_all = isinstance(error, YotoError) and not isinstance(error, InvalidInput)
            if len(calls) > 1 and not is_common_to_all:
                # Halving finds the calls at fault, whose errors then name their own rows.
                half = len(calls) // 2
                await asyncio.gather(
                    self._answer(calls[:half], deadline), self._answer(calls[half:], deadline)
                )
                return
            for call in calls:
                if not call.future.done():
                    call.future.set_exception(error)
            return
        for call, result in zip(calls, results, strict=True):
            if not call.future.done():
                call.future.set_result(result)


def _row_bytes(columns: dict[str, Any]) -> int:
    """Estimate a row's bytes from the text, files and arrays in the first one."""
    firsts = list(map(_FIRST, columns.values()))
    if np.ndarray in map(type, firsts):
        return sum(getattr(each, "nbytes", 0) or length_hint(each) for each in firsts)
    return sum(map(length_hint, firsts))


def _merged(calls: list[_Call]) -> pb.PredictRequest:
    message = predict_message(merge([call.request for call in calls], [call.rows for call in calls]))
    message.locate_gaps = True
    return message


def _split(reply: pb.PredictResponse, calls: list[_Call]) -> list[Prediction]:
    """Give each call its rows of a merged reply."""
    # Notes are about large requests, and none of these calls is one.
    whole = prediction(reply, warn=False)
    positions = {
        "blanks": {gaps.name: gaps.blank_rows for gaps in reply.gaps},
        "unseen": {gaps.name: gaps.unseen_rows for gaps in reply.gaps},
        "outside": {gaps.name: gaps.outside_rows for gaps in reply.gaps},
    }
    results = []
    start = 0
    for call, counts in zip(calls, counts_by_request(positions, [call.rows for call in calls]), strict=True):
        rows = slice(start, start + call.rows)
        outputs = {name: values[rows] for name, values in whole.outputs.items()}
        weights = weights_of_rows(whole.weights, rows)
        blanks, unseen, outside = counts["blanks"], counts["unseen"], counts["outside"]
        results.append(
            Prediction(whole.model, whole.version, weights, outputs, blanks, unseen, outside, whole.classes)
        )
        start += call.rows
    return results
