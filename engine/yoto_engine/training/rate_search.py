"""Finding a learning rate: short trials from one starting point."""

from dataclasses import replace
from typing import Any

import numpy as np

from yoto_engine.evaluation.scoring import same_noise
from yoto_engine.task.protocol import Batch, Task
from yoto_engine.training.callbacks import NullCallbacks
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


class _Trial(NullCallbacks):
    """Keeps a trial's reports out of the job's, but stops when the job must."""

    def __init__(self, host: TrainingCallbacks):
        super().__init__()
        self.host = host

    def should_stop(self) -> bool:
        return self.host.should_stop()


def search_rate(
    task: Task[Any, Any], plan: TrainingPlan, examples: Batch, validation: Validation, host: TrainingCallbacks
) -> RateSearch:
    """Walk from the rule's typical rate towards lower validation loss. The task is left as it was found."""
    start = {name: tensor.clone() for name, tensor in task.state_dict().items()}
    steps = max(int(plan.steps * _SHARE_PER_TRIAL), _FEWEST_STEPS)
    short = plan.trial(steps)

    def trial(lr: float) -> Trial:
        own = _Trial(host)
        try:
            with same_noise(task.device, plan.seed):
                loss = Loop(task, replace(short, lr=lr), examples, validation, own).run()
        except Diverged:
            loss = None
        task.load_state_dict(start)
        losses = [list(report.losses.values()) for report in own.reports if isinstance(report, Progress)]
        curve = [float(np.dot(validation.factors.mean(0).tolist(), terms)) for terms in losses]
        return Trial(lr=lr, curve=curve, loss=None if loss is None or validation.is_hopeless(loss) else loss)

    trials: dict[int, Trial] = {}
    rung: int | None = 0
    while rung is not None:
        trials[rung] = trial(float(f"{plan.typical_lr * _FACTOR**rung:.3g}"))
        rung = _next_rung({rung: each.loss for rung, each in trials.items()})
    sound = {each.lr: each.loss for each in trials.values() if each.loss is not None}
    if not sound:
        raise TrainingFailed(
            f"training diverged at every rate down to {trials[min(trials)].lr:g}; "
            "check the data for extreme values"
        )
    # Short trials favour high rates, so a tie goes to the lower, and one above the typical rate is
    # lowered by one rung.
    lowest = min(sound.values())
    as_good = lowest + _TIE * abs(validation.overall(validation.untrained) - lowest)
    best = min(lr for lr, loss in sound.items() if loss <= as_good)
    chosen = best / _FACTOR if best > 1.01 * plan.typical_lr else best
    return RateSearch(trials=[trials[rung] for rung in sorted(trials)], chosen=float(f"{chosen:.3g}"))


def _next_rung(losses: dict[int, float | None]) -> int | None:
    sound = {rung: loss for rung, loss in losses.items() if loss is not None}
    if not sound:
        return min(losses) - 1 if len(losses) < _MOST_TRIALS else None
    best = min(sound, key=sound.__getitem__)
    untried = [rung for rung in (best + 1, best - 1) if rung not in losses]
    return untried[0] if untried and len(sound) < _TRIALS else None
