"""Gates that close hidden units as the `size` weight rises (hard-concrete; Louizos et al., 2018)."""

import math

import torch
from torch import Tensor, nn

_TEMPERATURE = 2 / 3
# The relaxed gate is stretched past 0 and 1 by this much and clipped, so that it can be exactly shut or open.
_STRETCH = 0.1
# Logits must travel several units in a run, much further than weights do at the same learning rate.
_PACE = 10.0


class Gates(nn.Module):
    def __init__(self, units: int):
        super().__init__()
        # Units start in order of importance, so that the narrow networks nest inside the wide ones.
        order = torch.arange(1, units + 1) / units
        self.offsets = nn.Parameter(-(4 * order.log() + 5) / _PACE)
        self.slopes = nn.Parameter(torch.full((units,), 11 / _PACE))

    def forward(self, position: Tensor) -> tuple[Tensor, Tensor]:
        """Each example's gates, and how many of them are open (in training, are expected to be)."""
        logits = _PACE * (self.offsets - self.slopes.abs() * position[:, None])
        if self.training:
            noise = torch.rand_like(logits).logit(eps=1e-6)
            expected = (logits + _TEMPERATURE * math.log(1 + 1 / _STRETCH)).sigmoid().sum(1)
            return _harden((logits + noise) / _TEMPERATURE), expected
        gates = _harden(logits)
        return gates, (gates > 0).sum(1).float()


def _harden(logits: Tensor) -> Tensor:
    return (logits.sigmoid() * (1 + 2 * _STRETCH) - _STRETCH).clamp(0, 1)
