"""Laying a parent's tensors out for a network with other members, labels, knots or heads.

Each function keeps the outputs that the parent gave.
"""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from yoto_engine.tasks.supervised.features import KnotLayout

Tensors = Mapping[str, Tensor]

_LABELS = "features.categories.table"
_RISES, _KNOTS = "features.numbers.rises", "features.numbers.table"


def without(tensors: Tensors, *prefixes: str) -> dict[str, Tensor]:
    return {name: tensor for name, tensor in tensors.items() if not name.startswith(prefixes)}


def choose_members(tensors: Tensors, members: int, sources: list[int]) -> dict[str, Tensor]:
    """The parameters of a network whose members start as these `sources`. Calibrations are dropped."""
    return {
        name: tensor.unflatten(0, (members, -1))[sources].flatten(0, 1)
        for name, tensor in without(tensors, "_heads.").items()
    }


def with_more_labels(tensors: Tensors, old: list[int], new: list[int], members: int) -> dict[str, Tensor]:
    """A new label starts with the embedding that the parent gave to labels that it did not know."""
    if not old:
        return {}
    rows, first = [], 0
    for before, now in zip(old, new, strict=True):
        others, blank = first + before, first + before + 1
        rows += [*range(first, others), *[others] * (now - before + 1), blank]
        first = blank + 1
    return {_LABELS: tensors[_LABELS].unflatten(0, (members, -1))[:, rows].flatten(0, 1)}


def with_more_knots(
    tensors: Tensors, old: list[list[float]], new: list[list[float]], members: int
) -> dict[str, Tensor]:
    """A new knot beyond the parent's range starts with what the outermost one had learnt."""
    if old == new:
        return {}
    before, after = KnotLayout(old), KnotLayout(new)
    nearest = np.concatenate(
        [
            [*(first + np.searchsorted(knots, more).clip(0, len(knots) - 1)), blank]
            for first, blank, knots, more in zip(before.firsts, before.blanks, old, new, strict=True)
        ]
    )
    rises, table = (tensors[name].unflatten(0, (members, -1)) for name in (_RISES, _KNOTS))
    wanted = (before.stepped(rises) + table)[:, nearest]
    # A rise counts for less in a column with more knots.
    is_old_rise = (np.diff(nearest, prepend=0) > 0) & (after.pace > 0)
    factors = np.divide(before.pace[nearest], after.pace, out=np.zeros_like(after.pace), where=is_old_rise)
    rises = rises[:, nearest] * torch.from_numpy(factors)[:, None]
    return {_RISES: rises.flatten(0, 1), _KNOTS: (wanted - after.stepped(rises)).flatten(0, 1)}


def with_other_widths(
    tensors: Tensors, layer: str, old: list[int], new: list[int], members: int
) -> dict[str, Tensor]:
    """Each head's outputs of the last `layer`, cut or padded with zeros to its new width."""
    resized = {}
    for name in (f"{layer}layer.weight", f"{layer}layer.bias"):
        heads = tensors[name].unflatten(0, (members, -1)).split(old, dim=1)
        parts = []
        for head, width in zip(heads, new, strict=True):
            parts.append(head.new_zeros(members, width, *head.shape[2:]))
            parts[-1][:, : head.shape[1]] = head[:, :width]
        resized[name] = torch.cat(parts, dim=1).flatten(0, 1)
    return resized
