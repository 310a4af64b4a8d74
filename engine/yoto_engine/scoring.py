"""Running a task over held-out rows at a fixed λ."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from yoto_engine.sampling import Weights, survey
from yoto_engine.statistics import Scores, Statistic
from yoto_engine.tasks.task import Batch, Task, count_rows
from yoto_spec.errors import InvalidInput

_VALIDATION_POINTS = 5
# Losses far above this are averaged geometrically, and those around zero plainly.
_NEAR_ZERO = 1e-3
_BLOW_UP = 1e4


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


class Validation:
    """The loss over the whole range, at the same λ and with the same noise every time."""

    def __init__(self, task: Task[Any, Any], examples: Batch, chunk: int):
        self.task = task
        self.examples = examples
        self.chunk = chunk
        self.points = survey(task.space, _VALIDATION_POINTS)
        self.factors = torch.tensor([[*task.space.factors(point).values()] for point in self.points]).double()
        untrained = self._measure()
        # A gap has no value if the rows happen to hold only one group, and then the other terms steer alone.
        self._defined = untrained.isfinite().all(0)
        if not self._defined.any():
            raise InvalidInput("split: the validation rows give no value for any loss; hold out more")
        self.untrained = untrained.where(self._defined, 0)
        #: A weighted loss above this has diverged.
        self.ceiling = _BLOW_UP * max(float((self.untrained.abs() * self.factors).sum(1).max()), 1.0)

    def losses(self) -> Tensor:
        """Unweighted, with one row per λ and one column per term."""
        return self._measure().where(self._defined, 0)

    def _measure(self) -> Tensor:
        one_block = torch.zeros(count_rows(self.examples), dtype=torch.int64)
        examples = in_advance(self.task, self.examples, self.chunk)
        scores = (score(self.task, examples, point, self.chunk, one_block).losses for point in self.points)
        rows = [[each[term].value(each[term].parts[0]) for term in self.task.space.terms] for each in scores]
        return torch.tensor(rows, dtype=torch.float64)

    def overall(self, losses: Tensor) -> float:
        """In effect the geometric mean over λ of the weighted loss, so that no end of the range owns it."""
        weighted = (losses * self.factors).sum(1)
        return float((weighted / _NEAR_ZERO).asinh().mean().sinh() * _NEAR_ZERO)

    def has_learnt(self, loss: float) -> bool:
        start = self.overall(self.untrained)
        return loss < start - 0.01 * abs(start)

    def is_hopeless(self, loss: float) -> bool:
        """Whether an overall loss is so far above the untrained network's that training did harm."""
        start = self.overall(self.untrained)
        return loss > start + abs(start)

    def worst_term(self, losses: Tensor) -> str:
        growth = ((losses - self.untrained) * self.factors).sum(0).nan_to_num(torch.inf)
        return list(self.task.space.terms)[int(growth.argmax())]
