"""The user's step: a function from the network and a batch to named losses."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from yoto_engine.jobs.fit.broadcasting import BroadcastCheck
from yoto_engine.nn.conditioning import Conditioned
from yoto_engine.nn.nests import map_tensors, tensors_in
from yoto_engine.tasks.custom.objective import Measure, Objective, check_metric_names
from yoto_spec.errors import InvalidInput

#: From the network and a batch to each term's loss: one value per example, or one for the batch.
StepFunction = Callable[[Any, Any], Mapping[str, Tensor]]


class Step:
    """A step function, and metrics that take the same arguments."""

    def __init__(self, function: StepFunction, metrics: Mapping[str, Measure]):
        self._function, self._metrics = function, metrics
        #: A module that the user gave for the losses, all of whose parameters are meant to train.
        self.module = function if isinstance(function, nn.Module) else None
        #: What must be a term. Anything else that has no gradient is a metric.
        self.terms: list[str] = []

    def losses(self, network: Conditioned, batch: Any) -> dict[str, Tensor]:
        values = self._function(network, _own_copy(batch))
        if not isinstance(values, Mapping) or not values:
            raise InvalidInput(
                f"the step returned a {type(values).__name__}; return a dict with a loss for each term, "
                "as in {'task': ..., 'kl': ...}"
            )
        return {name: torch.as_tensor(value) for name, value in values.items()}

    def losses_and_metrics(self, network: Conditioned, batch: Any) -> tuple[dict[str, Tensor], ...]:
        losses = self.losses(network, batch)
        check_metric_names(losses, self._metrics)
        metrics = {name: metric(network, _own_copy(batch)) for name, metric in self._metrics.items()}
        return losses, {name: torch.as_tensor(value) for name, value in metrics.items()}

    def check(self, network: Conditioned, batch: Any) -> None:
        """Refuse a step that compares each output with every target."""
        with BroadcastCheck(batch):
            self.losses_and_metrics(network, batch)


class LossesStep(Step):
    """The step for a dict of losses: a batch is an input and a target, and each loss compares them."""

    def __init__(self, losses: Mapping[str, Measure], metrics: Mapping[str, Measure]):
        self._objective = Objective(losses, metrics)
        self.module = self._objective
        self.terms = self._objective.terms

    def losses(self, network: Conditioned, batch: Any) -> dict[str, Tensor]:
        return self._objective.losses(*_output_and_target(network, batch))

    def losses_and_metrics(self, network: Conditioned, batch: Any) -> tuple[dict[str, Tensor], ...]:
        output, target = _output_and_target(network, batch)
        return self._objective.losses(output, target), self._objective.metrics(output, target)

    def check(self, network: Conditioned, batch: Any) -> None:
        self._objective.check_broadcasting(*_output_and_target(network, batch))
        super().check(network, batch)


def as_step(losses: StepFunction | Mapping[str, Measure], metrics: Mapping[str, Measure] | None) -> Step:
    if metrics is not None and not isinstance(metrics, Mapping):
        raise InvalidInput("metrics: give each a name, as in {'accuracy': function}")
    if isinstance(losses, Mapping) or not callable(losses):
        return LossesStep(losses, metrics or {})
    return Step(losses, metrics or {})


def call_with(network: Conditioned, inputs: Any) -> Any:
    """Call the network on `inputs`. A dict or a tuple is unpacked if that is what `forward` asks for."""
    if isinstance(inputs, Tensor):
        return network(inputs)
    signature = inspect.signature(network.module.forward)
    if isinstance(inputs, Mapping):
        if all(isinstance(key, str) for key in inputs) and _accepts(signature, **inputs):
            return network(**inputs)
    elif isinstance(inputs, list | tuple) and not _accepts(signature, inputs):
        return network(*inputs)
    return network(inputs)


def _accepts(signature: inspect.Signature, /, *args: Any, **kwargs: Any) -> bool:
    try:
        signature.bind(*args, **kwargs)
    except TypeError:
        return False
    return True


def in_precision_of(network: Conditioned, nest: Any) -> Any:
    """Copy a nest, with its floats in the module's precision: NumPy's are usually float64."""
    floats = next(network.module.parameters(), torch.empty(0)).dtype
    return map_tensors(
        lambda each: each.to(floats if each.is_floating_point() else each.dtype, copy=True), nest
    )


def _output_and_target(network: Conditioned, batch: Any) -> tuple[Any, Any]:
    """An input alone is its own target."""
    parts = batch if isinstance(batch, list | tuple) else [batch]
    if not 1 <= len(parts) <= 2 or next(tensors_in(parts[0]), None) is None:
        raise InvalidInput(
            "train: each item must be (input, target) or an input alone, made of tensors, arrays and "
            "numbers; put several inputs or targets in a tuple or a dict, or give a step function"
        )
    return call_with(network, in_precision_of(network, parts[0])), in_precision_of(network, parts[-1])


def _own_copy(batch: Any) -> Any:
    """A step may change its batch, and the same batch is measured at many λ."""
    return map_tensors(torch.clone, batch)
