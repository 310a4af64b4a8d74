"""How the values at a model's ports stand in arrays.

A network takes all its numbers, dates and categories as one float64 matrix under the key `COLUMNS`, where a
blank is NaN and a category is its index among the port's labels, or `UNSEEN`. Every other input is an array
of its own. Where its rows may differ in size, that is an array of objects, one for each row.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from yoto_engine.formats import cells
from yoto_spec.datasets import Label, label_key
from yoto_spec.errors import InvalidInput, TooLarge, quote
from yoto_spec.model.manifest import Port

COLUMNS = "columns"
UNSEEN = -1.0

Array = NDArray[Any]
Values = Sequence[Any] | Array
Inputs = Mapping[str, Values] | Sequence[Mapping[str, Any]]
Output = Array | list[str] | list[bytes]


def is_column(port: Port) -> bool:
    return port.type in ("number", "date", "category")


@contextmanager
def with_row_context(port: str, row: int) -> Iterator[None]:
    """Name one row of one input in any refusal from inside."""
    try:
        yield
    except InvalidInput as error:
        kind = TooLarge if isinstance(error, TooLarge) else InvalidInput
        raise kind(f"inputs.{port}[{row}]: {error}") from None


class Vocabulary:
    """Finds a category's index, however a value spells it."""

    def __init__(self, labels: Sequence[Label]):
        #: The labels that are text, as training spelt them.
        self.exact = {label: float(index) for index, label in enumerate(labels) if isinstance(label, str)}
        self._by_key = {label_key(label): float(index) for index, label in enumerate(labels)}

    def index(self, value: object) -> float:
        if type(value) is str and (known := self.exact.get(value)) is not None:
            return known
        if isinstance(value, bytes):
            value = value.decode()
        if value is None or value != value:
            return math.nan
        if not isinstance(value, str | int | float):
            raise ValueError(f"{quote(value)} is not a category; give text or a number")
        if (known := self._by_key.get(label_key(value))) is not None:
            return known
        return math.nan if isinstance(value, str) and cells.is_blank(value) else UNSEEN


def decoder(port: Port) -> Callable[[Array], Array]:
    """From a network's output to what callers get: labels for class indices, and bytes for pixel values."""
    if port.type == "category":
        labels = port.labels or []
        return np.array(labels, dtype=object if isinstance(labels[0], str) else None).take
    if port.type == "image":
        return lambda pixels: np.rint(np.fmin(np.fmax(pixels, 0), 1) * 255).astype(np.uint8)
    return np.asarray
