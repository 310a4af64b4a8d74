"""The result of `yoto predict`: a row for each row of its file, with columns for each output at each λ."""

from base64 import b64decode
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from yoto_cli.outputs import Write, csv_rows, inert, replacing
from yoto_spec.compressed import SUFFIX
from yoto_spec.errors import InvalidInput
from yoto_spec.inference import OperationInfo, Outcome, PortInfo

Columns = Iterator[tuple[str, Sequence[object]]]

_FILES = {"image": ".png", "bytes": SUFFIX}


class Sheet:
    def __init__(
        self, write: Write, ports: OperationInfo, grid: list[dict[str, float]], folder: Path
    ) -> None:
        self.rows = 0
        self._write = write
        self._outputs = ports.outputs
        self._folder = folder
        varied = [term for term in grid[0] if len({weights[term] for weights in grid}) > 1]
        self._suffixes = ["".join(f"@{term}={weights[term]:.12g}" for term in varied) for weights in grid]

    def add(self, chunk: Mapping[str, Any], outcomes: Sequence[Outcome]) -> None:
        columns = [*_copied(chunk)]
        for suffix, outcome in zip(self._suffixes, outcomes, strict=True):
            for port in self._outputs:
                columns += self._columns(port, outcome.outputs[port.name], suffix)
        names, values = zip(*columns, strict=True)
        if not self.rows:
            self._write([inert(names)])
        self._write(zip(*values, strict=True))
        self.rows += len(values[0])

    def _columns(self, port: PortInfo, values: list[Any], suffix: str) -> Columns:
        if port.type == "tensor":
            matrix = np.reshape(values, (len(values), -1))
            for label, column in zip(port.labels or range(matrix.shape[1]), matrix.T.tolist(), strict=True):
                yield f"{port.name}[{label}]{suffix}", column
            return
        if port.type in _FILES:
            ending = f"{port.name}{suffix}{_FILES[port.type]}".replace("/", "_")
            names = [f"{self.rows + row:06}-{ending}" for row in range(1, len(values) + 1)]
            for name, file in zip(names, values, strict=True):
                (self._folder / name).write_bytes(b64decode(file))
            values = names
        yield f"predicted_{port.name}{suffix}", values if port.type == "number" else inert(values)


@contextmanager
def open_sheet(path: Path | None, ports: OperationInfo, grid: list[dict[str, float]]) -> Iterator[Sheet]:
    """A CSV file or, if the model gives files, a folder with `predictions.csv` as its index."""
    if all(port.type not in _FILES for port in ports.outputs):
        with csv_rows(path) as write:
            yield Sheet(write, ports, grid, Path())
        return
    if path is None or path.exists():
        raise InvalidInput("--output: this model gives files; name a new folder for them")
    with replacing(path) as folder:
        folder.mkdir()
        with csv_rows(folder / "predictions.csv") as write:
            yield Sheet(write, ports, grid, folder)


def _copied(chunk: Mapping[str, Any]) -> Columns:
    """The file's own columns, other than its pictures."""
    for name, values in chunk.items():
        if not isinstance(values, np.ndarray):
            if not any(isinstance(each, bytes) for each in values):
                yield name, inert(values)
        elif values.ndim == 1:
            yield name, ["" if each != each else repr(each).removesuffix(".0") for each in values.tolist()]
