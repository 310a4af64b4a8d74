"""Pictures in a NumPy .npz file: one or more arrays of pixels, and optionally some of labels."""

import math
import mmap
import re
from collections.abc import Iterator
from tokenize import TokenError
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from yoto_engine.formats import images
from yoto_engine.ingest.chunks import PICTURE_CHUNK_BYTES, Chunk, ReadContext
from yoto_engine.ingest.readers.archives import Member, copy_out
from yoto_engine.ingest.readers.image_folders import SPLITS
from yoto_spec.errors import InvalidInput, quote


def read_arrays(members: list[Member], context: ReadContext) -> Iterator[Chunk]:
    arrays = {member.name.stem: _map(member, context) for member in members}
    stacks = _take_stacks(arrays, context)
    count = len(next(iter(stacks.values())))
    columns = {
        name: array.reshape(count) for name, array in arrays.items() if array.shape in ((count,), (count, 1))
    }
    if others := sorted(set(arrays) - set(columns)):
        if not columns and len(stacks) == 1:
            raise InvalidInput(f"array {quote(others[0])} needs one label for each of the {count} pictures")
        context.notes.append(f"left out {quote(others, 200)}, without one value for each picture")
    written = [*(["image"] if len(stacks) == 1 else stacks), *(["label"] if len(columns) == 1 else columns)]
    names = context.name_columns(written)
    if names[len(stacks) :] == ["label"] and all(array.dtype.kind != "f" for array in columns.values()):
        context.types["label"] = "category"

    whites = [_white(pixels, name) for name, pixels in stacks.items()]
    step = math.ceil(PICTURE_CHUNK_BYTES / sum(pixels[0].size for pixels in stacks.values()))
    for start in range(0, count, step):
        rows, found = slice(start, start + step), []
        for name, pixels, white in zip(names, stacks.values(), whites, strict=False):
            part = _as_stored(_copied(pixels[rows]), white)
            context.image_shapes[name] = part.shape[1], part.shape[2], part.shape[3]
            data = pa.py_buffer(part.tobytes())
            found.append(pa.Array.from_buffers(pa.binary(part[0].size), len(part), [None, data]))
        found += [pa.array(array[rows].astype(str).tolist(), pa.string()) for array in columns.values()]
        yield Chunk(np.arange(len(found[0])) + start + 1, dict(zip(names, found, strict=True)))


def _take_stacks(arrays: dict[str, NDArray[Any]], context: ReadContext) -> dict[str, NDArray[Any]]:
    """Take the arrays of pictures out of `arrays`. Several are read side by side, as pairs are."""
    names = [name for name, array in arrays.items() if array.ndim in (3, 4) and array.dtype.kind in "buif"]
    splits = {frozenset(SPLITS.intersection(re.findall("[a-z]+", name.lower()))) for name in names}
    if len({len(arrays[name]) for name in names}) != 1 or len(splits) > 1:
        shapes = quote({name: array.shape for name, array in arrays.items()}, 300)
        raise InvalidInput(
            "an .npz needs one array of pictures, [n, height, width(, channels)], or several that pair up "
            f"row by row; save training and test pictures in files of their own: {shapes}"
        )
    stacks = {name: _channels_last(arrays.pop(name), name) for name in names}
    for pixels in stacks.values():
        context.limits.check(
            "max_pixels", math.prod(pixels.shape[1:3]), "the number of pixels in each picture"
        )
    return stacks


def _as_stored(pixels: NDArray[Any], white: float) -> NDArray[Any]:
    """8 bits, and no alpha."""
    pixels = pixels if pixels.dtype == np.uint8 else images.to_bytes(pixels, white)
    return np.stack([images.conform(each, None) for each in pixels]) if pixels.shape[3] in (2, 4) else pixels


def _map(member: Member, context: ReadContext) -> NDArray[Any]:
    """The array on disk: mapping it reads only what is asked for, and can never unpickle."""
    with member.open() as content:
        path = copy_out(content, context)
    try:
        return np.asarray(np.lib.format.open_memmap(path, "r"))
    except (ValueError, SyntaxError, TokenError, OverflowError, TypeError, Warning):
        raise InvalidInput(
            f"array {quote(member.name.stem)} is damaged or holds Python objects; save numbers or strings"
        ) from None


def _copied(mapped: NDArray[Any]) -> NDArray[Any]:
    """Part of a mapped array. The pages that were read are given back, or they would add up to the file."""
    copy = mapped.copy()
    source: Any = mapped
    while not isinstance(source, mmap.mmap):
        source = source.base
    source.madvise(mmap.MADV_DONTNEED)
    return copy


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
    parts = map(_copied, np.array_split(pixels, min(len(pixels), 1 + pixels.nbytes // PICTURE_CHUNK_BYTES)))
    ends = np.array([(part.min(), part.max()) for part in parts])
    low, high = float(ends.min()), float(ends.max())
    for white in (1, 255, 65535) if pixels.dtype == np.uint16 else (1, 255):
        # Fractions a little past 1 are not a black picture on the scale to 255.
        if (
            low >= 0
            and high <= white * 1.001
            and not (white == 255 and high < 8 and pixels.dtype.kind == "f")
        ):
            return white
    raise InvalidInput(f"array {quote(name)} runs from {low:g} to {high:g}; scale it to 0 to 1, or 0 to 255")
