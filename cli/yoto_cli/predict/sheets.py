"""The result of `yoto predict`: a row for each row of its file, with columns for each output at each λ."""

from base64 import b64decode
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from yoto_cli.output.files import replacing
from yoto_cli.output.terminal import remark
from yoto_cli.predict.csv_files import Write, csv_file
from yoto_spec.api.inference import OperationInfo, PointResult, PortInfo
from yoto_spec.compressed import SUFFIX
from yoto_spec.datasets import claim_name, label_key
from yoto_spec.errors import InvalidInput, quote

Columns = Iterator[tuple[str, pa.Array]]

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

    def add(self, chunk: Mapping[str, pa.Array], outcomes: Sequence[PointResult]) -> None:
        copied = {name: values for name, values in chunk.items() if not pa.types.is_binary(values.type)}
        added = [
            column
            for suffix, outcome in zip(self._suffixes, outcomes, strict=True)
            for port in self._outputs
            for column in self._columns(port, outcome.outputs[port.name], suffix)
        ]
        names, values = zip(*added, strict=True)
        if not self.rows:
            self._write([pa.array([name]) for name in _header(list(copied), names)])
        self._write([*copied.values(), *values])
        self.rows += len(values[0])

    def _columns(self, port: PortInfo, values: list[Any], suffix: str) -> Columns:
        if port.type == "tensor":
            for name, column in zip(
                tensor_columns(port), np.reshape(values, (len(values), -1)).T, strict=True
            ):
                yield name + suffix, pa.array(column)
            return
        if port.type in _FILES:
            ending = f"{port.name}{suffix}{_FILES[port.type]}".replace("/", "_")
            names = [f"{self.rows + row:06}-{ending}" for row in range(1, len(values) + 1)]
            for name, file in zip(names, values, strict=True):
                (self._folder / name).write_bytes(b64decode(file))
            values = names
        yield (
            f"predicted_{port.name}{suffix}",
            pa.array(values if port.type == "number" else map(str, values)),
        )


def tensor_columns(port: PortInfo) -> list[str]:
    """A file holds a tensor as one column for each of its values."""
    return [f"{port.name}[{label}]" for label in port.labels or range(int(np.prod(port.shape)))]


@contextmanager
def open_sheet(path: Path | None, ports: OperationInfo, grid: list[dict[str, float]]) -> Iterator[Sheet]:
    """A CSV file or, if the model gives files, a folder with `predictions.csv` as its index."""
    if all(port.type not in _FILES for port in ports.outputs):
        with csv_file(path) as write:
            yield Sheet(write, ports, grid, Path())
        return
    if path is None or path.exists():
        raise InvalidInput("--output: this model gives files; name a new folder for them")
    with replacing(path) as folder:
        folder.mkdir()
        with csv_file(folder / "predictions.csv") as write:
            yield Sheet(write, ports, grid, folder)


def _header(copied: list[str], added: Sequence[str]) -> list[str]:
    """The outputs keep their names, so that nobody takes an earlier run's column for this one's."""
    outputs: set[str] = set()
    added = [claim_name(name, outputs) for name in added]
    taken = outputs | set(map(label_key, copied))
    renamed = {name: claim_name(name, taken) for name in copied if label_key(name) in outputs}
    if renamed:
        remark(f"note: columns named like the outputs are now {quote([*renamed.values()], 200)}")
    return [*(renamed.get(name, name) for name in copied), *added]
