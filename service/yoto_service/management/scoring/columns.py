"""How a model's inputs and outputs stand in the columns of a file.

A tensor of a fixed shape has a column for each of its values. One of any size is a JSON list in one column.
"""

import json
import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from yoto.v1.tensors import Coded
from yoto_engine.formats.ports import port_type
from yoto_engine.ingest.vectors import floats
from yoto_spec.errors import InvalidInput, quote
from yoto_spec.model.manifest import Port

#: Some rows of a file, by column.
Chunk = Mapping[str, pa.Array]


def input_columns(port: Port) -> list[Port]:
    """The columns of a file that hold an input."""
    if port.type != "tensor":
        return [port]
    if port.any_size:
        return [Port(name=port.name, type="category")]
    return [Port(name=name, type="number") for name in _tensor_names(port)]


def read_input(port: Port, chunk: Chunk) -> Any:
    """An input's values, in the form that is quickest to send."""
    if port.type == "tensor":
        return _read_lists(port, chunk) if port.any_size else _read_tensor(port, chunk)
    values = chunk[port.name]
    if port_type(port).is_file:
        return values.to_pylist()
    if pa.types.is_floating(values.type):
        return floats(values)
    coded = values.dictionary_encode()
    return Coded(coded.dictionary.to_pylist(), coded.indices.fill_null(-1).to_numpy())


def output_columns(port: Port, values: Any) -> Iterator[tuple[str, pa.Array]]:
    """The names and the cells of the columns that hold an output. Files are given by their names."""
    if port.type == "tensor" and port.any_size:
        yield f"predicted_{port.name}", pa.array(json.dumps(row.tolist()) for row in values)
    elif port.type == "tensor" and port.shape:
        matrix = np.reshape(values, (len(values), -1))
        yield from zip(_tensor_names(port), map(pa.array, matrix.T), strict=True)
    else:
        yield f"predicted_{port.name}", pa.array(values)


def _tensor_names(port: Port) -> list[str]:
    if not port.shape:
        return [port.name]
    return [f"{port.name}[{label}]" for label in port.labels or range(math.prod(port.shape))]


def _read_tensor(port: Port, chunk: Chunk) -> Any:
    names = _tensor_names(port)
    matrix = np.stack([floats(chunk[name]) for name in names], axis=1)
    if len(blanks := np.argwhere(np.isnan(matrix))):
        row, at = blanks[0].tolist()
        raise InvalidInput.at(names[at], row, "it is blank; a tensor needs all its numbers")
    return matrix.reshape(-1, *port.shape)


def _read_lists(port: Port, chunk: Chunk) -> list[Any]:
    rows = []
    for row, text in enumerate(chunk[port.name].to_pylist()):
        try:
            rows.append(np.atleast_1d(np.array(json.loads(text or ""), np.float64)))
        except (ValueError, TypeError, OverflowError, RecursionError):
            raise InvalidInput.at(
                port.name, row, f"{quote(text)} is no list of numbers; write it like [3, 17]"
            ) from None
    return rows
