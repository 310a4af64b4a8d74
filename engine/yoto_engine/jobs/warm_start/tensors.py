"""Giving a new network the tensors of an earlier one."""

from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor

from yoto_engine.export.bundle import restore
from yoto_engine.jobs.warm_start.origins import Origin
from yoto_engine.nn.conditioning import follow_saved
from yoto_engine.nn.film import Conditioner, Film
from yoto_engine.nn.weights import Weights
from yoto_engine.task.protocol import Heritable, Task
from yoto_spec.errors import InvalidInput, quote

AnyTask = Task[Any, Any]

#: A buffer by this name fits a network to its own validation rows, and is no use to another.
_CALIBRATION = "calibration"
_LISTED = 6


@torch.no_grad()
def take_over(task: AnyTask, origin: Origin) -> str:
    """Load what matches by name and shape, and give a note that says what did."""
    if isinstance(origin.source, Path):
        offered = _by_suffix(load_file(origin.source), task.state_dict())
    else:
        offered = _inherited(restore(origin.source), task)
    follow_saved(task, offered)
    own = task.state_dict()
    taken = {
        name: tensor
        for name, tensor in offered.items()
        if name in own and own[name].shape == tensor.shape and name.rpartition(".")[2] != _CALIBRATION
    }
    parameters = dict(task.named_parameters())
    if taken.keys().isdisjoint(parameters):
        raise InvalidInput(
            f"init_from: no tensor of {origin.name} has the name and shape of one in this network. "
            f"It has {_shapes(offered)}, and the network has {_shapes(parameters)}; "
            "give the task the settings that it was built with, or leave init_from out"
        )
    for name, tensor in taken.items():
        if not own[name].copy_(tensor).isfinite().all():
            raise InvalidInput(
                f"init_from: {quote(name, 200)} holds NaN or infinity; start from a sound network"
            )

    fresh, spare = [name for name in parameters if name not in taken], [*offered.keys() - own.keys()]
    count = sum(parameter.numel() for name, parameter in parameters.items() if name in taken)
    total = sum(parameter.numel() for parameter in parameters.values())
    note = f"Took {count:,} of {total:,} parameters from {origin.name}."
    conditioning = _conditioning(task)
    afresh = [name for name in fresh if name not in conditioning]
    if len(afresh) < len(fresh):
        afresh.insert(0, "the conditioning on λ")
    for what, names in (("Starting afresh", afresh), ("Its tensors with no place here", sorted(spare))):
        note += f" {what}: {_listed(names)}." if names else ""
    return note


def _inherited(parent: AnyTask, task: AnyTask) -> dict[str, Tensor]:
    """The parent's tensors. One that is conditioned on other terms is first folded at one λ."""
    stale: set[str] = set()
    if _conditioned_on(parent) != _conditioned_on(task):
        wanted = {term: task.space.middle[term] for term in parent.space.ranges if term in task.space.terms}
        nearest = {
            term: min(max(wanted[term], span.low), span.high)
            for term, span in parent.space.ranges.items()
            if term in wanted
        }
        # Not the task's own `fold`, which may do more than remove FiLM, or nothing.
        Task.fold(parent, Weights.repeat(parent.space, parent.space.middle | nearest, 1, parent.device))
        stale = _conditioning(parent)
    tensors = {name: tensor for name, tensor in parent.state_dict().items() if name not in stale}
    if isinstance(task.blueprint, Heritable) and type(parent) is type(task):
        return task.blueprint.inherit(parent.blueprint, tensors)
    return tensors


def _conditioned_on(task: AnyTask) -> list[str]:
    return [term for module in task.modules() if isinstance(module, Conditioner) for term in module.terms]


def _conditioning(task: AnyTask) -> set[str]:
    return {
        name
        for prefix, module in task.named_modules()
        if isinstance(module, Conditioner | Film)
        for name, _ in module.named_parameters(prefix)
    }


def _by_suffix(uploaded: Mapping[str, Tensor], own: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """An ordinary network's tensors, under the one prefix that gives the most of them a place in the task.

    One prefix for all keeps `0.weight` from landing in every block that has a first layer.
    """
    places: dict[str, int] = defaultdict(int)
    for name, tensor in own.items():
        for start in (0, *(at + 1 for at, letter in enumerate(name) if letter == ".")):
            if (found := uploaded.get(name[start:])) is not None and found.shape == tensor.shape:
                places[name[:start]] += 1
    best, *ties = [prefix for prefix, count in places.items() if count == max(places.values())] or [""]
    if ties:
        raise InvalidInput(
            f"init_from: its tensors fit both under {quote(best, 200)} and under {quote(ties[0], 200)}; "
            "start their names with the one that you mean"
        )
    return {best + name: tensor for name, tensor in uploaded.items()}


def _shapes(tensors: Mapping[str, Tensor]) -> str:
    return _listed([f"{name[:100]} {list(tensor.shape)}" for name, tensor in tensors.items()], 3)


def _listed(names: list[str], most: int = _LISTED) -> str:
    more = f" and {len(names) - most:,} more" if names[most:] else ""
    return ", ".join(name[:120] for name in names[:most]) + more
