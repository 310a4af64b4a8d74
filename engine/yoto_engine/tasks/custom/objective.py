"""A user's losses and metrics, as named functions of a module's output and the target."""

from collections.abc import Callable, Mapping
from typing import Any, Self

import torch
from torch import Tensor, nn

from yoto_engine.nn.copying import copy_module
from yoto_engine.nn.nests import tensors_in
from yoto_engine.task.metrics import Statistic, mean, share
from yoto_spec.errors import InvalidInput

#: From the module's output and the target to one value per example, or one for the batch.
Measure = Callable[[Any, Any], Tensor]


class Objective(nn.Module):
    """Holds the losses and metrics, and as its own parameters those of the losses that train.

    A loss that is a module trains if it is in training mode and has a parameter that requires a gradient.
    Any other module, such as a perceptual loss on pretrained features, is used as a frozen copy.
    """

    def __init__(self, losses: Mapping[str, Measure], metrics: Mapping[str, Measure] | None = None):
        super().__init__()
        if not isinstance(losses, Mapping) or not losses:
            raise InvalidInput("losses: give each a name, as in {'error': lambda output, target: ...}")
        metrics = metrics or {}
        check_metric_names(losses, metrics)
        self._losses = {name: each if _trains(each) else _frozen(each) for name, each in losses.items()}
        self._metrics = {name: _frozen(each) for name, each in metrics.items()}
        self.trained = nn.ModuleList(each for each in self._losses.values() if _trains(each))  # type: ignore[misc]
        self._kept_in_eval = [each for each in self.trained.modules() if not each.training]

    @property
    def terms(self) -> list[str]:
        return list(self._losses)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for module in self._kept_in_eval:
            module.training = False
        return self

    def losses(self, output: Any, target: Any) -> dict[str, Tensor]:
        return _measure(self._losses, output, target)

    def metrics(self, output: Any, target: Any) -> dict[str, Tensor]:
        return _measure(self._metrics, output, target)

    def check_broadcasting(self, output: Any, target: Any) -> None:
        """Refuse a loss that compares each output with every target.

        [n, 1] less [n] is [n, n], whose means have the right shape and teach only the average. Such a loss
        gives itself away: it depends on the targets, but not on which belongs to which output.
        """
        if not isinstance(output, Tensor) or not isinstance(target, Tensor) or not target.ndim:
            return
        rows = len(target)
        if {output.shape, target.shape} != {(rows,), (rows, 1)} or len(output.unique()) < 5:
            return
        rolled = self.losses(output, target.roll(1))
        constant = self.losses(output, target[:1].expand_as(target))
        for term, loss in self.losses(output, target).items():
            if loss.shape != (rows,) or len(loss.unique()) < 5:
                continue
            ignores_order = torch.allclose(rolled[term], loss, rtol=1e-5)
            if ignores_order and not torch.allclose(constant[term], loss, rtol=1e-2):
                raise InvalidInput(
                    f"the loss {term} compares each output with every target, as their shapes are "
                    f"{list(output.shape)} and {list(target.shape)}; use .squeeze(1) on the one with two axes"
                )


def check_metric_names(losses: Mapping[str, object], metrics: Mapping[str, object]) -> None:
    if shared := sorted(losses.keys() & metrics.keys()):
        raise InvalidInput(f"metrics.{shared[0]}: a loss has that name, and is measured anyway; rename it")


def metric_statistic(values: Tensor) -> Statistic:
    """Measure one value per example by its mean, and booleans as a share."""
    if values.dtype == torch.bool:
        return share(values, torch.ones(len(values), device=values.device))
    return mean(values.float())


def _trains(measure: Measure) -> bool:
    if not isinstance(measure, nn.Module):
        return False
    return measure.training and any(each.requires_grad for each in measure.parameters())


def _frozen(measure: Measure) -> Measure:
    return copy_module(measure).eval().requires_grad_(False) if isinstance(measure, nn.Module) else measure


def _measure(measures: Mapping[str, Measure], output: Any, target: Any) -> dict[str, Tensor]:
    device = next(tensors_in((output, target))).device
    for measure in measures.values():
        if isinstance(measure, nn.Module):
            measure.to(device)  # a frozen copy is no submodule, and does not move with the rest
    return {
        name: torch.as_tensor(measure(output, target), device=device) for name, measure in measures.items()
    }
