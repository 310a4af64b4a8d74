"""From a job's `optimizer` to a rule over a model's parameters."""

from collections import defaultdict
from collections.abc import Iterable
from fnmatch import fnmatchcase

import torch
from torch import Tensor

from yoto_engine.optim.descent import SGD, AdaGrad, Adam, Momentum, Nesterov, RMSProp
from yoto_engine.optim.ftrl import FTRL
from yoto_engine.optim.newton import NewtonCG
from yoto_engine.optim.rule import Rule
from yoto_spec.errors import InvalidInput, quote, suggest
from yoto_spec.job.optimizers import OptimizerConfig

RULES = {rule.config: rule for rule in (SGD, Momentum, Nesterov, AdaGrad, RMSProp, Adam, FTRL, NewtonCG)}


def build(
    config: OptimizerConfig,
    named_parameters: Iterable[tuple[str, Tensor]],
    lr: float,
    capturable: bool = False,
) -> Rule:
    """The rule at the rate `lr`, set to carry on from the parameters as they are.

    `capturable` applies only to a rule that is `replayable`.
    """
    parameters = {name: each for name, each in named_parameters if each.requires_grad}
    for index, group in enumerate(config.groups):
        if not any(fnmatchcase(name, group.match) for name in parameters):
            raise InvalidInput(
                f"optimizer.groups.{index}.match: no parameter is named like {quote(group.match)}; "
                + suggest(group.match, parameters)
            )
    alike: dict[tuple[torch.dtype, float, float, float], list[Tensor]] = defaultdict(list)
    for name, each in parameters.items():
        alike[each.dtype, *_settings(config, name, each)].append(each)
    groups = [
        {"params": members, "lr": lr * scale, "lr_scale": scale, "weight_decay": decay, "l1": l1}
        for (_, scale, decay, l1), members in alike.items()
    ]
    kind = RULES[type(config)]
    settings = config.model_dump(exclude={"lr", "groups"})
    try:
        rule = kind(groups, lr, capturable=capturable and kind.replayable, **settings)
    except ValueError as error:
        raise InvalidInput(f"optimizer: {error}") from None
    rule.anchor()
    return rule


def _settings(config: OptimizerConfig, name: str, parameter: Tensor) -> tuple[float, float, float]:
    """One parameter's rate scale, weight decay and L1 strength. Biases and norms start unpenalised."""
    chosen = {"lr_scale": 1.0, "weight_decay": 0.0, "l1": 0.0}
    if parameter.ndim > 1:
        chosen |= {"weight_decay": config.weight_decay or 0.0, "l1": config.l1}
    for group in config.groups:
        if fnmatchcase(name, group.match):
            chosen |= group.model_dump(exclude={"match"}, exclude_none=True)
    return chosen["lr_scale"], chosen["weight_decay"], chosen["l1"]
