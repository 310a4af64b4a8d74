"""A table's cells as vectors.

Every cell is a lookup in a table of embeddings. A category has a row for each common label, and a text one
for each common word. A number has a row for each of its knots and is interpolated between the two around it
(Gorishniy et al., 2022), which lets a network draw the sharp thresholds that make boosted trees so good on
tables. Those rows also have a part that is smooth in the number, as in RealMLP (Holzmüller et al., 2024).

Finding a cell's row takes no parameters, so `locate` does it once for a whole training set.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from yoto_engine.formats.ports import COLUMNS, Array, is_column
from yoto_engine.tasks.supervised.knots import calendar
from yoto_engine.tasks.supervised.trunk import of_members
from yoto_spec.model.manifest import Port
from yoto_spec.schema import Record

#: The length of a cell's vector.
SIZE = 8
# How fast a single knot can move away from its neighbours, relative to the other parameters.
_INDEPENDENCE = 0.3
# Hiding these shares of the cells in training teaches the rows that blanks and unseen labels will use.
# Hiding more of the numbers would blur a target that they fix precisely.
_HIDDEN_NUMBERS, _HIDDEN_LABELS = 0.005, 0.01
# The share of a text's words that training drops.
_HIDDEN_WORDS = 0.2
# How the smooth part starts: the slope of its line, and the amplitude and typical frequency of its cosines.
_SLOPE, _AMPLITUDE, _FREQUENCY = 2.0, 0.5, 2.5


class Words(Record):
    """The hashed words and pairs of words that have an embedding, with their inverse document frequencies."""

    ids: list[int]
    rarities: list[float]


class Cells(NamedTuple):
    """Each cell's row in its table of embeddings."""

    #: For each number, the knot below it, and how far it lies towards the next.
    knots: Tensor | None
    fractions: Tensor | None
    labels: Tensor | None
    #: For each text, the rows of its words.
    words: list[Tensor]


class Features(nn.Module):
    def __init__(
        self,
        ports: Sequence[Port],
        knots: list[list[float]],
        scales: list[tuple[float, float]],
        common: list[int],
        words: Mapping[str, Words],
        members: int,
        dropout: float,
    ):
        """`dropout` is the share of the cells whose vectors are zeroed in training."""
        super().__init__()
        self.dropout = dropout
        types = [port.type for port in ports if is_column(port)]
        numbers, dates, categories = (
            [index for index, each in enumerate(types) if each == kind]
            for kind in ("number", "date", "category")
        )
        self.members = members
        self.numbers = Numbers(numbers, dates, knots, scales, members) if knots else None
        self.categories = Categories(categories, common, members) if common else None
        self.texts = {
            port.name: Texts(words[port.name], port.buckets, members) for port in ports if port.buckets
        }
        self._texts = nn.ModuleList(self.texts.values())
        self.width = (len(knots) + len(common) + len(words)) * SIZE

    def locate(self, inputs: Mapping[str, Tensor]) -> Cells:
        knots, fractions = self.numbers.locate(inputs[COLUMNS]) if self.numbers else (None, None)
        labels = self.categories.locate(inputs[COLUMNS]) if self.categories else None
        words = [text.rows[inputs[name]].long() for name, text in self.texts.items()]
        return Cells(knots, fractions, labels, words)

    def forward(self, cells: Cells, member: int | None) -> Tensor:
        """`[members, rows, width]`, or `[rows, width]` for one `member`."""
        parts = [self.numbers(cells.knots, cells.fractions, member)] if self.numbers else []
        parts += [self.categories(cells.labels, member)] if self.categories else []
        parts += [text(words, member) for text, words in zip(self.texts.values(), cells.words, strict=True)]
        vectors = torch.cat(parts, dim=1) if parts[1:] else parts[0]
        if member is None:
            vectors = vectors.unflatten(2, (self.members, SIZE)).permute(2, 0, 1, 3)
        if self.training and self.dropout:
            vectors = vectors * torch.rand_like(vectors[..., :1]).ge_(self.dropout)
        return vectors.flatten(-2)


class KnotLayout:
    """The rows of the numbers' table. Each column's rows are its knots, and then its blank."""

    def __init__(self, knots: list[list[float]]):
        self.counts = counts = np.array([len(each) for each in knots])
        self.blanks = np.cumsum(counts + 1) - 1
        self.firsts = self.blanks - counts
        self.values = np.concatenate([[*each, 0.0] for each in knots])
        self.columns = np.repeat(np.arange(len(knots)), counts + 1)
        # A curve is zero at its middle knot, and so is a blank until it has learnt better.
        self.anchors = (self.firsts + counts // 2)[self.columns]
        self.anchors[self.blanks] = self.blanks
        # The factor on the rise to each row from the one before it.
        self.pace = ((counts - 1.0) ** -0.5).astype(np.float32)[self.columns]
        self.pace[self.firsts] = self.pace[self.blanks] = 0

    def stepped(self, rises: Tensor) -> Tensor:
        """The part of each row that its column's `rises` give, in the units of `table`."""
        summed = (rises * torch.from_numpy(self.pace)[:, None]).cumsum(-2)
        return (summed - summed[..., self.anchors, :]) / _INDEPENDENCE


class Numbers(nn.Module):
    numbers: Tensor
    dates: Tensor
    bounds: Tensor
    knots: Tensor
    firsts: Tensor
    blanks: Tensor
    anchors: Tensor
    pace: Tensor

    def __init__(
        self,
        numbers: list[int],
        dates: list[int],
        knots: list[list[float]],
        scales: list[tuple[float, float]],
        members: int,
    ):
        """Without `scales` the rows have no smooth part."""
        super().__init__()
        self.members, layout = members, KnotLayout(knots)
        longest = layout.counts.max()
        _constants(
            self,
            numbers=np.array(numbers, np.int64),
            dates=np.array(dates, np.int64),
            bounds=np.array([each[1:-1] + [math.inf] * (longest + 1 - len(each)) for each in knots]),
            knots=layout.values,
            firsts=layout.firsts,
            blanks=layout.blanks,
            anchors=layout.anchors,
            pace=layout.pace[:, None],
        )
        # Learning the rise from knot to knot makes neighbours move together. It starts as a line in the rank.
        directions = torch.randn(members, len(knots), SIZE)[:, layout.columns]
        self.rises = nn.Parameter((2 * directions * self.pace).flatten(0, 1))
        self.table = nn.Parameter(torch.zeros_like(self.rises))
        self.waves = Waves(layout, scales, members) if scales else None

    def locate(self, columns: Tensor) -> tuple[Tensor, Tensor]:
        """The row of the knot below each cell, and how far the cell lies towards the next."""
        numbers = [columns.index_select(1, self.numbers)] if len(self.numbers) else []
        dates = [calendar(columns.index_select(1, self.dates))] if len(self.dates) else []
        return self.locate_values(torch.cat(numbers + dates, dim=1))

    def locate_values(self, values: Tensor, which: slice = slice(None)) -> tuple[Tensor, Tensor]:
        """`values` has a column for each of `which` of the numbers."""
        if torch.onnx.is_in_onnx_export():  # ONNX has no binary search, and adds up integers slowly
            passed = (values[:, :, None] >= self.bounds[which]).float().sum(2).long()
        else:
            passed = torch.searchsorted(self.bounds[which], values.nan_to_num().T.contiguous(), right=True).T
        rows, blank = self.firsts[which] + passed, values.isnan()
        low, high = _look_up(self.knots, rows), _look_up(self.knots, rows + 1)
        fractions = ((values - low) / (high - low)).float().clamp(0, 1)
        return torch.where(blank, self.blanks[which], rows), torch.where(blank, 0, fractions)

    def forward(self, rows: Tensor, fractions: Tensor, member: int | None) -> Tensor:
        if self.training:
            hidden = torch.rand_like(fractions) < _HIDDEN_NUMBERS
            rows, fractions = torch.where(hidden, self.blanks, rows), fractions.masked_fill(hidden, 0)
        curves = (_side_by_side(self.rises, self.members, member) * self.pace).cumsum(0)
        table = _side_by_side(self.table, self.members, member)
        curves = curves - curves.index_select(0, self.anchors) + _INDEPENDENCE * table
        if self.waves is not None:
            curves = curves + self.waves(member)
        start, rise = _look_up(torch.cat([curves, curves.roll(-1, 0) - curves], dim=1), rows).chunk(2, dim=2)
        return torch.addcmul(start, rise, fractions[:, :, None])


class Waves(nn.Module):
    """The smooth part of each knot's row: the scaled number itself, and cosines of it."""

    scaled: Tensor
    columns: Tensor

    def __init__(self, layout: KnotLayout, scales: list[tuple[float, float]], members: int):
        super().__init__()
        self.members = members
        centres, spreads = np.array(scales)[layout.columns].T
        scaled = ((layout.values - centres) / spreads).clip(-1e6, 1e6)
        scaled[layout.blanks] = 0
        softly_clipped = scaled / np.sqrt(1 + (scaled / 3) ** 2)
        _constants(self, scaled=softly_clipped.astype(np.float32)[:, None], columns=layout.columns)
        shape = members * len(scales), SIZE
        self.slopes = nn.Parameter(torch.zeros(shape).index_fill(1, torch.tensor(0), _SLOPE))
        self.amplitudes = nn.Parameter(torch.full(shape, _AMPLITUDE).index_fill(1, torch.tensor(0), 0))
        self.frequencies = nn.Parameter(_FREQUENCY * torch.randn(shape))
        self.phases = nn.Parameter(2 * math.pi * torch.rand(shape))

    def forward(self, member: int | None) -> Tensor:
        parameters = self.slopes, self.amplitudes, self.frequencies, self.phases
        by_column = torch.cat([_side_by_side(each, self.members, member) for each in parameters], dim=1)
        slope, amplitude, frequency, phase = by_column.index_select(0, self.columns).chunk(4, dim=1)
        return torch.addcmul(
            slope * self.scaled, amplitude, torch.addcmul(phase, frequency, self.scaled).cos()
        )


class Categories(nn.Module):
    """Each column's rows are its common labels, then one for all other labels, then its blank."""

    categories: Tensor
    common: Tensor
    firsts: Tensor
    others: Tensor

    def __init__(self, categories: list[int], common: list[int], members: int):
        super().__init__()
        self.members = members
        _constants(self, categories=np.array(categories, np.int64))
        counts = np.array(common)
        others = np.cumsum(counts + 2) - 2
        _constants(self, common=counts.astype(np.float64), firsts=others - counts, others=others)
        # The more labels a column has, the rarer each is, and the nearer to zero it should start and stay.
        spread = np.repeat((counts + 2.0) ** -0.5, counts + 2).astype(np.float32)
        spread[others] = spread[others + 1] = 0
        spreads = torch.from_numpy(spread).repeat(members)
        self.table = nn.Parameter(torch.randn(len(spreads), SIZE) * spreads[:, None])

    def locate(self, columns: Tensor) -> Tensor:
        codes = columns.index_select(1, self.categories)
        is_common = (codes >= 0) & (codes < self.common)
        uncommon = torch.where(codes.isnan(), self.common + 1, self.common)
        return self.firsts + torch.where(is_common, codes, uncommon).long()

    def forward(self, rows: Tensor, member: int | None) -> Tensor:
        if self.training:
            rows = torch.where(torch.rand_like(rows, dtype=torch.float32) < _HIDDEN_LABELS, self.others, rows)
        return _look_up(_side_by_side(self.table, self.members, member), rows)


class Texts(nn.Module):
    """A text is the sum of its words' rows, weighted as in TF-IDF. Row 0 stands for any other word."""

    rows: Tensor
    rarities: Tensor

    def __init__(self, words: Words, buckets: int, members: int):
        super().__init__()
        self.members = members
        rows = np.zeros(buckets + 1, np.int32)  # the last is read by the padding, −1
        rows[words.ids] = np.arange(1, len(words.ids) + 1)
        _constants(self, rows=rows, rarities=np.array([0, *words.rarities], np.float32))
        self.table = nn.Parameter(0.01 * torch.randn(members * len(self.rarities), SIZE))

    def forward(self, rows: Tensor, member: int | None) -> Tensor:
        weights = _look_up(self.rarities, rows)
        if self.training:
            weights = weights * (torch.rand_like(weights) >= _HIDDEN_WORDS)
        weights = weights * (weights.square().sum(1, keepdim=True) + 1e-6).rsqrt()
        return weights[:, None] @ _look_up(_side_by_side(self.table, self.members, member), rows)


def _constants(module: nn.Module, **arrays: Array) -> None:
    """Register tensors that move with a module but are not saved, because its blueprint gives them."""
    for name, array in arrays.items():
        module.register_buffer(name, torch.from_numpy(array), persistent=False)


def _side_by_side(stacked: Tensor, members: int, member: int | None) -> Tensor:
    """One `member`'s table, or all members' tables side by side, so that one lookup serves them all."""
    if members == 1:
        return stacked
    tables = of_members(stacked, members, member)
    return tables.transpose(0, 1).flatten(1) if member is None else tables


def _look_up(table: Tensor, rows: Tensor) -> Tensor:
    return table.index_select(0, rows.flatten()).view(*rows.shape, *table.shape[1:])
