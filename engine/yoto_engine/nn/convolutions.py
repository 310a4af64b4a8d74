"""Conditioned convolutional stacks between pictures of any shape and a small feature map."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from yoto_engine.formats.images import Shape
from yoto_engine.nn.film import Code, Conditioner, Modulated
from yoto_spec.datasets import Column

_LARGEST_DEFAULT_SIDE = 64
_SMALLEST_MAP = 4
_MOST_DOUBLINGS = 3


def picture_shape(column: Column, side: int | None) -> Shape:
    """The height, width and channels that a column's pictures are brought to."""
    assert column.image_shape is not None
    height, width, channels = column.image_shape
    if side is not None:
        return side, side, channels
    shrink = min(_LARGEST_DEFAULT_SIDE / max(height, width), 1)
    return max(round(height * shrink), 1), max(round(width * shrink), 1), channels


def pyramid(shape: Shape, width: int) -> list[Shape]:
    """The picture's shape, then each feature map's: half the size and twice the channels, down to 4×4."""
    levels = [shape]
    while len(levels) == 1 or max(levels[-1][:2]) > _SMALLEST_MAP:
        height, across, _ = levels[-1]
        levels.append(
            ((height + 1) // 2, (across + 1) // 2, width * 2 ** min(len(levels) - 1, _MOST_DOUBLINGS))
        )
    return levels


def to_unit(pixels: Tensor) -> Tensor:
    """Convert uint8 `[n, h, w, c]` to floats `[n, c, h, w]` from 0 to 1, with channels last in memory."""
    return pixels.permute(0, 3, 1, 2).float() / 255


class ConvEncoder(nn.Module):
    """Strided convolutions with FiLM, from a picture to a flat vector of `width` features."""

    def __init__(self, levels: list[Shape], conditioner: Conditioner):
        super().__init__()
        self.layers = nn.ModuleList(
            Modulated(nn.Conv2d(above[2], below[2], 3, stride=2, padding=1), conditioner)
            for above, below in pairwise(levels)
        )
        self.width = torch.Size(levels[-1]).numel()

    def forward(self, pictures: Tensor, code: Code) -> Tensor:
        features = 4 * pictures - 2
        for layer in self.layers:
            features = nn.functional.silu(layer(features, code))
        return features.permute(0, 2, 3, 1).flatten(1)


class ConvDecoder(nn.Module):
    """The reverse of `ConvEncoder`, ending in one logit per pixel and channel."""

    def __init__(self, levels: list[Shape], conditioner: Conditioner):
        super().__init__()
        self.levels = levels[::-1]
        self.layers = nn.ModuleList(
            Modulated(nn.ConvTranspose2d(below[2], above[2], 4, stride=2, padding=1), conditioner)
            for below, above in pairwise(self.levels)
        )

    def forward(self, vector: Tensor, code: Code) -> Tensor:
        features: Tensor = vector.unflatten(1, self.levels[0]).permute(0, 3, 1, 2)
        for layer, (height, width, _) in zip(self.layers, self.levels[1:], strict=True):
            features = layer(nn.functional.silu(features), code)[:, :, :height, :width]
        return features
