"""Scoring a data frame of any length, in chunks that all go to one version at the same λ.

The logic is written once for all clients, as generators: they yield a request message and are sent its reply.
`run` and `run_async` drive them with a client's way of sending.
"""

import sys
from collections import Counter
from collections.abc import Awaitable, Callable, Generator, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from yoto.v1 import inference_pb2 as pb
from yoto_client.frames import Frame
from yoto_client.replies import prediction, swept
from yoto_client.requests import predict_message, sweep_message
from yoto_client.results import Prediction, Predictions, Progress, join, warn_about
from yoto_spec.api.chunks import chunk_rows
from yoto_spec.api.requests import COUNTED, Request, Weights
from yoto_spec.datasets import label_key, unseen_notes
from yoto_spec.errors import InvalidInput, TooLarge, YotoError

T = TypeVar("T")
Message = pb.PredictRequest | pb.SweepRequest | pb.GetModelRequest
Steps = Generator[Message, Any, T]
#: Scores one chunk, given the model's reference, the chunk's columns and its rows in the frame.
_ScoreChunk = Callable[[str, dict[str, Any], slice], Steps[Sequence[Prediction]]]

#: The gRPC method that answers each message.
METHODS = {pb.PredictRequest: "Predict", pb.SweepRequest: "Sweep", pb.GetModelRequest: "GetModel"}
#: A frame up to this long goes in one call, without first asking what the model takes.
_SHORT_FRAME = 64
#: The server's default for a sweep along one term.
_USUAL_STEPS = 9


def run(steps: Steps[T], send: Callable[[Any], Any]) -> T:
    try:
        message = next(steps)
        while True:
            try:
                reply = send(message)
            except YotoError as error:
                message = steps.throw(error)
            else:
                message = steps.send(reply)
    except StopIteration as end:
        result: T = end.value
        return result


async def run_async(steps: Steps[T], send: Callable[[Any], Awaitable[Any]]) -> T:
    try:
        message = next(steps)
        while True:
            try:
                reply = await send(message)
            except YotoError as error:
                message = steps.throw(error)
            else:
                message = steps.send(reply)
    except StopIteration as end:
        result: T = end.value
        return result


def predict_frame(request: Request, progress: Progress | None) -> Steps[Prediction]:
    """Predict the frame in `request.inputs`."""
    request.check_choice()
    frame = Frame(request.inputs)
    by_row = {term: np.asarray(each) for term, each in (request.weights or {}).items() if _is_list(each)}
    for term, values in by_row.items():
        if len(values) != frame.rows:
            raise InvalidInput(
                f"weights.{term} has {len(values):,} values for {frame.rows:,} rows; give one for each row"
            )

    def score(model: str, columns: dict[str, Any], rows: slice) -> Steps[Sequence[Prediction]]:
        nonlocal request
        weights = {**(request.weights or {}), **{term: values[rows] for term, values in by_row.items()}}
        message = predict_message(replace(request, model=model, inputs=columns, weights=weights))
        part = prediction((yield message), warn=False)
        # A preset that changes meanwhile must not change the later rows.
        used = {term: weight for term, weight in part.weights.items() if not _is_list(weight)}
        if len(used) + len(by_row) >= len(part.weights):
            request = replace(request, weights=used, goal=None, preset=None)
        return [part]

    [result] = yield from _score_chunks(frame, request, 1, score, progress)
    return result


def sweep_frame(
    request: Request,
    weights: Sequence[Weights] | None,
    term: str | None,
    steps: int | None,
    progress: Progress | None,
) -> Steps[Predictions]:
    """Sweep the frame in `request.inputs`."""

    def score(model: str, columns: dict[str, Any], _: slice) -> Steps[Sequence[Prediction]]:
        nonlocal weights, term, steps
        parts = swept(
            (yield sweep_message(model, columns, weights, term, steps, request.operation)), warn=False
        )
        weights, term, steps = [part.weights for part in parts], None, None
        return parts

    points = (steps or _USUAL_STEPS) if weights is None else len(weights)
    return Predictions((yield from _score_chunks(Frame(request.inputs), request, points, score, progress)))


def _score_chunks(
    frame: Frame, request: Request, points: int, score: _ScoreChunk, progress: Progress | None
) -> Steps[list[Prediction]]:
    """A prediction of the whole frame for each of `points` λ."""
    model, names, size = request.model, None, _SHORT_FRAME
    if frame.rows > _SHORT_FRAME:
        info = yield pb.GetModelRequest(model=model)
        model = f"{info.model}@{info.version}"
        if operation := info.operations.get(request.operation or info.default_operation):
            read = [info.id_column, *(port.name for port in operation.inputs)]
            wanted = {label_key(name) for name in read if name}
            names = [name for name in frame.names if label_key(name) in wanted]
            size = chunk_rows(operation, points)
    if progress is None and frame.rows > size and _has_audience():
        progress = _print_progress

    chunks: list[Sequence[Prediction]] = []
    start = 0
    while start < frame.rows or not chunks:
        rows = slice(start, min(start + size, frame.rows))
        try:
            parts = yield from score(model, frame.arrays(names, rows if size < frame.rows else None), rows)
        except InvalidInput as error:
            if isinstance(error, TooLarge) and rows.stop - start > 1:
                size = (rows.stop - start) // 2
                continue
            if error.cell is None:
                raise
            raise type(error).at(error.cell.input, start + error.cell.row, error.cell.reason) from None
        chunks.append(parts)
        model, start = f"{parts[0].model}@{parts[0].version}", rows.stop
        if progress is not None:
            progress(start, frame.rows)
    results = [_joined(parts, frame) for parts in zip(*chunks, strict=True)]
    warn_about(results[0].notes)
    return results


def _joined(parts: Sequence[Prediction], frame: Frame) -> Prediction:
    first = parts[0]
    if len(parts) == 1:
        return replace(first, index=frame.index)
    outputs = {name: join([part.outputs[name] for part in parts]) for name in first.outputs}
    counts: dict[str, Any] = {kind: _total([getattr(part, kind) for part in parts]) for kind in COUNTED}
    weights = {term: _joined_weight(term, parts) for term in first.weights}
    notes = unseen_notes(frame.rows, counts["blanks"], counts["unseen"])
    return replace(first, weights=weights, outputs=outputs, notes=notes, index=frame.index, **counts)


def _joined_weight(term: str, parts: Sequence[Prediction]) -> Any:
    """A term's weight: one number if all rows have the same, and else a list."""
    used = [part.weights[term] for part in parts]
    if not any(map(_is_list, used)) and len(set(used)) == 1:
        return used[0]
    lengths = [len(next(iter(part.outputs.values()))) for part in parts]
    return np.concatenate(list(map(np.broadcast_to, used, lengths))).tolist()


def _total(counts: Sequence[Mapping[str, int]]) -> dict[str, int]:
    return dict(sorted(sum(map(Counter, counts), Counter()).items()))


def _is_list(weight: object) -> bool:
    return isinstance(weight, list | tuple) or bool(getattr(weight, "ndim", 0))


def _has_audience() -> bool:
    """Whether someone is watching, at a terminal or in a notebook."""
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())


def _print_progress(done: int, total: int) -> None:
    print(
        f"\rscored {done:,} of {total:,} rows", end="\n" if done == total else "", file=sys.stderr, flush=True
    )
