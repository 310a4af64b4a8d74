"""The focal loss, −(1 − p)^γ · ln p (Lin et al., 2017)."""

from torch import Tensor

from yoto_engine.tasks.supervised.objectives.base import ClassLoss
from yoto_spec.job import objectives as configs


class Focal(ClassLoss[configs.Focal]):
    config_type = configs.Focal

    def loss(self, log_probability: Tensor) -> Tensor:
        # Below γ = 1 the power's slope at 0 is infinite, so its base stays above 0.
        doubt = (1 - log_probability.exp()).clamp_min(1e-7)
        return -doubt.pow(self.config.gamma) * log_probability
