"""Inputs as Python programs hold them, put into a request."""

import json
from collections.abc import Mapping, Sequence
from datetime import date, time, timedelta
from decimal import Decimal
from typing import Any
from uuid import UUID

import numpy as np

from yoto.v1 import inference_pb2 as pb
from yoto.v1.tensors import Array, Coded, add_tensor
from yoto_client.frames import Frame, is_frame
from yoto_spec.errors import InvalidInput, quote

#: `{name: values}`, a list of rows, one row as a dict or a Series, or a pandas, Polars or Arrow table. None
#: and NaN are blanks.
Inputs = Mapping[str, Any] | Sequence[Mapping[str, Any]] | Any

#: For a column this short, JSON is quicker than a tensor at both ends.
FEW_ROWS = 16
#: From this length on, a column of text is quicker as its distinct strings and their codes.
_MANY_ROWS = 512
_JUST_LISTS = frozenset({list})
_JSON_TYPES = frozenset({str, int, float, bool, type(None)})


def columns_of(inputs: Inputs) -> dict[str, Any] | list[Any]:
    """Inputs as lists and arrays by name. Rows whose keys differ stay rows, for the server to judge."""
    if type(inputs) is dict and _JUST_LISTS.issuperset(map(type, inputs.values())):
        return inputs.copy()
    if isinstance(inputs, Mapping):
        if not any(map(_is_column, inputs.values())):
            return _one_row(inputs)
        return {name: _column(values) for name, values in inputs.items()}
    if isinstance(inputs, list | tuple):
        if inputs and all(isinstance(row, Mapping) and row.keys() == inputs[0].keys() for row in inputs):
            return {name: [row[name] for row in inputs] for name in inputs[0]}
        return list(inputs)
    if is_frame(inputs):
        return columns_of(Frame(inputs).arrays())
    if getattr(inputs, "ndim", None) == 1 and hasattr(inputs, "items"):  # a pandas Series
        return _one_row(inputs)
    raise InvalidInput(f"inputs is a {type(inputs).__name__}; give {{name: values}}, rows or a data frame")


def put_inputs(message: pb.PredictRequest | pb.SweepRequest, inputs: dict[str, Any] | list[Any]) -> None:
    """Put arrays, files and long columns of text into tensors, and the rest into JSON."""
    if isinstance(inputs, dict):
        plain = {}
        for name, values in zip(map(str, inputs), inputs.values(), strict=True):
            if (tensor := _as_tensor(values)) is None:
                plain[name] = values
            else:
                add_tensor(message.inputs, name, tensor)
        inputs = plain
    try:
        message.json_inputs = _JSON.encode(inputs)
    except (TypeError, ValueError) as error:
        raise InvalidInput(f"inputs{_culprit(inputs)}: {error}") from None


def plain_value(value: Any) -> Any:
    """A value that JSON has no type for, as one that it has. Raises `TypeError` if there is none."""
    kind = type(value).__name__
    if kind in ("NAType", "NaTType"):  # pandas's blanks
        return None
    if isinstance(value, np.generic | np.ndarray) and value.dtype.kind in "biufUMm":
        return _as_list(np.asarray(value)[None])[0]
    if isinstance(value, np.ndarray):
        return value.tolist()
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, timedelta):
        return value.total_seconds()
    if isinstance(value, Decimal):
        return float(value)
    if kind == "Period":
        return value.start_time.isoformat()
    if kind == "Interval" or isinstance(value, UUID):
        return str(value)
    raise TypeError(
        f"{quote(value)} cannot be sent; give numbers, text, dates or None, or only bytes for images"
    )


def _is_column(values: object) -> bool:
    return isinstance(values, list | tuple | range) or (hasattr(values, "__array__") and np.ndim(values) > 0)


def _one_row(row: Any) -> dict[str, Any]:
    return {str(name): [value] for name, value in row.items()}


def _column(values: Any) -> Any:
    """A column as a list, or as an array of numbers if it is long."""
    if isinstance(values, Coded):
        return values
    if isinstance(values, tuple | range):
        return list(values)
    if not hasattr(values, "__array__"):
        return values
    if isinstance(values, np.ma.MaskedArray):
        return values.tolist()
    array = np.asarray(values)
    if array.dtype.kind == "m":
        array = array / np.timedelta64(1, "s")
    if array.dtype.kind in "biuf" and (array.ndim > 1 or array.size > FEW_ROWS):
        return array
    return _as_list(array[:, 0] if array.shape[1:] == (1,) else array)


def _as_list(array: Array) -> Any:
    if array.dtype.kind == "m":
        return (array / np.timedelta64(1, "s")).tolist()
    if array.dtype.kind == "M":
        moments, places = np.unique(array, return_inverse=True)
        has_fractions = (moments.astype("datetime64[s]") < moments).any()
        texts = np.datetime_as_string(moments, "us" if has_fractions else "s").astype(object)
        texts[np.isnat(moments)] = None
        return texts[places].tolist()
    return array.tolist()


def _as_tensor(values: Any) -> Any:
    """A column in the form that `add_tensor` takes, or None if JSON suits it better."""
    if isinstance(values, np.ndarray | Coded):
        return values
    if type(values) is not list or not values:
        return None
    if isinstance(values[0], np.ndarray | bytes):
        if all(isinstance(each, bytes) for each in values):
            return values
        is_numeric = all(isinstance(each, np.ndarray) and each.dtype.kind in "biuf" for each in values)
        return values if is_numeric else None
    return _coded(values) if len(values) >= _MANY_ROWS else None


def _coded(values: list[Any]) -> Coded | None:
    """A column as its distinct strings and their codes, if it holds only text, dates and blanks."""
    try:
        distinct = dict.fromkeys(values)
        texts = [each if type(each) in _JSON_TYPES else plain_value(each) for each in distinct]
        # NaN is the one value that differs from itself. The empty string is a blank too.
        texts = ["" if text is None or text != text else text for text in texts]
        "".join(texts).encode()
    except (TypeError, UnicodeError):
        return None
    codes = {value: code for code, value in enumerate(distinct)}
    return Coded(texts, np.fromiter(map(codes.__getitem__, values), np.int32, len(values)))


def _culprit(inputs: dict[str, Any] | list[Any]) -> str:
    """The column that cannot be encoded, as it follows `inputs` in a message."""
    for name, values in inputs.items() if isinstance(inputs, dict) else ():
        try:
            _JSON.encode(values)
        except (TypeError, ValueError):
            return f".{name}"
    return ""


# Unlike the faster encoders, it writes infinity as such, for the server to refuse, and not as a blank.
_JSON = json.JSONEncoder(separators=(",", ":"), default=plain_value)
