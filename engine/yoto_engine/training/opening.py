"""Finding the end of each range that needs the most capacity, for a network that does not say.

Training starts at that end and then widens the range, because capacity that a network gives up early does not
come back. It is the end where a short pilot run has lowered the loss most, and is still lowering it fastest.
"""

import torch
from torch import Tensor

from yoto_engine.evaluation.scoring import same_noise, score
from yoto_engine.task.trainable import Examples, Trainable, count_rows
from yoto_engine.training.batches import Stream
from yoto_engine.training.callbacks import NullCallbacks
from yoto_engine.training.checkpoint import Snapshot
from yoto_engine.training.loop import Loop
from yoto_engine.training.plan import TrainingPlan
from yoto_engine.training.validation import Validation
from yoto_spec.job.weights import WeightSpace

_PILOT_SHARE = 0.04
_FEWEST_PILOT_STEPS = 12
# In the pilot's second half, that end's log loss must fall by this much, and this many times the other's.
_LEAST_FALL, _CLEAR_LEAD = 0.02, 1.5


def with_opening_ends(
    task: Trainable, plan: TrainingPlan, examples: Examples | Stream, validation: Validation
) -> WeightSpace:
    """Return the task's space, with `opens_from` where one end clearly leads. The task is left as it was."""
    space, steps = task.space, int(_PILOT_SHARE * plan.steps)
    undecided = {name: span for name, span in space.ranges.items() if space.terms[name].opens_from is None}
    if not undecided or steps < _FEWEST_PILOT_STEPS or space.sampling == "one_hot":
        return space
    ends = [space.middle | {name: end} for name, span in undecided.items() for end in (span.low, span.high)]

    start, measured = Snapshot(task), [_weighted_terms(task, validation, ends)]
    with same_noise(task.device, plan.seed):
        pilot = Loop(task, plan.trial(steps), examples, validation, NullCallbacks())
        for _ in range(2):
            task.train()
            for _ in range(steps // 2):
                pilot.advance()
            measured.append(_weighted_terms(task, validation, ends))
    start.restore()

    first, halfway, last = measured
    overall, late = (_fall(earlier, last).view(-1, 2) for earlier in (first, halfway))
    leads = (overall > overall.flip(1)) & (late > _CLEAR_LEAD * late.flip(1)) & (late > _LEAST_FALL)
    terms = dict(space.terms)
    for name, (low_leads, high_leads) in zip(undecided, leads.tolist(), strict=True):
        if low_leads or high_leads:
            terms[name] = terms[name].model_copy(update={"opens_from": "low" if low_leads else "high"})
    return WeightSpace(terms=terms, sampling=space.sampling)


def _fall(before: Tensor, after: Tensor) -> Tensor:
    """Return log(before / after) of each point's loss, in a form that also suits negative terms."""
    return ((before - after).sum(1) / after.abs().sum(1)).log1p()


def _weighted_terms(task: Trainable, validation: Validation, points: list[dict[str, float]]) -> Tensor:
    """Measure each term's weighted validation loss, with one row per point."""
    one_block = torch.zeros(count_rows(validation.examples), dtype=torch.int64)
    scores = score(task, validation.examples, points, validation.chunk, one_block)
    rows = []
    for point, each in zip(points, scores, strict=True):
        losses = {term: float(loss.value(loss.parts[0])) for term, loss in each.losses.items()}
        rows.append([factor * losses[term] for term, factor in task.space.factors(point).items()])
    return torch.tensor(rows)
