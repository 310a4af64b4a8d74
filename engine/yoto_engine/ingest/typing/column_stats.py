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
_TRIED = 16

_FIRST_DATE_AS_NUMBER = 19000100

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
        #: The numbers with a percent sign, and those other than 0 without one.
        self.percentages, self.bare = Found(), Found()
        #: For each spelling, cells that only it reads. The count of the commoner one is a low estimate.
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
        self.good += int(texts.counts[good].sum())
        if (unread := (texts.counts > 0) & ~good).any():
            self._add_unread(texts, unread)
        if self._read is vectors.numbers:
            self._add_percentages(texts, good, values)
        self.good_texts = max(self.good_texts, int(good.sum()))
        self.low = values.min(where=good, initial=self.low)
        self.high = values.max(where=good, initial=self.high)
        with np.errstate(over="ignore", invalid="ignore"):
            self.total += float(np.nansum(values * texts.counts))
        self.whole = self.whole and not (values > np.floor(values)).any()

    def _add_percentages(self, texts: Texts, good: Mask, values: vectors.Floats) -> None:
        is_bare = good & (values != 0)
        text = vectors.text_bytes(texts.values)
        if b"%" in text or (not text.isascii() and "％".encode() in text):
            has_sign = vectors.matches(texts.values, "[%％]")
            self.percentages.add(texts, good & has_sign)
            is_bare &= ~has_sign
        if not self.bare:  # one is proof enough
            self.bare.add(texts, is_bare)

    def _read_either(self, texts: Texts) -> vectors.Floats:
        likely, other = self.spellings
        values = self._read(texts.values, likely)
        unread = (texts.counts > 0) & np.isnan(values)
        if not self.proof[likely]:
            if not unread.any() and self._is_proven_at_once(texts, likely, other):
                return values
            others = self._read(texts.values, other)
            self.proof[likely].add(texts, ~np.isnan(values) & np.isnan(others))
            self.ambiguous.add(texts, (others < values) | (others > values))
        elif unread.any():
            others = self._read(texts.only(unread), other)
        else:
            return values
        self.proof[other].add(texts, unread & ~np.isnan(others))
        return np.where(unread, others, values)

    def _is_proven_at_once(self, texts: Texts, likely: Any, other: Any) -> bool:
        """Whether the first texts prove the spelling that read them all, which spares reading them twice."""
        if len(texts.counts) <= _TRIED:
            return False
        first = np.isnan(self._read(texts.values[:_TRIED], other)) & (texts.counts[:_TRIED] > 0)
        if 2 * first.sum() <= _TRIED:
            return False
        self.proof[likely].add(texts, np.pad(first, (0, len(texts.counts) - _TRIED)))
        self.proof[likely].count = int(texts.counts.sum()) // 2
        return True

    def _add_unread(self, texts: Texts, unread: Mask) -> None:
        places = np.flatnonzero(unread)
        if not (self.good or self._is_asked):  # where nothing can be read, the first texts say enough
            places = places[:SAMPLED]
        words = texts.values.take(places)

        def spread(found: Mask) -> Mask:
            mask = np.zeros(len(unread), bool)
            mask[places[found]] = True
            return mask

        is_mark = vectors.matches(words, cells.MARK)
        self.marks.add(texts, spread(is_mark))
        self.bad.add(texts, unread & ~spread(is_mark))
        if (room := SAMPLED - len(self.bad_texts)) > 0:
            self.bad_texts.update(dict.fromkeys(words.filter(~is_mark)[:room].to_pylist()))
        self.placeholders.add(texts, spread(vectors.blanks(words, odd_cells.PLACEHOLDERS)))
        if self._read is vectors.numbers and vectors.matches(words, "[0-9]").any():
            is_qualified = vectors.matches(words, f"{odd_cells.BOUND}|{odd_cells.WITH_UNIT}")
            self.qualified.add(texts, spread(is_qualified & ~vectors.matches(words, odd_cells.CODE)))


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
        if self.number.bad or self.number.marks or self.number.high >= _FIRST_DATE_AS_NUMBER:
            self.date.add(texts)
        else:
            self.date.bad.add(texts, counts > 0)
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
