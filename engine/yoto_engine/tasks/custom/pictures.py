"""Reading pictures that must not be interpolated: masks, and crops for a module that takes any size."""

import numpy as np
import torch
from torch import Tensor

from yoto_engine.dataset.rows import Rows, check_type
from yoto_engine.formats.images import Pixels, conform, middle
from yoto_engine.formats.ports import Array
from yoto_spec.errors import InvalidInput, quote
from yoto_spec.model.manifest import Port

#: A pixel's value: one number if it is grey, and otherwise three.
Colour = tuple[int, ...]


def colours_in(rows: Rows, name: str, channels: int, most: int) -> list[Colour] | None:
    """List the pixel values of a column's pictures in order, unless there are more than `most`."""
    found: set[int] = set()
    for _, picture in rows.table.pictures(name, rows.index):
        pixels = conform(picture, (picture.shape[0], picture.shape[1], channels))
        found.update(np.unique(packed(pixels)).tolist())
        if len(found) > most:
            return None
    return [tuple(number.to_bytes(channels)) for number in sorted(found)]


def packed(pixels: Pixels) -> Array:
    """Join the channels of each pixel into one number."""
    numbers = np.zeros(pixels.shape[:-1], np.int32)
    for channel in range(pixels.shape[-1]):
        numbers = numbers * 256 + pixels[..., channel]
    return numbers


def scaled_by_nearest(rows: Rows, port: Port) -> Array:
    """Read each row's picture in the port's shape, with no pixel value that it did not have."""
    check_type(rows.column(port.name), "image", "dataset")
    height, width, channels = port.shape
    stack = np.empty((len(rows), height, width, channels), np.uint8)
    for place, picture in rows.table.pictures(port.name, rows.index):
        stack[place] = conform(picture, (height, width, channels), nearest=True)
    return stack


def windows(rows: Rows, ports: list[Port], height: int, width: int) -> list[Array]:
    """Read the middle of each row's picture, for each port.

    They are cut and never scaled, since scaling would change the noise or blur that the module will meet.
    """
    stacks, sizes = [], np.empty((len(ports), len(rows), 2), np.int64)
    for port, own_sizes in zip(ports, sizes, strict=True):
        check_type(rows.column(port.name), "image", "dataset")
        shape = (height, width, port.shape[2])
        stack = np.empty((len(rows), *shape), np.uint8)
        for place, picture in rows.table.pictures(port.name, rows.index):
            own_sizes[place] = picture.shape[:2]
            stack[place] = conform(middle(picture, height, width), shape)
        stacks.append(stack)
    unequal = np.flatnonzero((sizes != sizes[0]).any(axis=(0, 2)))
    if len(unequal):
        raise InvalidInput(
            f"dataset: in data row {rows.index[unequal[0]] + 1}, {quote(ports[0].name)} and "
            f"{quote(ports[-1].name)} differ in size; give each pair one size"
        )
    return stacks


def random_crop(pictures: list[Tensor], side: int) -> list[Tensor]:
    """Cut the same square from each batch `[n, h, w, ...]`. It is drawn on the device, for CUDA graphs."""
    for axis in (1, 2):
        if (spare := pictures[0].shape[axis] - side) > 0:
            device = pictures[0].device
            kept = torch.randint(spare + 1, (), device=device) + torch.arange(side, device=device)
            pictures = [each.index_select(axis, kept) for each in pictures]
    return pictures
