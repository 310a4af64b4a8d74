"""The port type `tensor`: an array of numbers for each row."""

from typing import Any

import numpy as np

from yoto_engine.formats.ports.base import Array, GraphBuilder, PortType, Values, ragged
from yoto_spec.config.limits import Limits
from yoto_spec.errors import InvalidInput


class TensorPort(PortType):
    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(self.port.dtype)

    @property
    def row_shape(self) -> tuple[int, ...]:
        return tuple(size or -1 for size in self.port.shape)

    @property
    def padding(self) -> float:
        if not self.port.marks_padding:
            return 0
        return np.nan if self.dtype.kind == "f" else np.iinfo(self.dtype).min

    def describe(self) -> str:
        dtype = "" if self.port.dtype == "float32" else f" of {self.port.dtype}"
        return f"tensor {self._shape_in_words}{dtype}"

    def read(self, values: Values, limits: Limits) -> Array:
        if not self.port.any_size:
            batch = self._numbers(values)
            if batch is None or batch.shape[1:] != self.port.shape:
                raise InvalidInput(f"inputs.{self.name}: give each row {self._expected}")
            return batch
        rows = []
        for row, value in enumerate(values):
            array = self._numbers(value)
            if array is None or not self.fits(array.shape):
                raise InvalidInput.at(self.name, row, f"give {self._expected}")
            rows.append(array)
        return ragged(rows)

    def fits(self, shape: tuple[int, ...]) -> bool:
        """Whether one row may have this shape."""
        if len(shape) != len(self.port.shape) or 0 in shape:
            return False
        return all(wanted in (0, size) for wanted, size in zip(self.port.shape, shape, strict=True))

    def sample(self, rows: int, random: np.random.Generator) -> Array:
        shape = self._sample_shape(rows)
        numbers = random.standard_normal(shape) if self.dtype.kind == "f" else random.integers(0, 2, shape)
        return numbers.astype(self.dtype)

    def export_input(self, graph: GraphBuilder) -> str:
        doc = f"Pad the shorter rows of a batch with {self.padding}." if self.port.marks_padding else ""
        return graph.input(self.name, self.dtype, self.row_shape, doc)

    def _numbers(self, values: object) -> Array | None:
        """The values in the port's type, or None if that would change them by more than rounding."""
        try:
            with np.errstate(over="ignore", invalid="ignore"):
                if self.dtype.kind == "f":
                    array = np.asarray(values, self.dtype)
                    return array if np.isfinite(array).all() else None
                given = np.asarray(values)
                array = given.astype(self.dtype)
                return array if given.dtype.kind in "fiub" and (array == given).all() else None
        except (ValueError, TypeError, OverflowError):
            return None

    @property
    def _shape_in_words(self) -> str:
        return "[" + ", ".join(str(size or "any") for size in self.port.shape) + "]"

    @property
    def _expected(self) -> str:
        numbers = {"f": "finite numbers", "b": "booleans"}.get(self.dtype.kind, f"{self.dtype} integers")
        return f"{numbers} in the shape {self._shape_in_words}"
