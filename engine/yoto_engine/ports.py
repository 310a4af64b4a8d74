"""Values to arrays and back, as a model's ports describe them.

A network takes all its numbers, dates and categories as one float64 matrix under the key `COLUMNS`, where a
blank is NaN and a category is its index among the port's labels, or `UNSEEN`. Every other input is an array
of its own. Where its rows may differ in size, that is an array of objects, one for each row.
"""

import base64
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from difflib import get_close_matches
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from yoto_engine.data import cells, images
from yoto_spec.datasets import Label, label_key
from yoto_spec.errors import InvalidInput, TooLarge, quote
from yoto_spec.limits import Limits
from yoto_spec.models import Port

COLUMNS = "columns"
UNSEEN = -1.0

Array = NDArray[Any]
Values = Sequence[Any] | Array
Inputs = Mapping[str, Values] | Sequence[Mapping[str, Any]]
Output = Array | list[str] | list[bytes]

# Up to this many rows a Python loop beats the fixed cost of several numpy calls.
_FEW_ROWS = 16


def is_column(port: Port) -> bool:
    return port.type in ("number", "date", "category")


@contextmanager
def blaming(port: str, row: int) -> Iterator[None]:
    """Name one row of one input in any refusal from inside."""
    try:
        yield
    except InvalidInput as error:
        kind = TooLarge if isinstance(error, TooLarge) else InvalidInput
        raise kind(f"inputs.{port}[{row}]: {error}") from None


class Vocabulary:
    """Finds a category's index, however a value spells it."""

    def __init__(self, labels: Sequence[Label]):
        self._exact = {label: float(index) for index, label in enumerate(labels) if isinstance(label, str)}
        self._by_key = {label_key(label): float(index) for index, label in enumerate(labels)}

    def index(self, value: object) -> float:
        if type(value) is str and (known := self._exact.get(value)) is not None:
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


@dataclass(slots=True)
class Encoded:
    """One request's inputs, as the network takes them."""

    rows: int
    arrays: dict[str, Array] = field(default_factory=dict)
    blanks: dict[str, int] = field(default_factory=dict)
    unseen: dict[str, int] = field(default_factory=dict)
    #: The pictures came as an array of pixels, and not as files.
    as_pixels: bool = False


class Encoder:
    """Checks and converts the inputs of one operation."""

    def __init__(self, ports: Sequence[Port], limits: Limits):
        self._names = [port.name for port in ports]
        self._optional = [port.name for port in ports if port.optional]
        self._columns = [(port, _cell_reader(port)) for port in ports if is_column(port)]
        self._others = [port for port in ports if not is_column(port)]
        self._limits = limits

    def encode(self, inputs: Inputs) -> Encoded:
        given = self._gather(inputs)
        encoded = Encoded(self._count_rows(given))
        for name in self._optional:
            given.setdefault(name, [None] * encoded.rows)
        if self._columns:
            encoded.arrays[COLUMNS] = self._matrix(given, encoded)
        for port in self._others:
            values = given[port.name]
            if port.type == "image":
                encoded.as_pixels = isinstance(values, np.ndarray) and values.dtype.kind in "uif"
                encoded.arrays[port.name] = self._pictures(port, values, encoded.as_pixels)
            elif port.type == "bytes":
                encoded.arrays[port.name] = _files(port, values)
            else:
                encoded.arrays[port.name] = _tensor(port, values)
        return encoded

    def _gather(self, inputs: Inputs) -> dict[str, Any]:
        if isinstance(inputs, dict | Mapping):
            return self._pick(inputs, "inputs")
        if not isinstance(inputs, list | tuple) or not all(isinstance(row, dict | Mapping) for row in inputs):
            raise InvalidInput(
                "inputs: give an object of columns, {name: [values]}, or a list of row objects"
            )
        self._limits.check("max_rows", len(inputs), "the number of rows in inputs")
        rows = [self._pick(row, f"inputs[{index}]") for index, row in enumerate(inputs)]
        return {name: [row.get(name) for row in rows] for name in self._names}

    def _pick(self, given: Mapping[str, Any], where: str) -> dict[str, Any]:
        try:
            return {name: given[name] for name in self._names}
        except KeyError:
            spelt = {label_key(name): name for name in given}
        found = {name: name if name in given else spelt.get(label_key(name)) for name in self._names}
        for name in self._optional:
            # Other keys are passed over, but a misspelt option would go unmet without a word.
            if found[name] is None and (close := get_close_matches(name, map(str, spelt), 1, cutoff=0.8)):
                raise InvalidInput(f"{where}: there is no input {quote(close[0])}; did you mean {name!r}?")
        if missing := [name for name, key in found.items() if key is None and name not in self._optional]:
            others = f", and so are {', '.join(missing[1:10])}" if missing[1:] else ""
            raise InvalidInput(
                f"{where}.{missing[0]} is missing{others}; send every input, with null for a blank"
            )
        return {name: given[key] for name, key in found.items() if key is not None}

    def _count_rows(self, given: Mapping[str, Any]) -> int:
        rows = -1
        for name, values in given.items():
            if not isinstance(values, list | tuple) and not (isinstance(values, np.ndarray) and values.ndim):
                raise InvalidInput(f"inputs.{name} is {quote(values)}; give a list with one value per row")
            if len(values) != rows:
                if rows >= 0:
                    raise InvalidInput(
                        f"inputs.{name} has {len(values)} values and inputs.{self._names[0]} has {rows}; "
                        "give one value per row in each"
                    )
                rows = len(values)
        if rows == 0:
            raise InvalidInput("inputs has no rows; send at least one")
        self._limits.check("max_rows", rows, "the number of rows in inputs")
        return rows

    def _matrix(self, given: Mapping[str, Any], encoded: Encoded) -> Array:
        columns = [_column(port, read, given[port.name]) for port, read in self._columns]
        matrix = np.array(columns, dtype=np.float64).T
        if not matrix.min() >= 0:  # blanks and unseen labels are rare, and neither passes this test
            for (port, _), blanks, unseen in zip(
                self._columns,
                np.isnan(matrix).sum(0).tolist(),
                (matrix == UNSEEN).sum(0).tolist(),
                strict=True,
            ):
                if blanks and not port.optional:
                    encoded.blanks[port.name] = blanks
                if unseen and port.type == "category":
                    encoded.unseen[port.name] = unseen
        return matrix

    def _pictures(self, port: Port, values: Any, as_pixels: bool) -> Array:
        height, width, channels = port.shape
        what = f"the number of pixels in inputs.{port.name}"
        self._limits.check("max_pixels", len(values) * height * width, what)
        if as_pixels:
            _check_pixels(port, values)
            if values.shape[1:] == port.shape or (*values.shape[1:], 1) == port.shape:
                return np.reshape(values, (-1, *port.shape))
        shape = None if port.any_size else (height, width, channels)
        pictures = np.empty((len(values), *shape), np.uint8) if shape else np.empty(len(values), object)
        pixels = 0
        for row, value in enumerate(values):
            with blaming(port.name, row):
                picture = (
                    images.conform(value, shape)
                    if as_pixels
                    else images.decode(_file(value), shape, self._limits)
                )
            rows, columns, own_channels = picture.shape
            self._limits.check("max_pixels", pixels := pixels + rows * columns, what)
            pictures[row] = images.conform(picture, (rows, columns, channels or own_channels))
        return pictures


def _check_pixels(port: Port, values: Array) -> None:
    if values.dtype != np.uint8 or values.ndim not in (3, 4) or 0 in values.shape or values.shape[3:] > (4,):
        raise InvalidInput(
            f"inputs.{port.name} is {values.dtype} of shape {list(values.shape)}; "
            "give uint8 of shape [rows, height, width] or [rows, height, width, channels]"
        )


def _cell_reader(port: Port) -> Callable[[object], float]:
    if port.type == "category":
        return Vocabulary(port.labels or []).index
    if port.type == "date":
        return partial(cells.read_date, date_order=port.date_order)
    return partial(cells.read_number, decimal=port.decimal)


def _column(port: Port, read: Callable[[object], float], values: Values) -> Sequence[float] | Array:
    if isinstance(values, np.ndarray):
        if values.ndim == 2 and values.shape[1] == 1:
            values = values[:, 0]
        numeric = port.type == "number" and values.dtype.kind in "fiub" and values.ndim == 1
        if numeric and len(values) > _FEW_ROWS and not np.isinf(values).any():
            return values
        values = values.astype("datetime64[us]").tolist() if values.dtype.kind == "M" else values.tolist()
    numbers: list[float] = []
    try:
        for value in values:
            numbers.append(read(value))
    except ValueError as error:
        raise InvalidInput(f"inputs.{port.name}[{len(numbers)}]: {error}") from None
    return numbers


def _file(value: object) -> bytes:
    if isinstance(value, bytes):
        return value
    try:
        if isinstance(value, str):
            return base64.b64decode(value, validate=True)
    except ValueError:
        pass
    raise InvalidInput(f"{quote(value)} is not a file; send the bytes of one, as base64 in JSON")


def _files(port: Port, values: Values) -> Array:
    files = np.empty(len(values), object)
    for row, value in enumerate(values):
        with blaming(port.name, row):
            files[row] = _file(value)
    return files


def _tensor(port: Port, values: Values) -> Array:
    try:
        with np.errstate(over="ignore"):
            array = np.asarray(values, dtype=np.float32)
        if array.shape[1:] == port.shape and np.isfinite(array).all():
            return array
    except (ValueError, TypeError, OverflowError):
        pass
    raise InvalidInput(f"inputs.{port.name}: give each row finite numbers in the shape {list(port.shape)}")


def decoder(port: Port) -> Callable[[Array], Array]:
    """From a network's output to what callers get: labels for class indices, and bytes for pixel values."""
    if port.type == "category":
        labels = port.labels or []
        return np.array(labels, dtype=object if isinstance(labels[0], str) else None).take
    if port.type == "image":
        return lambda pixels: np.rint(np.nan_to_num(pixels).clip(0, 1) * 255).astype(np.uint8)
    return np.asarray
