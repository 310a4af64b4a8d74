"""Rules that move the parameters against the gradient g at the rate η. All operations are per element."""

from collections.abc import Mapping
from typing import Any, ClassVar

import torch

from yoto_engine.optim.memory import Memory, UpdateContext
from yoto_engine.optim.rule import Rule
from yoto_engine.optim.vectors import Scalar, add_, shrink_
from yoto_spec.job import optimizers as configs

# An adaptive rule moves a weight by about η at most, so a pull of 2η always wins. A stronger one would only
# wipe out, in one step, weights that have had no gradient yet, as behind a layer that starts at zero.
_STRONGEST_PULL = 2


class Descent(Rule):
    """A rule in three parts: decoupled weight decay, its own move, and the proximal step of an L1 penalty."""

    #: `reach` is how far a steady gradient of 1 moves a weight in this step. It is η, unless momentum
    #: carries earlier rates along; shrinking by η alone would then lose the zeros as the rate decays.
    scalars = ("reach",)
    #: The setting that holds that momentum.
    inertia: ClassVar[str | None] = None

    def advance(self, memory: Memory, settings: Mapping[str, Any]) -> None:
        if settings["l1"]:
            memory.scalars["reach"].mul_(settings[self.inertia] if self.inertia else 0).add_(settings["lr"])
        super().advance(memory, settings)

    def update(self, step: UpdateContext) -> None:
        if decay := step.settings["weight_decay"]:
            add_(step.theta, -step.lr * decay, step.theta)
        self.move(step)
        if l1 := step.settings["l1"]:
            self.pull(step, l1).mul_(self.reach(step))
            shrink_(step.theta, step.work[0])

    def move(self, step: UpdateContext) -> None:
        """Move the parameters against the gradient."""
        raise NotImplementedError

    def reach(self, step: UpdateContext) -> torch.Tensor:
        return step.scalars["reach"]

    def pull(self, step: UpdateContext, l1: float) -> torch.Tensor:
        """Scale a gradient of `l1` as the rule does for each weight, overwriting what `move` left in `work`.

        Shrinking by this times the reach makes every rule minimise the same thing: loss + l1 · ‖θ‖₁.
        """
        return step.work[0].flat.fill_(l1)


class SGD(Descent):
    """θ ← θ − ηg"""

    config = configs.SGDConfig

    def move(self, step: UpdateContext) -> None:
        add_(step.theta, -step.lr, step.g)


class Momentum(Descent):
    """m ← βm + ηg;  θ ← θ − m  (Polyak, 1964)

    `torch.optim.SGD` keeps η outside m, so the two agree only at a constant rate.
    """

    config: ClassVar[type[configs.BaseOptimizer]] = configs.MomentumConfig
    slots = ("m",)
    inertia = "beta"

    def move(self, step: UpdateContext) -> None:
        (m,) = step.state
        m.flat.mul_(step.settings["beta"])
        add_(m.parts, step.lr, step.g)
        self.follow(step)

    def follow(self, step: UpdateContext) -> None:
        add_(step.theta, -1, step.state[0].parts)


class Nesterov(Momentum):
    """m ← βm + ηg;  θ ← θ − (βm + ηg)  (Sutskever et al., 2013)

    This is momentum with g taken at θ − βm, with the parameters stored at that look-ahead point.
    """

    config = configs.NesterovConfig

    def follow(self, step: UpdateContext) -> None:
        add_(step.theta, -step.settings["beta"], step.state[0].parts)
        add_(step.theta, -step.lr, step.g)

    def reach(self, step: UpdateContext) -> torch.Tensor:
        return super().reach(step).mul(step.settings["beta"]).add_(step.lr)


class AdaGrad(Descent):
    """s ← s + g²;  θ ← θ − ηg / √(s + ε)  (Duchi et al., 2011)"""

    config: ClassVar[type[configs.BaseOptimizer]] = configs.AdaGradConfig
    slots: ClassVar[tuple[str, ...]] = ("s",)

    def start(self, memory: Memory, settings: Mapping[str, Any]) -> None:
        memory.state["s"].flat.fill_(settings["initial_accumulator"])

    def move(self, step: UpdateContext) -> None:
        (s,), (scale,) = step.state, step.work
        add_(s.parts, 1, step.g, times=step.g)
        torch.add(s.flat, step.settings["eps"], out=scale.flat).rsqrt_()
        add_(step.theta, -step.lr, step.g, times=scale.parts)

    def pull(self, step: UpdateContext, l1: float) -> torch.Tensor:
        return step.work[0].flat.mul_(l1).clamp_(max=_STRONGEST_PULL)


class RMSProp(AdaGrad):
    """s ← βs + (1 − β)g²;  m ← γm + ηg / √(s + ε);  θ ← θ − m, where γ is `momentum`  (Hinton, 2012)"""

    config = configs.RMSPropConfig
    slots = ("s", "m")
    inertia = "momentum"

    def move(self, step: UpdateContext) -> None:
        (s, m), (scale,) = step.state, step.work
        beta, gamma = step.settings["beta"], step.settings["momentum"]
        s.flat.mul_(beta)
        add_(s.parts, 1 - beta, step.g, times=step.g)
        torch.add(s.flat, step.settings["eps"], out=scale.flat).rsqrt_()
        if gamma:
            m.flat.mul_(gamma)
            add_(m.parts, step.lr, step.g, times=scale.parts)
            add_(step.theta, -1, m.parts)
        else:
            add_(step.theta, -step.lr, step.g, times=scale.parts)


class Adam(Descent):
    """m ← β₁m + (1 − β₁)g;  s ← β₂s + (1 − β₂)g²;  θ ← θ − ηm̂ / (√(ŝ + ε_root) + ε)  (Kingma and Ba, 2015)

    m̂ = m / (1 − β₁ᵗ) and ŝ = s / (1 − β₂ᵗ). Both corrections are moved onto the scalars η and ε.
    """

    config: ClassVar[type[configs.BaseOptimizer]] = configs.AdamConfig
    default_lr = 0.001
    slots = ("m", "s")

    def move(self, step: UpdateContext) -> None:
        rate = self.update_moments(step)
        add_(step.theta, -rate, step.state[0].parts, over=step.work[0].parts)

    def update_moments(self, step: UpdateContext) -> Scalar:
        """Update m and s, leave the divisor of m in `work`, and return the rate with both corrections."""
        (m, s), (divisor,) = step.state, step.work
        beta1, beta2 = step.settings["betas"]
        bias1, bias2 = 1 - beta1**step.t, 1 - beta2**step.t
        torch._foreach_lerp_(m.parts, step.g, 1 - beta1)
        s.flat.mul_(beta2)
        add_(s.parts, 1 - beta2, step.g, times=step.g)
        square = s.flat
        if eps_root := step.settings["eps_root"]:
            square = torch.add(square, eps_root * bias2, out=divisor.flat)
        # On a CPU, sqrt is several times slower at the zeros that unused weights have. rsqrt is not.
        torch.rsqrt(square, out=divisor.flat).reciprocal_().add_(step.settings["eps"] * bias2**0.5)
        rate: Scalar = step.lr * bias2**0.5 / bias1
        return rate

    def pull(self, step: UpdateContext, l1: float) -> torch.Tensor:
        bias2 = 1 - step.settings["betas"][1] ** step.t
        return step.work[0].flat.reciprocal_().mul_(l1 * bias2**0.5).clamp_(max=_STRONGEST_PULL)
