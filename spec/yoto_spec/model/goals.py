"""Choosing λ by what it should achieve."""

from collections.abc import Callable, Mapping
from decimal import ROUND_CEILING, ROUND_FLOOR, Context
from statistics import NormalDist
from typing import Self

from pydantic import Field, model_validator

from yoto_spec.errors import InvalidInput, NotFound, quote, suggest
from yoto_spec.model.fronts import Front, Measurement, Point
from yoto_spec.schema import Record, Spec


class Limit(Spec):
    min: float | None = None
    max: float | None = None

    @model_validator(mode="before")
    @classmethod
    def _has_a_side(cls, data: object) -> object:
        if isinstance(data, int | float):
            raise ValueError(f"write {{min: {data}}} or {{max: {data}}}")
        return data

    @model_validator(mode="after")
    def _usable(self) -> Self:
        if self.min is None and self.max is None:
            raise ValueError("give min, max or both")
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError("min is above max; swap them")
        return self

    def excess(self, low: float, high: float) -> float:
        """How far an interval reaches past this limit; 0 if it lies within."""
        below = 0 if self.min is None else self.min - low
        above = 0 if self.max is None else high - self.max
        return max(below, above, 0)


class Goal(Spec):
    """The best value of one metric or loss term among the λ that can be shown to meet the limits."""

    maximize: str | None = None
    minimize: str | None = None
    subject_to: dict[str, Limit] = {}
    confidence: float = Field(default=0.9, ge=0.5, le=0.9999)
    #: An evaluation to rest on in place of the version's own front: `june`, or `june/north` for one group.
    evaluation: str | None = None

    @model_validator(mode="after")
    def _one_aim(self) -> Self:
        if (self.maximize is None) == (self.minimize is None):
            raise ValueError("give exactly one of maximize and minimize")
        return self


class Resolution(Record):
    weights: dict[str, float]
    metrics: dict[str, Measurement]
    losses: dict[str, float]


def front_named(evaluation: str, fronts_of: Callable[[str], Mapping[str, Front]]) -> Front:
    """The front that a goal's `evaluation` names."""
    name, _, group = evaluation.partition("/")
    if group not in (fronts := fronts_of(name)):
        raise NotFound(
            f"evaluation {name} has no group {quote(group)}; {suggest(group, filter(None, fronts))}"
        )
    return fronts[group]


def resolve(goal: Goal, front: Front) -> Resolution:
    """The best point whose confidence bounds meet the goal's limits. The front need not be monotone."""
    field, aim = (
        ("maximize", goal.maximize) if goal.maximize is not None else ("minimize", goal.minimize or "")
    )
    known = {name: None for point in front.points for name in (*point.metrics, *point.losses)}
    for where, name in [(field, aim), *(("subject_to", name) for name in goal.subject_to)]:
        if name not in known:
            raise InvalidInput(
                f"goal.{where}: no metric or term called {quote(name)} has a value on the held-out rows; "
                f"{suggest(name, known)}"
            )
    for name, limit in goal.subject_to.items():
        if name in front.shares and (bound := max(limit.min or 0, limit.max or 0)) > 1:
            raise InvalidInput(
                f"goal.subject_to.{name}: it is a share, from 0 to 1; for {bound:g}%, write {bound / 100:g}"
            )

    points = [
        point for point in front.points if all(_measured(point, name) for name in (aim, *goal.subject_to))
    ]
    z = _critical_value(goal, front)
    safe = [point for point in points if not _excess(goal, point, z)]
    if not safe:
        raise InvalidInput(_refusal(goal, front, points, z))
    best = (max if field == "maximize" else min)(safe, key=lambda point: _measurement(point, aim).value)
    return Resolution(weights=best.weights, metrics=best.metrics, losses=best.losses)


def _critical_value(goal: Goal, front: Front) -> float:
    """Standard errors of margin, such that all bounds hold at once, at whichever point ends up chosen.

    Picking the best of many noisy points favours the lucky ones, so the risk is shared out (Šidák) over every
    side of every limit and every independent chance that the points offer.
    """
    chances = sum(
        front.chances.get(name, len(front.points)) * ((limit.min is not None) + (limit.max is not None))
        for name, limit in goal.subject_to.items()
    )
    return NormalDist().inv_cdf(goal.confidence ** (1 / max(chances, 1)))


def _measured(point: Point, name: str) -> bool:
    return name in point.metrics or name in point.losses


def _measurement(point: Point, name: str) -> Measurement:
    if name in point.metrics:
        return point.metrics[name]
    loss = point.losses[name]
    return Measurement(value=loss, interval=(loss, loss), standard_error=point.loss_errors[name])


def _excess(goal: Goal, point: Point, z: float) -> float:
    """How far a point misses the limits, each miss taken as a share of its limit."""
    return sum(
        limit.excess(*_measurement(point, name).bounds(z)) / (abs(limit.max or limit.min or 0) or 1)
        for name, limit in goal.subject_to.items()
    )


def _refusal(goal: Goal, front: Front, points: list[Point], z: float) -> str:
    if not points:
        return "goal: no λ has a value for all of its metrics at once; drop one, or evaluate on more rows"
    closest = min(points, key=lambda point: _excess(goal, point, z))
    offers = []
    for name, limit in goal.subject_to.items():
        low, high = _measurement(closest, name).bounds(z)
        sides = [f"at least {_rounded(low, ROUND_FLOOR)}"] * (limit.min is not None)
        sides += [f"at most {_rounded(high, ROUND_CEILING)}"] * (limit.max is not None)
        offers.append(f"{name} {' and '.join(sides)}")
    weights = ", ".join(f"{name}={weight:g}" for name, weight in closest.weights.items())
    if any(not _excess(goal, point, 0) for point in points):
        cause = (
            f"{front.rows:,} held-out rows are too few to vouch for it with {goal.confidence:.0%} confidence"
        )
        fix = "loosen the limits, lower confidence, or evaluate on more rows"
    else:
        cause, fix = "no λ in the trained range meets it", "loosen the limits, or train over a wider range"
    return f"goal.subject_to: {cause}. The closest that holds is {', '.join(offers)} (at {weights}); {fix}"


def _rounded(bound: float, outwards: str) -> str:
    """Four digits, such that a goal that copies them is met."""
    return f"{Context(prec=4, rounding=outwards).create_decimal(bound).normalize():f}"
