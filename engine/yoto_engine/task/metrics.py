"""Losses and metrics as functions of sums over rows.

In that form a statistic can be gathered in chunks, and resampled for its error, whatever it measures.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import torch
from torch import Tensor


@dataclass(frozen=True)
class Statistic:
    #: One row per example, and one column for each sum that the statistic needs.
    parts: Tensor
    #: From sums `[..., parts]` to candidates `[..., n]`. The largest is the value; most have only one.
    candidates: Callable[[Tensor], Tensor]
    #: Whether it is a share of rows, whose last part counts those rows.
    is_share: bool = False
    #: The values that it can take.
    bounds: tuple[float, float] = (-math.inf, math.inf)

    def value(self, sums: Tensor) -> Tensor:
        return self.candidates(sums).amax(-1)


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
    ratio = mean(hits.to(counts.dtype), counts)
    return Statistic(ratio.parts, ratio.candidates, is_share=True, bounds=(0, 1))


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
