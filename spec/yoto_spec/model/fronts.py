"""The front: what each λ achieves on held-out rows."""

import math
from collections import defaultdict

from yoto_spec.schema import Record

#: The coverage of the intervals that a front shows.
INTERVAL = 0.95
#: The metric that compares a model with a constant prediction. It is `<column>.skill` for each target.
SKILL = "skill"


class Measurement(Record):
    value: float
    interval: tuple[float, float]
    standard_error: float
    #: For a share of rows, how many independent rows it is a share of.
    trials: float | None = None

    def bounds(self, z: float) -> tuple[float, float]:
        """The values that lie within `z` standard errors."""
        return bounds(self.value, self.standard_error, self.trials, z)


def bounds(value: float, standard_error: float, trials: float | None, z: float) -> tuple[float, float]:
    """A normal interval, or Wilson's for a share, which does not take 8 hits out of 8 for certainty."""
    if trials is None:
        return value - z * standard_error, value + z * standard_error
    centre = (value * trials + z * z / 2) / (trials + z * z)
    half = z * math.sqrt(max(trials * value * (1 - value), 0) + z * z / 4) / (trials + z * z)
    return max(min(centre - half, value), 0.0), min(max(centre + half, value), 1.0)


class Point(Record):
    weights: dict[str, float]
    #: Each term's mean loss, before weighting.
    losses: dict[str, float]
    loss_errors: dict[str, float]
    #: A metric that is undefined here, such as precision when nothing is predicted positive, is absent.
    metrics: dict[str, Measurement]
    #: Another point is at least as good in every loss, and better in one.
    dominated: bool = False


class Front(Record):
    points: list[Point]
    rows: int
    #: How much of the box from the best to the worst losses, widened by a tenth, the points dominate.
    hypervolume: float | None = None
    #: No loss or metric moves by more than its noise: the terms do not conflict.
    single_point: bool = False
    #: For each loss and metric, the effective number of independent tests among the points. Neighbouring
    #: points err together, so it is well below their number.
    chances: dict[str, float] = {}
    #: The metrics and losses that lie between 0 and 1.
    shares: list[str] = []
    #: How the rows were held out, if they also trained the model that is served.
    method: str | None = None
    #: The figures came with a pushed model, and were not measured here.
    supplied: bool = False
    #: The columns whose values in these rows are distributed unlike those in training.
    shifted: list[str] = []
    #: The column by whose values the same rows were measured again, in an evaluation.
    by: str | None = None
    #: The values of `by` that had too few rows for a front of their own.
    unmeasured: list[str] = []

    def skill(self) -> dict[str, Measurement]:
        """For each target, the median of its skill over the points. Empty for a task without targets."""
        measured = defaultdict(list)
        for point in self.points:
            for name, measurement in point.metrics.items():
                target, _, metric = name.rpartition(".")
                if target and metric == SKILL:
                    measured[target].append(measurement)
        return {
            target: sorted(values, key=lambda each: each.value)[len(values) // 2]
            for target, values in measured.items()
        }

    def no_better_than_constant(self) -> list[str]:
        """The targets for which these rows do not show the model to beat a constant prediction."""
        return [target for target, skill in self.skill().items() if skill.interval[0] <= 0]
