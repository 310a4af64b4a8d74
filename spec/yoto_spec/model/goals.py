"""Choosing λ by what it should achieve.

The points of a front lie on lines, along which one weight varies in small steps. On each line the search
starts at the safest point, and moves outwards until a confidence bound first fails. Only that first failure
has to be detected, so the points before it do not widen the bounds (fixed-sequence testing, as in
"Learn then Test", 2021). It interpolates between the last point that holds and the next.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from decimal import ROUND_CEILING, ROUND_FLOOR, Context
from statistics import NormalDist
from typing import Self

from pydantic import Field, model_validator

from yoto_spec.errors import InvalidInput, NotFound, quote, suggest
from yoto_spec.model.fronts import Front, Measurement, Point
from yoto_spec.schema import Record, Spec

# On a line with fewer points than this, neighbours are too far apart to interpolate between.
_FEWEST_TO_INTERPOLATE = 12
_BISECTIONS = 12
# A decision that this share of the rows get is hardly a decision.
_NEARLY_ALL = 0.95


class Limit(Spec):
    min: float | None = None
    max: float | None = None
    #: A column. The limit must hold for the rows of each of its values, and not only for all rows together.
    each: str | None = Field(default=None, exclude_if=lambda each: each is None)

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
        """How far an interval reaches past this limit, as a share of it. It is negative within the limit."""
        below = -math.inf if self.min is None else self.min - low
        above = -math.inf if self.max is None else high - self.max
        return max(below, above) / (abs(self.max or self.min or 0) or 1)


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

    @property
    def aim(self) -> str:
        return self.maximize or self.minimize or ""


class Resolution(Record):
    weights: dict[str, float]
    metrics: dict[str, Measurement]
    losses: dict[str, float]
    #: What to know before relying on it, such as that nearly every row gets the same decision.
    notes: list[str] = []


def segment_metric(metric: str, column: str, value: str) -> str:
    """The name of a metric on the rows with one value of a column: `recall[region:north]`."""
    return f"{metric}[{column}:{value}]"


def front_named(evaluation: str, fronts_of: Callable[[str], Mapping[str, Front]]) -> Front:
    """The front that a goal's `evaluation` names. That of all rows also has each segment's metrics."""
    name, _, group = evaluation.partition("/")
    if group not in (fronts := fronts_of(name)):
        raise NotFound(
            f"evaluation {name} has no group {quote(group)}; {suggest(group, filter(None, fronts))}"
        )
    front = fronts[group]
    if group or front.by is None:
        return front
    metrics, chances = [dict(point.metrics) for point in front.points], dict(front.chances)
    for value, segment in fronts.items():
        if value:
            chances |= {segment_metric(each, front.by, value): n for each, n in segment.chances.items()}
            for merged, point in zip(metrics, segment.points, strict=True):
                for metric in (*point.metrics, *point.losses):
                    merged[segment_metric(metric, front.by, value)] = _measurement(point, metric)
    points = [
        point.model_copy(update={"metrics": merged})
        for point, merged in zip(front.points, metrics, strict=True)
    ]
    return front.model_copy(update={"points": points, "chances": chances})


def resolve(goal: Goal, front: Front) -> Resolution:
    """The best λ whose confidence bounds meet the goal's limits. The front need not be monotone."""
    search = _Search(goal, front, _limits(goal, front), _lines(front.points))
    candidates = list(search.candidates())
    if not candidates:
        raise InvalidInput(search.refusal())
    best = (max if goal.maximize else min)(candidates, key=lambda point: _measurement(point, goal.aim).value)
    # The segments of an evaluation are many, so only those that the goal is about are reported.
    hidden = f"[{front.by}:"
    metrics = {
        name: each for name, each in best.metrics.items() if name in search.limits or hidden not in name
    }
    return Resolution(
        weights=best.weights, metrics=metrics, losses=best.losses, notes=_notes(goal, front, best)
    )


def _limits(goal: Goal, front: Front) -> dict[str, Limit]:
    """The goal's limits by the metric that each bounds, with one for each segment where it says `each`."""
    known = {name: None for point in front.points for name in (*point.metrics, *point.losses)}
    aim_field = "maximize" if goal.maximize else "minimize"
    for field, name in [(aim_field, goal.aim), *(("subject_to", name) for name in goal.subject_to)]:
        if name not in known:
            raise InvalidInput(
                f"goal.{field}: no metric or term called {quote(name)} has a value on the held-out rows; "
                f"{suggest(name, known)}"
            )
    limits = {}
    for name, limit in goal.subject_to.items():
        if name in front.shares and (bound := max(limit.min or 0, limit.max or 0)) > 1:
            raise InvalidInput(
                f"goal.subject_to.{name}: it is a share, from 0 to 1; for {bound:g}%, write {bound / 100:g}"
            )
        if limit.each is None:
            limits[name] = limit
            continue
        prefix = segment_metric(name, limit.each, "").removesuffix("]").casefold()
        segments = [each for each in known if each.casefold().startswith(prefix)]
        if not segments:
            raise InvalidInput(
                f"goal.subject_to.{name}.each: this front has no {name} for each {quote(limit.each)}; "
                "evaluate the version by that column, and name the result in the goal's evaluation"
            )
        limits |= dict.fromkeys(segments, limit)
    return limits


def _lines(points: list[Point]) -> list[list[Point]]:
    """The points in groups that differ only in the weight that has the most values, in its order."""
    terms = list(points[0].weights)
    finest = max(terms, key=lambda term: len({point.weights[term] for point in points}))
    lines = defaultdict(list)
    for point in sorted(points, key=lambda point: point.weights[finest]):
        lines[tuple(point.weights[term] for term in terms if term != finest)].append(point)
    return list(lines.values())


@dataclass(frozen=True)
class _Search:
    goal: Goal
    front: Front
    limits: dict[str, Limit]
    lines: list[list[Point]]

    def candidates(self) -> Iterator[Point]:
        """Every λ that can be vouched for."""
        strict, z = self._z_for_all_points(), self._z_along_lines()
        for line in self.lines:
            excesses = [self._excess(point, strict) for point in line]
            yield from (point for point, excess in zip(line, excesses, strict=True) if excess <= 0)
            safest = excesses.index(min(excesses))
            if excesses[safest] > 0:
                continue
            for last, *outwards in (line[safest:], line[safest::-1]):
                for point in outwards:
                    if self._excess(point, z) > 0:
                        if len(line) >= _FEWEST_TO_INTERPOLATE and self._is_measured(point):
                            yield self._boundary(last, point, z)
                        break
                    yield (last := point)

    def refusal(self) -> str:
        points = list(filter(self._is_measured, self.front.points))
        if not points:
            return "goal: no λ has a value for all of its metrics at once; drop one, or evaluate on more rows"
        z = self._z_for_all_points()
        closest = min(points, key=lambda point: self._excess(point, z))
        offers = []
        for name, limit in self.limits.items():
            low, high = _measurement(closest, name).bounds(z)
            sides = []
            if limit.min is not None:
                sides.append(f"at least {_rounded(low, ROUND_FLOOR)}")
            if limit.max is not None:
                sides.append(f"at most {_rounded(high, ROUND_CEILING)}")
            if limit.each is None or limit.excess(low, high) > 0:
                offers.append(f"{name} {' and '.join(sides)}")
        weights = ", ".join(f"{name}={weight:g}" for name, weight in closest.weights.items())
        cause, fix = self._cause(points)
        return (
            f"goal.subject_to: {cause}. The closest that holds is {', '.join(offers)} (at {weights}); {fix}"
        )

    def _cause(self, points: list[Point]) -> tuple[str, str]:
        """Why no λ can be vouched for, and what to do about it."""
        front, nearest = self.front, min(points, key=lambda point: self._excess(point, 0))
        if self._excess(nearest, 0) <= 0:
            confidence = f"{self.goal.confidence:.0%} confidence"
            return (
                f"{self._scarcest_rows(nearest)} are too few to vouch for it with {confidence}",
                "loosen the limits, lower confidence, or evaluate on more rows",
            )
        if len(self.limits) > 1 and all(
            any(limit.excess(*_measurement(point, name).bounds(0)) <= 0 for point in points)
            for name, limit in self.limits.items()
        ):
            return "each limit can be met, but no λ meets them all at once", "loosen one of them"
        if front.shifted:
            return (
                "no λ meets it on the held-out rows, which are unlike the training rows in "
                + ", ".join(map(quote, front.shifted)),
                "train on rows like these, or add an input that explains the change",
            )
        if term := self._still_improving(nearest, points):
            return (
                "no λ in the trained range meets it",
                f"loosen the limits, or train with a range of {term} beyond {nearest.weights[term]:g}",
            )
        return (
            "no λ in the trained range meets it, and the figures no longer improve at its ends",
            "loosen the limits, or train with more rows or better inputs",
        )

    def _scarcest_rows(self, point: Point) -> str:
        """The rows behind the limit that has fewest: all of them, or those that a share is taken of."""
        trials = {name: count for name in self.limits if (count := _measurement(point, name).trials)}
        name = min(trials, key=trials.__getitem__, default=None)
        if name is None or trials[name] > self.front.rows / 2:
            return f"{self.front.rows:,} held-out rows"
        return f"about {trials[name]:,.0f} held-out rows bear on {name}, and they"

    def _still_improving(self, nearest: Point, points: list[Point]) -> str | None:
        """A term whose range ends at `nearest` while the limits are still coming closer."""
        for term, weight in nearest.weights.items():
            others = [point for point in points if point.weights[term] != weight]
            is_end = len({point.weights[term] < weight for point in others}) == 1
            if is_end and all(self._excess(point, 0) > self._excess(nearest, 0) for point in others):
                return term
        return None

    def _z_for_all_points(self) -> float:
        """Standard errors of margin at which all bounds hold at all points at once (Šidák)."""
        return self._z(self.goal.confidence, lambda chances: chances)

    def _z_along_lines(self) -> float:
        """The margin at which a walk ends. On a single line only one limit ends it, however many there are.

        A walk takes half of the risk. The rest is kept for a false start, and for errors of interpolation.
        """
        confidence = (1 + self.goal.confidence) / 2
        if len(self.lines) == 1:
            z = NormalDist().inv_cdf(confidence)
        else:
            z = self._z(confidence, lambda chances: min(chances, len(self.lines)))
        return min(z, self._z_for_all_points())

    def _z(self, confidence: float, tests: Callable[[float], float]) -> float:
        count = 0.0
        for name, limit in self.limits.items():
            sides = 1 if limit.min is None or limit.max is None else 2
            count += sides * tests(self.front.chances.get(name, len(self.front.points)))
        return NormalDist().inv_cdf(confidence ** (1 / max(count, 1)))

    def _is_measured(self, point: Point) -> bool:
        return all(name in point.metrics or name in point.losses for name in (self.goal.aim, *self.limits))

    def _excess(self, point: Point, z: float) -> float:
        """How far a point's bounds reach past the limit that they miss most. At most 0 if they meet all."""
        if not self._is_measured(point):
            return math.inf
        excesses = (limit.excess(*_measurement(point, name).bounds(z)) for name, limit in self.limits.items())
        return max(excesses, default=0)

    def _boundary(self, inside: Point, outside: Point, z: float) -> Point:
        """The last λ that meets the limits, on the way from a point that does to one that does not."""
        names = [self.goal.aim, *self.limits]
        low, high = 0.0, 1.0
        for _ in range(_BISECTIONS):
            middle = (low + high) / 2
            if self._excess(_between(inside, outside, middle, names), z) <= 0:
                low = middle
            else:
                high = middle
        return _between(inside, outside, low, list(inside.metrics)) if low else inside


def _between(start: Point, end: Point, share: float, metrics: list[str]) -> Point:
    """The point that lies `share` of the way between two neighbours, with some of their metrics."""

    def mix(first: float, second: float) -> float:
        return first + share * (second - first)

    def mix_all(first: dict[str, float], second: dict[str, float]) -> dict[str, float]:
        return {name: mix(value, second[name]) for name, value in first.items() if name in second}

    measured = {}
    for name in metrics:
        if (first := start.metrics.get(name)) and (second := end.metrics.get(name)):
            measured[name] = Measurement(
                value=mix(first.value, second.value),
                interval=(
                    mix(first.interval[0], second.interval[0]),
                    mix(first.interval[1], second.interval[1]),
                ),
                standard_error=mix(first.standard_error, second.standard_error),
                trials=mix(first.trials, second.trials) if first.trials and second.trials else None,
            )
    return Point(
        weights=mix_all(start.weights, end.weights),
        losses=mix_all(start.losses, end.losses),
        loss_errors=mix_all(start.loss_errors, end.loss_errors),
        metrics=measured,
    )


def _measurement(point: Point, name: str) -> Measurement:
    if name in point.metrics:
        return point.metrics[name]
    loss = point.losses[name]
    return Measurement(value=loss, interval=(loss, loss), standard_error=point.loss_errors[name])


def _notes(goal: Goal, front: Front, chosen: Point) -> list[str]:
    notes = []
    for name, rate in chosen.metrics.items():
        target, _, metric = name.rpartition(".")
        if target and metric == "positive_rate" and _is_lopsided(rate.value, chosen, target):
            notes.append(
                f"This λ treats nearly all rows alike: it predicts the positive class of {quote(target)} "
                f"for {rate.value:.1%} of them."
            )
    if front.unmeasured and any(limit.each is not None for limit in goal.subject_to.values()):
        values = ", ".join(map(quote, front.unmeasured[:10]))
        notes.append(f"Values of {quote(front.by)} with too few rows were not checked: {values}.")
    return notes


def _is_lopsided(positive_rate: float, point: Point, target: str) -> bool:
    """Whether nearly all rows get one decision, although far fewer belong to that class."""
    probability = point.metrics.get(f"{target}.mean_probability")
    prevalence = 0.5 if probability is None else probability.value
    if positive_rate > 0.5:
        positive_rate, prevalence = 1 - positive_rate, 1 - prevalence
    return positive_rate <= min(1 - _NEARLY_ALL, prevalence / 4)


def _rounded(bound: float, outwards: str) -> str:
    """Four digits, such that a goal that copies them is met."""
    return f"{Context(prec=4, rounding=outwards).create_decimal(bound).normalize():f}"
