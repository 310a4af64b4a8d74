"""Running a task over held-out rows at a fixed λ."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from yoto_engine.sampling import Weights
from yoto_engine.statistics import Scores, Statistic
from yoto_engine.tasks.task import Batch, Task, count_rows


@contextmanager
def same_noise(device: torch.device, seed: int = 0) -> Iterator[None]:
    """Inside, the random numbers are always the same ones; outside, they go on as if none had been drawn."""
    with torch.random.fork_rng(devices=[device] if device.type == "cuda" else []):
        torch.manual_seed(seed)
        yield


def chunks(examples: Batch, size: int, device: torch.device) -> Iterator[tuple[slice, Batch]]:
    for start in range(0, count_rows(examples), size):
        rows = slice(start, start + size)
        yield rows, {name: tensor[rows].to(device) for name, tensor in examples.items()}


@torch.no_grad()
def in_advance(task: Task[Any, Any], examples: Batch, chunk: int) -> Batch:
    """The examples, to be scored at many λ with the parameters that the task has now."""
    parts = [task.eval().in_advance(batch) for _, batch in chunks(examples, chunk, task.device)]
    return {**examples, **{name: torch.cat([part[name] for part in parts]) for name in parts[0]}}


@torch.no_grad()
def score(
    task: Task[Any, Any], examples: Batch, point: Mapping[str, float], chunk: int, blocks: Tensor
) -> Scores:
    """The task's statistics at one λ, with their parts summed over each block of rows."""
    task.eval()
    totals: tuple[dict[str, Statistic], dict[str, Statistic]] = ({}, {})
    count = int(blocks.max()) + 1
    with same_noise(task.device):
        for rows, batch in chunks(examples, chunk, task.device):
            scores = task.scores(batch, Weights.repeat(task.space, point, count_rows(batch), task.device))
            for total, statistics in zip(totals, (scores.losses, scores.metrics), strict=True):
                for name, statistic in statistics.items():
                    parts = statistic.parts.cpu().double()
                    if name not in total:
                        total[name] = replace(statistic, parts=parts.new_zeros(count, parts.shape[1]))
                    total[name].parts.index_add_(0, blocks[rows], parts)
    return Scores(*totals)
