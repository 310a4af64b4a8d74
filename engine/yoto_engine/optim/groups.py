"""A job's `optimizer` as parameter groups."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

import torch
from torch import Tensor

from yoto_spec.errors import InvalidInput, quote, suggest
from yoto_spec.job.optimizers import BaseOptimizer


class _Settings(NamedTuple):
    lr_scale: float
    weight_decay: float
    l1: float


def parameter_groups(
    config: BaseOptimizer,
    named_parameters: Iterable[tuple[str, Tensor]],
    lr: float,
    lr_scales: Mapping[str, float],
) -> list[dict[str, Any]]:
    """Group the trainable parameters by their settings."""
    parameters = {name: each for name, each in named_parameters if each.requires_grad}
    for index, group in enumerate(config.groups):
        if not any(fnmatchcase(name, group.match) for name in parameters):
            raise InvalidInput(
                f"optimizer.groups.{index}.match: no parameter is named like {quote(group.match)}; "
                + suggest(group.match, parameters)
            )
    alike: dict[tuple[torch.dtype, _Settings], list[Tensor]] = defaultdict(list)
    for name, each in parameters.items():
        alike[each.dtype, _settings(config, name, each, lr_scales.get(name, 1.0))].append(each)
    return [
        {"params": members, "lr": lr * settings.lr_scale, **settings._asdict()}
        for (_, settings), members in alike.items()
    ]


def _settings(config: BaseOptimizer, name: str, parameter: Tensor, lr_scale: float) -> _Settings:
    """Biases and norms are not penalised, unless a group says so."""
    if parameter.ndim > 1:
        settings = _Settings(lr_scale, config.weight_decay or 0.0, config.l1)
    else:
        settings = _Settings(lr_scale, 0.0, 0.0)
    for group in config.groups:
        if fnmatchcase(name, group.match):
            settings = settings._replace(**group.model_dump(exclude={"match"}, exclude_none=True))
    return settings
