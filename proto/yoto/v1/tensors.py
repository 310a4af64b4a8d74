"""Arrays and lists to `Tensor` messages and back, for the server and the clients alike."""

import math
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any, NamedTuple, TypeGuard

import numpy as np
from google.protobuf.internal.containers import RepeatedCompositeFieldContainer
from numpy.typing import NDArray

from yoto.v1.inference_pb2 import DataType, Shape, Tensor
from yoto_spec.errors import InvalidInput, quote

Array = NDArray[Any]
Values = Array | list[str] | list[bytes] | list[Array]
Tensors = RepeatedCompositeFieldContainer[Tensor]

_DTYPES = {
    number: np.dtype(name.removeprefix("DATA_TYPE_").lower()).newbyteorder("<")
    for name, number in DataType.items()
    if number
}
_NUMBERS = {dtype: number for number, dtype in _DTYPES.items()}
_MOST_DIMENSIONS = 8
#: Without a bound, a small message could repeat one long string in every row.
_MOST_CODED_CHARACTERS = 250_000_000


class Coded(NamedTuple):
    """A column of text as its distinct strings, and each row's index among them or -1 for a blank."""

    strings: list[str]
    codes: Array


def add_tensor(tensors: Tensors, name: str, values: Values | Coded, *, readable: bool = False) -> None:
    """Add a tensor that holds the values. Its numbers are raw `data` unless they are to be `readable`."""
    tensor = tensors.add()
    tensor.name = name
    if isinstance(values, np.ndarray):
        tensor.shape.extend(values.shape)
        _put_numbers(tensor, values, readable)
    elif isinstance(values, Coded):
        # Without any string, the codes would be taken for numbers.
        tensor.strings.extend(values.strings or [""])
        tensor.shape.append(len(values.codes))
        _put_numbers(tensor, values.codes, readable=False)
    elif is_arrays(values):
        shapes = [row.shape for row in values]
        if len(set(shapes)) == 1:
            tensor.shape.extend((len(shapes), *shapes[0]))
        else:
            tensor.row_shapes.extend(Shape(sizes=shape) for shape in shapes)
        _put_numbers(tensor, join_rows(values), readable)
    else:
        field: Any = tensor.files if values and isinstance(values[0], bytes) else tensor.strings
        field.extend(values)


def _put_numbers(tensor: Tensor, values: Array, readable: bool) -> None:
    if readable:
        tensor.numbers.extend(values.ravel().astype(float).tolist())
        return
    if (number := _NUMBERS.get(values.dtype)) is None:
        little_endian = values.dtype.newbyteorder("<")
        values = values.astype(little_endian if little_endian in _NUMBERS else "<f8")
        number = _NUMBERS[values.dtype]
    tensor.dtype = number
    tensor.data = values.tobytes()


def read_tensor(tensor: Tensor, field: str) -> Values:
    """A tensor's values. `field`, such as `inputs`, names it in errors. An array from `data` is read-only."""
    data, numbers, strings, files = tensor.data, tensor.numbers, tensor.strings, tensor.files
    shape = tensor.shape[:]
    try:
        if bool(data or strings) + bool(numbers) + bool(files) > 1:
            raise ValueError("fill in only one of data, numbers, strings and files")
        if not data and (listed := strings or files):
            check_list(len(listed), shape)
            return listed[:]
        if numbers:
            array = shaped(np.array(numbers[:]), shape)
        elif (dtype := _DTYPES.get(tensor.dtype)) is not None:
            array = from_bytes(data, dtype, shape)
        else:
            raise ValueError("give numbers, strings or files, or data with its dtype")
        if strings:
            return _decode(strings[:], array)
        if tensor.row_shapes:
            return split_rows(array, [each.sizes[:] for each in tensor.row_shapes])
        return array
    except ValueError as error:
        raise InvalidInput(f"{field}.{tensor.name[:64]}: {error}") from None


def _decode(strings: list[str], codes: Array) -> Array:
    if codes.dtype.kind != "i" or codes.min() < -1 or codes.max() >= len(strings):
        raise ValueError(f"beside strings, data must be signed integers from -1 to {len(strings) - 1}")
    if np.array([*map(len, strings), 0])[codes].sum() > _MOST_CODED_CHARACTERS:
        raise ValueError(f"its rows stand for more than {_MOST_CODED_CHARACTERS:,} characters; send fewer")
    decoded: Array = np.array([*strings, None], object)[codes]
    return decoded


def is_arrays(values: Values) -> TypeGuard[list[Array]]:
    """Whether the values are a list with an array for each row, as rows that differ in size are."""
    return isinstance(values, list) and len(values) > 0 and isinstance(values[0], np.ndarray)


def join_rows(rows: list[Array]) -> Array:
    return np.concatenate([row.ravel() for row in rows])


def split_rows(values: Array, shapes: Sequence[Sequence[int]]) -> list[Array]:
    """Undo `join_rows`. Raises `ValueError`, as `shaped` does."""
    if any(len(shape) > _MOST_DIMENSIONS or min(shape, default=0) < 0 for shape in shapes):
        raise ValueError(f"a row's shape must be at most {_MOST_DIMENSIONS} sizes, none of them negative")
    ends = list(accumulate(map(math.prod, shapes), initial=0))
    if ends[-1] != values.size:
        raise ValueError(
            f"its rows' shapes hold {ends[-1]} values, but it has {values.size}; make them agree"
        )
    flat = values.flatten()
    return [
        flat[start:end].reshape(shape) for (start, end), shape in zip(pairwise(ends), shapes, strict=True)
    ]


def from_bytes(data: bytes | memoryview, dtype: np.dtype[Any], shape: Sequence[int]) -> Array:
    """Raw values as an array. Raises `ValueError`, as `shaped` does."""
    if len(data) % dtype.itemsize:
        raise ValueError(f"{len(data)} bytes are no whole number of {dtype.name}; check the type")
    return shaped(np.frombuffer(data, dtype), shape)


def shaped(flat: Array, shape: Sequence[int]) -> Array:
    """Flat values in their shape. Raises `ValueError`, with the fix, if it does not fit them."""
    if not shape or (len(shape) == 1 and shape[0] == len(flat)):
        return flat
    if len(shape) > _MOST_DIMENSIONS or min(shape) < 0 or math.prod(shape) != len(flat):
        raise ValueError(f"its shape is {quote(list(shape))}, but it has {len(flat)} values; make them agree")
    return flat.reshape(shape)


def check_list(count: int, shape: Sequence[int]) -> None:
    """Check the shape of strings or files, which come one to a row."""
    if shape and list(shape) not in ([count], [count, 1]):
        raise ValueError(f"its shape is {quote(list(shape))}, but it has {count} values; make it [{count}]")
