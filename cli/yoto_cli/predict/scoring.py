"""Scoring a file of any size, a chunk at a time, with one version at fixed λ."""

import re
from collections import Counter, deque
from collections.abc import Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from yoto_cli.output.terminal import pairs, progress_bar, remark
from yoto_cli.predict.sheets import open_sheet, tensor_columns
from yoto_client.http.client import Client
from yoto_engine.ingest.stream import open_stream
from yoto_engine.ingest.vectors import floats
from yoto_spec.api.inference import DECOMPRESS, MOST_SWEEP_POINTS, ModelInfo, PortInfo, SweepReply
from yoto_spec.config.limits import Limits
from yoto_spec.datasets import ReadOptions
from yoto_spec.errors import InvalidInput, TooLarge, quote, suggest
from yoto_spec.model.goals import Goal
from yoto_spec.model.manifest import Port

Chunk = Mapping[str, Any]
Answer = tuple[Chunk, SweepReply]

_VALUES_PER_CHUNK = 200_000
_PICTURES_PER_CHUNK = 64
# One call is put into JSON, or read from it, while the server works on another.
_CALLS_AT_ONCE = 2


class Choice(NamedTuple):
    """How the command line chose λ."""

    grid: list[dict[str, float]]
    goal: Goal | None
    preset: str | None


class Scorer:
    def __init__(self, client: Client, info: ModelInfo, operation: str | None) -> None:
        self._client = client
        # Neither a promotion nor a change to a preset may take effect halfway through a file.
        self._ref = f"{info.model}@{info.version}"
        self._points: list[dict[str, Any]] = []
        self._operation = name = operation or info.default_operation
        if name not in info.operations:
            raise InvalidInput(
                f"--operation: the model has no {quote(name)}; {suggest(name, info.operations)}"
            )
        # An optional input such as `max_bytes` chooses λ for its row, and here λ is fixed at the start.
        required = [port for port in info.operations[name].inputs if not port.optional]
        self._ports = info.operations[name].model_copy(update={"inputs": required})
        if any(port.type == "bytes" for port in required):
            fix = "use `yoto decompress`" if name == DECOMPRESS else "send them with a Python client"
            raise InvalidInput(f"--operation: {name} takes files that no table holds; {fix}")
        self._columns = [column for port in required for column in _columns(port)]
        self._blanks: Counter[str] = Counter()
        self._unseen: Counter[str] = Counter()

    def score(self, source: Path, options: ReadOptions, choice: Choice, output: Path | None) -> None:
        if len(choice.grid) > MOST_SWEEP_POINTS:
            raise InvalidInput(f"--weight makes {len(choice.grid):,} λ; give at most {MOST_SWEEP_POINTS}")
        if output is not None and output.exists() and output.samefile(source):
            raise InvalidInput(f"--output is {source}, the file to score; choose another name")
        inputs, size = self._columns, self._chunk_rows(len(choice.grid))
        with open_sheet(output, self._ports, choice.grid) as sheet, progress_bar() as bar:
            task = bar.add_task("reading", total=None, detail="")
            with open_stream(source, inputs, options=options, limits=Limits(), size=size) as stream:
                for part, reply in self._in_order(stream.chunks, choice):
                    sheet.add(part, reply.points)
                    self._blanks.update(reply.blanks)
                    self._unseen.update(reply.unseen)
                    bar.update(task, description="scoring", total=stream.rows, completed=sheet.rows)
        for note in stream.notes:
            remark(f"note: {note}")
        for what, counts in (("blank values", self._blanks), ("categories new to the model", self._unseen)):
            if counts:
                remark(f"{what}: {pairs(counts)}", "yellow")
        remark(f"scored {sheet.rows:,} rows with {self._ref} at {'; '.join(map(pairs, self._points))}")

    def _chunk_rows(self, points: int) -> int:
        ports = self._ports
        if any(port.type == "image" for port in (*ports.inputs, *ports.outputs)):
            return _PICTURES_PER_CHUNK
        outputs = sum(int(np.prod(port.shape)) for port in ports.outputs)
        return max(_VALUES_PER_CHUNK // (len(self._columns) + points * (outputs + 2)), 1)

    def _in_order(self, chunks: Iterator[Chunk], choice: Choice) -> Iterator[Answer]:
        pending: deque[Future[list[Answer]]] = deque()
        start = 0
        with ThreadPoolExecutor(_CALLS_AT_ONCE) as pool:
            for chunk in chunks:
                pending.append(pool.submit(list, self._answers(chunk, choice, start)))
                if not start or len(pending) > _CALLS_AT_ONCE:  # the first settles λ, so it goes alone
                    yield from pending.popleft().result()
                start += len(chunk[self._columns[0].name])
            for future in pending:
                yield from future.result()

    def _answers(self, chunk: Chunk, choice: Choice, start: int) -> Iterator[Answer]:
        """A chunk that is past one of the server's limits goes in halves."""
        try:
            inputs = {port.name: _sendable(port, chunk, start) for port in self._ports.inputs}
            yield chunk, self._sweep(inputs, choice)
        except InvalidInput as error:
            half = len(chunk[self._columns[0].name]) // 2
            if not (half and isinstance(error, TooLarge)):
                raise type(error)(_in_the_file(str(error), chunk, start)) from None
            yield from self._answers(_rows(chunk, slice(half)), choice, start)
            yield from self._answers(_rows(chunk, slice(half, None)), choice, start + half)

    def _sweep(self, inputs: Chunk, choice: Choice) -> SweepReply:
        self._points = self._points or [
            self._client.predict(
                self._ref,
                _rows(inputs, slice(1)),
                weights=weights,
                goal=choice.goal,
                preset=choice.preset,
                operation=self._operation,
            ).weights
            for weights in choice.grid
        ]
        return self._client.sweep(self._ref, inputs, weights=self._points, operation=self._operation)


def _rows(chunk: Chunk, rows: slice) -> Chunk:
    return {name: values[rows] for name, values in chunk.items()}


def _columns(port: PortInfo) -> list[Port]:
    """The columns of a file that hold an input."""
    return (
        [Port(name=name, type="number") for name in tensor_columns(port)] if port.type == "tensor" else [port]
    )


def _sendable(port: PortInfo, chunk: Chunk, start: int) -> Any:
    if port.type != "tensor":
        return chunk[port.name].to_pylist()
    names = tensor_columns(port)
    matrix = np.stack([floats(chunk[name]) for name in names], axis=1)
    for row, at in np.argwhere(np.isnan(matrix)):
        raise InvalidInput(f"{names[at]}, row {start + row + 1}: it is blank; a tensor needs all its numbers")
    return matrix.reshape(-1, *port.shape)


def _in_the_file(message: str, chunk: Chunk, start: int) -> str:
    """The server counts rows within the chunk, and from 0."""
    if not (found := re.match(r"inputs\.(.*?)\[(\d+)\]", message)):
        return message
    name = f" ({chunk['file'][int(found[2])]})" if "file" in chunk else ""
    return f"{found[1]}, row {start + int(found[2]) + 1}{name}{message[found.end() :]}"
