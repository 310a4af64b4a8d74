"""Nests: tensors inside any mix of tuples, lists, dicts and dataclasses, as batches and outputs come."""

from collections.abc import Callable, Iterator, Mapping, MutableMapping
from copy import copy
from dataclasses import fields, is_dataclass
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence

Nest = TypeVar("Nest")


def tensors_in(nest: object) -> Iterator[Tensor]:
    """Yield the tensors of a nest, in the order that `map_tensors` visits them."""
    if isinstance(nest, Tensor):
        yield nest
    elif isinstance(nest, Mapping):
        for part in nest.values():
            yield from tensors_in(part)
    elif isinstance(nest, list | tuple):
        for part in nest:
            yield from tensors_in(part)
    elif is_dataclass(nest) and not isinstance(nest, type):
        for field in fields(nest):
            yield from tensors_in(getattr(nest, field.name))


def map_tensors(function: Callable[[Tensor], Any], nest: Nest) -> Nest:
    """Return a nest of the same types with `function` applied to each tensor. Other values are shared."""
    return _map(function, nest, Tensor)


def to_device(nest: Nest, device: torch.device) -> Nest:
    """Move a nest's tensors. A packed sequence moves itself, since its batch sizes must stay on the CPU."""
    return _map(
        lambda leaf: leaf.to(device, non_blocking=device.type == "cuda"), nest, Tensor | PackedSequence
    )


def _map(function: Callable[[Any], Any], nest: Nest, leaves: Any) -> Nest:
    result: Any = nest
    if isinstance(nest, leaves):
        result = function(nest)
    elif isinstance(nest, Mapping):
        # A copy keeps what a subclass holds besides its items, as a tokenizer's output does.
        result = copy(nest) if isinstance(nest, MutableMapping) else {}
        for key, part in nest.items():
            result[key] = _map(function, part, leaves)
    elif isinstance(nest, list | tuple):
        rebuild = getattr(nest, "_make", type(nest))  # a named tuple has `_make`
        result = rebuild([_map(function, part, leaves) for part in nest])
    elif is_dataclass(nest) and not isinstance(nest, type):
        result = copy(nest)
        for field in fields(nest):
            # This also sets the fields of a frozen dataclass.
            object.__setattr__(result, field.name, _map(function, getattr(nest, field.name), leaves))
    mapped: Nest = result
    return mapped
