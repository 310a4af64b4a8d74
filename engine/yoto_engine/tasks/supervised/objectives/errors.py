"""Losses on the error of a predicted number."""

from torch import Tensor

from yoto_engine.tasks.supervised.objectives.base import NumberLoss
from yoto_spec.job import objectives as configs


class SquaredError(NumberLoss[configs.SquaredError]):
    config_type = configs.SquaredError

    def loss(self, shortfall: Tensor, weight: Tensor) -> Tensor:
        return shortfall.square()


class AbsoluteError(NumberLoss[configs.AbsoluteError]):
    config_type = configs.AbsoluteError
    is_linear = True

    def loss(self, shortfall: Tensor, weight: Tensor) -> Tensor:
        return shortfall.abs()


class Under(NumberLoss[configs.Under]):
    config_type = configs.Under
    is_linear = True

    def loss(self, shortfall: Tensor, weight: Tensor) -> Tensor:
        return shortfall.relu()


class Over(NumberLoss[configs.Over]):
    config_type = configs.Over
    is_linear = True

    def loss(self, shortfall: Tensor, weight: Tensor) -> Tensor:
        return (-shortfall).relu()


class Quantile(NumberLoss[configs.Quantile]):
    config_type = configs.Quantile
    is_linear = True

    def loss(self, shortfall: Tensor, weight: Tensor) -> Tensor:
        return pinball(shortfall, weight)


def pinball(shortfall: Tensor, level: Tensor) -> Tensor:
    """`level` for each unit of falling short, and 1 − `level` for each unit of overshooting."""
    return shortfall * level + (-shortfall).relu()
