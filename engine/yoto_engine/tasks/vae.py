"""A β-VAE (Higgins et al., 2017) for every β at once: from sharp reconstructions to a smooth latent space."""

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus  # ONNX's form of logsigmoid loses digits

from yoto_engine.dataset.rows import Rows
from yoto_engine.formats.images import Shape
from yoto_engine.formats.ports import Array
from yoto_engine.nn.convolutions import ConvDecoder, ConvEncoder, picture_shape, pyramid, to_unit
from yoto_engine.nn.film import Code, Conditioner, Modulated
from yoto_engine.nn.weights import Weights
from yoto_engine.task.metrics import Scores, mean
from yoto_engine.task.protocol import Batch, Task
from yoto_engine.task.trainable import Defaults
from yoto_spec.job.tasks import VaeConfig
from yoto_spec.job.weights import WeightSpace
from yoto_spec.model.manifest import Operation, Port
from yoto_spec.schema import Record

# The reconstruction term is the negative log-likelihood under Gaussian pixel noise of 0.1: 1 / (2 · 0.1²).
_PRECISION = 50.0
# The thresholds are stored divided by this, so that they move faster than a weight at the same learning rate.
_THRESHOLD_SCALE = 10.0


class VaeBlueprint(Record):
    column: str
    shape: Shape
    width: int
    latent: int


class Vae(Task[VaeConfig, VaeBlueprint]):
    config_type = VaeConfig
    blueprint_type = VaeBlueprint
    replayable = True
    autocast = True

    @classmethod
    def draft(cls, config: VaeConfig, training: Rows) -> VaeBlueprint:
        (column,) = config.columns(training.table.profile)
        shape = picture_shape(column, config.image_size)
        return VaeBlueprint(column=column.name, shape=shape, width=config.width, latent=config.latent)

    def __init__(self, blueprint: VaeBlueprint, space: WeightSpace):
        super().__init__(blueprint, space)
        levels = pyramid(blueprint.shape, blueprint.width)
        self.conditioner = Conditioner(space.ranges, damping=0.3)
        self.encoder = ConvEncoder(levels, self.conditioner)
        self.to_posterior = Modulated(nn.Linear(self.encoder.width, 2 * blueprint.latent), self.conditioner)
        self.from_latent = Modulated(nn.Linear(blueprint.latent, self.encoder.width), self.conditioner)
        self.decoder = ConvDecoder(levels, self.conditioner)
        self.thresholds = nn.Parameter(torch.linspace(-4, 0, blueprint.latent) / _THRESHOLD_SCALE)
        self.slopes = nn.Parameter(torch.ones(blueprint.latent))
        image = [Port(name="image", type="image", shape=blueprint.shape)]
        latent = [Port(name="latent", type="tensor", shape=(blueprint.latent,))]
        self.operations = {
            "reconstruct": Operation(inputs=image, outputs=image),
            "encode": Operation(inputs=image, outputs=latent),
            "decode": Operation(inputs=latent, outputs=image),
        }

    def defaults(self, rows: int) -> Defaults:
        return Defaults(
            steps=min(max(rows // 8, 500), 4000),
            batch_size=64,
            lr=0.1 / max(self.blueprint.width, 8),
            opening=(0, 0.2),
            balancing=0.5,
        )

    def examples(self, rows: Rows) -> Batch:
        return {name: torch.from_numpy(array) for name, array in self.sample_inputs(rows).items()}

    def sample_inputs(self, rows: Rows) -> dict[str, Array]:
        return {
            "image": rows.read(Port(name=self.blueprint.column, type="image", shape=self.blueprint.shape))
        }

    def losses(self, batch: Batch, weights: Weights) -> dict[str, Tensor]:
        pictures, code = to_unit(batch["image"]), self.conditioner(weights)
        return self._losses(pictures, *self._encode(pictures, weights, code), weights, code)

    def scores(self, batch: Batch, weights: Weights) -> Scores:
        pictures, code = to_unit(batch["image"]), self.conditioner(weights)
        centre, log_variance = self._encode(pictures, weights, code)
        losses = self._losses(pictures, centre, log_variance, weights, code)
        # The metrics are those of `reconstruct`, which decodes the posterior's mean and adds no noise.
        error = (self._decode(centre, weights, code) - pictures).square().mean((1, 2, 3))
        metrics = {"rmse": mean(error, then=torch.sqrt), "psnr": mean(-10 * error.clamp_min(1e-10).log10())}
        return Scores({name: mean(loss) for name, loss in losses.items()}, metrics)

    def run(self, operation: str, inputs: Batch, weights: Weights) -> Batch:
        code = self.conditioner(weights)
        if operation == "decode":
            latent = inputs["latent"]
        else:
            latent, _ = self._encode(to_unit(inputs["image"]), weights, code)
        if operation == "encode":
            return {"latent": latent}
        return {"image": self._decode(latent, weights, code).permute(0, 2, 3, 1)}

    def _losses(
        self, pictures: Tensor, centre: Tensor, log_variance: Tensor, weights: Weights, code: Code
    ) -> dict[str, Tensor]:
        latent = centre + torch.randn_like(centre) * (log_variance / 2).exp()
        error = self._decode(latent, weights, code) - pictures
        return {
            "reconstruction": _PRECISION * error.square().sum((1, 2, 3)),
            "kl": (centre.square() + log_variance.exp() - 1 - log_variance).sum(1) / 2,
        }

    def _encode(self, pictures: Tensor, weights: Weights, code: Code) -> tuple[Tensor, Tensor]:
        """The posterior's mean and log-variance.

        The mean shrinks as the variance grows, so that a sample's total variance stays near the prior's.
        """
        signal, noise = self.to_posterior(self.encoder(pictures, code), code).float().chunk(2, dim=1)
        noise = noise + self._noise_level(weights)
        return signal * (-softplus(noise) / 2).exp(), -softplus(-noise)

    def _noise_level(self, weights: Weights) -> Tensor:
        """The logit of each latent's typical variance.

        In a linear VAE a latent's variance grows in proportion to β until it reaches the prior's, each latent
        at a β of its own. The network starts from that, and learns only the difference.
        """
        beta = weights["kl"].clamp_min(1e-6) / weights["reconstruction"].clamp_min(1e-6)
        return (beta / 4).log()[:, None] * self.slopes + _THRESHOLD_SCALE * self.thresholds

    def _decode(self, latent: Tensor, weights: Weights, code: Code) -> Tensor:
        # A latent that has shut off at this β is pure noise, which FiLM on later layers could not remove.
        latent = latent * (-self._noise_level(weights)).sigmoid()
        logits: Tensor = self.decoder(self.from_latent(latent, code), code)
        return logits.float().sigmoid()
