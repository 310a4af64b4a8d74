"""The first pass over a column: evidence of what it holds, gathered in bounded memory."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, get_args

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from yoto_engine.formats import cells
from yoto_engine.ingest import vectors
from yoto_spec.datasets import DateOrder, Decimal, ReadOptions

#: How many of a column's distinct texts are kept as a sample.
SAMPLED = 50


class Cell(NamedTuple):
    row: int
    text: str


class Texts(NamedTuple):
    """The distinct texts of one column in one chunk, with nulls for the blanks."""

    values: pa.Array
    counts: NDArray[np.int64]
    #: For each row, its place in `values`, and its number in the file.
    codes: NDArray[np.int32]
    rows: NDArray[np.int64]

    def first(self, among: NDArray[np.bool_]) -> Cell | None:
        if not among.any():
            return None
        at = int(among[self.codes].argmax())
        return Cell(int(self.rows[at]), self.values[self.codes[at]].as_py())


@dataclass
class Fit:
    """How well a column reads as numbers, or as dates, in each of the spellings that the type has."""

    read_all: Callable[[pa.Array, Any], vectors.Floats]
    read_one: Callable[[str, Any], float]
    #: For each spelling, the cells that it cannot read: their count and the first.
    failures: dict[Any, int]
    first_failure: dict[Any, Cell] = field(default_factory=dict)
    #: Cells that some spelling reads, and cells that none does.
    good: int = 0
    bad: int = 0
    good_texts: int = 0
    bad_texts: set[str] = field(default_factory=set)
    #: The first cell that two spellings read differently.
    ambiguous: Cell | None = None
    low: float = math.inf
    high: float = -math.inf
    whole: bool = True

    def add(self, texts: Texts) -> None:
        filled = texts.counts > 0
        if len(self.bad_texts) >= SAMPLED and self.bad > self.good:  # plainly something else
            self.bad += int(texts.counts.sum())
            return
        values = np.full(len(filled), np.nan)
        for spelling in sorted(self.failures, key=self.failures.__getitem__):
            if self.failures[spelling] and not (filled & np.isnan(values)).any():
                break
            read = self.read_all(texts.values, spelling)
            if failure := texts.first(failed := filled & np.isnan(read)):
                self.first_failure.setdefault(spelling, failure)
                self.failures[spelling] += int(texts.counts[failed].sum())
            self.ambiguous = self.ambiguous or texts.first((read < values) | (read > values))
            values = np.where(np.isnan(values), read, values)
        good, bad = ~np.isnan(values), filled & np.isnan(values)
        self.good += int(texts.counts[good].sum())
        self.bad += int(texts.counts[bad].sum())
        self.good_texts = max(self.good_texts, int(good.sum()))
        if bad.any() and (room := SAMPLED - len(self.bad_texts)) > 0:
            self.bad_texts.update(texts.values.filter(bad)[:room].to_pylist())
        self.low = values.min(where=good, initial=self.low)
        self.high = values.max(where=good, initial=self.high)
        self.whole = self.whole and not (values > np.floor(values)).any()

    @property
    def spellings(self) -> list[Any]:
        """Those that read every cell."""
        return [spelling for spelling, failures in self.failures.items() if not failures]

    @property
    def mostly(self) -> bool:
        """Whether the cells that do not fit are more likely slips than a sign of another type."""
        few_cells = self.bad <= max(1, self.good // 9) and self.bad < self.good
        few_words = len(self.bad_texts) <= min(10, self.good_texts // 4)
        return self.good > 0 and (few_cells or few_words or all(map(cells.is_infinite, self.bad_texts)))


class ColumnStats:
    """All the evidence about one column."""

    def __init__(self, options: ReadOptions) -> None:
        decimals = [options.decimal] if options.decimal else get_args(Decimal)
        date_orders = [options.date_order] if options.date_order else get_args(DateOrder)
        self.number = Fit(vectors.numbers, cells.read_number, dict.fromkeys(decimals, 0))
        self.date = Fit(vectors.dates, cells.read_date, dict.fromkeys(date_orders, 0))
        self.filled = 0
        #: The first distinct texts that are not blank, and the words for a blank that the column uses.
        self.sample: dict[str, None] = {}
        self.blank_words: set[str] = set()
        self.digits_only = True
        #: Whether some digits would not survive as a number: `007`, or more of them than a float holds.
        self.coded = False
        #: The first date like `Jan-10`.
        self.short_date: Cell | None = None
        self._blanks = cells.BLANKS | {word.strip(cells.PADDING).lower() for word in options.missing}

    def add(self, column: pa.DictionaryArray, rows: NDArray[np.int64]) -> None:
        values, codes = column.dictionary, column.indices.to_numpy()
        blank = vectors.blanks(values, self._blanks)
        counts = np.where(blank, 0, np.bincount(codes, minlength=len(values)))
        if blank.any():
            self.blank_words.update(values.filter(blank).unique().to_pylist())
            values = pc.if_else(blank, None, values)
        self.filled += int(counts.sum())
        if len(self.sample) < SAMPLED:
            self.sample.update(dict.fromkeys(values.drop_null()[:SAMPLED].to_pylist()))
        if self.digits_only:
            digits = pc.ascii_ltrim(values, "-")
            self.digits_only = pc.all(pc.ascii_is_decimal(digits), min_count=0).as_py()
        if self.digits_only and not self.coded:
            length = vectors.floats(pc.binary_length(digits))
            self.coded = bool(
                ((length > 15) | (length > 1) & vectors.mask(pc.starts_with(digits, "0"))).any()
            )
        texts = Texts(values, counts, codes, rows)
        self.number.add(texts)
        self.date.add(texts)
        if self.date.good and not self.short_date:
            self.short_date = texts.first(vectors.matches(values, cells.SHORT_DATE))
