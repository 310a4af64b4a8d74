"""The statistics that batch norms predict with.

Each example of a training batch has its own λ, so a batch norm learns on the statistics of all λ together,
and those are the right ones at every λ. Its running average is a noisy and late estimate of them.
"""

from typing import Any

import torch
from torch.nn.modules.batchnorm import _BatchNorm

from yoto_engine.nn.weights import Sampler, Weights
from yoto_engine.task.protocol import Batch, Task
from yoto_engine.training.batches import Batches
from yoto_engine.training.plan import TrainingPlan

_FEWEST_BATCHES, _MOST_BATCHES = 20, 200


@torch.no_grad()
def settle_norms(task: Task[Any, Any], plan: TrainingPlan, examples: Batch) -> None:
    """Measure them again with the final parameters, over many batches and the whole range."""
    norms = {
        each: each.momentum
        for each in task.train().modules()
        if isinstance(each, _BatchNorm) and each.training
    }
    task.eval()
    if not norms:
        return
    for norm in norms:
        norm.reset_running_stats()
        norm.train().momentum = None  # a plain mean
    batches = Batches(examples, plan.batch_size, plan.seed, task.device)
    sampler = Sampler(task.space, task.device, plan.overshoot, task.rows_per_draw)
    for step in range(min(max(plan.steps // 4, _FEWEST_BATCHES), _MOST_BATCHES)):
        batches.load(step)
        task.losses(batches.current, Weights.at(task.space, sampler.draw(plan.batch_size)))
    for norm, momentum in norms.items():
        norm.eval().momentum = momentum
