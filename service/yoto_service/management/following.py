"""Judging a goal preset on recent rows, and choosing its next λ."""

from collections.abc import Iterator, Mapping
from contextlib import suppress

from yoto_spec.errors import InvalidInput
from yoto_spec.job.weights import WeightSpace
from yoto_spec.model.fronts import Front, Measurement, Point
from yoto_spec.model.goals import Goal, Limit, resolve
from yoto_spec.model.monitoring import PresetReport, PresetStatus

#: One move covers at most this share of each weight's range, and a shorter one than the second is not made.
LONGEST_STEP = 0.1
_SHORTEST_STEP = 0.005
#: A limit on a share, such as recall, is judged only on at least this many rows that bear on it.
_FEWEST_TRIALS = 20


def judge_preset(goal: Goal, current: Point, front: Front) -> PresetReport:
    """Whether a goal's limits hold at the λ in use. `current` and `front` are measured on the same rows."""
    limited = list(_limited(goal, current))
    for name in goal.subject_to:
        if not any(metric.partition("[")[0] == name for metric, _, _ in limited):
            return PresetReport(status="unknown", note=f"{name} has no value on the recent rows")
    for name, _, measured in limited:
        if measured.trials is not None and measured.trials < _FEWEST_TRIALS:
            return PresetReport(
                status="unknown", note=f"only {measured.trials:.0f} recent rows bear on {name}"
            )
    status: PresetStatus = "holds"
    if _is_clearly_missed(goal, current):
        status = "unreachable" if all(_is_clearly_missed(goal, point) for point in front.points) else "fails"
    elif _excess(goal, current) > 0:
        status = "unclear"
    metrics = {name: measured for name, _, measured in limited}
    if aim := _measurement(current, goal.aim):
        metrics[goal.aim] = aim
    return PresetReport(status=status, weights=current.weights, metrics=metrics)


def next_weights(goal: Goal, current: Point, front: Front, space: WeightSpace) -> dict[str, float] | None:
    """One bounded step from the λ in use towards the best for the recent rows, or None to stay."""
    start, end = _shares(space, current.weights), _shares(space, _target(goal, current, front))
    distance = max(abs(to - at) for at, to in zip(start, end, strict=True))
    if distance < _SHORTEST_STEP:
        return None
    part = min(LONGEST_STEP / distance, 1)
    return space.at([at + part * (to - at) for at, to in zip(start, end, strict=True)])


def _target(goal: Goal, current: Point, front: Front) -> Mapping[str, float]:
    """What the goal resolves to or, if no λ can be vouched for, the one that comes closest to its limits."""
    with suppress(InvalidInput):
        return resolve(goal, front).weights
    with suppress(InvalidInput):
        return resolve(goal.model_copy(update={"confidence": 0.5}), front).weights
    return min([current, *front.points], key=lambda point: _excess(goal, point)).weights


def _shares(space: WeightSpace, weights: Mapping[str, float]) -> list[float]:
    return [span.share(weights[name]) for name, span in space.ranges.items()]


def _limited(goal: Goal, point: Point) -> Iterator[tuple[str, Limit, Measurement]]:
    """Each figure of a point that the goal limits: a metric, or its value in each segment."""
    for name, limit in goal.subject_to.items():
        names = [name]
        if limit.each is not None:
            prefix = f"{name}[{limit.each}:".casefold()
            names = [each for each in point.metrics if each.casefold().startswith(prefix)]
        yield from ((each, limit, found) for each in names if (found := _measurement(point, each)))


def _measurement(point: Point, name: str) -> Measurement | None:
    if name in point.metrics or name not in point.losses:
        return point.metrics.get(name)
    loss, error = point.losses[name], point.loss_errors[name]
    return Measurement(value=loss, interval=(loss - 2 * error, loss + 2 * error), standard_error=error)


def _excess(goal: Goal, point: Point) -> float:
    """How far a point's measured values lie past the limits. A point that lacks one is infinitely far."""
    limited = list(_limited(goal, point))
    if len(limited) < len(goal.subject_to):
        return float("inf")
    return sum(max(limit.excess(measured.value, measured.value), 0) for _, limit, measured in limited)


def _is_clearly_missed(goal: Goal, point: Point) -> bool:
    """Whether a whole interval lies on the wrong side of its limit."""
    limited = list(_limited(goal, point))
    return len(limited) < len(goal.subject_to) or any(
        limit.excess(low=measured.interval[1], high=measured.interval[0]) > 0
        for _, limit, measured in limited
    )
