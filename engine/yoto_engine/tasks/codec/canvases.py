"""Photographs of mixed sizes as one tensor, and random crops of that. Nothing is ever resampled."""

import math

import numpy as np
import torch
from torch import Tensor

from yoto_engine.dataset.rows import Rows
from yoto_engine.formats.images import Pixels, middle
from yoto_engine.tasks.codec.tiles import CELL

_LONGEST_SIDE = 1024
# Canvases shrink, though not below the crop, to keep a training set within this many pixels.
_ALL_PIXELS = 2**29


def canvas_size(typical: tuple[int, int], rows: int, crop: int) -> tuple[int, int]:
    """Choose a landscape size in whole cells that is about that of the typical picture."""
    most = min(max(math.isqrt(_ALL_PIXELS // rows), crop), _LONGEST_SIDE)
    height, width = (max(min(side, most) // CELL, 1) * CELL for side in sorted(typical))
    return height, width


def canvases(rows: Rows, column: str, size: tuple[int, int]) -> Pixels:
    """Cut out the middle of each picture. A small one is mirrored outwards, and a portrait is transposed."""
    pixels = np.empty((len(rows), *size, 3), np.uint8)
    for place, picture in rows.table.pictures(rows.column(column).name, rows.index):
        is_upright = picture.shape[0] > picture.shape[1]
        pixels[place] = middle(picture.swapaxes(0, 1) if is_upright else picture, *size)
    return pixels


def random_crops(pixels: Tensor, crop: int) -> Tensor:
    """Crop each picture at a random place, and mirror half of them. All is drawn on the device."""
    count, height, width, _ = pixels.shape

    def positions(side: int) -> Tensor:
        length = min(crop, side)
        starts = torch.randint(side - length + 1, (count, 1), device=pixels.device)
        return starts + torch.arange(length, device=pixels.device)

    down, across = positions(height), positions(width)
    across = torch.where(torch.rand(count, 1, device=pixels.device) < 0.5, across, across.flip(1))
    return pixels[torch.arange(count, device=pixels.device)[:, None, None], down[:, :, None], across[:, None]]
