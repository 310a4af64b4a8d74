"""Losses and metrics as functions of sums over rows.

In that form a statistic can be gathered in chunks, and resampled for its error, whatever it measures.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

_AUC_BINS = 100
_CALIBRATION_BINS = 10


@dataclass(frozen=True)
class Statistic:
    #: One row per example, and one column for each sum that the statistic needs.
    parts: Tensor
    #: Maps sums `[..., parts]` to `[..., n]` numbers whose maximum is the value. Only a gap has n above 1.
    candidates: Callable[[Tensor], Tensor]
    #: Whether it is a share of rows, whose last part counts those rows.
    is_share: bool = False
    #: The values that it can take.
    bounds: tuple[float, float] = (-math.inf, math.inf)
    #: For a statistic of a histogram: each example's bin, and the number of bins. Each bin has its own sums.
    bins: tuple[Tensor, int] | None = None

    def value(self, sums: Tensor) -> Tensor:
        return self.candidates(sums).amax(-1)

    def by_block(self, blocks: Tensor, count: int) -> "Statistic":
        """The statistic with one row of sums for each of `count` blocks, given each example's block."""
        parts, width = self.parts.detach().cpu().double(), 1
        if self.bins is not None:
            bins, width = self.bins
            blocks = blocks * width + bins.cpu()
        sums = [torch.bincount(blocks, part, count * width) for part in parts.T]
        return replace(self, parts=torch.stack(sums, dim=1).view(count, -1), bins=None)


@dataclass(frozen=True)
class Scores:
    losses: Mapping[str, Statistic]
    metrics: Mapping[str, Statistic] = field(default_factory=dict)


def mean(
    values: Tensor, counts: Tensor | None = None, then: Callable[[Tensor], Tensor] = torch.clone
) -> Statistic:
    """The mean of one value per row, each row counting `counts` times, put through `then` (a root, say)."""
    counts = torch.ones_like(values) if counts is None else counts
    return Statistic(
        torch.stack([values * counts, counts], dim=1), lambda sums: then(sums[..., :1] / sums[..., 1:])
    )


def share(hits: Tensor, counts: Tensor) -> Statistic:
    """The share of the counted rows that are hits."""
    return replace(mean(hits.to(counts.dtype), counts), is_share=True, bounds=(0, 1))


def gap(values: Tensor, counts: Tensor, alone: float = math.nan) -> Statistic:
    """The largest difference in a share between groups of a stratum; `counts` is `[rows, strata, groups]`.

    A group with no rows in a stratum is passed over. With no two groups to compare, the gap is `alone`.
    """
    shape = (2, *counts.shape[1:])

    def differences(sums: Tensor) -> Tensor:
        totals, sizes = sums.unflatten(-1, shape).unbind(-3)
        means, present = totals / sizes.clamp_min(1e-9), sizes > 0
        both = present[..., :, None] & present[..., None, :]
        compared = (present.sum(-1) > 1).any(-1, keepdim=True)
        return torch.where(compared, ((means[..., :, None] - means[..., None, :]) * both).flatten(-3), alone)

    parts = torch.stack([values[:, None, None] * counts, counts], dim=1).flatten(1)
    return Statistic(parts, differences, bounds=(0, 1))


def ratio(hits: Tensor, counts: Tensor) -> Statistic:
    """The lowest group's share of hits divided by the highest's; `counts` is `[rows, groups]`."""

    def lowest_over_highest(sums: Tensor) -> Tensor:
        totals, sizes = sums.chunk(2, dim=-1)
        shares, present = totals / sizes.clamp_min(1e-9), sizes > 0
        lowest = shares.where(present, math.inf).amin(-1, keepdim=True)
        quotient = lowest / shares.amax(-1, keepdim=True)
        return quotient.where(present.sum(-1, keepdim=True) > 1, math.nan)

    return Statistic(torch.cat([hits[:, None] * counts, counts], dim=1), lowest_over_highest, bounds=(0, 1))


def skill(losses: Tensor, constant_losses: Tensor, counts: Tensor) -> Statistic:
    """The share of a constant prediction's loss that a model removes."""
    parts = torch.stack([losses * counts, constant_losses * counts], dim=1)
    return Statistic(parts, lambda sums: 1 - sums[..., :1] / sums[..., 1:], bounds=(-math.inf, 1))


def auc(log_odds: Tensor, actual: Tensor, counts: Tensor) -> Statistic:
    """The area under the ROC curve, from a histogram of log odds that are centred on 0."""

    def area(sums: Tensor) -> Tensor:
        positives, negatives = sums[..., 0::2], sums[..., 1::2]
        beaten = negatives.cumsum(-1) - negatives / 2  # rows in one bin are tied
        return ((positives * beaten).sum(-1) / (positives.sum(-1) * negatives.sum(-1)))[..., None]

    squashed = (1 + log_odds / (2 + log_odds.abs())) / 2
    parts = torch.stack([actual * counts, (1 - actual) * counts], dim=1)
    return Statistic(parts, area, bounds=(0, 1), bins=_binned(squashed, _AUC_BINS))


def calibration_error(probabilities: Tensor, hits: Tensor, counts: Tensor) -> Statistic:
    """The mean distance between probability and share of hits, over ten bins of the probability."""

    def error(sums: Tensor) -> Tensor:
        differences, sizes = sums[..., 0::2], sums[..., 1::2]
        return (differences.abs().sum(-1) / sizes.sum(-1))[..., None]

    parts = torch.stack([(probabilities - hits) * counts, counts], dim=1)
    return Statistic(parts, error, bounds=(0, 1), bins=_binned(probabilities, _CALIBRATION_BINS))


def _binned(shares: Tensor, bins: int) -> tuple[Tensor, int]:
    return (shares.nan_to_num() * bins).long().clamp(0, bins - 1), bins
