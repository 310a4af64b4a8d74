"""Inputs as Python programs hold them, put into a request."""

import json
from collections.abc import Mapping, Sequence
from datetime import date
from decimal import Decimal
from typing import Any

import numpy as np

from yoto.v1 import inference_pb2 as pb
from yoto.v1.tensors import add_tensor
from yoto_spec.errors import InvalidInput, quote

#: `{name: values}`, a list of rows, or a pandas, polars or pyarrow table. None and NaN are blanks.
Inputs = Mapping[str, Any] | Sequence[Mapping[str, Any]] | Any

#: For a column this short, JSON is quicker than a tensor at both ends.
FEW_ROWS = 16
_JUST_LISTS = frozenset({list})


def columns_of(inputs: Inputs) -> dict[str, Any] | list[Any]:
    """Lists and arrays by name. Rows whose keys differ stay rows, for the server to judge."""
    if type(inputs) is dict and _JUST_LISTS.issuperset(map(type, inputs.values())):
        return inputs.copy()
    if isinstance(inputs, Mapping):
        return {name: _column(values) for name, values in inputs.items()}
    if isinstance(inputs, list | tuple):
        if inputs and all(isinstance(row, Mapping) and row.keys() == inputs[0].keys() for row in inputs):
            return {name: [row[name] for row in inputs] for name in inputs[0]}
        return list(inputs)
    if (names := getattr(inputs, "column_names", getattr(inputs, "columns", None))) is None:
        raise InvalidInput(f"inputs is a {type(inputs).__name__}; give {{name: values}}, rows or a table")
    return {name: _column(inputs[name]) for name in names}


def put_inputs(message: pb.PredictRequest | pb.SweepRequest, inputs: dict[str, Any] | list[Any]) -> None:
    """Arrays and files go as tensors. JSON takes the rest, since a column may mix types."""
    if isinstance(inputs, dict):
        plain = {}
        for name, values in zip(map(str, inputs), inputs.values(), strict=True):
            first = values[0] if type(values) is list and values else None
            if isinstance(first, np.ndarray):
                values = _stack(name, values)
            if isinstance(values, np.ndarray) or (
                isinstance(first, bytes) and all(isinstance(each, bytes) for each in values)
            ):
                add_tensor(message.inputs, name, values)
            else:
                plain[name] = values
        inputs = plain
    try:
        message.json_inputs = _JSON.encode(inputs)
    except (TypeError, ValueError) as error:
        raise InvalidInput(f"inputs{_culprit(inputs)}: {error}") from None


def _column(values: Any) -> Any:
    if isinstance(values, tuple | range):
        return list(values)
    if not hasattr(values, "__array__"):
        return values
    if isinstance(values, np.ma.MaskedArray):
        return values.tolist()
    array = np.asarray(values)
    if array.dtype.kind in "biuf" and (array.ndim > 1 or array.size > FEW_ROWS):
        return array
    if array.shape[1:] == (1,):
        array = array[:, 0]
    return (array.astype("datetime64[us]") if array.dtype.kind == "M" else array).tolist()


def _stack(name: str, arrays: list[Any]) -> Any:
    try:
        stacked = np.stack(arrays)
    except ValueError:
        raise InvalidInput(
            f"inputs.{name}: the arrays differ in shape; send each in a call of its own"
        ) from None
    return _column(stacked)


def _plain(value: Any) -> object:
    if type(value).__name__ in ("NAType", "NaTType"):  # pandas's blanks
        return None
    if isinstance(value, np.generic | np.ndarray) and value.dtype.kind in "biufM":
        return _column(np.asarray(value)[None])[0]
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, Decimal):
        return float(value)
    raise TypeError(
        f"{quote(value)} cannot be sent; give numbers, text, dates or None, or only bytes for images"
    )


def _culprit(inputs: dict[str, Any] | list[Any]) -> str:
    for name, values in inputs.items() if isinstance(inputs, dict) else ():
        try:
            _JSON.encode(values)
        except (TypeError, ValueError):
            return f".{name}"
    return ""


# Unlike the faster encoders, it writes infinity as such, for the server to refuse, and not as a blank.
_JSON = json.JSONEncoder(separators=(",", ":"), default=_plain)
