"""A user's module and losses as a task that can be installed, trained by a job and served."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, TypeVar

import torch
from pydantic import JsonValue
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from yoto_engine.dataset.rows import Rows
from yoto_engine.formats.ports import Array
from yoto_engine.nn.conditioning import Ranges, parse_training
from yoto_engine.nn.weights import Weights
from yoto_engine.task.protocol import Batch, Defaults, Task
from yoto_engine.tasks.custom.columns import Columns, ModuleConfig
from yoto_engine.tasks.custom.crops import random_crop, windows
from yoto_engine.tasks.custom.network import Measure, Network, Objective
from yoto_spec.datasets import Profile
from yoto_spec.errors import InvalidInput, quote
from yoto_spec.job.weights import Term, WeightSpace
from yoto_spec.model.manifest import Operation, Port
from yoto_spec.schema import Record, parse

Own = TypeVar("Own", bound=ModuleConfig)
Shape = tuple[int, ...]

_CROP = 64
# Crops are drawn from a window this many times their side, which bounds what a large photo costs to hold.
_WINDOW = 4
_VALUES_PER_CHUNK = 2**18


def as_task(
    build: Callable[[Own, Shape, Shape], nn.Module],
    losses: Mapping[str, Measure],
    weights: Ranges | None = None,
    *,
    metrics: Mapping[str, Measure] | None = None,
    config: type[Own] = ModuleConfig,  # type: ignore[assignment]
    defaults: Defaults | None = None,
    any_size: bool = False,
    replayable: bool = False,
    bfloat16: bool = False,
) -> type[Task[Any, Any]]:
    """A task for the entry point group `yoto.tasks`. `weights` and `defaults` hold where a job is silent.

    `build(config, input_shape, output_shape)` makes the module, given the shapes of one example.
    With `any_size`, it turns a picture of any size into one of that size.
    """
    declared = _Declaration(build, Objective(losses, metrics or {}), defaults, any_size)
    terms = WeightSpace.of(dict.fromkeys(losses, Term()), parse_training(weights).weights).terms

    class Config(config):  # type: ignore[valid-type,misc]
        def terms(self, data: Profile) -> dict[str, Term]:
            inputs, targets = self.sides(data)
            if any_size and {inputs[0].type, targets[0].type} != {"image"}:
                raise InvalidInput(f"task: {self.kind} turns pictures into pictures; name two image columns")
            return terms

    settings = {"declared": declared, "config_type": Config, "replayable": replayable, "autocast": bfloat16}
    return type("Declared", (_OnColumns,), settings)


@dataclass(frozen=True)
class _Declaration:
    build: Callable[[Any, Shape, Shape], nn.Module]
    objective: Objective
    defaults: Defaults | None
    any_size: bool


class ModuleBlueprint(Record):
    config: dict[str, JsonValue]
    input: Columns
    target: Columns


class _OnColumns(Network[ModuleConfig, ModuleBlueprint]):
    declared: ClassVar[_Declaration]
    blueprint_type = ModuleBlueprint

    @classmethod
    def draft(cls, config: ModuleConfig, training: Rows) -> ModuleBlueprint:
        inputs, targets = config.sides(training.table.profile)
        source = Columns.draft(inputs, training, config.image_size)
        target = Columns.draft(targets, training, config.image_size, config.has_classes(targets[0]))
        if cls.declared.any_size:
            assert inputs[0].image_shape
            window = [min(side, _WINDOW * (config.image_size or _CROP)) for side in inputs[0].image_shape[:2]]
            source, target = (Columns(ports=[_sized(each.ports[0], *window)]) for each in (source, target))
        return ModuleBlueprint(config=config.model_dump(mode="json"), input=source, target=target)

    def __init__(self, blueprint: ModuleBlueprint, space: WeightSpace):
        config = parse(self.config_type, blueprint.config, "task")
        module = self.declared.build(config, blueprint.input.shape, blueprint.target.shape)
        super().__init__(blueprint, space, module, self.declared.objective)
        self.network.saves_ranges = False  # the job or the manifest has them
        self.crop = config.image_size or _CROP
        ports = [blueprint.input.ports, blueprint.target.outputs]
        inputs, outputs = ([_sized(each[0], 0, 0)] for each in ports) if self.declared.any_size else ports
        self.operations = {"predict": Operation(inputs=inputs, outputs=outputs)}
        self._check_output()

    @torch.no_grad()
    def _check_output(self) -> None:
        """This first call also shows the network where its layers keep the examples."""
        found = tree_leaves(self.network.eval()(torch.zeros(2, *self.blueprint.input.shape)))[0].shape
        if found != (2, *(wanted := self.blueprint.target.shape)):
            raise InvalidInput(
                f"task.target: it needs an output of shape {list(wanted)} for each example, and the module "
                f"gives {list(found[1:])}; build the module for the shapes that it is given"
            )

    def defaults(self, rows: int) -> Defaults:
        usual = self.declared.defaults or super().defaults(rows)
        fitting = max(_VALUES_PER_CHUNK // math.prod(self.blueprint.input.shape), 1)
        return replace(usual, chunk=min(usual.chunk, fitting))

    def examples(self, rows: Rows) -> Batch:
        inputs, target = map(torch.from_numpy, self._read(rows, self.blueprint.input, self.blueprint.target))
        ports = self.blueprint.target.ports
        if self.blueprint.config["target"] and ports[0].type != "image":
            unusable = target.isnan() | (target < 0) if ports[0].type == "category" else target.isnan()
            for row, column in unusable.nonzero()[:1].tolist():
                raise InvalidInput(
                    f"dataset: in data row {rows.index[row] + 1}, {quote(ports[column].name)} "
                    "is blank, or a class that training never saw; correct or remove the row"
                )
        return {"input": inputs, "target": target}

    def sample_inputs(self, rows: Rows) -> dict[str, Array]:
        return {self.blueprint.input.key: self._read(rows, self.blueprint.input)[0]}

    def _read(self, rows: Rows, *sides: Columns) -> list[Array]:
        if not self.declared.any_size:
            return [side.read(rows) for side in sides]
        return windows(rows, [side.ports[0] for side in sides], *self.blueprint.input.shape[1:])

    def pair(self, batch: Batch) -> tuple[Tensor, Tensor]:
        pair = [batch["input"], batch["target"]]
        inputs, target = random_crop(pair, self.crop) if self.declared.any_size and self.training else pair
        return self.blueprint.input.to_tensor(inputs), self.blueprint.target.to_tensor(target)

    def run(self, operation: str, inputs: Batch, weights: Weights) -> Batch:
        source = self.blueprint.input
        output = self.network(source.to_tensor(inputs[source.key]), weights=weights)
        # What a module returns after its first tensor, such as a latent code, is for the losses alone.
        return self.blueprint.target.answer(tree_leaves(output)[0])


def _sized(port: Port, height: int, width: int) -> Port:
    return port.model_copy(update={"shape": (height, width, port.shape[2])})
