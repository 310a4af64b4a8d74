"""What the head of every target has: its part of the examples, and a calibration."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from yoto_engine.dataset.rows import Rows
from yoto_engine.nn.nests import map_tensors
from yoto_engine.nn.weights import Weights
from yoto_engine.task.metrics import Scores, Statistic, mean
from yoto_engine.tasks.supervised.objectives import build_objective
from yoto_engine.tasks.supervised.objectives.base import Objective
from yoto_spec.job.objectives import OnColumn, Priced
from yoto_spec.model.manifest import Port

Target = TypeVar("Target")


class Truth(NamedTuple, Generic[Target]):
    """What a head's losses and metrics read."""

    target: Target
    #: How much each row counts, which is 0 if its target is blank.
    count: Tensor  # type: ignore[assignment]
    #: For each term whose cost is a column, each row's cost.
    costs: dict[str, Tensor]


class Head(nn.Module, ABC, Generic[Target]):
    """Turns `width` of the trunk's outputs into predictions of one column.

    In training, `outputs` and `truth.count` may have a first axis for the members, and so do the losses.
    Otherwise `member` gives the member that predicted each row, or is `None` for the served model.
    """

    width: int
    ports: list[Port]
    #: Whether the head follows its terms' weights by construction, with no help from FiLM.
    follows_weights: bool
    calibration: Tensor
    member_calibration: Tensor

    def __init__(self, column: str, configs: Mapping[str, OnColumn], mean_costs: Mapping[str, float]):
        super().__init__()
        self.column = column
        self.objectives: dict[str, Objective[Any]] = {
            term: build_objective(config) for term, config in configs.items()
        }
        self.costs = {
            term: config.cost
            for term, config in configs.items()
            if isinstance(config, Priced) and config.cost is not None
        }
        self.mean_costs = mean_costs
        self.is_calibrated = False

    def truth(self, rows: Rows, importance: Tensor) -> Truth[Target]:
        target, known = self.read_target(rows)
        # Scaled to a mean of 1, so that a target with many blanks weighs as much as the job says.
        count = importance * known / known.double().mean().clamp_min(1e-9)
        costs = {
            term: torch.from_numpy(np.nan_to_num(rows.numbers(cost), nan=self.mean_costs[term])).float()
            for term, cost in self.costs.items()
            if isinstance(cost, str)
        }
        return Truth(target, count.float(), costs)

    @abstractmethod
    def read_target(self, rows: Rows) -> tuple[Target, Tensor]:
        """The rows' targets, and which rows have one."""

    @abstractmethod
    def losses(self, outputs: Tensor, truth: Truth[Target], weights: Weights) -> dict[str, Tensor]:
        """Each term's loss for each row, times the row's count."""

    @abstractmethod
    def scores(
        self, outputs: Tensor, truth: Truth[Target], weights: Weights, member: Tensor | None
    ) -> Scores:
        """The losses and the metrics on held-out rows."""

    @abstractmethod
    def answer(self, outputs: Tensor, weights: Weights, times: Tensor | None) -> dict[str, Tensor]:
        """The values of the head's ports. `times` is the input that a trend follows."""

    @abstractmethod
    def fit_calibration(self, outputs: Tensor, truth: Truth[Target]) -> list[float]:
        """The calibration that suits these held-out rows."""

    def add_calibration(self, neutral: list[float], members: int) -> None:
        self.is_calibrated = True
        self.register_buffer("calibration", torch.tensor(neutral))
        if members > 1:
            self.register_buffer("member_calibration", torch.tensor([neutral] * members))

    def calibrate(self, outputs: Tensor, truth: Truth[Target], member: Tensor | None) -> None:
        """Calibrate the served model on all the rows, and each member on those that will not measure it."""
        counted = truth.count > 0
        chosen = [(self.calibration, counted)]
        if member is not None:
            chosen += [
                (own, counted & (member != index)) for index, own in enumerate(self.member_calibration)
            ]
        for calibration, rows in chosen:
            if rows.sum() > 1:
                own_truth = map_tensors(lambda tensor, rows=rows: tensor[rows], truth)  # type: ignore[misc]
                calibration.copy_(torch.tensor(self.fit_calibration(outputs[rows], own_truth)))

    def calibration_of(self, member: Tensor | None) -> Tensor:
        if member is None:
            return self.calibration
        return torch.cat([self.member_calibration, self.calibration[None]])[member]  # SERVED is the last

    def total_cost(self, mistakes: Mapping[str, Tensor], truth: Truth[Target]) -> dict[str, Statistic]:
        """The metric `cost`, if any term has one, given the size of each row's mistake for those terms."""
        amounts = [
            mistakes[term] * (truth.costs[term] if isinstance(cost, str) else cost)
            for term, cost in self.costs.items()
        ]
        return {"cost": mean(torch.stack(amounts).sum(0), truth.count)} if amounts else {}
