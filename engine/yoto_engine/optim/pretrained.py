"""The default learning rate for a user's network: brisk for a new one, and safe for a pretrained one."""

import math
from collections.abc import Iterable
from statistics import median

import torch
from torch import Tensor, nn

# Adam moves all of a unit's weights at once, so the rate that a new layer bears falls with its inputs.
_RATE_TIMES_INPUTS = 1.5
_LOWEST_FROM_SCRATCH, _HIGHEST_FROM_SCRATCH = 2e-3, 1e-2
# For the new layers of a pretrained network: a head, an adapter or the conditioning.
_NEW_LAYERS = 1e-3
# Adam moves a weight by about the rate in each step. For a pretrained one, that is this share of its size.
_RELATIVE_STEP = 2e-3
# The largest singular value of a random matrix lies within a few percent of σ(√rows + √columns).
_ABOVE_RANDOM = 1.25
# A smaller matrix says too little, and of a larger one a corner is enough.
_SHORTEST_SIDE, _LONGEST_SIDE = 16, 512
_POWER_ITERATIONS = 12


def is_pretrained(network: nn.Module) -> bool:
    """Whether most of a network's weights are in matrices that are no longer random."""
    large = [each for each in _matrices(network).values() if _is_large_enough(each)]
    return 2 * sum(each.numel() for each in large if _has_learnt(each)) > sum(each.numel() for each in large)


def default_rates(network: nn.Module) -> tuple[float, dict[str, float]]:
    """Return a rate for Adam, and the multiples of it that some parameters take, by name.

    For a pretrained network the rate is in proportion to the size of its weights, and the layers that are
    still new get a higher one.
    """
    matrices = _matrices(network)
    if not is_pretrained(network):
        lr = _RATE_TIMES_INPUTS / _typical_inputs(matrices.values())
        return float(f"{min(max(lr, _LOWEST_FROM_SCRATCH), _HIGHEST_FROM_SCRATCH):.1g}"), {}
    learnt = [each for each in matrices.values() if _is_large_enough(each) and _has_learnt(each)]
    size = median(float(_corner(each).square().mean().sqrt()) for each in learnt)
    lr = float(f"{min(_RELATIVE_STEP * size, _NEW_LAYERS):.1g}")
    new_weights = [name for name, each in matrices.items() if _may_be_new(each)]
    new = {*new_weights, *(name.removesuffix("weight") + "bias" for name in new_weights)}
    return lr, {name: _NEW_LAYERS / lr for name, _ in network.named_parameters() if name in new}


def _matrices(network: nn.Module) -> dict[str, Tensor]:
    named = network.named_parameters()
    return {name: each.detach() for name, each in named if each.ndim > 1 and each.numel()}


def _typical_inputs(matrices: Iterable[Tensor]) -> float:
    """Average a unit's number of inputs over all weights, but for those that start at zero."""
    counted = [each for each in matrices if each.any()]
    weights = sum(each.numel() for each in counted)
    return sum(each.numel() * each[0].numel() for each in counted) / weights if weights else 1.0


def _is_large_enough(matrix: Tensor) -> bool:
    return min(matrix.flatten(1).shape) >= _SHORTEST_SIDE and matrix.is_floating_point()


def _corner(matrix: Tensor) -> Tensor:
    return matrix.flatten(1)[:_LONGEST_SIDE, :_LONGEST_SIDE].float().cpu()


def _has_learnt(matrix: Tensor) -> bool:
    """Whether one direction stands out further than it can in a random matrix (Marchenko and Pastur)."""
    corner = _corner(matrix)
    corner = corner - corner.mean()
    vector = torch.randn(corner.shape[1], generator=torch.Generator().manual_seed(0))
    for _ in range(_POWER_ITERATIONS):
        vector = nn.functional.normalize(corner.T @ (corner @ vector), dim=0)
    random_edge = float(corner.std()) * sum(map(math.sqrt, corner.shape))
    return float((corner @ vector).norm()) > _ABOVE_RANDOM * random_edge


def _may_be_new(matrix: Tensor) -> bool:
    """Whether a matrix is zero, or spread as an initialiser leaves it: with light tails and no direction."""
    corner = _corner(matrix)
    if not corner.any():
        return True
    standardised = (corner - corner.mean()) / corner.std(correction=0).clamp_min(1e-20)
    kurtosis = float(standardised.pow(4).mean())
    return kurtosis < 3 + 15 / math.sqrt(corner.numel()) and not _has_learnt(matrix)
