"""Fairness gaps. They differ only in the rows among which groups are compared."""

import torch
from torch import Tensor

from yoto_engine.tasks.supervised.objectives.base import Gap
from yoto_spec.job import objectives as configs


class ParityGap(Gap):
    config_type = configs.ParityGap

    def strata(self, actual: Tensor) -> Tensor:
        return torch.ones_like(actual)[:, None]


class OpportunityGap(Gap):
    config_type = configs.OpportunityGap

    def strata(self, actual: Tensor) -> Tensor:
        return actual[:, None]


class OddsGap(Gap):
    config_type = configs.OddsGap

    def strata(self, actual: Tensor) -> Tensor:
        return torch.stack([actual, 1 - actual], dim=1)
