"""One training step: draw λ, weigh and balance the losses, update the parameters.

It reads nothing back from the device, so the host never waits for it, and a CUDA graph can replay it.
"""

from collections.abc import Mapping
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor

from yoto_engine.evaluation.scoring import same_noise
from yoto_engine.nn.weights import Sampler, Weights
from yoto_engine.optim import build
from yoto_engine.task.protocol import Batch, Task, count_rows
from yoto_engine.training.balancing import Balancer
from yoto_engine.training.plan import TrainingPlan
from yoto_engine.training.pruning import Pruner


class TrainStep:
    def __init__(
        self,
        task: Task[Any, Any],
        plan: TrainingPlan,
        lr: float,
        batch: Batch,
        ceiling: float,
        pruner: Pruner | None,
        capturable: bool,
    ):
        """`batch` is refilled in place between steps. A loss above `ceiling` has diverged."""
        device, space = task.device, task.space
        self.task = task
        self.batch = batch
        self.ceiling = ceiling
        #: All of a step but the update. A long run puts its compiled form here.
        self.objective = self._objective
        on_gpu = device.type == "cuda"
        self.rule = build(plan.optimizer, task.named_parameters(), lr, capturable)
        self.replayable = capturable and self.rule.replayable
        self.bfloat16 = (
            on_gpu and task.autocast and self.rule.replayable and torch.cuda.is_bf16_supported(False)
        )
        self.sampler = Sampler(space, device, plan.overshoot, task.rows_per_draw)
        self.balancer = (
            Balancer(len(space.ranges), len(space.terms)).to(device)
            if plan.balancing and space.ranges
            else None
        )
        self._balancing = plan.balancing
        self.pruner = pruner
        self._parameters = [parameter.detach() for parameter in task.parameters()]
        self.averages = [parameter.clone() for parameter in self._parameters if plan.average_over]
        #: How far each step moves the averages towards the parameters.
        self.averaging = torch.ones((), device=device)
        #: Each term's batch means, summed since the host last cleared them.
        self.totals = torch.zeros(len(space.terms), device=device)
        self._sound = torch.ones(len(space.terms), dtype=torch.bool, device=device)
        #: For each term, how many steps went by before it first diverged.
        self.steps_before_divergence = torch.zeros(len(space.terms), dtype=torch.int64, device=device)

    def __call__(self) -> None:
        # A rule that evaluates the loss several times needs the same λ, noise and balance each time.
        seed = None if self.rule.replayable else int(torch.randint(2**62, ()))
        coefficients = None

        def loss() -> Tensor:
            nonlocal coefficients
            with nullcontext() if seed is None else same_noise(self.task.device, seed):
                value, coefficients = self.objective(coefficients)
            return value

        self.rule.minimize(loss)
        if self.pruner:
            self.pruner.hold()
        if self.averages:
            torch._foreach_lerp_(self.averages, self._parameters, [self.averaging] * len(self.averages))

    def _objective(self, coefficients: Tensor | None) -> tuple[Tensor, Tensor]:
        """What is minimised, at freshly drawn λ, and each loss's coefficient in it."""
        positions = self.sampler.draw(count_rows(self.batch))
        weights = Weights.at(self.task.space, positions, uniform=len(positions) <= self.task.rows_per_draw)
        losses = self._losses(weights)
        if coefficients is None:
            coefficients = self._take_in(positions, losses.detach(), weights)
        return (losses * coefficients).sum(), coefficients

    def _losses(self, weights: Weights) -> Tensor:
        # Autocast's cache of cast weights would outlive a graph's capture.
        with torch.autocast("cuda", torch.bfloat16, cache_enabled=False) if self.bfloat16 else nullcontext():
            losses = self.task.losses(self.batch, weights)
        return torch.stack([losses[name].float() for name in self.task.space.terms], dim=1)

    def _take_in(self, positions: Tensor, losses: Tensor, weights: Weights) -> Tensor:
        """Keep the books on a batch's losses, and give each one's coefficient in what is minimised."""
        terms = self.task.space.terms.items()
        factors = torch.stack(
            [torch.ones_like(weights[name]) if term.level else weights[name] for name, term in terms], dim=1
        )
        self.totals += losses.mean(0)
        coefficients = factors / len(factors)
        self._sound &= (losses * coefficients).sum(0).abs() < self.ceiling  # NaN fails this too
        self.steps_before_divergence += self._sound
        if self.balancer is None:
            return coefficients
        return coefficients / self.balancer.typical(positions, losses, factors)[:, None] ** self._balancing

    def tensors(self) -> dict[str, Tensor]:
        """All that carries over from step to step, by reference."""
        groups: dict[str, Mapping[str, Tensor]] = {
            "task": self.task.state_dict(),
            "rule": self.rule.tensors(),
            "balancer": self.balancer.state_dict() if self.balancer else {},
            "average": {str(index): tensor for index, tensor in enumerate(self.averages)},
            "mask": self.pruner.masks if self.pruner else {},
        }
        return {
            f"{group}/{name}": tensor for group, tensors in groups.items() for name, tensor in tensors.items()
        }
