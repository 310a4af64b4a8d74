"""The `schedule` of a job: how the learning rate changes over the run."""

from itertools import pairwise
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from yoto_spec.schema import Count, NonNegative, Positive, Share, Spec

#: A stretch of the run, in the schedule's `unit`.
Length = Annotated[float, Field(gt=0, le=1e9)]


class BaseSchedule(Spec):
    kind: str
    #: For this long the rate rises in a straight line to what the schedule gives.
    warmup: float = Field(default=0, ge=0, le=1e9)
    #: What `warmup` and the schedule's other lengths count.
    unit: Literal["steps", "epochs"] = "steps"

    @property
    def lr(self) -> float | None:
        """The starting rate, if the schedule fixes it and so leaves none to choose."""
        return None

    @model_validator(mode="after")
    def _whole_steps(self) -> Self:
        if self.unit == "steps" and 0 < self.warmup < 1:
            raise ValueError("warmup is less than one step; give a number of steps, or set unit: epochs")
        return self


class ConstantConfig(BaseSchedule):
    kind: Literal["constant"] = "constant"


class PiecewiseConfig(BaseSchedule):
    """One rate up to the first boundary, the next from there to the second, and so on."""

    kind: Literal["piecewise"] = "piecewise"
    boundaries: list[Length] = Field(min_length=1, max_length=1000)
    #: The rates themselves, one more than there are boundaries.
    values: list[Positive] | None = None
    #: In place of `values`: multiples of the optimizer's rate, which may then be `auto`.
    factors: list[Positive] | None = None

    @property
    def lr(self) -> float | None:
        return self.values[0] if self.values else None

    @model_validator(mode="after")
    def _usable(self) -> Self:
        if any(earlier >= later for earlier, later in pairwise(self.boundaries)):
            raise ValueError("boundaries must increase; sort them, and give each once")
        if (self.values is None) == (self.factors is None):
            raise ValueError("give exactly one of values (rates) and factors (multiples of optimizer.lr)")
        name, levels = ("values", self.values) if self.factors is None else ("factors", self.factors)
        if len(levels or ()) != (needed := len(self.boundaries) + 1):
            raise ValueError(f"{name} needs one entry more than boundaries has; give {needed}")
        return self


class PerformanceConfig(BaseSchedule):
    """Multiply the rate by `gamma` whenever the validation loss stops falling."""

    kind: Literal["performance"] = "performance"
    gamma: float = Field(default=0.5, gt=0, lt=1)
    #: The time between checks; by default every validation is one.
    every: Length | None = None
    #: How many checks in a row must bring no improvement.
    patience: Count = 2
    min_delta: NonNegative = 0


class ExponentialConfig(BaseSchedule):
    """η₀ · 10^(−t/r)"""

    kind: Literal["exponential"] = "exponential"
    #: The time in which the rate falls tenfold; by default half the run.
    r: Length | None = None


class PowerConfig(BaseSchedule):
    """η₀ · (1 + t/r)^(−c)"""

    kind: Literal["power"] = "power"
    #: With c = 1, the time in which the rate halves; by default a tenth of the run.
    r: Length | None = None
    c: Positive = 1


class CosineConfig(BaseSchedule):
    """Half a cosine wave, from η₀ when the warm-up ends to `floor` · η₀ when the run does."""

    kind: Literal["cosine"] = "cosine"
    floor: Share = 0


ScheduleConfig = Annotated[
    ConstantConfig | PiecewiseConfig | PerformanceConfig | ExponentialConfig | PowerConfig | CosineConfig,
    Field(discriminator="kind"),
]
