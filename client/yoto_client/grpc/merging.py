"""Concurrent calls as the rows of one request.

grpcio spends far longer on a call than a small model spends on a row, and each row may have its own λ.
"""

import asyncio
from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass, field, replace
from itertools import chain
from operator import itemgetter, length_hint
from typing import Any

import numpy as np

from yoto.v1 import inference_pb2 as pb
from yoto_client.grpc.replies import Prediction, prediction
from yoto_client.grpc.requests import Request, Weights, goal_json, predict_message
from yoto_client.inputs import FEW_ROWS, columns_of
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
    columns: dict[str, Any]
    rows: int
    future: asyncio.Future[Prediction]


@dataclass(slots=True)
class _Group:
    deadline: float | None
    calls: list[_Call] = field(default_factory=list)
    rows: int = 0
    size: int = 0
    task: asyncio.Task[None] | None = None


class Merger:
    def __init__(self, send: Send) -> None:
        self._send = send
        self._gathering: dict[Hashable, _Group] = {}
        self._unanswered: dict[Hashable, set[asyncio.Task[None]]] = {}

    async def predict(self, request: Request, seconds: float | None) -> Prediction:
        request.inputs = columns = columns_of(request.inputs)
        if not isinstance(columns, dict) or not (rows := _mergeable_rows(columns, request.weights or {})):
            return prediction(await self._send(predict_message(request), seconds))
        goal = request.goal if request.goal is None else goal_json(request.goal)
        terms = tuple(request.weights or ())
        form = request.model, request.operation, tuple(columns), terms, goal, request.preset, seconds

        loop = asyncio.get_running_loop()
        if (group := self._gathering.get(form)) is None:
            group = self._gathering[form] = _Group(None if seconds is None else loop.time() + seconds)
            loop.call_soon(self._send_if_room, form)
        group.calls.append(call := _Call(request, columns, rows, loop.create_future()))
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
            for call in group.calls if task.cancelled() else ():
                call.future.cancel()
            self._unanswered[form].remove(task)
            if not self._unanswered[form]:
                del self._unanswered[form]
            self._send_if_room(form)

        group.task.add_done_callback(answered)

    async def _answer(self, calls: list[_Call], deadline: float | None) -> None:
        if not (calls := [call for call in calls if not call.future.done()]):
            return
        seconds = None if deadline is None else deadline - asyncio.get_running_loop().time()
        try:
            if len(calls) == 1:
                results = [prediction(await self._send(predict_message(calls[0].request), seconds))]
            else:
                results = _split(await self._send(_merged(calls), seconds), calls)
        except Exception as error:
            befalls_all = isinstance(error, YotoError) and not isinstance(error, InvalidInput)
            if not befalls_all and (half := len(calls) // 2):
                # Halving finds the calls at fault, whose errors then speak of their own rows.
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


def _mergeable_rows(columns: dict[str, Any], weights: Weights) -> int:
    """The number of rows, if the call has just a few, and one number for each weight; otherwise 0."""
    if not columns or not {list, np.ndarray}.issuperset(map(type, columns.values())):
        return 0
    if not isinstance(weights, dict) or not {int, float, np.float64}.issuperset(map(type, weights.values())):
        return 0
    rows, *others = set(map(len, columns.values()))
    return 0 if others or rows > FEW_ROWS else rows


def _row_bytes(columns: dict[str, Any]) -> int:
    """About how much the first row holds in text, files and arrays."""
    firsts = list(map(_FIRST, columns.values()))
    if np.ndarray in map(type, firsts):
        return sum(getattr(each, "nbytes", 0) or length_hint(each) for each in firsts)
    return sum(map(length_hint, firsts))


def _merged(calls: list[_Call]) -> pb.PredictRequest:
    columns = zip(*(call.columns.values() for call in calls), strict=True)
    inputs = {
        name: list(chain.from_iterable(parts)) for name, parts in zip(calls[0].columns, columns, strict=True)
    }
    by_row = [call.request.weights or {} for call in calls for _ in range(call.rows)]
    weights = {term: [each[term] for each in by_row] for term in by_row[0]}
    message = predict_message(replace(calls[0].request, inputs=inputs, weights=weights))
    message.locate_gaps = True
    return message


def _split(reply: pb.PredictResponse, calls: list[_Call]) -> list[Prediction]:
    whole = prediction(reply)
    results: list[Prediction] = []
    by_row: list[Prediction] = []
    for call in calls:
        start = len(by_row)
        weights = {term: _own(used, start, call.rows) for term, used in whole.weights.items()}
        outputs = {name: values[start : start + call.rows] for name, values in whole.outputs.items()}
        results.append(Prediction(whole.model, whole.version, weights, outputs, {}, {}))
        by_row += results[-1:] * call.rows
    for gaps in reply.gaps:
        found = [by_row[row].blanks for row in gaps.blank_rows] + [
            by_row[row].unseen for row in gaps.unseen_rows
        ]
        for counts in found:
            counts[gaps.name] = counts.get(gaps.name, 0) + 1
    return results


def _own(used: float | list[float], start: int, rows: int) -> float | list[float]:
    """One call's share of a term's weights. A codec may settle on another for each of its rows."""
    if not isinstance(used, list):
        return used
    own = used[start : start + rows]
    return own[0] if own.count(own[0]) == rows else own
