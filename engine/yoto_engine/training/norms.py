"""The statistics that batch norms predict with.

Where each example of a batch has its own λ, a batch norm learns on the statistics of all λ together, and
those are the right ones at every λ. Its running average is a noisy and late estimate of them.

Where a whole batch shares one λ, the norm learns on the statistics of that λ, which it will not have when it
predicts. The loop then fixes the statistics partway, and the network learns to work with them.
"""

import torch
from torch import nn

from yoto_engine.nn.weights import Sampler, Weights
from yoto_engine.task.trainable import Examples, Trainable, count_rows
from yoto_engine.training.batches import Stream, open_feed
from yoto_engine.training.plan import TrainingPlan

BatchNorm = nn.BatchNorm1d | nn.BatchNorm2d | nn.BatchNorm3d | nn.SyncBatchNorm

_FEWEST_BATCHES, _MOST_BATCHES = 20, 200
_FIXED_AFTER_SHARE = 0.5


def learning_norms(task: Trainable) -> list[BatchNorm]:
    """Put the task in training mode, and list the batch norms that follow. Frozen ones do not."""
    return [each for each in task.train().modules() if isinstance(each, BatchNorm) and each.training]


def step_that_fixes_norms(task: Trainable, plan: TrainingPlan) -> int | None:
    """Return the step from which the batch norms keep their statistics, if they need to."""
    if task.space.ranges and task.rows_per_draw >= plan.batch_size and learning_norms(task):
        return int(_FIXED_AFTER_SHARE * plan.steps)
    return None


@torch.no_grad()
def settle_norms(task: Trainable, plan: TrainingPlan, examples: Examples | Stream) -> None:
    """Measure the statistics afresh over many batches and the whole range. The task ends in eval mode."""
    momenta = {norm: norm.momentum for norm in learning_norms(task)}
    task.eval()
    if not momenta:
        return
    for norm in momenta:
        norm.reset_running_stats()
        norm.train().momentum = None  # a plain mean
    feed = open_feed(examples, plan, task.device)
    sampler = Sampler(task.space, task.device, plan.overshoot, min(task.rows_per_draw, plan.batch_size))
    for step in range(min(max(plan.steps // 4, _FEWEST_BATCHES), _MOST_BATCHES)):
        feed.load(step)
        batch = feed.current[0]
        task.losses(batch, Weights.at(task.space, sampler.draw(count_rows(batch))))
    for norm, momentum in momenta.items():
        norm.eval().momentum = momentum
