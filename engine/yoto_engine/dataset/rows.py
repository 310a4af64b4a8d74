"""Some rows of a dataset, read the way that a model's ports describe."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from yoto_engine.dataset.table import Table
from yoto_engine.formats.ports import COLUMNS, Array, Vocabulary, is_column
from yoto_spec.datasets import Column, Label
from yoto_spec.errors import InvalidInput, quote
from yoto_spec.model.manifest import Port


@dataclass(frozen=True)
class Rows:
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

    def read(self, port: Port) -> Array:
        """The values of one port, as the predictor would encode them."""
        column = self.column(port.name)
        check_type(column, port.type, "dataset")
        if port.type == "image":
            height, width, channels = port.shape
            return self.table.images(column.name, self.index, (height, width, channels))
        if port.type == "category":
            codes, labels = self.labels(port.name)
            vocabulary = Vocabulary(port.labels or [])
            return np.array([*map(vocabulary.index, labels), np.nan])[codes]
        return self.numbers(port.name) if column.distinct else np.full(len(self), np.nan)

    def inputs(self, ports: Sequence[Port]) -> dict[str, Array]:
        """The arrays that a network with these input ports takes."""
        columns = list(filter(is_column, ports))
        matrix = np.empty((len(self), len(columns)))
        for at, port in enumerate(columns):
            matrix[:, at] = self.read(port)
        others = {port.name: self.read(port) for port in ports if not is_column(port)}
        return {COLUMNS: matrix, **others} if columns else others


def check_type(column: Column, wanted: str, field: str) -> None:
    """Refuse a column of another dataset that cannot be read as the type that the model was trained on."""
    as_labels = wanted == "category" and column.type in ("number", "text")
    all_blank = wanted != "image" and column.distinct == 0 and column.type != "image"
    if column.type != wanted and not as_labels and not all_blank:
        raise InvalidInput(
            f"{field}: {quote(column.name)} is a {column.type} column here, "
            f"but a {wanted} column in training; upload it with the type {wanted}"
        )
