"""Balancing, which keeps the λ with the largest loss from dominating the gradient."""

import torch
from torch import Tensor, nn

_KNOTS = 9
_DECAY = 0.98


class Balancer(nn.Module):
    """A running estimate of how large each term's loss is along each range.

    Dividing an example's weighted loss by its typical size leaves what is best at any one λ as it was.
    """

    knots: Tensor
    sums: Tensor

    def __init__(self, ranges: int, terms: int):
        super().__init__()
        self.register_buffer("knots", torch.linspace(-1, 1, _KNOTS), persistent=False)
        # For each knot of each range: the decayed sum of each term's size, and last that of the examples.
        self.register_buffer("sums", torch.zeros(ranges * _KNOTS, terms + 1))

    @torch.no_grad()
    def typical(self, positions: Tensor, losses: Tensor, factors: Tensor) -> Tensor:
        """Record a batch, and return each example's typical weighted loss, which is always positive."""
        # Linear interpolation: 1 at a knot, falling to 0 at its neighbours.
        distances = (positions[:, :, None] - self.knots).abs_().flatten(1)
        nearness = torch.rsub(distances, 1, alpha=(_KNOTS - 1) / 2).relu_()
        self.sums.addmm_(nearness.T, nn.functional.pad(losses.abs(), (0, 1), value=1.0), beta=_DECAY)
        self.sums.add_(1e-20)  # or the sums of unvisited knots would decay into slow subnormal numbers
        nearby = nearness @ self.sums
        return ((nearby[:, :-1] * factors).sum(1) / nearby[:, -1]).clamp_min_(1e-8)
