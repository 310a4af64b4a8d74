"""The config of the task `codec`."""

from collections.abc import Mapping
from typing import Literal

from pydantic import Field

from yoto_spec.datasets import Column, Profile
from yoto_spec.errors import InvalidInput
from yoto_spec.job.tasks.config import TaskConfig, picture_column
from yoto_spec.job.weights import Range, Term, WeightSpace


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

    def check(self, space: WeightSpace, datasets: Mapping[str, Profile]) -> None:
        if len(space.ranges) > 1:
            raise InvalidInput(
                "weights: only the ratio of rate and distortion matters; fix one of them to a number"
            )
        for term, weight in space.at([0] * len(space.ranges)).items():
            if not weight:
                raise InvalidInput(
                    f"weights.{term} reaches 0, where a codec has no trade-off to make; raise it"
                )
