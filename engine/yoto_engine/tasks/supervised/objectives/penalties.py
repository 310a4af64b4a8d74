"""Losses on the network itself."""

from torch import Tensor

from yoto_engine.tasks.supervised.objectives.base import NetworkUse, Penalty
from yoto_spec.job import objectives as configs


class L2(Penalty[configs.L2]):
    config_type = configs.L2

    def loss(self, network: NetworkUse) -> Tensor:
        return network.squared_norm()


class Size(Penalty[configs.SizePenalty]):
    config_type = configs.SizePenalty

    def loss(self, network: NetworkUse) -> Tensor | float:
        return network.open_share
