"""λ as tensors, one per example: where each weight lies in its range, and how training draws it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from yoto_spec.job.weights import Range, Scale, WeightSpace

#: The `Sampler`'s overshoot in the full recipe.
OVERSHOOT = 0.15

_Map = Callable[[Tensor], Tensor]
_SCALES: dict[Scale, tuple[_Map, _Map]] = {
    "linear": (torch.clone, torch.clone),
    "log": (torch.log, torch.exp),
    "logit": (torch.logit, torch.sigmoid),
}


@dataclass(frozen=True)
class Weights:
    """Each example's λ. `weights["kl"]` has one value per example."""

    values: Mapping[str, Tensor]
    #: For each ranged term, where the weight lies in its range: from −1 to 1, on the range's own scale.
    positions: Mapping[str, Tensor]
    #: Every example has the same λ, so what depends on λ alone can be worked out once.
    uniform: bool = False

    def __getitem__(self, term: str) -> Tensor:
        return self.values[term]

    @property
    def rows(self) -> int:
        return next(iter(self.values.values())).shape[0]

    def first(self) -> "Weights":
        """The first example's λ, as the λ of any number of examples."""
        values = {term: each[:1] for term, each in self.values.items()}
        return Weights(values, {term: each[:1] for term, each in self.positions.items()}, uniform=True)

    @classmethod
    def of(cls, space: WeightSpace, matrix: Tensor) -> Self:
        """Build from weights, with one row per example and one column per term."""
        values = {name: matrix[:, index] for index, name in enumerate(space.terms)}
        return cls(values, {name: _position(span, values[name]) for name, span in space.ranges.items()})

    @classmethod
    def at(cls, space: WeightSpace, matrix: Tensor, uniform: bool = False) -> Self:
        """Build from positions, with one row per example and one column per ranged term."""
        positions = dict(zip(space.ranges, matrix.unbind(1), strict=True))
        values = {
            name: _value(term.weight, positions[name])
            if isinstance(term.weight, Range)
            else matrix.new_full((len(matrix),), term.weight)
            for name, term in space.terms.items()
        }
        return cls(values, positions, uniform)

    @classmethod
    def repeat(cls, space: WeightSpace, point: Mapping[str, float], rows: int, device: torch.device) -> Self:
        """The same λ for every example."""
        row = torch.tensor([point[name] for name in space.terms], dtype=torch.float32, device=device)
        return replace(cls.of(space, row.expand(rows, -1)), uniform=True)


def _position(span: Range, value: Tensor) -> Tensor:
    (start, end), (warp, _) = span.ends, _SCALES[span.scale]
    return (warp(value) - (start + end) / 2) * (2 / (end - start))


def _value(span: Range, position: Tensor) -> Tensor:
    (start, end), (_, unwarp) = span.ends, _SCALES[span.scale]
    return unwarp(position * ((end - start) / 2) + (start + end) / 2)


class Sampler:
    """Draws positions evenly over each range, which is log-uniform λ on a log scale.

    `overshoot` draws from a wider range and clips, so that the ends get trained and not merely approached.
    `opening`, from 0 to 1, is how much of each range is in use, counted from the term's `opens_from` end.
    """

    def __init__(self, space: WeightSpace, device: torch.device, overshoot: float, rows_per_draw: int = 1):
        self.space = space
        self.overshoot = overshoot
        self.rows_per_draw = rows_per_draw
        self.opening = torch.ones((), device=device)
        ends = {None: 0.0, "low": -1.0, "high": 1.0}
        starts = [ends[space.terms[name].opens_from] for name in space.ranges]
        self.opens = any(starts) and space.sampling == "range"
        self._starts = torch.tensor(starts, device=device)

    def draw(self, rows: int) -> Tensor:
        """Positions, with one row per example and one column per ranged term."""
        draws = (rows + self.rows_per_draw - 1) // self.rows_per_draw
        noise = torch.rand(draws, len(self._starts), device=self._starts.device)
        if self.space.sampling == "one_hot":
            chosen = noise.argmax(1, keepdim=True)
            positions = torch.full_like(noise, -1).scatter_(1, chosen, 1)
        else:
            positions = noise.sub_(0.5).mul_(2 + 2 * self.overshoot).clamp_(-1, 1)
        if self.opens:
            positions = positions.lerp(self._starts, self._starts.abs() * (1 - self.opening))
        if self.rows_per_draw > 1:
            positions = positions[:, None].expand(-1, self.rows_per_draw, -1).flatten(0, 1)[:rows]
        return positions


def spread_points(space: WeightSpace, count: int) -> list[dict[str, float]]:
    """About `count` λ that cover a space, always the same ones, with the ends of every range among them."""
    ranges = len(space.ranges)
    if space.sampling == "one_hot":
        shares = torch.eye(ranges)
    elif ranges == 0:
        shares = torch.empty(1, 0)
    elif ranges == 1:
        shares = torch.linspace(0, 1, count)[:, None]
    elif 3**ranges <= count:
        side = int(count ** (1 / ranges) + 1e-9)
        shares = torch.cartesian_prod(*[torch.linspace(0, 1, side)] * ranges)
    else:
        # Too many for a grid: the two extreme corners, the middle, each term's corner, then an even fill.
        fixed = torch.cat([torch.tensor([[0.0], [1.0], [0.5]]).expand(-1, ranges), torch.eye(ranges)])
        fill = torch.quasirandom.SobolEngine(ranges, scramble=True, seed=0).draw(count)
        shares = torch.cat([fixed, fill])[: max(count, len(fixed))]
    return [space.at(row) for row in shares.tolist()]
