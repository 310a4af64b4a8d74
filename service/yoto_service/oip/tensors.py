"""The protocol's tensors: its names for types, its raw form, and its flat lists of values."""

import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from yoto.v1.tensors import Array, Values, check_list, from_bytes, shaped, split_rows
from yoto_spec.errors import InvalidInput, quote, suggest

BYTES = "BYTES"
_DTYPES: dict[str, np.dtype[Any]] = {
    "BOOL": np.dtype("?"),
    **{f"UINT{bits}": np.dtype(f"<u{bits // 8}") for bits in (8, 16, 32, 64)},
    **{f"INT{bits}": np.dtype(f"<i{bits // 8}") for bits in (8, 16, 32, 64)},
    **{f"FP{bits}": np.dtype(f"<f{bits // 8}") for bits in (16, 32, 64)},
}
_DATATYPES = {dtype: name for name, dtype in _DTYPES.items()}
_MOST_SIZES = 1_000_000
_LENGTH = struct.Struct("<I")


def datatype_named(dtype: np.dtype[Any] | None) -> str:
    """The protocol's name for a type. None stands for strings and files."""
    return BYTES if dtype is None else _DATATYPES[dtype]


def datatype_of(values: Values) -> str:
    return datatype_named(None if isinstance(values, list) else values.dtype)


def shape_of(values: Values) -> list[int]:
    return [len(values)] if isinstance(values, list) else list(values.shape)


def as_bytes(values: Sequence[Any]) -> list[bytes]:
    return [value.encode() if isinstance(value, str) else value for value in values]


def to_raw(values: Values) -> bytes:
    if isinstance(values, list):
        return b"".join(_LENGTH.pack(len(value)) + value for value in as_bytes(values))
    return values.tobytes()


def from_raw(name: str, datatype: str, shape: Sequence[int], data: bytes, most_rows: int) -> Values:
    """Read little-endian numbers, or `BYTES` values that each follow their length."""
    with _reading(name):
        if datatype == "BF16":  # the upper half of a float32
            bits: Array = from_bytes(data, _DTYPES["UINT16"], shape).astype("<u4") << 16
            return bits.view("<f4")
        if datatype != BYTES:
            return from_bytes(data, _dtype(datatype), shape)
        values: list[bytes] = []
        end = 0
        while end < len(data) and len(values) <= most_rows:
            start = end + _LENGTH.size
            end = start + int.from_bytes(data[end:start], "little")
            values.append(data[start:end])
        if end > len(data):
            raise ValueError(
                "its last value is cut short; put each after its length, as 4 little-endian bytes"
            )
        if end == len(data):  # otherwise there are too many, which the model goes on to say
            check_list(len(values), shape)
        return values


def from_list(name: str, datatype: str, shape: Sequence[int], values: list[Any]) -> Values:
    """Read typed values. JSON may nest them by the shape, and may have null for a blank."""
    with _reading(name):
        if datatype == BYTES:
            values = [each[0] if isinstance(each, list) and len(each) == 1 else each for each in values]
            check_list(len(values), shape)
            return values
        return shaped(_numbers(values, _dtype(datatype)).ravel(), shape)


def rows_of_shapes(name: str, values: Values, shapes: Values) -> list[Array]:
    """Split flat values into rows, given an integer tensor with the shape of each row."""
    with _reading(name):
        if isinstance(values, list) or isinstance(shapes, list) or shapes.dtype.kind not in "iu":
            raise ValueError("with shapes, it must hold numbers, and the shapes integers")
        if shapes.size > _MOST_SIZES:
            raise ValueError(f"its shapes hold more than {_MOST_SIZES:,} sizes; send fewer rows")
        return split_rows(values, shapes.reshape(len(shapes), -1).tolist())


def _numbers(values: list[Any], dtype: np.dtype[Any]) -> Array:
    """Convert values exactly. A plain cast would silently turn 1.5 into 1, and 300 into 44."""
    try:
        with np.errstate(all="ignore"):
            exact = np.array(values, dtype=np.float64)
            if dtype.kind == "f" or np.isnan(exact).any():
                return exact
            if ((cast := np.array(values, dtype=dtype)) == exact).all():
                return cast
    except (ValueError, TypeError, OverflowError):
        pass
    raise ValueError(f"its data are not all {_DATATYPES[dtype]}; correct them or the datatype")


def _dtype(datatype: str) -> np.dtype[Any]:
    if datatype not in _DTYPES:
        raise ValueError(f"its datatype is {quote(datatype)}; {suggest(datatype, [*_DTYPES, BYTES])}")
    return _DTYPES[datatype]


@contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise InvalidInput(f"inputs.{name[:64]}: {error}") from None
