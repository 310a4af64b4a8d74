"""The four families of objective: what each must provide."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

from torch import Tensor

from yoto_engine.task.metrics import Statistic
from yoto_spec.job.objectives import FairnessGap, ObjectiveConfig, OnClasses, OnNumber

Config = TypeVar("Config", bound=ObjectiveConfig)
NumberConfig = TypeVar("NumberConfig", bound=OnNumber)
ClassConfig = TypeVar("ClassConfig", bound=OnClasses)


class Objective(ABC, Generic[Config]):
    config_type: type[Config]

    def __init__(self, config: Config):
        self.config = config


class NumberLoss(Objective[NumberConfig]):
    """A loss on a predicted number."""

    #: The loss is proportional to the error, so a sum of such losses is least at a quantile.
    is_linear = False

    @abstractmethod
    def loss(self, shortfall: Tensor, weight: Tensor) -> Tensor:
        """Each row's loss, given its target minus its prediction. Only a level reads its `weight`."""

    def metrics(self, shortfall: Tensor, counts: Tensor) -> dict[str, Statistic]:
        """Metrics besides those of every number. The shortfall is in the user's units."""
        return {}


class ClassLoss(Objective[ClassConfig]):
    """A loss on predicted classes. The head applies it to the rows whose mistakes the config `charges`."""

    #: Weighting the classes of a log loss only shifts the best logits, which the head does by construction.
    is_log_loss = False

    @abstractmethod
    def loss(self, log_probability: Tensor) -> Tensor:
        """Each row's loss, given the log of the probability that its true class was given."""

    def metrics(self, log_probability: Tensor, counts: Tensor) -> dict[str, Statistic]:
        """Metrics besides those of every classifier."""
        return {}


class Gap(Objective[FairnessGap]):
    """A difference between groups in how often they are predicted positive."""

    @abstractmethod
    def strata(self, actual: Tensor) -> Tensor:
        """The sets of rows within which groups are compared, `[rows, sets]`, given the positive rows."""


@dataclass(frozen=True)
class NetworkUse:
    """How much of the network each example uses at its λ."""

    #: The share of the dense layers' parameters whose units are open.
    open_share: Tensor | float
    squared_norm: Callable[[], Tensor]


class Penalty(Objective[Config]):
    """A loss on the network itself."""

    @abstractmethod
    def loss(self, network: NetworkUse) -> Tensor | float:
        """One value for each example, or one for all."""
