"""Audits: how far one conditioned model's loss lies above that of a separate model at each λ."""

from collections.abc import Sequence
from datetime import datetime
from typing import Protocol

from pydantic import Field

from yoto_spec.errors import InvalidInput
from yoto_spec.job.optimizers import OptimizerConfig
from yoto_spec.job.spec import JobSpec
from yoto_spec.job.status import FINISHED, Status
from yoto_spec.job.weights import WeightSpace
from yoto_spec.model.fronts import Front, Point
from yoto_spec.model.manifest import Manifest
from yoto_spec.schema import Count, Record, Spec

_MOST_CORNERS = 8


class Measured(Protocol):
    """A model with a front: a stored version's manifest, or a model in a notebook."""

    @property
    def space(self) -> WeightSpace: ...

    @property
    def front(self) -> Front: ...


class AuditSpec(Spec):
    #: How many fixed models to train: by default one at each corner of the ranges and one inside.
    points: int | None = Field(default=None, ge=2, le=64)
    #: Their length and optimizer; by default those of the job that is audited.
    steps: Count | None = None
    optimizer: OptimizerConfig | None = None


class LossGap(Record):
    weights: dict[str, float]
    #: The weighted loss on the test rows.
    conditioned: float
    fixed: float
    #: How far the conditioned model's loss lies above the fixed one's, as a share of the size of its terms.
    gap: float


class AuditPoint(Record):
    """One λ: how far its fixed model has come, and the gap once that has been measured."""

    weights: dict[str, float]
    job: str
    status: Status
    step: int = 0
    steps: int | None = None
    error: str | None = None
    conditioned: float | None = None
    fixed: float | None = None
    gap: float | None = None


class Audit(Record):
    #: It follows from `settings`, so asking for the same audit again trains only what is missing.
    id: str
    model: str
    version: int
    settings: AuditSpec
    created_at: datetime
    points: list[AuditPoint]
    #: Over all the points, once each has its gap.
    mean_gap: float | None = None
    worst_gap: float | None = None

    @property
    def finished(self) -> bool:
        return all(point.status in FINISHED for point in self.points)


def fixed_jobs(manifest: Manifest, audit: AuditSpec) -> list[JobSpec]:
    """Copy the model's own job, with its data, split and seed, for each audited λ."""
    job = manifest.training_job("audit")
    if not manifest.space.ranges:
        raise InvalidInput("the model's weights are all fixed, so there is no range to audit")
    changes: dict[str, object] = {"sampling": "range"}
    if audit.steps is not None:
        changes |= {"steps": audit.steps, "epochs": None}
    if audit.optimizer is not None:
        changes |= {"optimizer": audit.optimizer, "schedule": None}
    return [
        job.model_copy(update=changes | {"weights": point.weights})
        for point in audited_points(manifest, audit.points)
    ]


def audited_points(model: Measured, count: int | None) -> Sequence[Point]:
    """Choose the points of a front to audit: the ends or corners of the ranges, and some between them."""
    points, ranges = model.front.points, model.space.ranges
    if len(ranges) == 1:
        count = min(count or 3, len(points))
        return [points[round(index * (len(points) - 1) / (count - 1))] for index in range(count)]

    def at_ends(point: Point) -> int:
        return sum(point.weights[name] in (span.low, span.high) for name, span in ranges.items())

    corners = [point for point in points if at_ends(point) == len(ranges)][:_MOST_CORNERS]
    inside = [point for point in points if not at_ends(point)]
    wanted = min(max((count or len(corners) + 1) - len(corners), 0), len(inside))
    spaced = [inside[(2 * index + 1) * len(inside) // (2 * wanted)] for index in range(wanted)]
    return [*corners, *spaced][:count]


def gap(model: Measured, fixed: Point) -> LossGap:
    """Compare the model with the one point of a fixed job's front."""
    own = next(point for point in model.front.points if point.weights == fixed.weights)
    factors = model.space.factors(fixed.weights)
    ours, theirs = (
        [factor * point.losses[term] for term, factor in factors.items()] for point in (own, fixed)
    )
    # Terms of either sign may all but cancel, so the sum of their sizes is the yardstick, and not their sum.
    share = (sum(ours) - sum(theirs)) / (sum(map(abs, theirs)) or 1)
    return LossGap(weights=fixed.weights, conditioned=sum(ours), fixed=sum(theirs), gap=share)
