"""Whether a version is clearly worse than the one that it would replace."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from yoto_service.management.context import Context
from yoto_service.management.measuring import measure_on_own_data
from yoto_spec.errors import Conflict, InvalidInput, NotFound, Unreadable, quote
from yoto_spec.model.fronts import Front, Measurement
from yoto_spec.model.goals import Goal, Limit, Resolution, resolve
from yoto_spec.model.state import ModelState, Preset

#: The new version gets the benefit of this many standard errors, in its aim and in every limit.
_DOUBT = 2.0
#: A difference below this share of the old value never counts, however many rows show it.
_NEGLIGIBLE = 0.01


@dataclass
class Verdict:
    #: Why the promotion is refused without force.
    objections: list[str] = field(default_factory=list)
    #: What was compared, or why nothing was.
    notes: list[str] = field(default_factory=list)


def compare_versions(api: Context, state: ModelState, old: int, new: int) -> Verdict:
    """Measure two versions on rows that neither learnt from, and judge them by the model's presets.

    This imports torch and takes long, so run it through `api.torch`.
    """
    not_compared = f"Versions {old} and {new} were not compared"
    try:
        if any(api.models.manifest(state.name, version).pushed for version in (old, new)):
            return Verdict(notes=[f"{not_compared}: a pushed version comes without its losses."])
        old_front, new_front = measure_on_own_data(api, [(state.name, old), (state.name, new)])
    except (Conflict, NotFound):
        cause = "some of their training data is gone, so no rows are known that neither learnt from"
        return Verdict(notes=[f"{not_compared}: {cause}."])
    except (InvalidInput, Unreadable) as error:
        return Verdict(notes=[f"{not_compared}: {str(error).removeprefix('dataset: ')}."])
    verdict = judge(state.presets, old_front, new_front)
    rows = f"{new_front.rows:,} rows that neither learnt from"
    return Verdict(
        [f"on {rows}, {objection}" for objection in verdict.objections],
        [f"Versions {old} and {new} were compared on {rows}.", *verdict.notes],
    )


def judge(presets: Mapping[str, Preset], old: Front, new: Front) -> Verdict:
    """Compare two fronts of the same rows at the aim of each goal preset.

    Each version scales the loss terms of its targets in its own way, so those cannot be compared. A preset
    that gives weights, or names such a term, is judged by each target's skill instead.
    """
    verdict = Verdict(objections=list(no_better_than_constant(new)))
    by_skill = False
    for name, preset in presets.items():
        if preset.goal and not (old.skill() and _names_a_loss(preset.goal, old)):
            _judge_goal(verdict, name, preset.goal, old, new)
        else:
            by_skill = True
    if by_skill:
        for target, before in old.skill().items():
            if after := new.skill().get(target):
                _judge_aim(verdict, f"the skill at predicting {quote(target)}", before, after, maximize=True)
    return verdict


def no_better_than_constant(front: Front) -> Iterator[str]:
    for target in front.no_better_than_constant():
        yield f"it predicts {quote(target)} no better than a constant does"


def _names_a_loss(goal: Goal, front: Front) -> bool:
    point = front.points[0]
    return any(name in point.losses and name not in point.metrics for name in (goal.aim, *goal.subject_to))


def _judge_goal(verdict: Verdict, preset: str, goal: Goal, old: Front, new: Front) -> None:
    """Find the best that each version can do on these rows within the goal's limits, and compare that."""
    limits = {name: Limit(min=limit.min, max=limit.max) for name, limit in goal.subject_to.items()}
    plain = goal.model_copy(update={"subject_to": limits, "confidence": 0.5})
    try:
        before = resolve(plain, old)
    except InvalidInput:
        verdict.notes.append(f"Preset {preset} was left out: the old version does not meet it on those rows.")
        return
    looser = {
        name: _loosened(limit, _measured(before, name, old), name in new.shares)
        for name, limit in limits.items()
    }
    try:
        after = resolve(plain.model_copy(update={"subject_to": looser}), new)
    except InvalidInput:
        verdict.objections.append(f"it is far from the limits of preset {preset}, which the old one meets")
        return
    what = f"the {goal.aim} of preset {preset}"
    aims = _measured(before, goal.aim, old), _measured(after, goal.aim, new)
    _judge_aim(verdict, what, *aims, maximize=goal.maximize is not None)


def _judge_aim(verdict: Verdict, what: str, before: Measurement, after: Measurement, maximize: bool) -> None:
    low, high = after.bounds(_DOUBT)
    shortfall = before.value - high if maximize else low - before.value
    if shortfall > _NEGLIGIBLE * abs(before.value):
        verdict.objections.append(f"{what} goes from {before.value:.4g} to {after.value:.4g} at best")


def _loosened(limit: Limit, measured: Measurement, is_share: bool) -> Limit:
    slack = _DOUBT * measured.standard_error
    high = None if limit.max is None else limit.max + slack
    return Limit(
        min=None if limit.min is None else limit.min - slack,
        max=min(high, 1) if high is not None and is_share else high,
    )


def _measured(resolution: Resolution, name: str, front: Front) -> Measurement:
    """A metric or a loss at the resolved λ. A loss gets the standard error of the point nearest to it."""
    if name in resolution.metrics:
        return resolution.metrics[name]
    loss = resolution.losses[name]
    nearest = min(front.points, key=lambda point: abs(point.losses[name] - loss))
    return Measurement(value=loss, interval=(loss, loss), standard_error=nearest.loss_errors[name])
