"""Muon: momentum that moves a weight matrix equally far in all of its directions."""

import torch
from torch import Tensor

from yoto_engine.optim.descent import Adam
from yoto_engine.optim.memory import UpdateContext
from yoto_engine.optim.vectors import add_
from yoto_spec.job.optimizers import MuonConfig

# Each step maps a singular value x to ax + bx³ + cx⁵. Five steps bring nearly all to between 0.7 and 1.2.
_A, _B, _C = 3.4445, -4.7750, 2.0315
# The root mean square of Adam's update, as a share of the rate. Matching it lets one rate serve both rules.
_ADAM_RMS = 0.2
# A matrix outside these sizes is an input layer, a head or a vocabulary, where Adam does better.
_SHORTEST_SIDE, _MOST_ROWS = 8, 10_000


class Muon(Adam):
    """m ← β₁m + (1 − β₁)g;  θ ← θ − 0.2 η √max(rows, columns) · UVᵀ,  where UΣVᵀ = β₁m + (1 − β₁)g

    The rule is from Jordan et al. (2024), and the scale from Liu et al. (2025). A convolution's filters count
    as the rows of one matrix. Adam updates vectors, and matrices with a side below 8 or over 10,000 rows.
    """

    config = MuonConfig

    def move(self, step: UpdateContext) -> None:
        adam_rate = self.update_moments(step)
        moments, divisors = step.state[0].parts, step.work[0].parts
        matrices, updates, others = [], [], []
        for index, theta in enumerate(step.theta):
            if _is_hidden_matrix(theta):
                ahead = step.g[index].lerp(moments[index], step.settings["betas"][0]).flatten(1)
                direction = orthogonalise(ahead, step.settings["iterations"])
                matrices.append(theta)
                updates.append(direction.mul_(_ADAM_RMS * max(ahead.shape) ** 0.5).reshape(theta.shape))
            else:
                others.append(index)
        if matrices:
            add_(matrices, -step.lr, updates)
        if others:
            rest, m, divisor = ([each[i] for i in others] for each in (step.theta, moments, divisors))
            add_(rest, -adam_rate, m, over=divisor)


def _is_hidden_matrix(theta: Tensor) -> bool:
    if theta.ndim < 2:
        return False
    rows, columns = theta.shape[0], theta.shape[1:].numel()
    return min(rows, columns) >= _SHORTEST_SIDE and rows <= _MOST_ROWS


def orthogonalise(matrix: Tensor, iterations: int) -> Tensor:
    """Bring a matrix's singular values close to 1, by the Newton–Schulz iteration."""
    is_tall = matrix.shape[0] > matrix.shape[1]
    x = matrix.T if is_tall else matrix
    x = x / x.norm().clamp_min(1e-20)
    if x.is_cuda:
        x = x.bfloat16()  # precise enough, and several times faster there
    for _ in range(iterations):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=_B, alpha=_C), x, beta=_A)
    return (x.T if is_tall else x).to(matrix.dtype)
