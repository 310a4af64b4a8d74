"""The port type `category`. A network takes and gives a label as its index."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from yoto_engine.formats import cells
from yoto_engine.formats.ports.base import Array, DatasetRows, GraphBuilder, Output, Values
from yoto_engine.formats.ports.column import UNSEEN, ColumnPort, plain_cells
from yoto_spec.datasets import Label, label_key
from yoto_spec.errors import quote

_BOOLEANS = {"false": "0", "true": "1"}
# RE2 refuses a pattern past a few megabytes of program.
_LABELS_PER_PATTERN = 500
_SPACES = r"[\s\p{Z}\x00\x0b\x1c-\x1f\x{85}\x{200b}\x{feff}]*"
# Combining accents, ligatures and full-width forms, which serving normalises and ONNX cannot.
_NOT_NORMALISED = r"(?s).*[\x{300}-\x{36f}\x{3099}\x{309a}\x{fb00}-\x{fb06}\x{ff01}-\x{ffef}].*"


class Vocabulary:
    """Finds a category's index, however a value spells it."""

    def __init__(self, labels: Sequence[Label]):
        #: The labels that are text, as training spelt them.
        self.exact = {label: float(index) for index, label in enumerate(labels) if isinstance(label, str)}
        #: Each label's index by its `label_key`.
        self.by_key = {label_key(label): float(index) for index, label in enumerate(labels)}
        # A column of booleans may be sent as 0 and 1, and the other way round.
        keys = set(self.by_key)
        if keys <= _BOOLEANS.keys():
            self.by_key |= {_BOOLEANS[key]: self.by_key[key] for key in keys}
        elif keys <= set(_BOOLEANS.values()):
            self.by_key |= {word: self.by_key[digit] for word, digit in _BOOLEANS.items() if digit in keys}
        # `00123` becomes 123 in pandas and in spreadsheets.
        codes = [key for key in sorted(keys) if key.isascii() and key.isdecimal()]
        counts = Counter(map(_unpadded, codes))
        #: The labels of digits, without leading zeros. Those that would then be alike are left out.
        self.by_number = {
            _unpadded(code): self.by_key[code] for code in codes if counts[_unpadded(code)] == 1
        }

    def index(self, value: object) -> float:
        """The label's index, NaN for a blank, or `UNSEEN`."""
        if type(value) is str and (known := self.exact.get(value)) is not None:
            return known
        if isinstance(value, np.generic):
            value = value.item()
        if isinstance(value, bytes):
            value = value.decode()
        if value is None or value != value:
            return math.nan
        if not isinstance(value, str | int | float):
            raise ValueError(f"{quote(value)} is not a category; give text or a number")
        key = label_key(value)
        if (known := self.by_key.get(key)) is not None:
            return known
        if key.isdecimal():
            return self.by_number.get(_unpadded(key), UNSEEN)
        return math.nan if isinstance(value, str) and cells.is_blank(value) else UNSEEN


class CategoryPort(ColumnPort):
    column_types = ("category", "number", "text")

    @cached_property
    def _vocabulary(self) -> Vocabulary:
        return Vocabulary(self.port.labels or [])

    @cached_property
    def _labels(self) -> Array:
        labels = self.port.labels or []
        return np.array(labels, dtype=object if not labels or isinstance(labels[0], str) else None)

    @property
    def dtype(self) -> np.dtype[Any] | None:
        return None if self._labels.dtype == object else self._labels.dtype

    def read_cell(self, value: object) -> float:
        return self._vocabulary.index(value)

    def read_clean(self, values: Values) -> Sequence[float] | None:
        try:
            return list(map(self._vocabulary.exact.__getitem__, plain_cells(values)))  # type: ignore[arg-type]
        except (KeyError, TypeError):
            return None

    def read_dataset(self, rows: DatasetRows) -> Array:
        codes, labels = rows.labels(self.name)
        indices: Array = np.array([*map(self._vocabulary.index, labels), np.nan])[codes]
        return indices

    def sample(self, rows: int, random: np.random.Generator) -> Array:
        if not self.port.labels:
            return np.full(rows, np.nan)
        return random.integers(0, len(self.port.labels), rows).astype(np.float64)

    def as_request(self, batch: Array) -> Values:
        return [None if math.isnan(index) else self._labels.item(int(index)) for index in batch.tolist()]

    def decode(self, batch: Array) -> Array:
        return self._labels.take(batch)

    def reply(self, rows: Array, as_pixels: bool) -> Output:
        return rows.tolist() if rows.dtype == object else rows

    def export_input(self, graph: GraphBuilder) -> str:
        """Look the usual spellings up, and refuse any other that serving would read as a label or a blank."""
        doc = "A label as in training, or in lower, upper or title case. The empty string is a blank."
        text = graph.input(self.name, np.dtype(object), (), doc)
        keys = [*self._vocabulary.by_key, *self._vocabulary.by_number, *sorted(cells.BLANKS)]
        words = [*map(str, self.port.labels or ()), "NaN", *keys]
        cases = (str, str.lower, str.upper, str.title, str.capitalize)
        indices = {case(word): self._vocabulary.index(case(word)) for word in words for case in cases}
        index = graph.node(
            "LabelEncoder",
            text,
            domain="ai.onnx.ml",
            keys_strings=list(indices),
            values_floats=list(indices.values()),
            default_float=UNSEEN,
        )
        is_variant = graph.node("RegexFullMatch", text, pattern=_NOT_NORMALISED)
        numbers = self._vocabulary.by_number
        patterns = [
            f"0*{word}" if word in numbers else _literal(word.strip()) for word in dict.fromkeys(words)
        ]
        for start in range(0, len(patterns), _LABELS_PER_PATTERN):
            choices = "|".join(patterns[start : start + _LABELS_PER_PATTERN])
            pattern = rf"(?i){_SPACES}(?:{choices})(?:\.0+)?\.*{_SPACES}"
            is_variant = graph.node("Or", is_variant, graph.node("RegexFullMatch", text, pattern=pattern))
        is_unseen = graph.node("Equal", index, np.array(UNSEEN, np.float32))
        reason = f"{self.name} has a label in an unusual spelling; trim it, and write it as in training"
        index = graph.refuse(index, graph.node("And", is_unseen, is_variant), reason)
        return graph.node("CastLike", index, np.zeros((), np.float64))

    def export_output(self, graph: GraphBuilder, value: str) -> tuple[str, np.dtype[Any]]:
        return graph.node("Gather", self._labels, value), self._labels.dtype


def _unpadded(digits: str) -> str:
    return digits.lstrip("0") or "0"


def _literal(word: str) -> str:
    """A pattern for exactly this text, in RE2's syntax."""
    return re.sub(r"[^0-9A-Za-z]", lambda match: rf"\x{{{ord(match[0]):x}}}", word)
