"""Log loss: on all rows, on the positive ones, or on the others."""

from torch import Tensor

from yoto_engine.tasks.supervised.objectives.base import ClassConfig, ClassLoss
from yoto_spec.job import objectives as configs


class _LogLoss(ClassLoss[ClassConfig]):
    is_log_loss = True

    def loss(self, log_probability: Tensor) -> Tensor:
        return -log_probability


class CrossEntropy(_LogLoss[configs.CrossEntropy]):
    config_type = configs.CrossEntropy


class FalseNegative(_LogLoss[configs.FalseNegative]):
    config_type = configs.FalseNegative


class FalsePositive(_LogLoss[configs.FalsePositive]):
    config_type = configs.FalsePositive
