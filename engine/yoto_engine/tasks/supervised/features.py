"""A table's cells as vectors.

Every column is a lookup in one table of embeddings. A category has a row for each common label. A number has a row
for each of its knots, and is interpolated between the two around it (Gorishniy et al., 2022), which lets a network
draw the sharp thresholds that make boosted trees so good on tables.
"""

import math
import os
from collections.abc import Sequence
from itertools import accumulate, pairwise

import numpy as np
import torch
from torch import Tensor, nn

from yoto_engine.ports import Array
from yoto_spec.models import Port

X = lambda name, default: type(default)(os.environ.get("X_" + name, default))


def choose_knots(values: Array) -> list[float]:
    """A knot at every value of a column with few, and otherwise at its quantiles."""
    values = values[~np.isnan(values)]
    knots = np.unique(values)
    if len(knots) > min(len(values) / X("PERKNOT", 20), 256):
        count = int(np.clip(len(values) / X("PERQ", 100), X("MINQ", 6), X("MAXQ", 96)))
        if len(knots) > 2 * count:
            knots = np.unique(np.quantile(values, np.linspace(0, 1, count + 1), method="nearest"))
    start = float(knots[0]) if len(knots) else 0.0
    return knots.tolist() if len(knots) > 1 else [start, start + max(abs(start), 1)]


def calendar(days: Tensor) -> Tensor:
    """For each column of days since 1970, five: the day itself, the hour, the weekday, the day of month and month."""
    whole = days.floor()
    # Years that start in March put the leap day last (Hinnant's civil_from_days).
    of_era = _modulo(whole + 719_468, 146_097)
    year = (
        (of_era - (of_era / 1460).floor() + (of_era / 36_524).floor() - (of_era / 146_096).floor()) / 365
    ).floor()
    of_year = of_era - 365 * year - (year / 4).floor() + (year / 100).floor()
    from_march = ((5 * of_year + 2) / 153).floor()
    of_month = of_year - ((153 * from_march + 2) / 5).floor() + 1
    hour = ((days - whole) * 24 + 2**-16).floor()
    return torch.stack(
        [days, hour, _modulo(whole + 3, 7), of_month, _modulo(from_march + 2, 12) + 1], -1
    ).flatten(1)


def _modulo(values: Tensor, period: int) -> Tensor:
    return values - period * (values / period).floor()


class Features(nn.Module):
    """`locate` finds each cell's place in the table, once for a training set; `forward` looks the places up."""

    bounds: Tensor
    lows: Tensor
    spans: Tensor
    common: Tensor
    starts: Tensor
    shared: Tensor
    anchors: Tensor
    pace: Tensor

    def __init__(self, ports: Sequence[Port], knots: list[list[float]], common: list[int], size: int):
        super().__init__()
        self.numbers, self.dates, self.categories = (
            [index for index, port in enumerate(ports) if port.type == kind]
            for kind in ("number", "date", "category")
        )
        # A number's rows are its knots and then its blank. A category's are its common labels, the rest, its blank.
        lengths = [len(each) + 1 for each in knots] + [count + 2 for count in common]
        starts = [0, *accumulate(lengths)]
        self.width = len(lengths) * size
        self.knotted = starts[len(knots)]
        self.table = nn.Parameter(torch.zeros(starts[-1], size))
        self.rises = nn.Parameter(torch.zeros(self.knotted, size))

        widest = max(map(len, knots), default=2)
        lows = np.concatenate([[*each, 0] for each in knots] or [[]])
        pace = np.concatenate(
            [[0, *[(len(each) - 1) ** -0.5] * (len(each) - 1), 0] for each in knots] or [[]]
        )
        middles = [
            [start + len(each) // 2] * (len(each) + 1) for start, each in zip(starts, knots, strict=False)
        ]
        anchors = [row for rows in middles for row in (*rows[:-1], None)]
        for name, buffer in {
            "bounds": np.array([each[1:-1] + [math.inf] * (widest - len(each) + 1) for each in knots]),
            "lows": lows,
            "spans": np.diff(lows, append=0),
            "common": np.array(common, dtype=np.float64),
            "starts": np.array(starts[:-1]),
            "shared": np.array(starts[1:]) - np.repeat([1, 2], [len(knots), len(common)]),
            "anchors": np.array(
                [own if row is None else row for own, row in enumerate(anchors)], dtype=np.int64
            ),
            "pace": pace.astype(np.float32)[:, None],
        }.items():
            self.register_buffer(name, torch.from_numpy(buffer), persistent=False)
        self._initialise(starts, len(knots))

    @torch.no_grad()
    def _initialise(self, starts: list[int], numbers: int) -> None:
        """A number starts as a straight line in its rank, and a label near zero, where a rare one should stay."""
        for column, (start, end) in enumerate(pairwise(starts)):
            if column < numbers:
                self.rises[start:end] = (
                    X("SLOPE", 2.0) * torch.randn(self.rises.shape[1]) * self.pace[start:end]
                )
            else:
                self.table[start : end - 2].normal_(std=X("CATSTD", 1.0) / (end - start) ** 0.5)

    def locate(self, columns: Tensor) -> tuple[Tensor, Tensor]:
        """Each cell's row in the table, and how far it lies towards the next row."""
        rows, fractions = [], []
        count = len(self.bounds)
        if count:
            numbers = [columns[:, self.numbers]] if self.numbers else []
            values = torch.cat(numbers + ([calendar(columns[:, self.dates])] if self.dates else []), dim=1)
            blank = values.isnan()
            row = self.starts[:count] + _rank(values, self.bounds)
            rows.append(torch.where(blank, self.shared[:count], row))
            fractions.append(
                torch.where(blank, 0, ((values - self.lows[row]) / self.spans[row]).float().clamp(0, 1))
            )
        if self.categories:
            codes = columns[:, self.categories]
            own = torch.where((codes >= 0) & (codes < self.common), codes, self.common + codes.isnan())
            rows.append(self.starts[count:] + own.long())
            fractions.append(torch.zeros_like(codes, dtype=torch.float32))
        return torch.cat(rows, dim=1), torch.cat(fractions, dim=1)

    def forward(self, rows: Tensor, fractions: Tensor) -> Tensor:
        count = len(self.bounds)
        if self.training:
            # Hiding a few cells trains the rows that blanks and unseen labels will use.
            hidden = torch.rand_like(fractions) < X("HIDE", 0.01)
            rows, fractions = torch.where(hidden, self.shared, rows), fractions * ~hidden
        vectors = []
        if count:
            # Learning the rise from knot to knot makes neighbours move together; `table` lets one value stand out.
            curves = (self.rises * self.pace).cumsum(0)
            curves = (
                curves - curves.index_select(0, self.anchors) + X("DIRECT", 1.0) * self.table[: self.knotted]
            )
            below = rows[:, :count]
            vectors.append(
                torch.lerp(
                    _look_up(curves, below), _look_up(curves.roll(-1, 0), below), fractions[:, :count, None]
                )
            )
        if self.categories:
            vectors.append(_look_up(self.table, rows[:, count:]))
        return torch.cat(vectors, dim=1).flatten(1)


def _look_up(table: Tensor, rows: Tensor) -> Tensor:
    return table.index_select(0, rows.flatten()).view(-1, rows.shape[1], table.shape[1])


def _rank(values: Tensor, bounds: Tensor) -> Tensor:
    """How many of its column's bounds each value has reached."""
    if torch.compiler.is_exporting():  # ONNX has no binary search
        return (values[:, :, None] >= bounds).sum(2)
    return torch.searchsorted(bounds, values.nan_to_num().T.contiguous(), right=True).T
