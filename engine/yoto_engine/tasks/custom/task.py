"""The task that trains and serves a user's module on the columns of a dataset."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import torch
from pydantic import JsonValue
from torch import Tensor, nn

from yoto_engine.dataset.editions import edition_of
from yoto_engine.dataset.rows import Rows
from yoto_engine.export.text import Text
from yoto_engine.formats.ports import Array
from yoto_engine.nn.conditioning import Conditioned
from yoto_engine.nn.copying import copy_module
from yoto_engine.nn.nests import tensors_in
from yoto_engine.nn.placement import Patterns
from yoto_engine.nn.weights import Weights
from yoto_engine.optim.pretrained import default_rates
from yoto_engine.task.metrics import Scores, mean
from yoto_engine.task.protocol import Batch, Task
from yoto_engine.task.trainable import WHOLE_BATCH, Defaults
from yoto_engine.tasks.custom.columns import ModuleConfig
from yoto_engine.tasks.custom.objective import Measure, Objective, metric_statistic
from yoto_engine.tasks.custom.pictures import random_crop, windows
from yoto_engine.tasks.custom.sides import Columns, draft_input, draft_target, side_of
from yoto_spec.errors import InvalidInput, quote, suggest
from yoto_spec.job.weights import WeightSpace
from yoto_spec.model.manifest import Operation, Port
from yoto_spec.schema import Record, parse

Shape = tuple[int, ...]

_CROP = 64
# Crops are drawn from a window this many times their side, which bounds what a large photo costs to hold.
_WINDOW = 4
_VALUES_PER_CHUNK = 2**18
# Two lengths of made-up inputs. An output's axis that differs between them takes any size.
_SAMPLE_LENGTHS = (16, 32)


@dataclass(frozen=True)
class Declaration:
    """The arguments of `as_task` that the task needs when it runs."""

    build: Callable[[Any, Shape, Shape], nn.Module]
    losses: Mapping[str, Measure]
    metrics: Mapping[str, Measure]
    defaults: Defaults | None
    text: Callable[[Any], Text] | None
    outputs: Sequence[str]
    include: Patterns
    exclude: Patterns
    any_size: bool
    batch_losses: bool


class ModuleBlueprint(Record):
    config: dict[str, JsonValue]
    input: Columns
    target: Columns
    #: The job's edition. In the first, loss modules never train, and every module has the same default rate.
    edition: int = 1


class Pairs(NamedTuple):
    input: Tensor
    target: Tensor


class ModuleTask(Task[ModuleConfig, ModuleBlueprint]):
    declared: ClassVar[Declaration]
    blueprint_type = ModuleBlueprint

    @classmethod
    def draft(cls, config: ModuleConfig, training: Rows) -> ModuleBlueprint:
        inputs, targets = config.sides(training.table.profile)
        text = cls.declared.text(config) if cls.declared.text else None
        sides = [draft_input(config, inputs, training, text), draft_target(config, targets, training)]
        if cls.declared.any_size:
            assert inputs[0].image_shape
            window = [min(side, _WINDOW * (config.image_size or _CROP)) for side in inputs[0].image_shape[:2]]
            sides = [each.model_copy(update={"ports": [_sized(each.ports[0], *window)]}) for each in sides]
        return ModuleBlueprint(
            config=config.model_dump(mode="json"),
            input=sides[0],
            target=sides[1],
            edition=edition_of(training),
        )

    def __init__(self, blueprint: ModuleBlueprint, space: WeightSpace):
        super().__init__(blueprint, space)
        declared, config = self.declared, parse(self.config_type, blueprint.config, "task")
        self._input = side_of(blueprint.input, declared.text(config) if declared.text else None)
        self._target = side_of(blueprint.target)
        self._crop = config.image_size or _CROP
        module = declared.build(config, self._input.shape, self._target.shape)
        self.network = Conditioned(module, space, 0, declared.include, declared.exclude)
        self.network.saves_ranges = False  # the job or the manifest has them
        if not any(parameter.requires_grad for parameter in self.parameters()):
            raise InvalidInput("the module has no parameter to train; give it one that requires a gradient")
        self.objective = Objective(self._own_losses(), declared.metrics)
        if declared.batch_losses:
            self.rows_per_draw = WHOLE_BATCH
        self._has_stepped = False
        #: The module differentiates something in its forward pass, as a physics-informed network does.
        self._needs_gradients = False
        self.operations = {"predict": self._operation()}

    def _own_losses(self) -> dict[str, Measure]:
        """Copy the losses that are modules, since those with parameters train in place."""
        losses = dict(self.declared.losses)
        for name, loss in losses.items():
            if isinstance(loss, nn.Module):
                losses[name] = copy_module(loss) if self.blueprint.edition > 1 else copy_module(loss).eval()
        return losses

    # Ports

    def _operation(self) -> Operation:
        inputs, outputs = self._input.ports, self._target.outputs
        output = self._plain_output(self._input.sample(_SAMPLE_LENGTHS[0]))
        found = next(tensors_in(output)).shape
        if found != (2, *self._target.shape):
            raise InvalidInput(
                f"task.target: it needs an output of shape {list(self._target.shape)} for each example, "
                f"and the module gives {list(found[1:])}; build the module for the shapes that it is given"
            )
        if self.declared.any_size:
            inputs, outputs = ([_sized(port, 0, 0) for port in ports] for ports in (inputs, outputs))
        if self.declared.outputs:
            any_input = side_of(Columns(ports=inputs)) if self.declared.any_size else self._input
            shorter, longer = (self._plain_output(any_input.sample(length)) for length in _SAMPLE_LENGTHS)
            outputs = [
                *outputs,
                *(_further_port(name, shorter, longer, outputs) for name in self.declared.outputs),
            ]
        return Operation(inputs=inputs, outputs=outputs, padded=self._input.is_padded)

    def _plain_output(self, stored: Tensor) -> Any:
        self.network.eval()
        with self.network.unconditioned():
            try:
                with torch.no_grad():
                    return self._call(self._input.to_module(stored), None)
            except RuntimeError:
                self._needs_gradients = True
                return self._call(self._input.to_module(stored), None)

    def files(self) -> Mapping[str, bytes]:
        return self._input.files

    def notes(self) -> list[str]:
        target = self.blueprint.target
        if not target.nearest or target.colours:
            return []
        return [
            f"The pictures in {quote(target.ports[0].name)} have few values, as masks do. The output is "
            "served as a picture, cut to the range 0 to 1; if it is logits of classes, set `classes: true`."
        ]

    # Training

    def defaults(self, rows: int) -> Defaults:
        usual = self.declared.defaults
        if usual is None:
            usual = Defaults(steps=min(max(rows // 4, 1000), 5000), batch_size=64)
            if self.blueprint.edition > 1:
                usual = replace(usual, lr=self._rates[0], lr_scales=self._rates[1])
        if self.declared.batch_losses or self._input.is_padded:
            # Such a loss depends on the size of its batch, and a sequence's memory on its length.
            return replace(usual, chunk=usual.batch_size)
        return replace(
            usual, chunk=min(usual.chunk, max(_VALUES_PER_CHUNK // math.prod(self._input.shape), 1))
        )

    @cached_property
    def _rates(self) -> tuple[float, dict[str, float]]:
        return default_rates(self)

    def examples(self, rows: Rows) -> Pairs:
        if self.declared.any_size:
            inputs, target = windows(rows, [self._input.port, self._target.port], *self._input.shape[1:])
        else:
            inputs, target = self._input.read(rows), self._target.read(rows)
        if self.blueprint.config["target"]:
            target = self._target.as_target(target, rows)
        return Pairs(torch.from_numpy(inputs), torch.from_numpy(target))

    def sample_inputs(self, rows: Rows) -> dict[str, Array]:
        return {self._input.key: self.examples(rows).input.numpy()}

    def pair(self, batch: Pairs) -> tuple[Any, Any]:
        """Return the module's input, which it is free to overwrite, and the target."""
        inputs, target = batch
        if self.declared.any_size and self.training:
            inputs, target = random_crop([inputs, target], self._crop)
        if not self.replayable:  # finding the longest row reads from the device
            inputs = self._input.without_padding(inputs)
        return self._input.to_module(inputs), self._target.to_module(target)

    def losses(self, batch: Pairs, weights: Weights) -> dict[str, Tensor]:
        inputs, target = self.pair(batch)
        losses = self._losses(self._call(inputs, weights), target)
        if not self._has_stepped and self.training and torch.is_grad_enabled():
            self._has_stepped = True
            if cut_off := [term for term, loss in losses.items() if not loss.requires_grad]:
                raise InvalidInput(
                    f"the loss {cut_off[0]} has no gradient, so its weight would do nothing; "
                    "compute it from the output with torch, or make it a metric"
                )
        return losses

    def scores(self, batch: Pairs, weights: Weights) -> Scores:
        inputs, target = self.pair(batch)
        output = self._call(inputs, weights)
        losses, metrics = self._losses(output, target), self.objective.metrics(output, target)
        for name, values in metrics.items():
            if values.shape != (len(target),):
                raise InvalidInput(
                    f"the metric {name} has shape {list(values.shape)} for {len(target)} examples; "
                    "give one value each"
                )
        if not self._has_stepped:
            self.objective.check_broadcasting(output, target)
            for term, loss in losses.items():
                if not loss.isfinite().all():
                    raise InvalidInput(
                        f"the loss {term} is not finite on the held-out examples; look for NaN in the data, "
                        "and for a log of zero or a division by it in the loss"
                    )
        return Scores(
            {term: mean(loss.detach()) for term, loss in losses.items()},
            {name: metric_statistic(values.detach()) for name, values in metrics.items()},
        )

    def _losses(self, output: Any, target: Tensor) -> dict[str, Tensor]:
        with torch.enable_grad() if self._needs_gradients else nullcontext():
            losses = self.objective.losses(output, target)
        for term, loss in losses.items():
            is_one_value = loss.dim() == 0 or (len(loss) > 1 and loss.stride(0) == 0)
            if is_one_value and self.declared.batch_losses:
                losses[term] = loss.expand(len(target))
            elif is_one_value and (loss.dim() == 0 or self.blueprint.edition > 1):
                raise InvalidInput(
                    f"the loss {term} is one value for the whole batch; do not average over the batch "
                    "(reduction='none'), or declare as_task(..., batch_losses=True)"
                )
        return losses

    # Running

    def run(self, operation: str, inputs: Batch, weights: Weights) -> Batch:
        output = self._call(self._input.to_module(inputs[self._input.key]), weights)
        further = {name: _served(output[name]) for name in self.declared.outputs}
        return {**self._target.answer(next(tensors_in(output))), **further}

    def _call(self, inputs: Any, weights: Weights | None) -> Any:
        if weights is not None and self.declared.batch_losses and self.training:
            weights = weights.first()
        with torch.enable_grad() if self._needs_gradients else nullcontext():
            if isinstance(inputs, dict):
                return self.network(**inputs, weights=weights)
            return self.network(*(inputs if isinstance(inputs, tuple) else [inputs]), weights=weights)


def _sized(port: Port, height: int, width: int) -> Port:
    return port.model_copy(update={"shape": (height, width, port.shape[2])})


def _served(tensor: Tensor) -> Tensor:
    if tensor.dtype == torch.bool:
        return tensor
    return tensor.float() if tensor.is_floating_point() else tensor.long()


def _further_port(name: str, shorter: Any, longer: Any, taken: list[Port]) -> Port:
    """Describe one entry of the module's output, from its outputs for two lengths of input."""
    if not isinstance(shorter, Mapping) or name not in shorter:
        fix = suggest(name, shorter) if isinstance(shorter, Mapping) else "let the module return a dict"
        raise InvalidInput(f"outputs: the module's output has no {quote(name)}; {fix}")
    if name in [port.name for port in taken]:
        raise InvalidInput(f"task.target: {quote(name)} is also an output of the task; rename the column")
    tensor = _served(shorter[name])
    if tensor.shape[:1] != (2,):
        raise InvalidInput(f"outputs: {quote(name)} has no first axis of examples; give it a row for each")
    sizes = zip(tensor.shape[1:], longer[name].shape[1:], strict=True)
    shape = tuple(size if size == other else 0 for size, other in sizes)
    dtype: Any = str(tensor.dtype).removeprefix("torch.")
    return Port(name=name, type="tensor", shape=shape, dtype=dtype)
