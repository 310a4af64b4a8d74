"""A request's inputs, by column or by row, as the arrays that a network takes."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches
from operator import countOf
from typing import Any

import numpy as np

from yoto_engine.formats.ports import COLUMNS, UNSEEN, Array, Inputs, port_type
from yoto_engine.formats.ports.category import CategoryPort
from yoto_engine.formats.ports.column import ColumnPort
from yoto_engine.formats.ports.image import ImagePort, are_pixels
from yoto_engine.formats.ports.tensor import TensorPort
from yoto_spec.config.limits import Limits
from yoto_spec.datasets import label_key
from yoto_spec.errors import InvalidInput, quote
from yoto_spec.model.manifest import Operation

# Naming `dict` first spares most inputs the slow check against an abstract class.
_OBJECT = (dict, Mapping)
# A matrix of more rows than this is filled a column at a time, so that other threads get their turns.
_MANY_ROWS = 1000


@dataclass(slots=True)
class Encoded:
    """One request's inputs, as the network takes them."""

    rows: int
    arrays: dict[str, Array] = field(default_factory=dict)
    blanks: dict[str, int] = field(default_factory=dict)
    unseen: dict[str, int] = field(default_factory=dict)
    outside: dict[str, int] = field(default_factory=dict)
    #: The pictures came as an array of pixels, and not as files.
    as_pixels: bool = False


class Encoder:
    """Checks and converts the inputs of one operation."""

    def __init__(self, operation: Operation, files: Mapping[str, bytes], limits: Limits):
        kinds = [port_type(port, files) for port in operation.inputs]
        self._names = [kind.name for kind in kinds]
        self._optional = [kind.name for kind in kinds if kind.port.optional]
        self._columns = [kind for kind in kinds if isinstance(kind, ColumnPort)]
        self._others = [kind for kind in kinds if not kind.is_column]
        self._pictures = [kind.name for kind in kinds if isinstance(kind, ImagePort)]
        sequences = [kind.name for kind in kinds if isinstance(kind, TensorPort) and kind.port.any_size]
        self._equally_long = sequences if operation.padded else []
        self._has_bounds = any(kind.port.bounds for kind in self._columns)
        bounds = [kind.port.bounds or (-math.inf, math.inf) for kind in self._columns]
        self._lowest, self._highest = np.array(bounds).reshape(-1, 2).T.copy()
        self._limits = limits

    def encode(self, inputs: Inputs) -> Encoded:
        given = self._gather(inputs)
        encoded = Encoded(self._count_rows(given))
        for name in self._optional:
            given.setdefault(name, [None] * encoded.rows)
        if self._columns:
            self._read_columns(given, encoded)
        for kind in self._others:
            encoded.arrays[kind.name] = kind.read(given[kind.name], self._limits)
        for name in self._pictures:
            encoded.as_pixels = are_pixels(given[name])
        for name in self._equally_long[1:]:
            _check_lengths(encoded.arrays, self._equally_long[0], name)
        return encoded

    def locate(self, matrix: Array) -> dict[str, dict[str, Array]]:
        """Find the rows of `COLUMNS` that `encode` counted as blanks, unseen and outside, by input."""
        found: dict[str, dict[str, Array]] = {"blanks": {}, "unseen": {}, "outside": {}}
        marks = {"blanks": np.isnan(matrix), "unseen": matrix == UNSEEN, "outside": self._is_outside(matrix)}
        for what, marked in marks.items():
            for index in np.flatnonzero(marked.any(axis=0)):
                kind = self._columns[index]
                if not kind.port.optional and (what != "unseen" or isinstance(kind, CategoryPort)):
                    found[what][kind.name] = np.flatnonzero(marked[:, index])
        return found

    def finds_all(self, inputs: Inputs) -> bool:
        """Whether every input that the operation needs is there, whatever its values."""
        try:
            self._gather(inputs)
        except InvalidInput:
            return False
        return True

    def _read_columns(self, given: Mapping[str, Any], encoded: Encoded) -> None:
        columns = []
        for kind in self._columns:
            column = kind.read_clean(given[kind.name])
            if column is None:
                column = kind.read_column(given[kind.name])
                _count_gaps(kind, column, encoded)
            columns.append(column)
        if encoded.rows <= _MANY_ROWS:
            matrix = np.array(columns, np.float64).T
        else:
            matrix = np.empty((len(columns), encoded.rows)).T
            for index, column in enumerate(columns):
                matrix[:, index] = column
        encoded.arrays[COLUMNS] = matrix
        if self._has_bounds and np.count_nonzero(is_outside := self._is_outside(matrix)):
            counts = zip(self._columns, is_outside.sum(axis=0).tolist(), strict=True)
            encoded.outside = {kind.name: count for kind, count in counts if count and not kind.port.optional}

    def _is_outside(self, matrix: Array) -> Array:
        is_outside: Array = (matrix < self._lowest) | (matrix > self._highest)
        return is_outside

    def _gather(self, inputs: Inputs) -> dict[str, Any]:
        if isinstance(inputs, _OBJECT):
            return self._pick(inputs, "inputs")
        if not isinstance(inputs, list | tuple) or not all(isinstance(row, _OBJECT) for row in inputs):
            raise InvalidInput(
                "inputs: give an object of columns, {name: [values]}, or a list of row objects"
            )
        self._limits.check("max_rows", len(inputs), "the number of rows in inputs")
        try:
            return {name: [row[name] for row in inputs] for name in self._names}
        except KeyError:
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
            if not isinstance(values, (list, tuple)) and not (isinstance(values, np.ndarray) and values.ndim):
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


def _count_gaps(kind: ColumnPort, column: Sequence[float] | Array, encoded: Encoded) -> None:
    """Count a column's blanks and unseen labels."""
    if kind.port.optional:
        return
    blanks = np.isnan(column).sum() if isinstance(column, np.ndarray) else sum(map(math.isnan, column))
    if blanks:
        encoded.blanks[kind.name] = int(blanks)
    if isinstance(kind, CategoryPort) and (unseen := countOf(column, UNSEEN)):
        encoded.unseen[kind.name] = unseen


def _check_lengths(arrays: Mapping[str, Array], first: str, other: str) -> None:
    """Refuse a row whose values and mask, say, differ in length, which padding would hide."""
    for row, (one, two) in enumerate(zip(arrays[first], arrays[other], strict=True)):
        if len(one) != len(two):
            raise InvalidInput.at(other, row, f"its length is {len(two)}; make it {len(one)}, like {first}")
