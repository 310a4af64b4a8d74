"""The result of scoring a file: a row for each of its rows, with columns for each output at each λ."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO, Any

import pyarrow as pa

from yoto_engine.formats.ports import port_type
from yoto_service.management.scoring.columns import Chunk, output_columns
from yoto_service.management.scoring.csv_text import csv_lines
from yoto_spec.compressed import SUFFIX
from yoto_spec.datasets import claim_name, label_key
from yoto_spec.errors import quote
from yoto_spec.model.manifest import Port


class Sheet:
    """Writes scored chunks to a CSV file, and any files that the model gives into `folder`."""

    def __init__(
        self, file: IO[str], outputs: Sequence[Port], grid: list[dict[str, float]], folder: Path | None
    ) -> None:
        self.rows = 0
        self.notes: list[str] = []
        self._file = file
        self._outputs = outputs
        self._folder = folder
        varied = [term for term in grid[0] if len({weights[term] for weights in grid}) > 1]
        self._suffixes = ["".join(f"@{term}={weights[term]:.12g}" for term in varied) for weights in grid]

    def add(self, chunk: Chunk, points: Sequence[Mapping[str, Any]]) -> None:
        """Add a chunk of the file, with the outputs at each λ."""
        copied = {name: values for name, values in chunk.items() if not pa.types.is_binary(values.type)}
        added = [
            (name + suffix, column)
            for suffix, outputs in zip(self._suffixes, points, strict=True)
            for port in self._outputs
            for name, column in output_columns(port, self._saved(port, outputs[port.name], suffix))
        ]
        names, values = zip(*added, strict=True)
        if not self.rows:
            self._file.write(csv_lines([pa.array([name]) for name in self._header(list(copied), names)]))
        self._file.write(csv_lines([*copied.values(), *values]))
        self.rows += len(values[0])

    def _saved(self, port: Port, values: Any, suffix: str) -> Any:
        """An output's values or, if they are files, the names that they are saved under."""
        if not port_type(port).is_file:
            return values
        assert self._folder is not None
        file_suffix = SUFFIX if port.type == "bytes" else port_type(port).file_suffix
        ending = f"{port.name}{suffix}{file_suffix}".replace("/", "_")
        names = [f"{self.rows + row:06}-{ending}" for row in range(1, len(values) + 1)]
        for name, file in zip(names, values, strict=True):
            (self._folder / name).write_bytes(file)
        return names

    def _header(self, copied: list[str], added: Sequence[str]) -> list[str]:
        """The column names. If a copied column is named like an output, the copy is renamed."""
        outputs: set[str] = set()
        added = [claim_name(name, outputs) for name in added]
        taken = outputs | set(map(label_key, copied))
        renamed = {name: claim_name(name, taken) for name in copied if label_key(name) in outputs}
        if renamed:
            self.notes.append(f"columns named like the outputs are now {quote([*renamed.values()], 200)}")
        return [*(renamed.get(name, name) for name in copied), *added]
