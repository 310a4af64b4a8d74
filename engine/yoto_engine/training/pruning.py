"""Choosing the weights to zero."""

import math

import torch
from torch import Tensor, nn

from yoto_spec.errors import TrainingFailed
from yoto_spec.job.spec import Pruning

_ROUNDS = 20
# The share of the fine-tuning over which the zeros arrive; the rest only recovers from them.
_RAMP = 0.6


class Pruner:
    """Zeroes a network's smallest weights, and holds them there. Biases, norms and frozen ones are spared.

    A share is reached in rounds, fast and then slowly (Zhu and Gupta, 2017), since a network that loses nine
    weights in ten at once does not recover. A threshold is applied once, at the start.
    """

    def __init__(self, network: nn.Module, rule: Pruning, steps: int):
        self.rule = rule
        trained = {name: each.detach() for name, each in network.named_parameters() if each.requires_grad}
        self.total = sum(each.numel() for each in trained.values())
        self.weights = {name: each for name, each in trained.items() if each.ndim > 1 and each.numel()}
        self.masks = {name: torch.ones_like(each) for name, each in self.weights.items()}
        #: The step before which the last round falls.
        self.last_step = 0 if rule.share is None else int(_RAMP * steps)
        self._rounds = {
            self.last_step * n // _ROUNDS: 1 - (1 - n / _ROUNDS) ** 3 for n in range(1, _ROUNDS + 1)
        }

    def before(self, step: int) -> None:
        """Zero more weights, if a round falls on this step."""
        if step in self._rounds:
            for name, keep in self._survivors(self._rounds[step]).items():
                self.masks[name].mul_(keep)
            if not any(mask.any() for mask in self.masks.values()):
                raise TrainingFailed("prune: it leaves no weight at all; lower its threshold or share")
            self.hold()

    def hold(self) -> None:
        """Zero the pruned weights again after an update."""
        torch._foreach_mul_(list(self.weights.values()), list(self.masks.values()))

    def _survivors(self, progress: float) -> dict[str, Tensor]:
        if self.rule.share is None:
            return {name: each.abs() >= (self.rule.threshold or 0) for name, each in self.weights.items()}
        scores = {name: _importance(each) for name, each in self.weights.items()}
        pooled = torch.cat([score.flatten() for score in scores.values()])
        zeros = min(math.ceil(progress * self.rule.share * self.total), len(pooled) - 1)
        cut = pooled.kthvalue(zeros).values if zeros else -1
        return {name: score > cut for name, score in scores.items()}


def _importance(weight: Tensor) -> Tensor:
    """Divide each weight's square by the sum of its own and all larger ones (Lee et al., 2021).

    That ranks a tensor by magnitude, yet makes tensors of any scale comparable, so no layer is wiped out.
    """
    squares, order = weight.flatten().double().square().sort(descending=True)
    shares = (squares / squares.cumsum(0)).nan_to_num()
    return torch.empty_like(shares).scatter_(0, order, shares).view(weight.shape)
