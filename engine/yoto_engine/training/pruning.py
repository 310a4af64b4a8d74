"""Choosing the weights to zero."""

import math

import torch
from torch import Tensor, nn

from yoto_spec.errors import TrainingFailed
from yoto_spec.jobs import Pruning


@torch.no_grad()
def prune(network: nn.Module, rule: Pruning) -> dict[str, Tensor]:
    """Zero the smallest weights, and give a mask of the survivors for each tensor. Biases and norms are spared."""
    weights = {name: each for name, each in network.named_parameters() if each.ndim > 1 and each.numel()}
    if rule.share is None:
        assert rule.threshold is not None
        masks = {name: each.abs() >= rule.threshold for name, each in weights.items()}
    else:
        scores = {name: _importance(each) for name, each in weights.items()}
        pooled = torch.cat([score.flatten() for score in scores.values()])
        zeros = min(
            math.ceil(rule.share * sum(each.numel() for each in network.parameters())), len(pooled) - 1
        )
        cut = pooled.kthvalue(zeros).values if zeros else -1
        masks = {name: score > cut for name, score in scores.items()}
    if not any(mask.any() for mask in masks.values()):
        raise TrainingFailed("prune: it leaves no weight at all; lower its threshold or share")
    for name, mask in masks.items():
        weights[name].mul_(mask)
    return {name: mask.to(weights[name].dtype) for name, mask in masks.items()}


def _importance(weight: Tensor) -> Tensor:
    """Each weight's square as a share of its own and all larger ones in its tensor (Lee et al., 2021).

    That ranks a tensor by magnitude, yet makes tensors of any scale comparable, so that no layer is wiped out.
    """
    squares, order = weight.flatten().double().square().sort(descending=True)
    shares = (squares / squares.cumsum(0)).nan_to_num()
    return torch.empty_like(shares).scatter_(0, order, shares).view(weight.shape)
