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

from yoto_engine.formats import cells
from yoto_spec.datasets import DateOrder, Decimal, label_key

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
        rest = _matching(pc.if_else(simple, None, texts), f"{cells.NUMBER[decimal]}|{cells.RARE_NUMBER}")
        values = np.fmax(values, _each(rest, lambda text: cells.read_number(text, decimal)))
    return np.where(np.isinf(values), np.nan, values)


def dates(texts: pa.Array, order: DateOrder | None) -> Floats:
    """Trimmed texts as days, with NaN for whatever `read_date` would not give a date for."""
    # Arrow accepts more spellings than `read_date`, but the two agree on texts of these lengths.
    usual = pc.is_in(pc.binary_length(texts), pa.array([10, 16, 19, None], pa.int32()))
    if pc.all(usual).as_py() and (days := _iso_days(texts, None)) is not None:
        return days
    plain_numbers = matches(texts, r"^-?\d{1,7}(\.\d+)?$")
    if plain_numbers.sum() + texts.null_count == len(texts):
        return np.full(len(texts), np.nan)
    texts = _matching(pc.if_else(plain_numbers, None, texts), cells.DATE)
    for zone in (None, "UTC"):
        if (days := _iso_days(texts, zone)) is not None:
            return days
    if texts.null_count < len(texts) and matches(texts.drop_null(), r"^[-\d/.]{6,10} \d\d?:").all():
        # Timestamps rarely repeat, but their days and their times of day do, so each part is read once.
        halves = pc.split_pattern(texts, " ", max_splits=1)
        days, clocks = pc.list_element(halves, 0), pc.list_element(halves, 1)
        times = pc.binary_join_element_wise(
            "1970-01-01", pc.replace_substring_regex(clocks, r"^\d:", r"0\0"), "T"
        )
        return (
            floats(pc.add(_microseconds(days, order), _microseconds(times, order)))
            / cells.MICROSECONDS_PER_DAY
        )
    return _each(texts, lambda text: cells.read_date(text, order))


def write_dates(days: pa.Array) -> pa.Array:
    """`cells.write_date` for a whole column."""
    milliseconds = np.rint(floats(days) * 86_400_000).clip(cells.FIRST_MILLISECOND, cells.LAST_MILLISECOND)
    moments = pa.array(milliseconds, from_pandas=True).cast(pa.int64()).cast(pa.timestamp("ms"))
    texts = pc.binary_replace_slice(moments.cast(pa.timestamp("us")).cast(pa.string()), 10, 11, "T")
    return pc.replace_substring(pc.replace_substring(texts, "T00:00:00.000000", ""), ".000000", "")


def blanks(texts: pa.Array, words: frozenset[str] = cells.BLANKS) -> NDArray[np.bool_]:
    """Which trimmed texts are one of the words for a missing value."""
    return mask(pc.is_in(pc.ascii_lower(texts), options=_word_set(words)))


def label_keys(texts: pa.Array) -> pa.Array:
    """The `label_key` of each text. For most, that is only its lower case."""
    plain = pc.ascii_lower(texts)
    if not (special := matches(texts, r"[^ -~]|^ | $|\.$|^-?[\d:]+\.0+$")).any():
        return plain
    keys = pa.array(map(label_key, texts.filter(special).to_pylist()), texts.type)
    return pc.replace_with_mask(plain, special, keys)


def matches(texts: pa.Array, pattern: str) -> NDArray[np.bool_]:
    # Compiling a long pattern takes as long as matching thousands of texts.
    if texts.null_count == len(texts):
        return np.zeros(len(texts), bool)
    return mask(pc.match_substring_regex(texts, pattern))


def text_bytes(texts: pa.Array) -> bytes:
    """All the text of an array, which is far quicker to search than each cell. A slice may give more."""
    return bytes(texts.buffers()[2] or b"")


def trim(texts: pa.Array) -> pa.Array:
    return pc.utf8_trim(texts, cells.PADDING)


def floats(array: pa.Array) -> Floats:
    return np.asarray(array.to_numpy(zero_copy_only=False), np.float64)


def mask(array: pa.Array) -> NDArray[np.bool_]:
    return np.asarray((array.fill_null(False) if array.null_count else array).to_numpy(zero_copy_only=False))


@lru_cache(maxsize=64)
def _word_set(words: frozenset[str]) -> pc.SetLookupOptions:
    return pc.SetLookupOptions(pa.array(words, pa.string()))


def _iso_days(texts: pa.Array, zone: str | None) -> Floats | None:
    cast = _cast(texts, pa.timestamp("us", zone))
    if cast is None or mask(pc.starts_with(texts, "0000")).any():  # Python has no year 0
        return None
    return floats(cast.cast(pa.int64())) / cells.MICROSECONDS_PER_DAY


def _microseconds(texts: pa.Array, order: DateOrder | None) -> pa.Array:
    """Microseconds since 1970. They are exact for whole days, and for times on 1970-01-01."""
    encoded = texts.dictionary_encode()
    found = np.rint(dates(encoded.dictionary, order) * cells.MICROSECONDS_PER_DAY)
    return pa.array(found, from_pandas=True).cast(pa.int64(), safe=False).take(encoded.indices)


def _matching(texts: pa.Array, pattern: str) -> pa.Array:
    """The texts, with nulls for those that do not match."""
    return pc.if_else(matches(texts, pattern), texts, None)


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
