"""Auditing a notebook's model: training an ordinary network at each of some λ, and comparing their losses."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from yoto_engine.jobs.fit.data import Source
from yoto_engine.jobs.fit.session import Listener, Settings, train_task
from yoto_engine.jobs.fit.task import StepTask
from yoto_engine.nn.conditioning import Conditioned
from yoto_engine.nn.copying import copy_module
from yoto_engine.task.trainable import Batched
from yoto_spec.model.audits import LossGap
from yoto_spec.model.fronts import Point
from yoto_spec.schema import Record


class AuditResult(Record):
    points: list[LossGap]
    #: How far the model's weighted test loss lies above the fixed models', as a share of theirs.
    mean_gap: float
    worst_gap: float
    #: How the fixed models were trained.
    baseline: str

    def __str__(self) -> str:
        lines = [
            ", ".join(f"{term}={weight:.3g}" for term, weight in point.weights.items())
            + f": {point.conditioned:.4g} against {point.fixed:.4g} ({point.gap:+.1%})"
            for point in self.points
        ]
        summary = f"Mean gap {self.mean_gap:+.1%}, worst {self.worst_gap:+.1%}. {self.baseline}"
        return "\n".join([*lines, summary])


@dataclass(frozen=True)
class Baseline:
    """How to train the fixed models of an audit."""

    description: str
    start: Conditioned
    #: The values that the parameters outside the network start from.
    outside: list[Tensor]
    settings: Settings
    train: Source
    validation: Batched
    #: `start` is the trained model, which a fixed model must therefore at least equal on the validation rows.
    continues: bool = False

    def measure(self, model: StepTask, weights: dict[str, float], test: Batched) -> Point:
        """Train a network at one λ, and measure it there."""
        task = StepTask(copy_module(self.start).to(model.device), model.step, model.traits, fixed=weights)
        with _starting_from(model.traits.outside.trained, self.outside):
            quiet = Listener(lambda report: None)
            train_task(task, self.settings, self.train, self.validation, quiet, keeps_start=self.continues)
            return task.front(test).points[0]


def copy_values(parameters: list[nn.Parameter]) -> list[Tensor]:
    return [each.detach().clone() for each in parameters]


@contextmanager
def _starting_from(parameters: list[nn.Parameter], values: list[Tensor]) -> Iterator[None]:
    """Give the parameters these values inside the block, and their own again after it."""

    @torch.no_grad()
    def assign(values: list[Tensor]) -> None:
        for parameter, value in zip(parameters, values, strict=True):
            parameter.copy_(value)

    own = copy_values(parameters)
    assign(values)
    try:
        yield
    finally:
        assign(own)
