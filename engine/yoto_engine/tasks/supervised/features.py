"""A table's cells as vectors.

Every cell is a lookup in a table of embeddings. A category has a row for each common label. A number has a
row for each of its knots and is interpolated between the two around it (Gorishniy et al., 2022), which lets a
network draw the sharp thresholds that make boosted trees so good on tables.

Finding a cell's row takes no parameters, so `locate` does it once for a whole training set.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from yoto_engine.formats.ports import Array
from yoto_engine.task.protocol import Batch
from yoto_engine.tasks.supervised.knots import calendar
from yoto_spec.model.manifest import Port

_SIZE = 8
# Hiding this share of the cells in training teaches the rows that blanks and unseen labels will use.
_HIDDEN = 0.01
# How fast a single knot can move away from its neighbours, relative to the other parameters.
_INDEPENDENCE = 0.3


class Features(nn.Module):
    def __init__(self, ports: Sequence[Port], knots: list[list[float]], common: list[int]):
        super().__init__()
        numbers, dates, categories = (
            [index for index, port in enumerate(ports) if port.type == kind]
            for kind in ("number", "date", "category")
        )
        self.numbers = Numbers(numbers, dates, knots) if knots else None
        self.categories = Categories(categories, common) if common else None
        self.parts = [part for part in (self.numbers, self.categories) if part is not None]
        self.width = (len(knots) + len(common)) * _SIZE

    def locate(self, columns: Tensor) -> dict[str, Tensor]:
        return {name: tensor for part in self.parts for name, tensor in part.locate(columns).items()}

    def forward(self, located: Batch) -> Tensor:
        return torch.cat([part(located) for part in self.parts], dim=1).flatten(1)


class Numbers(nn.Module):
    """Each column's rows are its knots, and then its blank."""

    numbers: Tensor
    dates: Tensor
    bounds: Tensor
    knots: Tensor
    firsts: Tensor
    blanks: Tensor
    anchors: Tensor
    pace: Tensor

    def __init__(self, numbers: list[int], dates: list[int], knots: list[list[float]]):
        super().__init__()
        _constants(self, numbers=np.array(numbers, np.int64), dates=np.array(dates, np.int64))
        counts = np.array([len(each) for each in knots])
        blanks = np.cumsum(counts + 1) - 1
        firsts = blanks - counts
        # A curve is zero at its middle knot, and so is a blank until it has learnt better.
        anchors = np.repeat(firsts + counts // 2, counts + 1)
        anchors[blanks] = blanks
        pace = np.repeat((counts - 1.0) ** -0.5, counts + 1).astype(np.float32)
        pace[firsts] = pace[blanks] = 0
        bounds = np.array([each[1:-1] + [math.inf] * (counts.max() + 1 - len(each)) for each in knots])
        flat = np.concatenate([[*each, 0.0] for each in knots])
        _constants(
            self, bounds=bounds, knots=flat, firsts=firsts, blanks=blanks, anchors=anchors, pace=pace[:, None]
        )
        # Learning the rise from knot to knot makes neighbours move together. It starts as a line in the rank.
        directions = torch.randn(len(knots), _SIZE).repeat_interleave(torch.from_numpy(counts + 1), dim=0)
        self.rises = nn.Parameter(2 * directions * self.pace)
        self.table = nn.Parameter(torch.zeros_like(self.rises))

    def locate(self, columns: Tensor) -> dict[str, Tensor]:
        """The row of the knot below each cell, and how far the cell lies towards the next."""
        numbers = [columns.index_select(1, self.numbers)] if len(self.numbers) else []
        dates = [calendar(columns.index_select(1, self.dates))] if len(self.dates) else []
        values = torch.cat(numbers + dates, dim=1)
        if torch.compiler.is_exporting():  # ONNX has no binary search, and adds up integers slowly
            passed = (values[:, :, None] >= self.bounds).float().sum(2).long()
        else:
            passed = torch.searchsorted(self.bounds, values.nan_to_num().T.contiguous(), right=True).T
        rows, blank = self.firsts + passed, values.isnan()
        low, high = _look_up(self.knots, rows), _look_up(self.knots, rows + 1)
        fractions = ((values - low) / (high - low)).float().clamp(0, 1)
        return {"/knot": torch.where(blank, self.blanks, rows), "/fraction": torch.where(blank, 0, fractions)}

    def forward(self, located: Batch) -> Tensor:
        rows, fractions = located["/knot"], located["/fraction"]
        if self.training:
            hidden = torch.rand_like(fractions) < _HIDDEN
            rows, fractions = torch.where(hidden, self.blanks, rows), fractions.masked_fill(hidden, 0)
        curves = (self.rises * self.pace).cumsum(0)
        curves = curves - curves.index_select(0, self.anchors) + _INDEPENDENCE * self.table
        start, rise = _look_up(torch.cat([curves, curves.roll(-1, 0) - curves], dim=1), rows).chunk(2, dim=2)
        return torch.addcmul(start, rise, fractions[:, :, None])


class Categories(nn.Module):
    """Each column's rows are its common labels, then one for all other labels, then its blank."""

    categories: Tensor
    common: Tensor
    firsts: Tensor
    others: Tensor

    def __init__(self, categories: list[int], common: list[int]):
        super().__init__()
        _constants(self, categories=np.array(categories, np.int64))
        counts = np.array(common)
        others = np.cumsum(counts + 2) - 2
        _constants(self, common=counts.astype(np.float64), firsts=others - counts, others=others)
        # The more labels a column has, the rarer each is, and the nearer to zero it should start and stay.
        spread = np.repeat((counts + 2.0) ** -0.5, counts + 2).astype(np.float32)
        spread[others] = spread[others + 1] = 0
        self.table = nn.Parameter(torch.randn(len(spread), _SIZE) * torch.from_numpy(spread)[:, None])

    def locate(self, columns: Tensor) -> dict[str, Tensor]:
        codes = columns.index_select(1, self.categories)
        own = torch.where((codes >= 0) & (codes < self.common), codes, self.common + codes.isnan())
        return {"/label": self.firsts + own.long()}

    def forward(self, located: Batch) -> Tensor:
        rows = located["/label"]
        if self.training:
            rows = torch.where(torch.rand_like(rows, dtype=torch.float32) < _HIDDEN, self.others, rows)
        return _look_up(self.table, rows)


def _constants(module: nn.Module, **arrays: Array) -> None:
    """Tensors that move with a module but are not saved, because its blueprint gives them."""
    for name, array in arrays.items():
        module.register_buffer(name, torch.from_numpy(array), persistent=False)


def _look_up(table: Tensor, rows: Tensor) -> Tensor:
    return table.index_select(0, rows.flatten()).view(-1, rows.shape[1], *table.shape[1:])
