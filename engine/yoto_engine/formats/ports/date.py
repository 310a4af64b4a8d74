"""The port type `date`. A network takes a date as the days since 1970-01-01."""

from collections.abc import Sequence

import numpy as np

from yoto_engine.formats import cells
from yoto_engine.formats.ports.base import Array, GraphBuilder, Values
from yoto_engine.formats.ports.column import ColumnPort, plain_cells
from yoto_engine.formats.ports.number import finite_input

# Up to this many dates are read faster one by one than by numpy.
_FEW_ROWS = 32


class DatePort(ColumnPort):
    column_types = ("date",)

    def read_cell(self, value: object) -> float:
        return cells.read_date(value, self.port.date_order)

    def read_column(self, values: Values) -> Sequence[float] | Array:
        days = cells.read_iso_dates(plain_cells(values)) if len(values) > _FEW_ROWS else None
        return super().read_column(values) if days is None else days

    def sample(self, rows: int, random: np.random.Generator) -> Array:
        return self.read_cell(self.port.example or "2024-01-31") - random.integers(0, 30, rows)

    def as_request(self, batch: Array) -> Values:
        return [cells.write_date(days) for days in batch.tolist()]

    def export_input(self, graph: GraphBuilder) -> str:
        return finite_input(graph, self.name, "Days since 1970-01-01. NaN is a blank.")
