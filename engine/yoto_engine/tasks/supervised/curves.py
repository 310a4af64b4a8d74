"""Quantile curves: rising, piecewise linear functions of the level's logit.

A curve is its value at the median and then its slopes: those above the median, outwards, and those below.
"""

import numpy as np
import torch
from torch import Tensor, nn

from yoto_engine.formats.ports import Array

# A curve bends at these distances from the median, in logit(q), and ends at the last.
_BENDS = np.array([0.0, 0.75, 1.5, 2.25, 3.0, 4.0, 5.0, 14.0])
#: The levels, as logits, that settle a curve: the median, and a point on each piece. 7 is past 0.999.
LEVELS = np.array([0, *_BENDS[1:-1], 7, *-_BENDS[1:-1], -7])
WIDTH = len(LEVELS)
#: The curve that maps each level to itself.
IDENTITY = [0.0] + [1.0] * (WIDTH - 1)


class Curves(nn.Module):
    """Evaluates and inverts curves. It has no parameters."""

    starts: Tensor
    lengths: Tensor
    signs: Tensor

    def __init__(self) -> None:
        super().__init__()
        pieces = {
            "starts": np.tile(_BENDS[:-1], 2),
            "lengths": np.tile(np.diff(_BENDS), 2),
            "signs": np.repeat([1, -1], len(_BENDS) - 1),
        }
        for name, values in pieces.items():
            self.register_buffer(name, torch.tensor(values, dtype=torch.float32), persistent=False)

    def basis(self, level: Tensor) -> Tensor:
        """How far the way from the median to each level runs along each piece."""
        return (level[..., None] * self.signs - self.starts).relu().minimum(self.lengths) * self.signs

    def at(self, curve: Tensor, level: Tensor) -> Tensor:
        return curve[..., 0] + (curve[..., 1:] * self.basis(level)).sum(-1)

    def level_of(self, curves: Tensor, values: Tensor) -> Tensor:
        """The level at which each row's curve reaches its value."""
        slopes = curves[:, 1:].clamp_min(1e-9)
        heights = torch.unflatten(slopes * self.lengths, 1, (2, -1))
        before = (heights.cumsum(2) - heights).flatten(1)
        distance = ((values - curves[:, 0])[:, None] * self.signs - before) / slopes
        return (distance.relu().minimum(self.lengths) * self.signs).sum(1)


def quantile_curve(values: Array, counts: Array, least_tail_slope: float = 0) -> list[float]:
    """The curve below which a new value falls with each level's probability, given a sample of values.

    The i-th of n values is the quantile i / (n + 1), as in conformal prediction. Beyond the sample's ends
    the curve goes on at its mean slope on that side, or at `least_tail_slope`.
    """
    order = np.argsort(values)
    values, counts = values[order], counts[order] / counts.mean()
    shares = (counts.cumsum() - counts / 2 + 0.5) / (len(values) + 1)
    logits = np.log(shares / (1 - shares))
    heights = np.interp(LEVELS, logits, values)
    for end in (0, -1):
        beyond = (LEVELS - logits[end]) * np.sign(logits[end]) > 0
        if beyond.any():
            slope = max((values[end] - heights[0]) / logits[end], least_tail_slope)
            heights[beyond] += slope * (LEVELS[beyond] - logits[end])
    rises = np.diff(heights[1:].reshape(2, -1), prepend=heights[0])
    slopes = rises / np.diff(LEVELS[1:].reshape(2, -1), prepend=0)
    return [float(heights[0]), *slopes.flatten().tolist()]
