"""The port type `number`."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from yoto_engine.formats import cells
from yoto_engine.formats.ports.base import Array, GraphBuilder, Values
from yoto_engine.formats.ports.column import ColumnPort

# Up to this many rows a Python loop beats the fixed cost of several numpy calls.
_FEW_ROWS = 16
_NUMBERS = frozenset({int, float})


class NumberPort(ColumnPort):
    column_types = ("number",)

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(np.float64)

    def read_cell(self, value: object) -> float:
        return cells.read_number(value, self.port.decimal)

    def read_clean(self, values: Values) -> Sequence[float] | Array | None:
        if isinstance(values, np.ndarray):
            if not _is_numeric(values):
                return None
            if len(values) > _FEW_ROWS:
                return values if np.isfinite(values).all() else None
            values = values.tolist()
        try:
            if _NUMBERS.issuperset(map(type, values)) and math.isfinite(sum(values, 0.0)):
                return values
        except OverflowError:
            pass
        return None

    def read_column(self, values: Values) -> Sequence[float] | Array:
        if isinstance(values, np.ndarray):
            flat = values[:, 0] if values.shape[1:] == (1,) else values
            if _is_numeric(flat) and not np.isinf(flat).any():
                return flat
        return super().read_column(values)

    def sample(self, rows: int, random: np.random.Generator) -> Array:
        typical = float(self.port.example or 0)
        return typical + (abs(typical) or 1) * random.uniform(-0.25, 0.25, rows)

    def export_input(self, graph: GraphBuilder) -> str:
        return finite_input(graph, self.name, "NaN is a blank.")


def finite_input(graph: GraphBuilder, name: str, doc: str) -> str:
    """Declare an input of float64 that refuses infinity, as a request does."""
    numbers = graph.input(name, np.dtype(np.float64), (), doc)
    return graph.refuse(numbers, graph.node("IsInf", numbers), f"{name} is infinite")


def _is_numeric(values: Array) -> bool:
    return values.ndim == 1 and values.dtype.kind in "fiub"
