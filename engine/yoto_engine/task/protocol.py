"""A task: a trainable network that a job can build from a dataset, and a server can run."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Generic, Protocol, Self, TypeVar, runtime_checkable

from pydantic import BaseModel
from torch import Tensor

from yoto_engine.dataset.rows import Rows
from yoto_engine.dataset.table import Table
from yoto_engine.formats.ports import Array
from yoto_engine.nn.film import Conditioner, Modulated
from yoto_engine.nn.weights import Weights
from yoto_engine.task.trainable import Defaults, Examples, Trainable, count_rows
from yoto_spec.job.tasks import TaskConfig
from yoto_spec.job.weights import WeightSpace
from yoto_spec.model.manifest import Operation

__all__ = ["Batch", "Blueprint", "Config", "Defaults", "Heritable", "Task", "count_rows"]

Config = TypeVar("Config", bound=TaskConfig)
Blueprint = TypeVar("Blueprint", bound=BaseModel)

#: Named tensors, each with one row per example.
Batch = Mapping[str, Tensor]


@runtime_checkable
class Heritable(Protocol):
    """A blueprint that a warm start must merge with its parent's, such as one with a vocabulary."""

    def continuing(self, parent: Self) -> Self:
        """Return this draft with what a warm start must keep of the parent's blueprint."""

    def inherit(self, parent: Self, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Lay the parent's tensors out for this blueprint, and drop those whose meaning it changes."""


class Task(Trainable, Generic[Config, Blueprint]):
    """A `Trainable` that reads its examples from a dataset's rows, and answers requests.

    The config is what the job says. The blueprint adds what the training rows showed (a vocabulary, a picture
    size), and is stored with the model so that the network can be built again without them.
    """

    config_type: type[Config]
    blueprint_type: type[Blueprint]

    #: What the model can be asked to do; the first is the default.
    operations: dict[str, Operation]
    #: The most validation and test rows worth holding out, when a job does not say.
    most_held_out = (500, 2000)

    def __init__(self, blueprint: Blueprint, space: WeightSpace):
        super().__init__(space)
        self.blueprint = blueprint

    @classmethod
    @abstractmethod
    def draft(cls, config: Config, training: Rows) -> Blueprint:
        """Make the blueprint from the job's config and the training rows."""

    def attach(self, config: Config, datasets: Mapping[str, Table]) -> None:
        """Take in what only the losses need, such as the config's other datasets. Serving never calls it."""

    @abstractmethod
    def examples(self, rows: Rows) -> Examples:
        """Return all that `losses` reads, for all of `rows`. It is computed once, and stays on the device."""

    @abstractmethod
    def run(self, operation: str, inputs: Batch, weights: Weights) -> Batch:
        """Compute an operation's outputs, by port name.

        Pictures have their channels last. They arrive as uint8, and leave between 0 and 1.
        """

    def sample_inputs(self, rows: Rows) -> Mapping[str, Array]:
        """Return the default operation's inputs for these rows. The ONNX export is checked on them."""
        return rows.inputs(next(iter(self.operations.values())).inputs)

    def files(self) -> Mapping[str, bytes]:
        """Return further files to store with the model, such as a tokenizer."""
        return {}

    def notes(self) -> list[str]:
        """Return what the user should know about how their data is used."""
        return []

    def fold(self, weights: Weights) -> None:
        """Become the ordinary network that this is at one λ."""
        conditioners = [module for module in self.modules() if isinstance(module, Conditioner)]
        if len(conditioners) == 1:
            for module in list(self.modules()):
                if isinstance(module, Modulated):
                    module.fold(conditioners[0](weights))
