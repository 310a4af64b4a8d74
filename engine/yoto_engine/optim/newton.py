"""Newton's method without the Hessian, which has n² entries: only its products with vectors are computed."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from yoto_engine.optim.memory import Memory
from yoto_engine.optim.rule import Rule
from yoto_spec.job.optimizers import NewtonCGConfig

_DAMPING_LIMITS = (1e-12, 1e12)


class NewtonCG(Rule):
    """Solve (H + δI)d = −g by conjugate gradients;  θ ← θ + ηd  (Martens, 2010)

    The loss at θ + d tests the quadratic model: δ falls when the model predicted it well and otherwise rises,
    and a step that would raise the loss is not taken. The test ignores η, or δ would undo any schedule.

    The closure of `step` returns the loss without calling `backward`, and must repeat its batch and noise.
    The solver covers all groups at once, with the first one's settings.
    """

    config = NewtonCGConfig
    default_lr = 1.0
    replayable = False
    reevaluates = True
    scalars = ("damping",)
    work = 0

    def start(self, memory: Memory, settings: Mapping[str, Any]) -> None:
        memory.scalars["damping"].fill_(settings["damping"])

    def minimize(self, loss_fn: Callable[[], Tensor]) -> Tensor:
        loss: Tensor = self.step(loss_fn)
        return loss

    @torch.enable_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        if closure is None:
            raise ValueError(
                "NewtonCG evaluates the loss itself; call step(closure), where closure returns the loss"
            )
        self.zero_grad()
        loss = closure()
        if any(each.grad is not None for each in self._parameters()):
            raise ValueError("NewtonCG differentiates the loss itself; take backward() out of the closure")
        trained = [
            (each, group) for group in self.param_groups for each in group["params"] if each.requires_grad
        ]
        theta = [each for each, _ in trained]
        settings, damping = self.param_groups[0], self._memories[0].scalars["damping"]

        slope = _gradient(loss, theta, create_graph=True)
        g, loss = slope.detach(), loss.detach()
        d, predicted = _solve(
            lambda v: _gradient(slope @ v, theta),
            g,
            damping.item(),
            settings["iterations"],
            settings["tolerance"],
        )
        pieces = d.split([each.numel() for each in theta])
        moves = [piece.view_as(each) for piece, each in zip(pieces, theta, strict=True)]
        agreement = _agreement(loss, _loss_after(closure, theta, moves), predicted)
        damping.mul_(_damping_factor(agreement)).clamp_(*_DAMPING_LIMITS)
        if agreement > 0:
            # d is proportional to g, so shortening it stands for clipping g.
            share = (settings["clip_norm"] / g.norm()).clamp(max=1).item() if settings["clip_norm"] else 1
            for (each, group), move in zip(trained, moves, strict=True):
                own = group | group.get("spared", {}) if each.ndim < 2 else group
                each.detach().mul_(1 - own["lr"] * own["weight_decay"]).add_(move, alpha=own["lr"] * share)
        return loss


def _gradient(value: Tensor, theta: Sequence[Tensor], create_graph: bool = False) -> Tensor:
    """The gradient as one vector, with zeros for the parameters that the value does not depend on."""
    if not value.requires_grad:
        return theta[0].new_zeros(sum(each.numel() for each in theta))
    parts = torch.autograd.grad(
        value, theta, retain_graph=True, create_graph=create_graph, materialize_grads=True
    )
    return torch.cat([each.reshape(-1) for each in parts])


def _solve(
    hessian_times: Callable[[Tensor], Tensor], g: Tensor, damping: float, iterations: int, tolerance: float
) -> tuple[Tensor, float]:
    """An approximate d with (H + δI)d = −g, and the fall in loss that the quadratic model predicts for it."""
    d, hessian_d = torch.zeros_like(g), torch.zeros_like(g)
    residual = direction = -g
    size = (g @ g).item()
    enough = tolerance**2 * size
    for _ in range(iterations):
        if not size > enough:
            break
        product = hessian_times(direction)
        curvature = (direction @ product).item()
        ridge = damping * (direction @ direction).item()
        # Where the loss curves downwards the model has no minimum: go as far as if it curved up, and stop.
        length = size / (abs(curvature) + ridge)
        d.add_(direction, alpha=length)
        hessian_d.add_(product, alpha=length)
        if curvature < 0:
            break
        residual = residual - length * (product + damping * direction)
        size, previous = (residual @ residual).item(), size
        direction = residual + size / previous * direction
    return d, -(d @ (g + hessian_d / 2)).item()


def _loss_after(closure: Callable[[], Tensor], theta: list[Tensor], moves: list[Tensor]) -> Tensor:
    """The loss at θ + moves. θ ends as it was."""
    values = [each.detach() for each in theta]
    origin = [each.clone() for each in values]
    torch._foreach_add_(values, moves)
    try:
        return closure().detach()
    finally:
        torch._foreach_copy_(values, origin)


def _agreement(before: Tensor, after: Tensor, predicted: float) -> float:
    """The share of the predicted fall that came true. A change within rounding counts as all of it."""
    precision = torch.finfo(before.dtype)
    rounding = 4 * precision.eps * abs(before.item()) + precision.tiny
    return ((before - after).item() + rounding) / (max(predicted, 0) + rounding)


def _damping_factor(agreement: float) -> float:
    """The rule of Levenberg and Marquardt. A loss that is not a number counts as the worst agreement."""
    if agreement > 0.75:
        return 0.5
    if agreement > 0.25:
        return 1
    return 2 if agreement > 0 else 4
