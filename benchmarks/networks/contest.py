"""Training the rivals of one problem from one start, through the public API."""

import math
import time
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass
from itertools import product
from typing import Any

import torch
from torch.utils.data import DataLoader, random_split

from benchmarks.networks.problems import Problem
from yoto_engine import Fitted, fit, measure

Point = Mapping[str, float]


@dataclass(frozen=True)
class Trained:
    model: Fitted
    #: The rate that was asked for.
    lr: float | None
    validation_loss: float
    cpu_seconds: float


class Contest:
    def __init__(self, problem: Problem, seed: int):
        torch.manual_seed(seed)
        self.problem, self.seed, self.start = problem, seed, problem.build()
        sizes = [len(problem.data) - sum(problem.held_out), *problem.held_out]
        self.train, self.validation, self.test = random_split(problem.data, sizes)
        #: The corners of the ranges, with their middle between the first and the rest.
        self.points = [
            dict(zip(problem.ranges, each, strict=True)) for each in product(*problem.ranges.values())
        ]
        self.points.insert(1, {term: math.sqrt(low * high) for term, (low, high) in problem.ranges.items()})

    def fit(self, weights: Mapping[str, Any], steps: int, **settings: Any) -> Trained:
        reports, started = [], time.process_time()
        model = fit(
            self.start,
            self.problem.step,
            self.train,
            weights,
            validation=self._loader(self.validation),
            test=self._loader(self.test),
            batch_size=self.problem.batch_size,
            steps=steps,
            validate_every=steps // 2,
            seed=self.seed,
            report=reports.append,
            **settings,
        )
        loss = min(report.loss for report in reports if report.type == "validation")
        return Trained(model, settings.get("lr"), loss, time.process_time() - started)

    def tuned(self, weights: Mapping[str, Any], steps: int, **settings: Any) -> Trained:
        runs = [self.fit(weights, steps, lr=lr, **settings) for lr in self.problem.rates]
        return min(runs, key=lambda run: run.validation_loss)

    def test_loss(self, network: Any, point: Point) -> float:
        """The weighted loss on the test examples. Every network meets the same noise."""
        torch.manual_seed(0)
        total, given = 0.0, {term: point[term] for term in network.space.ranges}
        for batch in self._loader(self.test):
            with network.at(given):
                losses = self.problem.step(network, [each.to(_device(network)) for each in batch])
            weighted = sum(point.get(term, 1) * loss.mean().item() for term, loss in losses.items())
            total += weighted * len(batch[0]) / len(self.test)
        return total

    def interpolated(self, low: Fitted, high: Fitted) -> list[float]:
        """For each point, the test loss of the mix of two fixed models' parameters that validates best."""
        mixes = []
        for share in torch.linspace(0, 1, 9):
            network, other = deepcopy(low.network), high.network.module.state_dict()
            for name, tensor in network.module.state_dict().items():
                if tensor.is_floating_point():
                    tensor.lerp_(other[name], share.item())
            front = measure(
                network, self.problem.step, self._loader(self.validation), report=lambda _: None
            ).front
            mixes.append((network, front.points[0].losses))

        def best(point: Point) -> Any:
            return min(mixes, key=lambda mix: sum(point.get(term, 1) * mix[1][term] for term in mix[1]))[0]

        return [self.test_loss(best(point), point) for point in self.points]

    def _loader(self, examples: Any) -> DataLoader[Any]:
        return DataLoader(examples, self.problem.batch_size)


def _device(network: torch.nn.Module) -> torch.device:
    return next(network.parameters()).device
