"""A table's rows as the tensors that the supervised task trains and is measured on."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from yoto_engine.dataset.folds import HeldOutRows, TrainingRows
from yoto_engine.dataset.rows import Rows
from yoto_engine.nn.nests import Nest, map_tensors, tensors_in
from yoto_engine.tasks.supervised.blueprint import Blueprint, Timeline, row_weights
from yoto_engine.tasks.supervised.features import Cells, Features
from yoto_engine.tasks.supervised.head import Head, Truth

_CELLS_PER_CHUNK = 4_000_000
# With a time split, a row counts half as much for each such share of the history that it is old.
_HALF_LIFE = 0.5


class Inputs(NamedTuple):
    cells: Cells | None
    pictures: list[Tensor]


class TableExamples(NamedTuple):
    inputs: Inputs
    truths: list[Truth[Any]]
    #: For training rows, how much each counts for each member: `[rows, members]`.
    learners: Tensor | None
    #: For held-out rows, the member that predicts each, or `SERVED`.
    member: Tensor | None


def read_examples(
    rows: Rows,
    blueprint: Blueprint,
    features: Features | None,
    heads: Sequence[Head[Any]],
    device: torch.device,
) -> TableExamples:
    """`device` is where `features` is. The examples are on the CPU."""
    arrays = {name: torch.from_numpy(array) for name, array in rows.inputs(blueprint.inputs).items()}
    pictures = [arrays.pop(port.name) for port in blueprint.inputs if port.type == "image"]
    cells = None if features is None else _locate(features, arrays, device)
    learners = member = None
    if isinstance(rows, TrainingRows) and blueprint.members > 1:
        learners = _learners(rows, blueprint.timeline)
    if isinstance(rows, HeldOutRows) and blueprint.members > 1:
        member = torch.from_numpy(rows.member).long()
        if features is not None and cells is not None:
            _stop_time(cells, rows, blueprint, features, device)
    importance = torch.from_numpy(row_weights(blueprint.config, rows) / blueprint.mean_row_weight)
    return TableExamples(
        Inputs(cells, pictures), [head.truth(rows, importance) for head in heads], learners, member
    )


def concatenated(nests: list[Nest]) -> Nest:
    """One nest with the rows of several that have the same form."""
    joined = map(torch.cat, zip(*map(tensors_in, nests), strict=True))
    return map_tensors(lambda _: next(joined), nests[0])


def _locate(features: Features, arrays: Mapping[str, Tensor], device: torch.device) -> Cells:
    size = max(_CELLS_PER_CHUNK // sum(tensor.shape[1] for tensor in arrays.values()), 1)
    located = []
    for chunk in zip(*(tensor.split(size) for tensor in arrays.values()), strict=True):
        inputs = {name: tensor.to(device) for name, tensor in zip(arrays, chunk, strict=True)}
        located.append(map_tensors(Tensor.cpu, features.locate(inputs)))
    cells = concatenated(located)
    return cells._replace(words=list(map(_without_padding, cells.words)))


def _without_padding(words: Tensor) -> Tensor:
    """Each row's words first, and no more columns than the fullest row needs."""
    longest = max(int((words > 0).sum(1).max()), 1)
    return words.sort(dim=1, descending=True).values[:, :longest].contiguous()


def _stop_time(
    cells: Cells, rows: HeldOutRows, blueprint: Blueprint, features: Features, device: torch.device
) -> None:
    """Move each row's time back to the last that its member learnt from, where its embedding ends."""
    timeline, numbers = blueprint.timeline, features.numbers
    if timeline is None or numbers is None or timeline.column not in blueprint.numbers:
        return
    at = blueprint.numbers.index(timeline.column)
    times = torch.from_numpy(np.minimum(rows.numbers(timeline.column), np.array(timeline.ends)[rows.member]))
    located = numbers.locate_values(times[:, None].to(device), slice(at, at + 1))
    for tensor, column in zip(tensors_in([cells.knots, cells.fractions]), located, strict=True):
        tensor[:, at] = column[:, 0].cpu()


def _learners(rows: TrainingRows, timeline: Timeline | None) -> Tensor:
    counts = rows.learners().astype(np.float32)
    if timeline is not None:
        times = rows.numbers(timeline.column)
        for member, end in enumerate(timeline.ends):
            age = (end - times).clip(0) / (end - times.min() or 1)
            counts[:, member] *= 0.5 ** (age / _HALF_LIFE)
    return torch.from_numpy(counts / counts.mean(0).clip(1e-9))
