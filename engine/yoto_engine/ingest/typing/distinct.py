"""Counting a column's values in bounded memory."""

from collections import Counter
from collections.abc import Mapping

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from yoto_engine.ingest import vectors
from yoto_engine.ingest.hashes import hashes
from yoto_spec.datasets import MOST_COUNTED, label_key


def merge_spellings(counts: Mapping[str, int]) -> dict[str, str]:
    """Map each text to the commonest spelling of its label. A tie goes to the first in sorted order."""
    keys = {text: label_key(text) for text in counts}
    usual: dict[str, str] = {}
    for text in sorted(counts, key=lambda text: (-counts[text], text)):
        usual.setdefault(keys[text], text)
    return {text: usual[key] for text, key in keys.items()}


def number_label(value: float) -> int | float:
    return int(value) if value.is_integer() and abs(value) <= 2**53 else value


class DistinctCounter:
    """Counts distinct values from their smallest hashes (a KMV sketch), and rows per value if few."""

    def __init__(self, kept: int) -> None:
        self.filled = 0
        self._kept = kept
        self._hashes = np.empty(0, np.uint64)
        self._counts: Counter[str] | None = Counter()

    def add(self, values: pa.Array, counts: NDArray[np.int64]) -> None:
        """Numbers or texts, with the rows that hold each; nulls are blanks."""
        counts = counts[vectors.mask(values.is_valid())]
        values = values.drop_null()
        self.filled += int(counts.sum())
        numeric = pa.types.is_floating(values.type)
        found = hashes(values if numeric else vectors.label_keys(values))
        if len(self._hashes) == self._kept:
            found = found[found < self._hashes[-1]]
        merged = np.sort(np.concatenate([self._hashes, np.sort(found)]), kind="stable")
        distinct = np.concatenate([merged[:1], merged[1:][merged[1:] != merged[:-1]]])
        self._hashes = distinct[: self._kept].copy()
        if self.distinct > MOST_COUNTED:
            self._counts = None
        if self._counts is not None:
            for value, count in zip(values.to_pylist(), counts.tolist(), strict=True):
                self._counts[str(number_label(value)) if numeric else value] += count

    @property
    def distinct(self) -> int:
        if len(self._hashes) < self._kept:
            return len(self._hashes)
        return min(self.filled, round((self._kept - 1) * 2**64 / int(self._hashes[-1])))

    @property
    def counts(self) -> dict[str, int] | None:
        if self._counts is None:
            return None
        merged: Counter[str] = Counter()
        for text, label in merge_spellings(self._counts).items():
            merged[label] += self._counts[text]
        return dict(sorted(merged.items(), key=lambda item: (-item[1], label_key(item[0]))))
