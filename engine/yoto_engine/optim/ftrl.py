"""Follow the regularised leader: each step recomputes the parameters from all gradients so far."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch.optim.optimizer import ParamsT

from yoto_engine.optim.memory import Memory, UpdateContext
from yoto_engine.optim.rule import Rule
from yoto_spec.job.optimizers import FTRLConfig


class FTRL(Rule):
    """FTRL-Proximal (McMahan et al., 2013), with p = `power`:

        n′ = n + g²
        z ← z + g + 2 · shrinkage · θ − θ(n′ᵖ − nᵖ)/η
        θ ← (clip(z, ±l1) − z) / q,  where q = (n′ᵖ + β)/η + 2 · l2

    θ is proportional to η, so a change of rate rescales it.

    From z = 0 the first step all but erases the initial parameters, which suits only a linear model. To
    `anchor` is to start z so that the formula returns them. By default the first step does so if there are
    several weight matrices; `anchored` decides otherwise.

    Once anchored, the threshold at step t is t · l1 (Xiao, 2010), which makes `l1` the penalty on one step's
    loss, as in the other rules. A constant threshold would have to be cancelled in z, and would zero nothing.
    """

    config = FTRLConfig
    slots = ("n", "z")
    work = 3

    def __init__(
        self, params: ParamsT, lr: float | None = None, *, anchored: bool | None = None, **settings: Any
    ) -> None:
        super().__init__(params, lr, **settings)
        if anchored is None:
            anchored = sum(each.ndim > 1 for each in self._parameters()) > 1
        # This waits for the first step, as a network's weights are often loaded after its optimizer is made.
        for settings in (self.defaults, *self.param_groups):
            settings["awaits_anchor"] = anchored

    def start(self, memory: Memory, settings: Mapping[str, Any]) -> None:
        memory.state["n"].flat.fill_(settings["initial_accumulator"])

    def anchor(self) -> None:
        for memory, settings in zip(self._memories, self.param_groups, strict=True):
            _anchor(memory, settings)

    def apply_gradients(self) -> None:
        for memory, settings in zip(self._memories, self.param_groups, strict=True):
            if settings.get("awaits_anchor"):
                _anchor(memory, settings)
        super().apply_gradients()

    def update(self, step: UpdateContext) -> None:
        if not isinstance(step.lr, Tensor) and step.lr == 0:
            raise ValueError("FTRL divides by the rate, which has reached 0; keep it constant")
        (n, z), settings = step.state, step.settings
        theta, g = step.work[0].gather(step.theta), step.work[1].gather(step.g)
        before = torch.pow(n.flat, settings["power"], out=step.work[2].flat)
        n.flat.addcmul_(g, g)
        z.flat.add_(g)
        after = torch.pow(n.flat, settings["power"], out=g)
        z.flat.addcmul_(theta, before.sub_(after).div_(step.lr).add_(2 * settings["shrinkage"]))
        q = _stiffness_(after, settings)
        if decay := settings["weight_decay"]:
            # θ is about to be overwritten, so the decay goes into z, where it moves θ by −η · decay · θ.
            z.flat.addcmul_(theta.mul_(step.lr * decay), q)
        threshold = settings["l1"] * (step.t if settings.get("anchored") else 1)
        torch.clamp(z.flat, -threshold, threshold, out=theta).sub_(z.flat).div_(q)
        torch._foreach_copy_(step.theta, step.work[0].parts)


@torch.no_grad()
def _anchor(memory: Memory, settings: dict[str, Any]) -> None:
    theta = memory.work[0].gather(memory.parameters)
    q = _stiffness_(memory.state["n"].flat ** settings["power"], settings)
    memory.state["z"].flat.copy_(-theta * q - theta.sign() * settings["l1"] * memory.count)
    settings.update(anchored=True, awaits_anchor=False)


def _stiffness_(root: Tensor, settings: Mapping[str, Any]) -> Tensor:
    """Turn nᵖ into q, in place."""
    return root.div_(settings["lr"]).add_(settings["beta"] / settings["lr"] + 2 * settings["l2"])
