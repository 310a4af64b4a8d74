"""One training step: draw λ, weight and balance the losses, and update the parameters.

It reads nothing back from the device, so the host never waits for it, and a CUDA graph can replay it.
"""

from collections.abc import Mapping
from contextlib import nullcontext

import torch
from torch import Tensor

from yoto_engine.evaluation.scoring import same_noise
from yoto_engine.nn.weights import Sampler, Weights
from yoto_engine.optim import Rule, build
from yoto_engine.task.trainable import Examples, Trainable, count_rows
from yoto_engine.training.balancing import Balancer
from yoto_engine.training.film_rates import with_film_limited
from yoto_engine.training.optimizers import AdaptedOptimizer, OptimizerFactory
from yoto_engine.training.plan import TrainingPlan
from yoto_engine.training.pruning import Pruner


class TrainStep:
    """Updates a task's parameters each time that it is called."""

    def __init__(
        self,
        task: Trainable,
        plan: TrainingPlan,
        lr: float,
        batches: list[Examples],
        ceiling: float,
        pruner: Pruner | None,
        capturable: bool,
    ):
        """`batches` is refilled between steps. A weighted loss above `ceiling` has diverged."""
        device, space = task.device, task.space
        self.task = task
        self.batches = batches
        self.ceiling = ceiling
        self.pruner = pruner
        #: The forward half of a step. A long run puts its compiled form here.
        self.objective = self._objective

        self.optimizer: Rule | AdaptedOptimizer
        if isinstance(plan.optimizer, OptimizerFactory):
            self.optimizer = AdaptedOptimizer(plan.optimizer, task.named_parameters(), plan.lr_scales)
        else:
            scales = plan.lr_scales
            if plan.optimizer.takes_task_defaults and plan.edition != 1:
                scales = with_film_limited(scales, task, lr, plan.steps)
            self.optimizer = build(
                plan.optimizer, task.named_parameters(), lr, capturable, scales, task.members
            )
        self.replayable = capturable and self.optimizer.replayable
        wants_bfloat16 = device.type == "cuda" and task.autocast and not self.optimizer.reevaluates
        self.bfloat16 = wants_bfloat16 and torch.cuda.is_bf16_supported(including_emulation=False)

        self.sampler = Sampler(space, device, plan.overshoot, min(task.rows_per_draw, plan.batch_size))
        self.balancer = None
        if plan.balancing and space.ranges:
            self.balancer = Balancer(len(space.ranges), len(space.terms)).to(device)
        self._balancing = plan.balancing

        # A checkpoint names each average by its parameter's index among all of the task's.
        self._trained = {index: each for index, each in enumerate(task.parameters()) if each.requires_grad}
        #: The parameters that have a moving average, and those averages.
        self.averaged = [each.detach() for each in self._trained.values()] if plan.average_over else []
        self.averages = [parameter.clone() for parameter in self.averaged]
        #: How far each step moves the averages towards the parameters.
        self.averaging = torch.ones((), device=device)

        #: Each term's batch means, summed since the loop last cleared them.
        self.totals = torch.zeros(len(space.terms), device=device)
        self._is_bounded = torch.ones(len(space.terms), dtype=torch.bool, device=device)
        #: For each term, how many steps went by before it first diverged.
        self.steps_before_divergence = torch.zeros(len(space.terms), dtype=torch.int64, device=device)

    def __call__(self) -> None:
        if self.optimizer.reevaluates:
            self._minimize()
        else:
            for parameter in self._trained.values():
                parameter.grad = None
            for batch, share in zip(self.batches, self._shares(), strict=True):
                loss, _ = self.objective(batch, share, None)
                loss.backward()
            self.optimizer.apply_gradients()
        self.steps_before_divergence += self._is_bounded
        if self.pruner:
            self.pruner.hold()
        if self.averages:
            torch._foreach_lerp_(self.averages, self.averaged, [self.averaging] * len(self.averages))

    def _minimize(self) -> None:
        """Update with an optimizer that evaluates the loss again, each time at the same λ and noise."""
        seed = int(torch.randint(2**62, ()))
        coefficients: list[Tensor | None] = [None] * len(self.batches)

        def total_loss() -> Tensor:
            losses = []
            with same_noise(self.task.device, seed):
                for index, (batch, share) in enumerate(zip(self.batches, self._shares(), strict=True)):
                    loss, coefficients[index] = self.objective(batch, share, coefficients[index])
                    losses.append(loss)
            return torch.stack(losses).sum()

        self.optimizer.minimize(total_loss)

    def _shares(self) -> list[float]:
        """Each batch's share of the step's examples."""
        sizes = [count_rows(batch) for batch in self.batches]
        return [size / sum(sizes) for size in sizes]

    def _objective(self, batch: Examples, share: float, coefficients: Tensor | None) -> tuple[Tensor, Tensor]:
        """Return a batch's part of what is minimised, at freshly drawn λ, and each loss's coefficient."""
        rows = count_rows(batch)
        is_uniform = rows <= self.task.rows_per_draw
        positions = self.sampler.draw(1).expand(rows, -1) if is_uniform else self.sampler.draw(rows)
        weights = Weights.at(self.task.space, positions, uniform=is_uniform)
        # Autocast's cache of cast weights would outlive a graph's capture.
        with torch.autocast("cuda", torch.bfloat16, cache_enabled=False) if self.bfloat16 else nullcontext():
            by_term = self.task.losses(batch, weights)
        losses = torch.stack([by_term[name].float() for name in self.task.space.terms], dim=1)
        if coefficients is None:
            coefficients = self._record(positions, losses.detach(), weights, share)
        return (losses * coefficients).sum(), coefficients

    def _record(self, positions: Tensor, losses: Tensor, weights: Weights, share: float) -> Tensor:
        """Add a batch's losses to the running figures, and return their coefficients."""
        terms = self.task.space.terms.items()
        factors = torch.stack(
            [torch.ones_like(weights[name]) if term.level else weights[name] for name, term in terms], dim=1
        )
        self.totals.add_(losses.mean(0), alpha=share)
        coefficients = factors * (share / len(factors))
        self._is_bounded &= (losses * coefficients).sum(0).abs() < self.ceiling  # NaN fails this too
        if self.balancer is None:
            return coefficients
        return coefficients / self.balancer.typical(positions, losses, factors)[:, None] ** self._balancing

    def tensors(self) -> dict[str, Tensor]:
        """Return all that carries over from step to step, by reference."""
        groups: dict[str, Mapping[str, Tensor]] = {
            "task": self.task.state_dict(),
            "rule": self.optimizer.tensors(),
            "balancer": self.balancer.state_dict() if self.balancer else {},
            "average": dict(zip(map(str, self._trained), self.averages, strict=False)),
            "mask": self.pruner.masks if self.pruner else {},
        }
        return {
            f"{group}/{name}": tensor for group, tensors in groups.items() for name, tensor in tensors.items()
        }
