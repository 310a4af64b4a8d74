"""The config of the task `vae`."""

from typing import Literal

from pydantic import Field

from yoto_spec.datasets import Column, Profile
from yoto_spec.job.tasks.config import Side, TaskConfig, Width, picture_column
from yoto_spec.job.weights import Range, Term


class VaeConfig(TaskConfig):
    """A convolutional variational autoencoder."""

    kind: Literal["vae"]
    latent: Width = 32
    #: The channels of the first convolution; each later one doubles them.
    width: int = Field(default=16, ge=1, le=512)
    #: The side that pictures are resized to; by default their own size, up to 64.
    image_size: Side | None = None

    def terms(self, data: Profile) -> dict[str, Term]:
        self.columns(data)
        return {"reconstruction": Term(), "kl": Term(weight=Range(low=0.125, high=128), opens_from="low")}

    def columns(self, data: Profile) -> list[Column]:
        return [picture_column(data, self.kind)]

    def fewest_parameters(self, data: Profile) -> int:
        return 48 * self.width * self.latent
