"""Arrays and lists to `Tensor` messages and back, for the server and the clients alike."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from google.protobuf.internal.containers import RepeatedCompositeFieldContainer
from numpy.typing import NDArray

from yoto.v1.inference_pb2 import DataType, Tensor
from yoto_spec.errors import InvalidInput, quote

Array = NDArray[Any]
Values = Array | list[str] | list[bytes]
Tensors = RepeatedCompositeFieldContainer[Tensor]

_DTYPES = {
    number: np.dtype(name.removeprefix("DATA_TYPE_").lower()).newbyteorder("<")
    for name, number in DataType.items()
    if number
}
_NUMBERS = {dtype: number for number, dtype in _DTYPES.items()}
_MOST_DIMENSIONS = 8


def add_tensor(tensors: Tensors, name: str, values: Values, *, readable: bool = False) -> None:
    tensor = tensors.add()
    tensor.name = name
    if isinstance(values, list):
        field: Any = tensor.files if values and isinstance(values[0], bytes) else tensor.strings
        field.extend(values)
        return
    tensor.shape.extend(values.shape)
    if readable:
        tensor.numbers.extend(values.ravel().astype(float).tolist())
        return
    if (number := _NUMBERS.get(values.dtype)) is None:
        values = values.astype(little if (little := values.dtype.newbyteorder("<")) in _NUMBERS else "<f8")
        number = _NUMBERS[values.dtype]
    tensor.dtype = number
    tensor.data = values.tobytes()


def read_tensor(tensor: Tensor, field: str) -> Values:
    """`field` is where the tensor stands, such as `inputs`. An array from `data` is read-only."""
    data, numbers, strings, files = tensor.data, tensor.numbers, tensor.strings, tensor.files
    shape = tensor.shape[:]
    try:
        if bool(data) + bool(numbers) + bool(strings) + bool(files) > 1:
            raise ValueError("fill in only one of data, numbers, strings and files")
        if listed := strings or files:
            check_list(len(listed), shape)
            return listed[:]
        if numbers:
            return shaped(np.array(numbers[:]), shape)
        if (dtype := _DTYPES.get(tensor.dtype)) is None:
            raise ValueError("give numbers, strings or files, or data with its dtype")
        return from_bytes(data, dtype, shape)
    except ValueError as error:
        raise InvalidInput(f"{field}.{tensor.name[:64]}: {error}") from None


def from_bytes(data: bytes | memoryview, dtype: np.dtype[Any], shape: Sequence[int]) -> Array:
    """Raises `ValueError`, as `shaped` does."""
    if len(data) % dtype.itemsize:
        raise ValueError(f"{len(data)} bytes are no whole number of {dtype.name}; check the type")
    return shaped(np.frombuffer(data, dtype), shape)


def shaped(flat: Array, shape: Sequence[int]) -> Array:
    """Raises `ValueError` with the fix if the shape is not that of the values."""
    if not shape or (len(shape) == 1 and shape[0] == len(flat)):
        return flat
    if len(shape) > _MOST_DIMENSIONS or min(shape) < 0 or math.prod(shape) != len(flat):
        raise ValueError(f"its shape is {quote(list(shape))}, but it has {len(flat)} values; make them agree")
    return flat.reshape(shape)


def check_list(count: int, shape: Sequence[int]) -> None:
    """Strings and files come one to a row."""
    if shape and list(shape) not in ([count], [count, 1]):
        raise ValueError(f"its shape is {quote(list(shape))}, but it has {count} values; make it [{count}]")
