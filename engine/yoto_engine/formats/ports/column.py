"""The base class of the ports that have one number for each row: numbers, dates and categories.

A network takes all of them as one float64 matrix under the key `COLUMNS`, in the order of the ports. A blank
is NaN, and a category is its index among the port's labels, or `UNSEEN`.
"""

from collections.abc import Sequence

import numpy as np

from yoto_engine.formats.ports.base import Array, DatasetRows, PortType, Values
from yoto_spec.errors import InvalidInput

COLUMNS = "columns"
UNSEEN = -1.0


class ColumnPort(PortType):
    is_column = True
    takes_text = True

    def read_cell(self, value: object) -> float:
        """Read one value, or raise `ValueError` with the reason."""
        raise NotImplementedError

    def read_clean(self, values: Values) -> Sequence[float] | Array | None:
        """Read a column quickly if it has no blank and nothing to parse, as most do. Otherwise give None."""
        return None

    def read_column(self, values: Values) -> Sequence[float] | Array:
        """Read any column. Each distinct text is parsed once."""
        known: dict[str, float] = {}
        numbers: list[float] = []
        try:
            for value in plain_cells(values):
                if type(value) is not str:
                    numbers.append(self.read_cell(value))
                    continue
                if value not in known:
                    known[value] = self.read_cell(value)
                numbers.append(known[value])
        except ValueError as error:
            raise InvalidInput.at(self.name, len(numbers), str(error)) from None
        return numbers

    def read_dataset(self, rows: DatasetRows) -> Array:
        return rows.numbers(self.name) if rows.column(self.name).distinct else np.full(len(rows), np.nan)


def plain_cells(values: Values) -> Sequence[object]:
    """A column as Python's own values. Durations become seconds."""
    if not isinstance(values, np.ndarray):
        return values
    if values.ndim == 2 and values.shape[1] == 1:
        values = values[:, 0]
    if values.dtype.kind == "M":
        values = values.astype("datetime64[us]")
    elif values.dtype.kind == "m":
        values = values / np.timedelta64(1, "s")
    cells: list[object] = values.tolist()
    return cells
