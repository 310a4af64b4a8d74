"""The config of the task `codec`."""

from typing import Literal

from pydantic import Field

from yoto_spec.datasets import Column, Profile
from yoto_spec.tasks.config import TaskConfig, picture_column
from yoto_spec.weights import Range, Term


class CodecConfig(TaskConfig):
    """A learned image codec. `rate` is bits per pixel; `distortion` is the squared error of 8-bit values."""

    kind: Literal["codec"]
    #: The channels of the hidden layers. Above 384 the entropy model's sums would no longer be exact.
    width: int = Field(default=64, ge=2, le=384)
    #: The residual blocks of the encoder, and of the decoder.
    depth: int = Field(default=1, ge=1, le=12)
    #: How many numbers stand for each block of 16×16 pixels. It caps the quality.
    latent: int = Field(default=320, ge=1, le=768)
    #: The side of the crops that it trains on.
    crop: int = Field(default=96, ge=32, le=1024, multiple_of=32)

    def terms(self, data: Profile) -> dict[str, Term]:
        self.columns(data)
        return {
            "rate": Term(opens_from="low"),
            "distortion": Term(weight=Range(low=0.0018, high=0.18), opens_from="high"),
        }

    def columns(self, data: Profile) -> list[Column]:
        return [picture_column(data, self.kind)]
