"""The task `style`: a network that repaints photos, trained under perceptual losses."""

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from yoto_engine.dataset.editions import edition_of
from yoto_engine.dataset.rows import Rows
from yoto_engine.dataset.table import Table
from yoto_engine.formats.ports import Array
from yoto_engine.nn.convolutions import to_unit
from yoto_engine.nn.film import Conditioner
from yoto_engine.nn.weights import Weights
from yoto_engine.task.metrics import Scores, mean
from yoto_engine.task.protocol import Batch, Task
from yoto_engine.task.trainable import Defaults
from yoto_engine.tasks.style.perceptual_loss import PerceptualLoss, Reference
from yoto_engine.tasks.style.transform_net import TransformNet
from yoto_spec.job.tasks.config import picture_column
from yoto_spec.job.tasks.style import FeatureNetwork, StyleConfig
from yoto_spec.job.weights import WeightSpace
from yoto_spec.model.manifest import Operation, Port
from yoto_spec.schema import Record

# A painting more than this many times as long as it is wide is cropped.
_LONGEST_ASPECT = 4


class _Budget(NamedTuple):
    image_size: int
    style_size: int
    steps: int
    batch_size: int


_ON_GPU = _Budget(image_size=256, style_size=384, steps=8000, batch_size=8)
_ON_CPU = _Budget(image_size=64, style_size=128, steps=800, batch_size=2)


class StyleBlueprint(Record):
    column: str
    styles: list[str]
    features: FeatureNetwork
    width: int
    #: The side of the photos in training. It is settled when the task is on its device.
    image_size: int | None
    #: Whether a CPU gets a shorter run than a GPU, as it does in jobs after the first edition.
    suits_device: bool = False


class Style(Task[StyleConfig, StyleBlueprint]):
    config_type = StyleConfig
    blueprint_type = StyleBlueprint
    replayable = True
    autocast = True
    most_held_out = (16, 64)

    @classmethod
    def draft(cls, config: StyleConfig, training: Rows) -> StyleBlueprint:
        (column,) = config.columns(training.table.profile)
        return StyleBlueprint(
            column=column.name,
            styles=list(config.styles),
            features=config.features,
            width=config.width,
            image_size=config.image_size,
            suits_device=edition_of(training) > 1,
        )

    def __init__(self, blueprint: StyleBlueprint, space: WeightSpace):
        super().__init__(blueprint, space)
        self.conditioner = Conditioner(space.ranges, damping=0.5)
        # Stored models have their tensors under the names `painter` and `critic`.
        self.painter = TransformNet(blueprint.width, self.conditioner)
        self.critic = PerceptualLoss(blueprint.features, blueprint.styles)
        image = [Port(name="image", type="image", shape=(0, 0, 3))]
        self.operations = {"stylize": Operation(inputs=image, outputs=image)}

    def attach(self, config: StyleConfig, datasets: Mapping[str, Table]) -> None:
        self.blueprint = self.blueprint.model_copy(update={"image_size": self._image_size})
        for style in config.styles:
            painting = _painting(datasets[f"styles.{style}"], config.style_size or self._budget.style_size)
            self.critic.set_style(style, painting.to(self.device))

    def defaults(self, rows: int) -> Defaults:
        budget = self._budget
        return Defaults(steps=budget.steps, batch_size=budget.batch_size, lr=6e-3, validations=4, chunk=8)

    @property
    def _budget(self) -> _Budget:
        return _ON_CPU if self.blueprint.suits_device and self.device.type == "cpu" else _ON_GPU

    @property
    def _image_size(self) -> int:
        return self.blueprint.image_size or self._budget.image_size

    def examples(self, rows: Rows) -> Tensor:
        return torch.from_numpy(self.sample_inputs(rows)["image"])

    def sample_inputs(self, rows: Rows) -> dict[str, Array]:
        side = self._image_size
        return {"image": rows.read(Port(name=self.blueprint.column, type="image", shape=(side, side, 3)))}

    def losses(self, batch: Tensor, weights: Weights) -> dict[str, Tensor]:
        photos = to_unit(batch)
        return self._losses(photos, self.critic.reference(photos), weights)

    def scorer(self, batch: Tensor) -> Callable[[Weights], Scores]:
        photos = to_unit(batch)
        reference = self.critic.reference(photos)

        def scores(weights: Weights) -> Scores:
            return Scores(
                {term: mean(loss) for term, loss in self._losses(photos, reference, weights).items()}
            )

        return scores

    def _losses(self, photos: Tensor, reference: Reference, weights: Weights) -> dict[str, Tensor]:
        losses: dict[str, Tensor] = self.critic(self._paint(photos, weights), reference)
        return losses

    def run(self, operation: str, inputs: Batch, weights: Weights) -> Batch:
        return {"image": self._paint(to_unit(inputs["image"]), weights).permute(0, 2, 3, 1)}

    def _paint(self, photos: Tensor, weights: Weights) -> Tensor:
        """Repaint photos, and blend the result with them by the share of the weights that is not `content`'s.

        That blend is the optimum under two squared losses. With it built in, low style weights leave a photo
        nearly as it is from the first step.
        """
        total = torch.stack([weights[term] for term in self.space.terms]).sum(0)
        strength = 1 - weights["content"] / total.clamp_min(1e-12)
        painted: Tensor = self.painter(photos, self.conditioner(weights), strength)
        return painted


def _painting(table: Table, style_size: int) -> Tensor:
    """Read a style's picture in its own proportions, with the area of a square of `style_size`."""
    column = picture_column(table.profile, "style")
    assert column.image_shape is not None
    height, width, _ = column.image_shape
    stretch = math.sqrt(min(max(width / height, 1 / _LONGEST_ASPECT), _LONGEST_ASPECT))
    shape = round(style_size / stretch), round(style_size * stretch), 3
    return to_unit(torch.from_numpy(table.images(column.name, [0], shape)))
