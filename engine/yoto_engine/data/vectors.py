"""The rules of `cells` over whole columns.

Arrow converts the plain spellings. Any other text that matches a pattern goes through `cells` itself.
"""

import math
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from yoto_engine.data import cells
from yoto_spec.datasets import DateOrder, Decimal

Floats = NDArray[np.float64]


def numbers(texts: pa.Array, decimal: Decimal) -> Floats:
    """Trimmed texts as numbers, with NaN for whatever `read_number` would not give a number for."""
    plain = texts
    if decimal == ",":
        plain = pc.replace_substring(pc.replace_substring(texts, ".", "_"), ",", ".")
    if (cast := _cast(plain, pa.float64())) is not None:
        values = floats(cast)
    else:
        simple = pc.match_substring_regex(plain, r"^-?\d+(\.\d+)?$")
        values = floats(pc.if_else(simple, plain, None).cast(pa.float64()))
        rest = _matching(pc.if_else(simple, None, texts), cells.NUMBER[decimal])
        values = np.fmax(values, _each(rest, lambda text: cells.read_number(text, decimal)))
    return np.where(np.isinf(values), np.nan, values)


def dates(texts: pa.Array, order: DateOrder | None) -> Floats:
    """Trimmed texts as days, with NaN for whatever `read_date` would not give a date for."""
    texts = _matching(texts, cells.DATE)
    for zone in (None, "UTC"):
        if (cast := _cast(texts, pa.timestamp("us", zone))) is not None:
            days = floats(cast.cast(pa.int64())) / cells.MICROSECONDS_PER_DAY
            if not mask(pc.starts_with(texts, "0000")).any():  # Python has no year 0
                return days
    return _each(texts, lambda text: cells.read_date(text, order))


def blanks(texts: pa.Array, words: frozenset[str] = cells.BLANKS) -> NDArray[np.bool_]:
    """Which trimmed texts are one of the words for a missing value."""
    return mask(pc.is_in(pc.ascii_lower(texts), options=_word_set(words)))


def trim(texts: pa.Array) -> pa.Array:
    return pc.utf8_trim(texts, cells.PADDING)


def floats(array: pa.Array) -> Floats:
    return np.asarray(array.to_numpy(zero_copy_only=False), np.float64)


def mask(array: pa.Array) -> NDArray[np.bool_]:
    return np.asarray((array.fill_null(False) if array.null_count else array).to_numpy(zero_copy_only=False))


@lru_cache(maxsize=64)
def _word_set(words: frozenset[str]) -> pc.SetLookupOptions:
    return pc.SetLookupOptions(pa.array(words, pa.string()))


def _matching(texts: pa.Array, pattern: str) -> pa.Array:
    return pc.if_else(pc.match_substring_regex(texts, pattern), texts, None)


def _cast(texts: pa.Array, target: pa.DataType) -> Any:
    with suppress(pa.ArrowInvalid):
        texts[:32].cast(target)  # Arrow takes long to fail, so a few go first
        return texts.cast(target)
    return None


def _each(texts: pa.Array, read: Callable[[str], float]) -> Floats:
    def attempt(text: str) -> float:
        try:
            return read(text)
        except ValueError:
            return math.nan

    values = np.full(len(texts), np.nan)
    values[mask(texts.is_valid())] = [attempt(text) for text in texts.drop_null().to_pylist()]
    return values
