"""Finding a learning rate: short trials from one starting point."""

from dataclasses import replace

import numpy as np

from yoto_engine.evaluation.scoring import same_noise
from yoto_engine.task.trainable import Examples, Trainable
from yoto_engine.training.batches import Stream
from yoto_engine.training.callbacks import TrialCallbacks
from yoto_engine.training.checkpoint import Snapshot
from yoto_engine.training.loop import Diverged, Loop
from yoto_engine.training.plan import TrainingPlan
from yoto_engine.training.validation import Validation
from yoto_spec.errors import TrainingFailed
from yoto_spec.job.progress import Progress, RateSearch, TrainingCallbacks, Trial

_FACTOR = 3.0
_TRIALS = 4
_SHARE_PER_TRIAL = 0.015
_FEWEST_STEPS = 10
# Trials that differ by this share of the best one's gain are tied.
_TIE = 0.02
# Past the budget the search goes on only while every rate diverges, and such trials end at once.
_MOST_TRIALS = 16


def search_rate(
    task: Trainable,
    plan: TrainingPlan,
    examples: Examples | Stream,
    validation: Validation,
    callbacks: TrainingCallbacks,
) -> RateSearch:
    """Walk from the rule's typical rate towards lower validation loss. The task is left as it was found."""
    start = Snapshot(task)
    steps = max(int(plan.steps * _SHARE_PER_TRIAL), _FEWEST_STEPS)
    short = plan.trial(steps)

    def trial(lr: float) -> Trial:
        own = TrialCallbacks(callbacks)
        try:
            with same_noise(task.device, plan.seed):
                loss = Loop(task, replace(short, lr=lr), examples, validation, own).run()
        except Diverged:
            loss = None
        start.restore()
        losses = [list(report.losses.values()) for report in own.reports if isinstance(report, Progress)]
        curve = [float(np.dot(validation.factors.mean(0).tolist(), terms)) for terms in losses]
        return Trial(lr=lr, curve=curve, loss=None if loss is None or validation.is_hopeless(loss) else loss)

    # The rates form a ladder: rung n has the typical rate times _FACTOR ** n.
    trials: dict[int, Trial] = {}
    rung: int | None = 0
    while rung is not None:
        trials[rung] = trial(float(f"{plan.typical_lr * _FACTOR**rung:.3g}"))
        rung = _next_rung({rung: each.loss for rung, each in trials.items()})
    finished = {each.lr: each.loss for each in trials.values() if each.loss is not None}
    if not finished:
        raise TrainingFailed(
            f"training diverged at every rate down to {trials[min(trials)].lr:g}; "
            "check the data for extreme values"
        )
    # Short trials favour high rates, so a tie goes to the lower, and one above the typical rate is
    # lowered by one rung.
    lowest = min(finished.values())
    as_good = lowest + _TIE * abs(validation.overall(validation.untrained) - lowest)
    best = min(lr for lr, loss in finished.items() if loss <= as_good)
    chosen = best / _FACTOR if best > 1.01 * plan.typical_lr else best
    return RateSearch(trials=[trials[rung] for rung in sorted(trials)], chosen=float(f"{chosen:.3g}"))


def _next_rung(losses: dict[int, float | None]) -> int | None:
    """Choose an untried neighbour of the best rung, or a lower rung while all have diverged."""
    finished = {rung: loss for rung, loss in losses.items() if loss is not None}
    if not finished:
        return min(losses) - 1 if len(losses) < _MOST_TRIALS else None
    best = min(finished, key=finished.__getitem__)
    untried = [rung for rung in (best + 1, best - 1) if rung not in losses]
    return untried[0] if untried and len(finished) < _TRIALS else None
