"""Learning-rate schedules.

Each formula maps a step, counted from 0, to a multiple of the starting rate, so it also works alone:
`LambdaLR(optimizer, partial(exponential, r=1000))`.
"""

import math
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, assert_never

from yoto_spec.job import schedules as configs


def warmup(step: int, length: float) -> float:
    """A straight rise that reaches 1 on the last of `length` steps, and wastes none at rate 0."""
    return (step + 1) / length if step + 1 < length else 1.0


def piecewise(step: int, boundaries: Sequence[float], values: Sequence[float]) -> float:
    """The first value for `boundaries[0]` steps, then the second, and so on."""
    return values[bisect_right(boundaries, step)]


def exponential(step: int, r: float) -> float:
    """10^(−t/r)"""
    return math.pow(10, -step / r)


def power(step: int, r: float, c: float = 1) -> float:
    """(1 + t/r)^(−c)"""
    return math.pow(1 + step / r, -c)


def cosine(step: int, end: float, start: float = 0, floor: float = 0) -> float:
    """Half a wave, from 1 at `start` to `floor` at `end`."""
    progress = min(max(step - start, 0) / max(end - start, 1), 1)
    return floor + (1 - floor) * (1 + math.cos(math.pi * progress)) / 2


@dataclass
class Plateaus:
    """Counts how often a loss has stopped falling."""

    count: int = 0
    best: float | None = None
    #: Checks since the last improvement or plateau.
    waited: int = 0

    def observe(self, loss: float, patience: int, min_delta: float) -> None:
        if math.isfinite(loss) and (self.best is None or loss < self.best - min_delta):
            self.best, self.waited = loss, 0
            return
        self.waited += 1
        if self.waited >= patience:
            self.count, self.waited = self.count + 1, 0


class Schedule:
    """The rate at each step of a run of `steps` steps that starts from the rate `lr`."""

    def __init__(self, config: configs.ScheduleConfig, lr: float, steps: int, steps_per_epoch: float) -> None:
        self.config = config
        self.lr = lr
        self.steps = steps
        self._unit = steps_per_epoch if config.unit == "epochs" else 1
        self._plateaus = Plateaus()

    def rate(self, step: int) -> float:
        return self._level(step) * warmup(step, self.config.warmup * self._unit)

    def _level(self, step: int) -> float:
        unit = self._unit
        match config := self.config:
            case configs.ConstantConfig():
                return self.lr
            case configs.PiecewiseConfig():
                values = config.values or [self.lr * factor for factor in config.factors or ()]
                return piecewise(step, [round(each * unit) for each in config.boundaries], values)
            case configs.PerformanceConfig():
                return self.lr * config.gamma**self._plateaus.count
            case configs.ExponentialConfig():
                return self.lr * exponential(step, config.r * unit if config.r else self.steps / 2)
            case configs.PowerConfig():
                return self.lr * power(step, config.r * unit if config.r else self.steps / 10, config.c)
            case configs.CosineConfig():
                return self.lr * cosine(step, self.steps, config.warmup * unit, config.floor)
            case _:
                assert_never(config)

    @property
    def check_every(self) -> int | None:
        """The steps between validations, if the schedule asks for a number."""
        if isinstance(self.config, configs.PerformanceConfig) and self.config.every:
            return max(1, round(self.config.every * self._unit))
        return None

    def observe(self, validation_loss: float) -> None:
        if isinstance(self.config, configs.PerformanceConfig):
            self._plateaus.observe(validation_loss, self.config.patience, self.config.min_delta)

    @property
    def state(self) -> dict[str, Any]:
        """What a checkpoint keeps, as JSON values."""
        return asdict(self._plateaus)

    @state.setter
    def state(self, state: dict[str, Any]) -> None:
        self._plateaus = Plateaus(**state)
