"""The first pass over a column: evidence of what it holds, gathered in bounded memory."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, get_args

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from yoto_engine.formats import cells
from yoto_engine.ingest import vectors
from yoto_engine.ingest.typing import odd_cells
from yoto_spec.datasets import DateOrder, Decimal, ReadOptions

#: How many of a column's distinct texts are kept as a sample.
SAMPLED = 50
#: How many cells of one kind a message quotes.
QUOTED = 5

Mask = NDArray[np.bool_]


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

    def only(self, among: Mask) -> pa.Array:
        """The texts, with nulls for all but some."""
        return pc.if_else(among, self.values, None)


class Found:
    """The cells of one kind in a column: their number, and the first few."""

    def __init__(self) -> None:
        self.count = 0
        self.first: list[Cell] = []

    def __bool__(self) -> bool:
        return self.count > 0

    def add(self, texts: Texts, among: Mask) -> None:
        if not among.any():
            return
        self.count += int(texts.counts[among].sum())
        if len(self.first) < QUOTED:
            for at in np.flatnonzero(among[texts.codes])[: QUOTED - len(self.first)]:
                self.first.append(Cell(int(texts.rows[at]), texts.values[texts.codes[at]].as_py()))


class Fit:
    """How well a column reads as numbers, or as dates. Each has two spellings, such as `1.5` and `1,5`."""

    def __init__(
        self, read: Callable[[pa.Array, Any], vectors.Floats], spellings: tuple[Any, ...], is_asked: bool
    ) -> None:
        self._read = read
        self._is_asked = is_asked
        #: The cells that some spelling reads, and the most distinct texts among them in any chunk.
        self.good = self.good_texts = 0
        #: The cells that no spelling reads, and a sample of their texts. Marks such as `-` are apart.
        self.bad, self.marks = Found(), Found()
        self.bad_texts: dict[str, None] = {}
        #: The bad cells that say "unknown", and those that are a number with a bound or a unit.
        self.placeholders, self.qualified = Found(), Found()
        #: For each spelling, cells that only it reads. The count of the commoner one may be too low.
        self.proof = {spelling: Found() for spelling in spellings}
        #: Cells that the two spellings read differently.
        self.ambiguous = Found()
        self.low, self.high, self.total = math.inf, -math.inf, 0.0
        self.whole = True

    @property
    def spellings(self) -> list[Any]:
        """Both spellings, the one with more proof first."""
        return sorted(self.proof, key=lambda spelling: -self.proof[spelling].count)

    @property
    def is_hopeless(self) -> bool:
        """Whether the column is plainly something else, so that reading more of it is wasted."""
        return len(self.bad_texts) >= SAMPLED and self.bad.count > self.good and not self._is_asked

    def add(self, texts: Texts) -> None:
        if self.is_hopeless:
            self.bad.count += int(texts.counts.sum())
            return
        values = self._read_either(texts)
        good = ~np.isnan(values)
        if (unread := (texts.counts > 0) & ~good).any():
            self._add_unread(texts, unread)
        self.good += int(texts.counts[good].sum())
        self.good_texts = max(self.good_texts, int(good.sum()))
        self.low = values.min(where=good, initial=self.low)
        self.high = values.max(where=good, initial=self.high)
        with np.errstate(over="ignore", invalid="ignore"):
            self.total += float((values * texts.counts).sum(where=good))
        self.whole = self.whole and not (values > np.floor(values)).any()

    def _read_either(self, texts: Texts) -> vectors.Floats:
        likely, other = self.spellings
        values = self._read(texts.values, likely)
        unread = (texts.counts > 0) & np.isnan(values)
        if not self.proof[likely]:
            others = self._read(texts.values, other)
            self.proof[likely].add(texts, ~np.isnan(values) & np.isnan(others))
            self.ambiguous.add(texts, (others < values) | (others > values))
        elif unread.any():
            others = self._read(texts.only(unread), other)
        else:
            return values
        self.proof[other].add(texts, unread & ~np.isnan(others))
        return np.where(unread, others, values)

    def _add_unread(self, texts: Texts, unread: Mask) -> None:
        words = texts.only(unread)
        marks = vectors.matches(words, cells.MARK)
        bad = unread & ~marks
        self.marks.add(texts, marks)
        self.bad.add(texts, bad)
        if (room := SAMPLED - len(self.bad_texts)) > 0:
            self.bad_texts.update(dict.fromkeys(texts.values.filter(bad)[:room].to_pylist()))
        self.placeholders.add(texts, vectors.blanks(words, odd_cells.PLACEHOLDERS))
        if self._read is vectors.numbers:
            qualified = vectors.matches(words, f"{odd_cells.BOUND}|{odd_cells.WITH_UNIT}")
            if qualified.any():
                self.qualified.add(texts, qualified & ~vectors.matches(words, odd_cells.CODE))


class ColumnStats:
    """All the evidence about one column. `asked` is the type that it was given, if any."""

    def __init__(self, options: ReadOptions, asked: str | None = None) -> None:
        self.number = Fit(vectors.numbers, get_args(Decimal), asked == "number")
        self.date = Fit(vectors.dates, get_args(DateOrder), asked == "date")
        self.filled = 0
        #: The first distinct texts that are not blank, and the words for a blank that the column uses.
        self.sample: dict[str, None] = {}
        self.blank_words: set[str] = set()
        self.currencies: set[str] = set()
        self.digits_only = True
        #: Whether some digits would not survive as a number: `007`, or more of them than a float holds.
        self.coded = False
        #: Dates like `Jan-10`.
        self.short_dates = Found()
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
            self._check_digits(values)
        texts = Texts(values, counts, codes, rows)
        self.number.add(texts)
        self.date.add(texts)
        if self.number.good and not self.number.is_hopeless:
            text = vectors.text_bytes(values)
            signs = "$" if text.isascii() else cells.CURRENCIES
            self.currencies.update(sign for sign in signs if sign.encode() in text)
        if self.date.good and not self.short_dates:
            self.short_dates.add(texts, vectors.matches(values, cells.SHORT_DATE))

    def _check_digits(self, values: pa.Array) -> None:
        digits = pc.ascii_ltrim(values, "-")
        is_digits = pc.ascii_is_decimal(digits)
        if not pc.all(is_digits, min_count=0).as_py():
            others = values.filter(pc.invert(is_digits))
            self.digits_only = len(others) < SAMPLED and all(map(cells.is_mark, others.to_pylist()))
        if self.digits_only and not self.coded:
            length = vectors.floats(pc.binary_length(digits))
            has_leading_zero = (length > 1) & vectors.mask(pc.starts_with(digits, "0"))
            self.coded = bool((vectors.mask(is_digits) & (has_leading_zero | (length > 15))).any())
