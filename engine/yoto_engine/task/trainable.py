"""What the training loop and the measuring of a front need from a network."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from yoto_engine.nn.nests import tensors_in
from yoto_engine.nn.weights import Weights, spread_points
from yoto_engine.task.metrics import Scores, mean
from yoto_spec.job.optimizers import AdamConfig, OptimizerConfig
from yoto_spec.job.weights import WeightSpace

#: Some examples in a form that the task chooses: a nest of tensors, each with one row per example.
#: A dict will do; a named tuple lets the task's methods declare what they are given.
Examples = Any

#: The `rows_per_draw` of a task whose whole batch shares one λ.
WHOLE_BATCH = 2**31

_VALIDATION_POINTS = 5


@dataclass(frozen=True)
class Batched:
    """Held-out examples that are already in batches, which may differ in shape."""

    batches: list[Examples]


def count_rows(examples: Examples | Batched) -> int:
    """Count the examples, which lie along the first axis of the first tensor."""
    if isinstance(examples, Batched):
        return sum(map(count_rows, examples.batches))
    return len(next(tensors_in(examples)))


@dataclass(frozen=True)
class Defaults:
    """How a task is best trained. A job's own settings come first."""

    steps: int
    batch_size: int
    #: The rate and weight decay of Adam and Muon. The other rules take neither.
    lr: float = 2e-3
    weight_decay: float = 0.0
    #: Keep a moving average of the parameters over about this share of the run, and make that the model.
    average_over: float = 0.0
    #: Stop after this many validations without a gain, unless the job sets its length.
    patience: int | None = None
    validations: int = 10
    #: Each example's loss is divided by the typical loss at its λ, to this power.
    balancing: float = 1.0
    #: The shares of the run at which a range starts to open, and is fully open.
    opening: tuple[float, float] = (0.0, 0.4)
    #: How many λ the front has for one ranged term.
    front_points: int = 8
    #: Rows per forward pass when measuring.
    chunk: int = 256
    #: Whether the model is the parameters with the lowest validation loss, or else the last ones.
    keep_best: bool = True
    #: Multiples of `lr` for some parameters, by name. They do not apply to a rate that the job fixes.
    lr_scales: Mapping[str, float] = field(default_factory=dict)
    #: The rule of a job that has no `optimizer`.
    optimizer: OptimizerConfig = field(default_factory=AdamConfig)


class Trainable(nn.Module, ABC):
    """A network and its named loss terms. The loop draws λ, and weights and balances the terms."""

    #: How many consecutive examples share a λ: several, for a loss that exists only over a group of rows.
    rows_per_draw = 1
    #: `losses` is pure tensor code, with no host reads or Python randomness, so a CUDA graph may replay it.
    replayable = False
    #: `losses` is safe under bfloat16 autocast.
    autocast = False
    #: How many networks this is. Every parameter holds theirs one after another along its first axis.
    members = 1

    def __init__(self, space: WeightSpace):
        super().__init__()
        self.space = space

    @abstractmethod
    def defaults(self, rows: int) -> Defaults:
        """Return the settings for a training set of this many rows."""

    @abstractmethod
    def losses(self, batch: Examples, weights: Weights) -> Mapping[str, Tensor]:
        """Compute each term's loss for each example, unweighted."""

    def scores(self, batch: Examples, weights: Weights) -> Scores:
        """Compute the losses and any metrics on held-out rows."""
        return Scores({name: mean(loss) for name, loss in self.losses(batch, weights).items()})

    def scorer(self, batch: Examples) -> Callable[[Weights], Scores]:
        """Return a function that scores one batch at many λ.

        Override it to do once the work that no λ changes.
        """
        return partial(self.scores, batch)

    def member_of(self, examples: Examples) -> Tensor | None:
        """Return the member that predicts each held-out example, if each has one of its own."""
        return None

    def validation_points(self) -> list[dict[str, float]]:
        """Return the λ at which the validation loss is taken."""
        return spread_points(self.space, _VALIDATION_POINTS)

    def front_points(self, rows: int) -> list[dict[str, float]]:
        """Return the λ at which the front is measured."""
        ranges = min(max(len(self.space.ranges), 1), 3)
        return spread_points(self.space, self.defaults(rows).front_points * ranges)

    def calibrate(self, validation: Iterable[Examples]) -> None:
        """Adjust the trained network to the validation rows, which come in chunks."""

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device
