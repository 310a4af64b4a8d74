"""One input's values as numbers, by the type of its port."""

import base64
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from yoto_engine.formats import cells, images
from yoto_engine.formats.ports import UNSEEN, Array, Values, Vocabulary, with_row_context
from yoto_spec.config.limits import Limits
from yoto_spec.errors import InvalidInput, quote
from yoto_spec.model.manifest import Port

# Up to this many rows a Python loop beats the fixed cost of several numpy calls.
_FEW_ROWS = 16
_NUMBERS = frozenset({int, float})


class ColumnReader:
    """Reads a column of numbers, dates or categories."""

    def __init__(self, port: Port):
        self._port = port
        self._is_number = port.type == "number"
        self._labels: dict[str, float] = {}
        self._read_cell: Callable[[object], float]
        if port.type == "category":
            vocabulary = Vocabulary(port.labels or [])
            self._labels, self._read_cell = vocabulary.exact, vocabulary.index
        elif port.type == "date":
            self._read_cell = partial(cells.read_date, date_order=port.date_order)
        else:
            self._read_cell = partial(cells.read_number, decimal=port.decimal)

    def read(self, values: Values, blanks: dict[str, int], unseen: dict[str, int]) -> Sequence[float] | Array:
        """Adds the column's counts to `blanks` and `unseen`, if it has any."""
        if isinstance(values, np.ndarray):
            if values.ndim == 2 and values.shape[1] == 1:
                values = values[:, 0]
            numeric = self._is_number and values.dtype.kind in "fiub" and values.ndim == 1
            if numeric and len(values) > _FEW_ROWS and not np.isinf(values).any():
                self._note(blanks, int(np.isnan(values).sum()))
                return values
            values = values.astype("datetime64[us]").tolist() if values.dtype.kind == "M" else values.tolist()
        # Most columns hold only finite numbers, or only labels as training spelt them, and need no reading.
        try:
            if not self._is_number:
                return list(map(self._labels.__getitem__, values))
            if _NUMBERS.issuperset(map(type, values)) and math.isfinite(sum(values, 0.0)):
                return values
        except (KeyError, TypeError, OverflowError):
            pass
        numbers = self._read_cells(values)
        self._note(blanks, sum(map(math.isnan, numbers)))
        if self._port.type == "category":
            self._note(unseen, numbers.count(UNSEEN))
        return numbers

    def _read_cells(self, values: Values) -> list[float]:
        numbers: list[float] = []
        try:
            for value in values:
                numbers.append(self._read_cell(value))
        except ValueError as error:
            raise InvalidInput(f"inputs.{self._port.name}[{len(numbers)}]: {error}") from None
        return numbers

    def _note(self, counts: dict[str, int], count: int) -> None:
        if count and not self._port.optional:
            counts[self._port.name] = count


def read_pictures(port: Port, values: Any, as_pixels: bool, limits: Limits) -> Array:
    height, width, channels = port.shape
    what = f"the number of pixels in inputs.{port.name}"
    limits.check("max_pixels", len(values) * height * width, what)
    if as_pixels:
        _check_pixels(port, values)
        if values.shape[1:] == port.shape or (*values.shape[1:], 1) == port.shape:
            return np.asarray(values).reshape(-1, *port.shape)
    shape = None if port.any_size else (height, width, channels)
    pictures = np.empty((len(values), *shape), np.uint8) if shape else np.empty(len(values), object)
    pixels = 0
    for row, value in enumerate(values):
        with with_row_context(port.name, row):
            picture = (
                images.conform(value, shape) if as_pixels else images.decode(_file(value), shape, limits)
            )
        rows, columns, own_channels = picture.shape
        limits.check("max_pixels", pixels := pixels + rows * columns, what)
        pictures[row] = images.conform(picture, (rows, columns, channels or own_channels))
    return pictures


def _check_pixels(port: Port, values: Array) -> None:
    if values.dtype != np.uint8 or values.ndim not in (3, 4) or 0 in values.shape or values.shape[3:] > (4,):
        raise InvalidInput(
            f"inputs.{port.name} is {values.dtype} of shape {list(values.shape)}; "
            "give uint8 of shape [rows, height, width] or [rows, height, width, channels]"
        )


def _file(value: object) -> bytes:
    if isinstance(value, bytes):
        return value
    try:
        if isinstance(value, str):
            return base64.b64decode(value, validate=True)
    except ValueError:
        pass
    raise InvalidInput(f"{quote(value)} is not a file; send the bytes of one, as base64 in JSON")


def read_files(port: Port, values: Values) -> Array:
    files = np.empty(len(values), object)
    for row, value in enumerate(values):
        with with_row_context(port.name, row):
            files[row] = _file(value)
    return files


def read_tensor(port: Port, values: Values) -> Array:
    try:
        with np.errstate(over="ignore"):
            array = np.asarray(values, dtype=np.float32)
        if array.shape[1:] == port.shape and np.isfinite(array).all():
            return array
    except (ValueError, TypeError, OverflowError):
        pass
    raise InvalidInput(f"inputs.{port.name}: give each row finite numbers in the shape {list(port.shape)}")
