"""Running a task over held-out rows at fixed λ."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from yoto_engine.nn.weights import Weights
from yoto_engine.task.metrics import Scores, Statistic
from yoto_engine.task.protocol import Batch, Task, count_rows


@contextmanager
def same_noise(device: torch.device, seed: int = 0) -> Iterator[None]:
    """Inside, the random numbers are always the same ones; outside, they go on as if none had been drawn."""
    with _rewinding(device):
        torch.manual_seed(seed)
        yield


def chunks(examples: Batch, size: int, device: torch.device) -> Iterator[tuple[slice, Batch]]:
    for start in range(0, count_rows(examples), size):
        rows = slice(start, start + size)
        yield rows, {name: tensor[rows].to(device) for name, tensor in examples.items()}


@torch.no_grad()
def score(
    task: Task[Any, Any], examples: Batch, points: Sequence[Mapping[str, float]], chunk: int, blocks: Tensor
) -> list[Scores]:
    """The task's statistics at each λ, with their parts summed over each block of rows.

    A chunk goes through all the λ before the next one starts, and meets the same noise at each.
    """
    task.eval()
    device, count = task.device, int(blocks.max()) + 1
    totals: list[tuple[dict[str, Statistic], dict[str, Statistic]]] = [({}, {}) for _ in points]
    with same_noise(device):
        for rows, given in chunks(examples, chunk, device):
            batch = {**given, **task.precompute(given)}
            for at, (point, (losses, metrics)) in enumerate(zip(points, totals, strict=True), 1):
                with _rewinding(device) if at < len(points) else nullcontext():
                    scores = task.scores(batch, Weights.repeat(task.space, point, count_rows(batch), device))
                _add(losses, scores.losses, blocks[rows], count)
                _add(metrics, scores.metrics, blocks[rows], count)
    return [Scores(*each) for each in totals]


def _add(
    total: dict[str, Statistic], statistics: Mapping[str, Statistic], blocks: Tensor, count: int
) -> None:
    for name, statistic in statistics.items():
        parts = statistic.parts.cpu().double()
        if name not in total:
            total[name] = replace(statistic, parts=parts.new_zeros(count, parts.shape[1]))
        total[name].parts.index_add_(0, blocks, parts)


def _rewinding(device: torch.device) -> AbstractContextManager[None]:
    rewinding: AbstractContextManager[None] = torch.random.fork_rng([device] if device.type == "cuda" else [])
    return rewinding
