"""The codec as a task: its networks, and the bits and the error that they give a picture."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pixel_shuffle, pixel_unshuffle

from yoto_engine.dataset.rows import Rows
from yoto_engine.formats.calls import Procedure
from yoto_engine.formats.onnx_sessions import Function
from yoto_engine.formats.ports import Array
from yoto_engine.nn.convolutions import to_unit
from yoto_engine.nn.film import Conditioner
from yoto_engine.nn.weights import Weights
from yoto_engine.task.metrics import Scores, mean
from yoto_engine.task.procedural import ProceduralTask
from yoto_engine.task.protocol import Batch, Defaults
from yoto_engine.tasks.codec.canvases import canvas_size, canvases, random_crops
from yoto_engine.tasks.codec.coder import Coder
from yoto_engine.tasks.codec.entropy import DEAD_ZONE, entropy_coder, logistic_tables
from yoto_engine.tasks.codec.hyperprior import Prior, Summariser, cost, straight_through
from yoto_engine.tasks.codec.integers import KNOTS
from yoto_engine.tasks.codec.operations import OPERATIONS, compress, decompress
from yoto_engine.tasks.codec.tiles import CELL
from yoto_engine.tasks.codec.transforms import BLOCK, Setting, Transforms
from yoto_spec.config.limits import Limits
from yoto_spec.job.tasks import CodecConfig
from yoto_spec.job.weights import WeightSpace
from yoto_spec.model.manifest import Bundle, Operation, Port
from yoto_spec.schema import Record


class CodecBlueprint(Record):
    column: str
    canvas: tuple[int, int]
    crop: int
    width: int
    depth: int
    latent: int


class _Prepared(NamedTuple):
    """What the losses need of some pictures, at any λ."""

    #: Each block's coefficients under the linear part of the transform.
    amounts: Tensor
    #: The pixels from 0 to 1, with each block's as channels.
    blocks: Tensor


class Codec(ProceduralTask[CodecConfig, CodecBlueprint]):
    """A learned image codec. Its stages are the two networks, and its operations add entropy coding."""

    config_type = CodecConfig
    blueprint_type = CodecBlueprint
    operations = OPERATIONS
    replayable = True
    most_held_out = (16, 48)

    @classmethod
    def draft(cls, config: CodecConfig, training: Rows) -> CodecBlueprint:
        entropy_coder()  # without it, the job is refused now and not after training
        (column,) = config.columns(training.table.profile)
        assert column.image_shape is not None
        canvas = canvas_size(column.image_shape[:2], len(training), config.crop)
        return CodecBlueprint(column=column.name, canvas=canvas, **config.model_dump(exclude={"kind"}))

    def __init__(self, blueprint: CodecBlueprint, space: WeightSpace):
        super().__init__(blueprint, space)
        latent, width, summary = blueprint.latent, blueprint.width, blueprint.width // 2
        self.conditioner = Conditioner(space.ranges, damping=0.1)
        self.transforms = Transforms(latent, width, blueprint.depth, self.conditioner)
        self.summariser = Summariser(latent, summary, width, self.conditioner)
        self.prior = Prior(latent, summary, width, self.conditioner)
        self.register_buffer("tables", torch.from_numpy(logistic_tables()))
        latents, summaries, pictures = (
            Port(name=name, type="tensor", shape=(0, 0, channels))
            for name, channels in {"latent": latent, "summary": summary, "picture": 3}.items()
        )
        image = Port(name="image", type="image", shape=(0, 0, 3))
        self.stages = {
            "analyse": Operation(inputs=[image], outputs=[latents, summaries]),
            "synthesise": Operation(inputs=[latents], outputs=[pictures]),
        }

    @classmethod
    def procedures(
        cls, bundle: Bundle, stages: Mapping[str, Function], limits: Limits
    ) -> dict[str, Procedure]:
        coder = Coder(bundle, stages, CodecBlueprint.model_validate(bundle.manifest.blueprint).depth)
        return {
            "compress": partial(compress, coder, limits),
            "decompress": partial(decompress, coder, limits),
        }

    def defaults(self, rows: int) -> Defaults:
        # Adam moves every weight alike, so a layer's output moves in proportion to its width. A run that
        # stays at a high λ needs the lower rate.
        lr = (4e-3 if self.space.ranges else 2e-3) * min(64 / self.blueprint.width, 1)
        return Defaults(
            steps=6000, batch_size=4, lr=lr, validations=4, opening=(0.0, 0.1), front_points=10, chunk=4
        )

    def examples(self, rows: Rows) -> Batch:
        return {"image": torch.from_numpy(canvases(rows, self.blueprint.column, self.blueprint.canvas))}

    def sample_inputs(self, rows: Rows) -> dict[str, Array]:
        return {"image": canvases(rows[:2], self.blueprint.column, (4 * CELL, 5 * CELL))}

    def losses(self, batch: Batch, weights: Weights) -> dict[str, Tensor]:
        """The rate and the distortion: of a random crop in training, and otherwise of the whole canvas."""
        pixels = random_crops(batch["image"], self.blueprint.crop) if self.training else batch["image"]
        return self._losses(self._prepare(pixels), weights)

    def _prepare(self, pixels: Tensor) -> _Prepared:
        pictures = to_unit(pixels)
        return _Prepared(self.transforms.amounts(pictures), pixel_unshuffle(pictures, BLOCK))

    def _losses(self, pictures: _Prepared, weights: Weights) -> dict[str, Tensor]:
        setting = self._setting(weights)
        latent = self.transforms.analyse(pictures.amounts, setting)
        summary = self.summariser(latent, setting)
        symbols = summary.round()
        centre, log_scale, summary_log_scale = self.prior(straight_through(summary, symbols), setting)
        surprise = latent - centre
        sent = (surprise - DEAD_ZONE * surprise.sign()).round()
        bits = cost(summary, symbols, summary_log_scale, self.training)
        bits = bits + cost(surprise, sent, log_scale, self.training)
        copies = self.transforms.synthesise(centre + straight_through(surprise, sent), setting)
        error = (copies if self.training else copies.clamp(0, 1)) - pictures.blocks
        return {
            "rate": bits / (pictures.blocks.shape[2:].numel() * BLOCK**2),
            "distortion": 255**2 * error.square().mean((1, 2, 3)),
        }

    def scorer(self, batch: Batch) -> Callable[[Weights], Scores]:
        pictures = self._prepare(batch["image"])

        def scores(weights: Weights) -> Scores:
            losses = self._losses(pictures, weights)
            psnr = -10 * (losses["distortion"] / 255**2).clamp_min(1e-10).log10()
            metrics = {"bpp": mean(losses["rate"]), "psnr": mean(psnr)}
            return Scores({name: mean(loss) for name, loss in losses.items()}, metrics)

        return scores

    def calibrate(self, validation: Iterable[Batch]) -> None:
        positions = torch.linspace(-1, 1, KNOTS, device=self.device)[:, None]
        self.prior.tabulate(
            self._setting(Weights.at(self.space, positions.expand(-1, len(self.space.ranges))))
        )

    def run(self, operation: str, inputs: Batch, weights: Weights) -> Batch:
        setting = self._setting(weights)
        if operation == "analyse":
            latent = self.transforms.analyse(self.transforms.amounts(to_unit(inputs["image"])), setting)
            outputs = {"latent": latent, "summary": self.summariser(latent, setting)}
        else:
            blocks = self.transforms.synthesise(inputs["latent"].permute(0, 3, 1, 2), setting)
            outputs = {"picture": pixel_shuffle(blocks, BLOCK)}
        return {name: output.permute(0, 2, 3, 1) for name, output in outputs.items()}

    def _setting(self, weights: Weights) -> Setting:
        return self.transforms.setting(weights, self.conditioner(weights))
