"""Running a task over held-out rows at fixed λ."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace

import torch
from torch import Tensor

from yoto_engine.nn.nests import map_tensors, to_device
from yoto_engine.nn.weights import Weights
from yoto_engine.task.metrics import Scores, Statistic
from yoto_engine.task.trainable import Batched, Examples, Trainable, count_rows


@contextmanager
def same_noise(device: torch.device, seed: int = 0) -> Iterator[None]:
    """Seed torch's random numbers inside the block, and restore their state after it."""
    with _restoring_noise(device):
        torch.manual_seed(seed)
        yield


def chunks(examples: Examples | Batched, size: int, device: torch.device) -> Iterator[tuple[slice, Examples]]:
    """Yield the examples on the device, `size` at a time or in their own batches, each with its rows."""
    if isinstance(examples, Batched):
        parts = iter(examples.batches)
    else:
        parts = (take_rows(examples, slice(at, at + size)) for at in range(0, count_rows(examples), size))
    start = 0
    for part in parts:
        rows = slice(start, start + count_rows(part))
        yield rows, to_device(part, device)
        start = rows.stop


def take_rows(examples: Examples, rows: slice) -> Examples:
    return map_tensors(lambda tensor: tensor[rows], examples)


@torch.no_grad()
def score(
    task: Trainable,
    examples: Examples | Batched,
    points: Sequence[Mapping[str, float]],
    chunk: int,
    blocks: Tensor,
    with_metrics: bool = True,
) -> list[Scores]:
    """Compute the task's statistics at each λ, with their parts summed over each block of rows.

    A chunk goes through all the λ before the next one starts, and meets the same noise at each.
    """
    task.eval()
    device, count = task.device, int(blocks.max()) + 1
    totals: list[tuple[dict[str, Statistic], dict[str, Statistic]]] = [({}, {}) for _ in points]
    with same_noise(device):
        for rows, batch in chunks(examples, chunk, device):
            scores_at = task.scorer(batch)
            for index, (point, (losses, metrics)) in enumerate(zip(points, totals, strict=True)):
                # The last λ uses the noise up, so that the next chunk meets other noise.
                is_last = index == len(points) - 1
                with nullcontext() if is_last else _restoring_noise(device):
                    scores = scores_at(Weights.repeat(task.space, point, count_rows(batch), device))
                _add(losses, scores.losses, blocks[rows], count)
                if with_metrics:
                    _add(metrics, scores.metrics, blocks[rows], count)
    return [Scores(*each) for each in totals]


def _add(
    total: dict[str, Statistic], statistics: Mapping[str, Statistic], blocks: Tensor, count: int
) -> None:
    summed: dict[int, Statistic] = {}  # one statistic may have several names
    for name, statistic in statistics.items():
        if id(statistic) not in summed:
            summed[id(statistic)] = statistic.by_block(blocks, count)
        own = summed[id(statistic)]
        total[name] = replace(own, parts=own.parts + total[name].parts) if name in total else own


def _restoring_noise(device: torch.device) -> AbstractContextManager[None]:
    forked: AbstractContextManager[None] = torch.random.fork_rng([device] if device.type == "cuda" else [])
    return forked
