"""A network's tensors as safetensors.

A tensor that is largely zeros is stored as a bit mask and its other values.
"""

from collections.abc import Mapping

import numpy as np
from safetensors import numpy as safetensors

from yoto_engine.formats.ports import Array

PARAMETERS = "parameters.safetensors"

_MASK, _VALUES, _SHAPE = ":mask", ":values", ":shape"
# Three entries in the header cost about this many bytes more than one.
_OVERHEAD = 200


def pack(tensors: Mapping[str, Array]) -> bytes:
    stored = {}
    for name, tensor in tensors.items():
        mask = tensor != 0
        if (tensor.size - mask.sum()) * tensor.itemsize > tensor.size / 8 + _OVERHEAD:
            stored[name + _MASK] = np.packbits(mask)
            stored[name + _VALUES] = tensor[mask]
            stored[name + _SHAPE] = np.array(tensor.shape, dtype=np.int64)
        else:
            stored[name] = np.array(tensor, order="C")
    return safetensors.save(stored)


def unpack(data: bytes) -> dict[str, Array]:
    stored = safetensors.load(data)
    for name in [key.removesuffix(_MASK) for key in stored if key.endswith(_MASK)]:
        mask, values, shape = (stored.pop(name + part) for part in (_MASK, _VALUES, _SHAPE))
        tensor = stored[name] = np.zeros(shape, dtype=values.dtype)
        tensor[np.unpackbits(mask, count=tensor.size).reshape(shape).view(bool)] = values
    return stored
