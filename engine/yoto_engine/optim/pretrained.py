"""A default learning rate that does not destroy what a network has already learnt."""

import math
from statistics import median

import torch
from torch import Tensor, nn

_FROM_SCRATCH = 2e-3
# For the new layers of a pretrained network: a head, an adapter or the conditioning.
_NEW_LAYERS = 1e-3
# Adam moves a weight by about the rate in each step. For a pretrained one, that is this share of its size.
_RELATIVE_STEP = 2e-3
# The largest singular value of a random matrix lies within a few percent of σ(√rows + √columns).
_ABOVE_RANDOM = 1.25
# A smaller matrix says too little, and of a larger one a corner is enough.
_SHORTEST_SIDE, _LONGEST_SIDE = 16, 512
_POWER_ITERATIONS = 12


def default_rates(network: nn.Module) -> tuple[float, dict[str, float]]:
    """Return a rate for Adam, and the multiples of it that some parameters take, by name.

    A network counts as pretrained if most of its weights are in matrices that are no longer random. The rate
    is then in proportion to their size, and the layers that are still new get a higher one.
    """
    parameters = dict(network.named_parameters())
    matrices = {name: each.detach() for name, each in parameters.items() if each.ndim > 1}
    judged = {name: _has_learnt(each) for name, each in matrices.items() if _is_large_enough(each)}
    learnt = [matrices[name] for name, has_learnt in judged.items() if has_learnt]
    if 2 * sum(map(Tensor.numel, learnt)) <= sum(matrices[name].numel() for name in judged):
        return _FROM_SCRATCH, {}
    size = median(float(_corner(each).square().mean().sqrt()) for each in learnt)
    lr = float(f"{min(_RELATIVE_STEP * size, _NEW_LAYERS):.1g}")
    new = [name for name, each in matrices.items() if not judged.get(name) and _may_be_new(each)]
    new += [name.removesuffix("weight") + "bias" for name in new]
    return lr, {name: _NEW_LAYERS / lr for name in new if name in parameters}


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
