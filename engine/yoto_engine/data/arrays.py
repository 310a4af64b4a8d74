"""Pictures in a NumPy .npz file: one array of pixels, and optionally one of labels."""

import math
from collections.abc import Iterator
from tokenize import TokenError
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from yoto_engine.data import images
from yoto_engine.data.archives import Member, copy_out
from yoto_engine.data.chunks import PICTURE_CHUNK_BYTES, Chunk, Reading
from yoto_spec.errors import InvalidInput, quote


def read_arrays(members: list[Member], reading: Reading) -> Iterator[Chunk]:
    arrays = {member.name.stem: _map(member, reading) for member in members}
    stacks = [name for name, array in arrays.items() if array.ndim in (3, 4) and array.dtype.kind in "buif"]
    if len(stacks) != 1:
        shapes = quote({name: array.shape for name, array in arrays.items()}, 300)
        raise InvalidInput(
            f"an .npz needs exactly one array of pictures, [n, height, width(, channels)]: {shapes}"
        )
    pixels = _channels_last(arrays.pop(stacks[0]), stacks[0])
    count, height, width, _ = pixels.shape
    reading.limits.check("max_pixels", height * width, "the number of pixels in each picture")
    columns = {
        name: array.reshape(count) for name, array in arrays.items() if array.shape in ((count,), (count, 1))
    }
    if others := sorted(set(arrays) - set(columns)):
        if not columns:
            raise InvalidInput(f"array {quote(others[0])} needs one label for each of the {count} pictures")
        reading.notes.append(f"left out {quote(others, 200)}, without one value for each picture")
    names = reading.name_columns(["image", *(["label"] if len(columns) == 1 else columns)])[1:]
    if names == ["label"] and all(array.dtype.kind != "f" for array in columns.values()):
        reading.types["label"] = "category"

    white = _white(pixels, stacks[0])
    step = math.ceil(PICTURE_CHUNK_BYTES / pixels[0].size)
    for start in range(0, count, step):
        part = pixels[start : start + step]
        part = part if part.dtype == np.uint8 else images.to_bytes(part, white)
        if part.shape[3] in (2, 4):
            part = np.stack([images.conform(picture, None) for picture in part])
        reading.image_shape = height, width, part.shape[3]
        data = pa.Array.from_buffers(pa.binary(part[0].size), len(part), [None, pa.py_buffer(part.tobytes())])
        labels = (array[start : start + step].astype(str).tolist() for array in columns.values())
        beside = {name: pa.array(texts, pa.string()) for name, texts in zip(names, labels, strict=True)}
        yield Chunk(np.arange(len(part)) + start + 1, {"image": data, **beside})


def _map(member: Member, reading: Reading) -> NDArray[Any]:
    """The array on disk: mapping it keeps memory flat, and can never unpickle."""
    with member.open() as content:
        path = copy_out(content, reading)
    try:
        return np.asarray(np.lib.format.open_memmap(path, "r"))
    except (ValueError, SyntaxError, TokenError, OverflowError, TypeError, Warning):
        raise InvalidInput(
            f"array {quote(member.name.stem)} is damaged or holds Python objects; save numbers or strings"
        ) from None


def _channels_last(pixels: NDArray[Any], name: str) -> NDArray[Any]:
    if pixels.ndim == 3:
        pixels = pixels[..., None]
    elif (pixels.shape[3] not in (1, 3) and pixels.shape[1] in (1, 3)) or pixels.shape[3] > 4:
        pixels = pixels.transpose(0, 2, 3, 1)
    if not pixels.size or pixels.shape[3] > 4:
        raise InvalidInput(f"array {quote(name)} is empty or has over 4 channels; save grey or RGB pictures")
    return pixels


def _white(pixels: NDArray[Any], name: str) -> float:
    """The value that stands for white."""
    if pixels.dtype == np.uint8:
        return 255
    low, high = float(pixels.min()), float(pixels.max())
    for white in (1, 255, 65535) if pixels.dtype == np.uint16 else (1, 255):
        # Fractions a little past 1 are not a black picture on the scale to 255.
        if (
            low >= 0
            and high <= white * 1.001
            and not (white == 255 and high < 8 and pixels.dtype.kind == "f")
        ):
            return white
    raise InvalidInput(f"array {quote(name)} runs from {low:g} to {high:g}; scale it to 0 to 1, or 0 to 255")
