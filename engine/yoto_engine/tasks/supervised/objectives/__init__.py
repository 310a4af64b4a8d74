"""The losses of the supervised task. To add one, write its config and its class, and list the class here."""

from typing import Any

from yoto_engine.tasks.supervised.objectives import errors, focal, gaps, log_losses, penalties
from yoto_engine.tasks.supervised.objectives.base import Objective
from yoto_spec.errors import InvalidInput, quote
from yoto_spec.job.objectives import ObjectiveConfig

_OBJECTIVES: list[type[Objective[Any]]] = [
    errors.SquaredError,
    errors.AbsoluteError,
    errors.Under,
    errors.Over,
    errors.Quantile,
    log_losses.CrossEntropy,
    log_losses.FalseNegative,
    log_losses.FalsePositive,
    focal.Focal,
    gaps.ParityGap,
    gaps.OpportunityGap,
    gaps.OddsGap,
    penalties.L2,
    penalties.Size,
]


def build_objective(config: ObjectiveConfig) -> Objective[Any]:
    for objective in _OBJECTIVES:
        if type(config) is objective.config_type:
            return objective(config)
    raise InvalidInput(f"task.objectives: no loss is registered for the kind {quote(config.kind)}")
