"""Some rows of a dataset, read the way that a model's ports describe."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from yoto_engine.dataset.table import Table
from yoto_engine.formats.ports import COLUMNS, NO_FILES, Array, is_column, port_type
from yoto_spec.datasets import Column, Label
from yoto_spec.model.manifest import Port, PortTypeName


@dataclass(frozen=True)
class Rows:
    """The rows of `table` whose numbers are in `index`."""

    table: Table
    index: Array

    @classmethod
    def all(cls, table: Table) -> Self:
        return cls(table, np.arange(table.rows))

    def __len__(self) -> int:
        return len(self.index)

    def __getitem__(self, selection: slice | Array) -> Self:
        return type(self)(self.table, self.index[selection])

    def column(self, name: str) -> Column:
        return self.table.column(name, "dataset")

    def numbers(self, name: str) -> Array:
        return self.table.numbers(self.column(name).name)[self.index]

    def labels(self, name: str) -> tuple[Array, list[Label]]:
        """Each row's index into the labels, or −1 for a blank; and the labels of the whole dataset."""
        codes, labels = self.table.labels(self.column(name).name)
        return codes[self.index], labels

    def cells(self, name: str) -> list[Any]:
        """Each row's value as a request would carry it."""
        name = self.column(name).name
        return self.table.cells([name], self.index)[name]

    def images(self, name: str, shape: tuple[int, int, int]) -> Array:
        return self.table.images(self.column(name).name, self.index, shape)

    def read(self, port: Port, files: Mapping[str, bytes] = NO_FILES) -> Array:
        """The values of one port, as the predictor would encode them. `files` holds any tokenizer."""
        kind = port_type(port, files)
        kind.check_column(self.column(port.name), "dataset")
        return kind.read_dataset(self)

    def inputs(self, ports: Sequence[Port], files: Mapping[str, bytes] = NO_FILES) -> dict[str, Array]:
        """The arrays that a network with these input ports takes."""
        columns = list(filter(is_column, ports))
        matrix = np.empty((len(self), len(columns)))
        for at, port in enumerate(columns):
            matrix[:, at] = self.read(port)
        others = {port.name: self.read(port, files) for port in ports if not is_column(port)}
        return {COLUMNS: matrix, **others} if columns else others


def check_type(column: Column, wanted: PortTypeName, field: str) -> None:
    """Refuse a column of another dataset that cannot be read as the type that the model was trained on."""
    port_type(Port(name=column.name, type=wanted)).check_column(column, field)
