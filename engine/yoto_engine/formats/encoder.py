"""A request's inputs, by column or by row, as the arrays that a network takes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches
from typing import Any

import numpy as np

from yoto_engine.formats.ports import COLUMNS, Array, Inputs, is_column
from yoto_engine.formats.readers import ColumnReader, read_files, read_pictures, read_tensor
from yoto_spec.config.limits import Limits
from yoto_spec.datasets import label_key
from yoto_spec.errors import InvalidInput, quote
from yoto_spec.model.manifest import Port

# Naming `dict` first spares most inputs the slow check against an abstract class.
_OBJECT = (dict, Mapping)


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
        self._columns = [(port.name, ColumnReader(port).read) for port in ports if is_column(port)]
        self._others = [port for port in ports if not is_column(port)]
        self._limits = limits

    def encode(self, inputs: Inputs) -> Encoded:
        given = self._gather(inputs)
        encoded = Encoded(self._count_rows(given))
        for name in self._optional:
            given.setdefault(name, [None] * encoded.rows)
        if self._columns:
            columns = [read(given[name], encoded.blanks, encoded.unseen) for name, read in self._columns]
            encoded.arrays[COLUMNS] = np.array(columns, np.float64).T
        for port in self._others:
            values = given[port.name]
            if port.type == "image":
                encoded.as_pixels = isinstance(values, np.ndarray) and values.dtype.kind in "uif"
                encoded.arrays[port.name] = read_pictures(port, values, encoded.as_pixels, self._limits)
            elif port.type == "bytes":
                encoded.arrays[port.name] = read_files(port, values)
            else:
                encoded.arrays[port.name] = read_tensor(port, values)
        return encoded

    def finds_all(self, inputs: Inputs) -> bool:
        """Whether every input that the operation needs is there, whatever its values."""
        try:
            self._gather(inputs)
        except InvalidInput:
            return False
        return True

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
