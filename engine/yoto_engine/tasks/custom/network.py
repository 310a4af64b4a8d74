"""A user's module, losses and metrics behind the task protocol, wherever its examples come from."""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from yoto_engine.nn.conditioning import Conditioned
from yoto_engine.nn.weights import Weights
from yoto_engine.task.metrics import Scores, mean, share
from yoto_engine.task.protocol import Batch, Blueprint, Config, Defaults, Task, count_rows
from yoto_spec.errors import InvalidInput
from yoto_spec.job.weights import WeightSpace

#: From the module's output and the target to one value per example.
Measure = Callable[[Any, Any], Tensor]


@dataclass(frozen=True)
class Objective:
    losses: Mapping[str, Measure]
    metrics: Mapping[str, Measure] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not isinstance(self.losses, Mapping) or not self.losses:
            raise InvalidInput("losses: give each a name, as in {'error': lambda output, target: ...}")
        if shared := sorted(self.losses.keys() & self.metrics.keys()):
            raise InvalidInput(
                f"metrics.{shared[0]}: a loss has that name, and is measured anyway; rename it"
            )


class Network(Task[Config, Blueprint]):
    def __init__(self, blueprint: Blueprint, space: WeightSpace, module: nn.Module, objective: Objective):
        super().__init__(blueprint, space)
        self.network = Conditioned(module, space, batch_axis=0)
        if not any(parameter.requires_grad for parameter in self.parameters()):
            raise InvalidInput("the module has no parameter to train; give it one that requires a gradient")
        self._losses, self._metrics = (_own_copies(each) for each in (objective.losses, objective.metrics))
        self._has_stepped = False

    @abstractmethod
    def pair(self, batch: Batch) -> tuple[Any, Any]:
        """The module's input, which it is free to overwrite, and the target."""

    def defaults(self, rows: int) -> Defaults:
        return Defaults(steps=min(max(rows // 4, 1000), 5000), batch_size=64)

    def losses(self, batch: Batch, weights: Weights) -> dict[str, Tensor]:
        losses = self._measure(self._losses, *self._outcome(batch, weights))
        if not self._has_stepped and self.training and torch.is_grad_enabled():
            self._has_stepped = True
            if cut_off := [term for term, loss in losses.items() if not loss.requires_grad]:
                raise InvalidInput(
                    f"the loss {cut_off[0]} has no gradient, so its weight would do nothing; "
                    "compute it from the output with torch, or make it a metric"
                )
        return losses

    def scores(self, batch: Batch, weights: Weights) -> Scores:
        outcome = self._outcome(batch, weights)
        metrics = {}
        for name, values in self._measure(self._metrics, *outcome).items():
            if values.shape != (rows := count_rows(batch),):
                raise InvalidInput(
                    f"the metric {name} has shape {list(values.shape)} for {rows} examples; "
                    "give one value each"
                )
            ones = torch.ones(rows, device=values.device)
            metrics[name] = share(values, ones) if values.dtype == torch.bool else mean(values.float())
        losses = self._measure(self._losses, *outcome)
        if not self._has_stepped:
            for term, loss in losses.items():
                _check_loss(term, self._losses[term], loss, *outcome)
        return Scores({term: mean(loss) for term, loss in losses.items()}, metrics)

    def _outcome(self, batch: Batch, weights: Weights) -> tuple[Any, Any]:
        inputs, target = self.pair(batch)
        return self.network(inputs, weights=weights), target

    def _measure(self, measures: Mapping[str, Measure], output: Any, target: Any) -> dict[str, Tensor]:
        for measure in measures.values():
            if isinstance(measure, nn.Module):
                measure.to(self.device)
        return {name: torch.as_tensor(measure(output, target)) for name, measure in measures.items()}


def _own_copies(measures: Mapping[str, Measure]) -> dict[str, Measure]:
    """A loss that is a module, with pretrained features say, is neither trained nor stored with the model."""
    return {
        name: deepcopy(each).eval().requires_grad_(False) if isinstance(each, nn.Module) else each
        for name, each in measures.items()
    }


def _check_loss(term: str, measure: Measure, loss: Tensor, output: Any, target: Any) -> None:
    if not loss.isfinite().all():
        raise InvalidInput(
            f"the loss {term} is not finite on the held-out examples; look for NaN in the data, "
            "and for a log of zero or a division by it in the loss"
        )
    # [n, 1] less [n] is [n, n], whose row means have the right shape and teach only the average. Such a loss
    # gives itself away: it depends on the targets, but not on which belongs to which output.
    shapes = {getattr(each, "shape", None) for each in (output, target)}
    if shapes != {(len(loss),), (len(loss), 1)} or len(loss.unique()) < 5:
        return
    ignores_order = torch.allclose(measure(output, target.roll(1)), loss, rtol=1e-5)
    if ignores_order and not torch.allclose(measure(output, target[:1].expand_as(target)), loss, rtol=1e-2):
        raise InvalidInput(
            f"the loss {term} compares each output with every target, as their shapes are "
            f"{list(output.shape)} and {list(target.shape)}; use .squeeze(1) on the one with two axes"
        )
