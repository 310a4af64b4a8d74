"""Scoring a file of any size, a chunk at a time, with one version at fixed λ."""

from collections import Counter, deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import IO, Any, NamedTuple

from google.protobuf.json_format import ParseDict

from yoto.v1 import inference_pb2 as pb
from yoto.v1.tensors import add_tensor, read_tensor
from yoto_engine.formats.ports import port_type
from yoto_engine.ingest.stream import open_stream
from yoto_service.management.scoring.columns import Chunk, input_columns, read_input
from yoto_service.management.scoring.sheet import Sheet
from yoto_spec.api.chunks import chunk_rows
from yoto_spec.api.inference import MOST_SWEEP_POINTS, ModelInfo
from yoto_spec.config.limits import Limits
from yoto_spec.datasets import ColumnType, ReadOptions, label_key, unseen_notes
from yoto_spec.errors import InvalidInput, TooLarge, quote, suggest
from yoto_spec.model.goals import Goal
from yoto_spec.model.manifest import Port

#: Answers a request with its response, over a network or within the server. Several threads may call it.
Send = Callable[[pb.PredictRequest | pb.SweepRequest], Any]
_Answer = tuple[Chunk, pb.PredictResponse | pb.SweepResponse]

# One call is prepared, or its answer written, while the server works on another.
_CALLS_AT_ONCE = 2
_COUNTED = {
    "blanks": "blank values",
    "unseen": "categories new to the model",
    "outside": "numbers outside the range of training",
}


class Choice(NamedTuple):
    """The λ to score at: each weights in `grid`, or else a goal or a preset beside a grid of `[{}]`."""

    grid: list[dict[str, float]]
    goal: Goal | None = None
    preset: str | None = None


class Scored(NamedTuple):
    rows: int
    #: The weights that were used, for each λ.
    points: list[dict[str, float]]
    #: What was passed over or renamed, and what looks wrong about the inputs.
    notes: list[str]
    warnings: list[str]


class Scorer:
    """Scores one file with one operation of one version."""

    def __init__(self, send: Send, info: ModelInfo, operation: str | None, choice: Choice) -> None:
        if len(choice.grid) > MOST_SWEEP_POINTS:
            raise InvalidInput(f"the weights make {len(choice.grid):,} λ; give at most {MOST_SWEEP_POINTS}")
        self._send = send
        self._choice = choice
        # Neither a promotion nor a change to a preset may take effect halfway through a file.
        self.ref = f"{info.model}@{info.version}"
        self._id_column = info.id_column
        self._points: list[dict[str, float]] = []
        self._operation = name = operation or info.default_operation
        if name not in info.operations:
            raise InvalidInput(f"operation: the model has no {quote(name)}; {suggest(name, info.operations)}")
        # An optional input such as `max_bytes` chooses λ for its row, and here λ is fixed at the start.
        required = [port for port in info.operations[name].inputs if not port.optional]
        self._ports = info.operations[name].model_copy(update={"inputs": required})
        if any(port.type == "bytes" for port in required):
            fix = "use `yoto decompress`" if self._ports.compressed_input else "use a Python client"
            raise InvalidInput(f"operation: {name} takes files that no table holds; {fix}")
        self.gives_files = any(port_type(port).is_file for port in self._ports.outputs)

    def score(
        self,
        source: Path,
        filename: str,
        options: ReadOptions,
        limits: Limits,
        target: IO[str],
        folder: Path | None = None,
        progress: Callable[[int, int], None] | None = None,
    ) -> Scored:
        """Write the scored rows to `target` as CSV. A model that `gives_files` needs a `folder` for them."""
        inputs = self._ports.inputs
        columns = [column for port in inputs for column in input_columns(port)]
        # Parquet's columns of lists are read only if they are given a type.
        lists: dict[str, ColumnType] = {p.name: "text" for p in inputs if p.type == "tensor" and p.any_size}
        options = ReadOptions(types=lists).updated(options)
        size = chunk_rows(self._ports, len(self._choice.grid))
        sheet = Sheet(target, self._ports.outputs, self._choice.grid, folder)
        counts: dict[str, Counter[str]] = {kind: Counter() for kind in _COUNTED}
        with open_stream(
            source, columns, options=options, limits=limits, size=size, filename=filename
        ) as stream:
            for chunk, reply in self._in_order(stream.chunks):
                sheet.add(chunk, _outputs(reply))
                for kind, counted in counts.items():
                    counted.update(dict(getattr(reply, kind)))
                if progress is not None:
                    progress(sheet.rows, stream.rows)
        warnings = [
            f"{_COUNTED[kind]}: {' '.join(f'{name}={count}' for name, count in sorted(counted.items()))}"
            for kind, counted in counts.items()
            if counted
        ]
        warnings += unseen_notes(sheet.rows, counts["blanks"], counts["unseen"])
        return Scored(sheet.rows, self._points, stream.notes + sheet.notes, warnings)

    def _in_order(self, chunks: Iterator[Chunk]) -> Iterator[_Answer]:
        """Answer a few chunks at a time, and yield them in the file's order."""
        pending: deque[Future[list[_Answer]]] = deque()
        start = 0
        with ThreadPoolExecutor(_CALLS_AT_ONCE) as pool:
            for chunk in chunks:
                pending.append(pool.submit(self._answer, chunk, start))
                if not start or len(pending) > _CALLS_AT_ONCE:  # the first settles λ, so it goes alone
                    yield from pending.popleft().result()
                start += _length(chunk)
            for future in pending:
                yield from future.result()

    def _answer(self, chunk: Chunk, start: int) -> list[_Answer]:
        """Score the chunk that starts at row `start`, in halves if it is past a limit of the server's."""
        try:
            if not self._points:
                self._points = [self._resolve(_rows(chunk, slice(1)), each) for each in self._choice.grid]
            return [(chunk, self._call(self._message(chunk), chunk))]
        except InvalidInput as error:
            half = _length(chunk) // 2
            if not (half and isinstance(error, TooLarge)):
                raise _in_the_file(error, chunk, start) from None
        first = self._answer(_rows(chunk, slice(half)), start)
        return first + self._answer(_rows(chunk, slice(half, None)), start + half)

    def _message(self, chunk: Chunk) -> pb.PredictRequest | pb.SweepRequest:
        """A sweep or, at one λ, a prediction with the rows' ids, so that the model can log it."""
        if len(self._points) > 1:
            return pb.SweepRequest(points=[pb.Point(weights=weights) for weights in self._points])
        message = pb.PredictRequest(weights=self._points[0])
        inputs = {label_key(port.name) for port in self._ports.inputs}
        others = {key: name for name in chunk if (key := label_key(name)) not in inputs}
        if self._id_column and (name := others.get(label_key(self._id_column))):
            add_tensor(message.inputs, name, read_input(Port(name=name, type="category"), chunk))
        return message

    def _resolve(self, row: Chunk, weights: dict[str, float]) -> dict[str, float]:
        """The weights that the server uses for one λ of the choice, found by predicting one row."""
        message = pb.PredictRequest(weights=weights, preset=self._choice.preset or "")
        if self._choice.goal is not None:
            ParseDict(self._choice.goal.model_dump(exclude_none=True), message.goal)
        return dict(sorted(self._call(message, row).weights.items()))

    def _call(self, message: pb.PredictRequest | pb.SweepRequest, chunk: Chunk) -> Any:
        message.model, message.operation = self.ref, self._operation
        for port in self._ports.inputs:
            add_tensor(message.inputs, port.name, read_input(port, chunk))
        return self._send(message)


def _outputs(reply: pb.PredictResponse | pb.SweepResponse) -> list[dict[str, Any]]:
    """The outputs by name, at each λ."""
    by_point = (
        [point.outputs for point in reply.points] if isinstance(reply, pb.SweepResponse) else [reply.outputs]
    )
    return [{tensor.name: read_tensor(tensor, "outputs") for tensor in outputs} for outputs in by_point]


def _length(chunk: Chunk) -> int:
    return len(next(iter(chunk.values())))


def _rows(chunk: Chunk, rows: slice) -> Chunk:
    return {name: values[rows] for name, values in chunk.items()}


def _in_the_file(error: InvalidInput, chunk: Chunk, start: int) -> InvalidInput:
    """Count an error's row in the file and from 1. The server counts it in the chunk and from 0."""
    if (cell := error.cell) is None:
        return error
    file = f" ({chunk['file'][cell.row]})" if "file" in chunk else ""
    return type(error)(f"{cell.input}, row {start + cell.row + 1}{file}: {cell.reason}")
