"""What the training loop and the predictor need from a task."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Generic, Protocol, Self, TypeVar, runtime_checkable

import torch
from pydantic import BaseModel
from torch import Tensor, nn

from yoto_engine.dataset.rows import Rows
from yoto_engine.dataset.table import Table
from yoto_engine.formats.ports import Array
from yoto_engine.nn.film import Conditioner, Modulated
from yoto_engine.nn.weights import Weights
from yoto_engine.task.metrics import Scores, mean
from yoto_spec.job.tasks import TaskConfig
from yoto_spec.job.weights import WeightSpace
from yoto_spec.model.manifest import Operation

Config = TypeVar("Config", bound=TaskConfig)
Blueprint = TypeVar("Blueprint", bound=BaseModel)

#: Named tensors, each with one row per example.
Batch = Mapping[str, Tensor]


@runtime_checkable
class Heritable(Protocol):
    """A blueprint without which its network's tensors mean nothing: one with a vocabulary, say."""

    def continuing(self, parent: Self) -> Self:
        """This draft, with what a warm start must keep of the parent's blueprint."""

    def inherit(self, parent: Self, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """The parent's tensors as this blueprint lays them out, without those whose meaning it changes."""


def count_rows(batch: Batch) -> int:
    return len(next(iter(batch.values())))


@dataclass(frozen=True)
class Defaults:
    """How a task is best trained. A job's own settings come first."""

    steps: int
    batch_size: int
    #: Adam's rate and weight decay. The other rules take neither.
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


class Task(nn.Module, ABC, Generic[Config, Blueprint]):
    """A network and its named loss terms. Weighting, balancing and drawing λ are the loop's business.

    The config is what the job says. The blueprint adds what the training rows showed (a vocabulary, a picture
    size), and is stored with the model so that the network can be built again without them.
    """

    config_type: type[Config]
    blueprint_type: type[Blueprint]

    #: What the model can be asked to do; the first is the default.
    operations: dict[str, Operation]
    #: How many consecutive examples share a λ: several, for a loss that exists only over a group of rows.
    rows_per_draw = 1
    #: `losses` is pure tensor code, with no host reads or Python randomness, so a CUDA graph may replay it.
    replayable = False
    #: `losses` is safe under bfloat16 autocast.
    autocast = False
    #: The most validation and test rows worth holding out, when a job does not say.
    most_held_out = (500, 2000)

    def __init__(self, blueprint: Blueprint, space: WeightSpace):
        super().__init__()
        self.blueprint = blueprint
        self.space = space

    @classmethod
    @abstractmethod
    def draft(cls, config: Config, training: Rows) -> Blueprint: ...

    def attach(self, config: Config, datasets: Mapping[str, Table]) -> None:
        """Take in what only the losses need, such as the config's other datasets. Serving never calls it."""

    @abstractmethod
    def defaults(self, rows: int) -> Defaults:
        """The settings for a training set of this many rows."""

    @abstractmethod
    def examples(self, rows: Rows) -> Batch:
        """Everything that `losses` reads, for all of `rows`. It is computed once, and stays on the device."""

    @abstractmethod
    def losses(self, batch: Batch, weights: Weights) -> Mapping[str, Tensor]:
        """Each term's loss for each example, unweighted."""

    @abstractmethod
    def run(self, operation: str, inputs: Batch, weights: Weights) -> Batch:
        """An operation's outputs, by port name.

        Pictures have their channels last. They arrive as uint8, and leave between 0 and 1.
        """

    def scores(self, batch: Batch, weights: Weights) -> Scores:
        """The losses and any metrics, on held-out rows."""
        return Scores({name: mean(loss) for name, loss in self.losses(batch, weights).items()})

    def precompute(self, batch: Batch) -> Batch:
        """Tensors that no λ changes. `scores` may find them in its batch, when it is called at many λ."""
        return {}

    def calibrate(self, validation: Iterable[Batch]) -> None:
        """Adjust the trained network to the validation rows, which come in chunks."""

    def sample_inputs(self, rows: Rows) -> Mapping[str, Array]:
        """What the default operation would be given for these rows. The ONNX export is checked on it."""
        return rows.inputs(next(iter(self.operations.values())).inputs)

    def notes(self) -> list[str]:
        """What the user should know about how their data is used."""
        return []

    def fold(self, weights: Weights) -> None:
        """Become the ordinary network that this is at one λ."""
        conditioners = [module for module in self.modules() if isinstance(module, Conditioner)]
        if len(conditioners) == 1:
            for module in list(self.modules()):
                if isinstance(module, Modulated):
                    module.fold(conditioners[0](weights))

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device
