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
# A matrix outside these sizes is an input layer, a head or an embedding, where Adam does better.
_SHORTEST_SIDE, _MOST_ROWS = 16, 10_000


class Muon(Adam):
    """m ← β₁m + (1 − β₁)g;  θ ← θ − 0.2 η √max(rows, columns) · UVᵀ,  where UΣVᵀ = β₁m + (1 − β₁)g

    The rule is from Jordan et al. (2024), and the scale from Liu et al. (2025). A convolution's filters count
    as the rows of one matrix. Adam updates vectors, and matrices with a side below 16 or over 10,000 rows.

    If a group has the key `members`, each of its parameters is that many matrices, one below the other.
    """

    config = MuonConfig

    def move(self, step: UpdateContext) -> None:
        adam_rate = self.update_moments(step)
        moments, divisors = step.state[0].parts, step.work[0].parts
        members = step.settings.get("members", 1)
        matrices, updates, others = [], [], []
        for index, theta in enumerate(step.theta):
            if _is_hidden_matrix(theta, members):
                ahead = step.g[index].lerp(moments[index], step.settings["betas"][0])
                ahead = ahead.reshape(members, len(theta) // members, -1)
                direction = orthogonalise(ahead, step.settings["iterations"])
                matrices.append(theta)
                updates.append(direction.mul_(_ADAM_RMS * max(ahead.shape[1:]) ** 0.5).reshape(theta.shape))
            else:
                others.append(index)
        if matrices:
            add_(matrices, -step.lr, updates)
        if others:
            rest, m, divisor = ([each[i] for i in others] for each in (step.theta, moments, divisors))
            add_(rest, -adam_rate, m, over=divisor)


def _is_hidden_matrix(theta: Tensor, members: int) -> bool:
    if theta.ndim < 2:
        return False
    rows, columns = theta.shape[0] // members, theta.shape[1:].numel()
    return min(rows, columns) >= _SHORTEST_SIDE and rows <= _MOST_ROWS


def orthogonalise(matrices: Tensor, iterations: int) -> Tensor:
    """Bring the singular values of each matrix in a stack close to 1, by the Newton–Schulz iteration."""
    is_tall = matrices.shape[1] > matrices.shape[2]
    x = matrices.mT if is_tall else matrices
    x = x / x.norm(dim=(1, 2), keepdim=True).clamp_min(1e-20)
    if x.is_cuda:
        x = x.bfloat16()  # precise enough, and several times faster there
    for _ in range(iterations):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=_B, alpha=_C), x, beta=_A)
    return (x.mT if is_tall else x).to(matrices.dtype)
