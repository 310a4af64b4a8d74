"""Checking JSON against the limits before it is parsed, which can take twenty times its size in memory."""

import numpy as np

from yoto.v1.tensors import Array
from yoto_spec.config.limits import Limits
from yoto_spec.errors import TooLarge

_NOT_STRUCTURE = bytes(set(range(256)) - set(b'[]{}",'))
_NOT_NESTING = _NOT_STRUCTURE + b","
_ALL_SQUARE = bytes.maketrans(b"{}", b"[]")
#: How each byte changes the depth.
_STEPS = np.zeros(256, np.int8)
_STEPS[list(b"[{")] = 1
_STEPS[list(b"]}")] = -1
_BYTES_AT_ONCE = 2**18
# A row may be an object that holds some tensors.
_CONTAINERS_PER_ROW = 10


def check_json(text: bytes, limits: Limits, row_depth: int = 3) -> None:
    """Raise `TooLarge` if a whole JSON text is past a limit."""
    if not _is_plainly_within(text, limits):
        JsonLimitChecker(limits, row_depth).feed(text)


def without_escapes(text: bytes) -> bytes:
    """JSON text without its escaped backslashes and quotes, so that each quote opens or closes a string."""
    return text.replace(b"\\\\", b"").replace(b'\\"', b"") if b"\\" in text else text


def _is_plainly_within(text: bytes, limits: Limits) -> bool:
    """A quick test for a short text, which can only be too deep.

    Its two innermost levels hold nearly all its brackets. Without them, the rest bound its depth.
    """
    if len(text) > limits.max_rows and len(text) > limits.max_columns:
        return False
    marks = without_escapes(text).translate(_ALL_SQUARE, _NOT_NESTING)
    outer = marks.replace(b'""', b"").replace(b"[]", b"").replace(b"[]", b"")
    return outer.count(b"[") + 2 <= limits.max_nesting


class JsonLimitChecker:
    """Checks JSON that arrives in parts.

    Down to `row_depth`, a list or object holds rows or columns: 3 in `{"inputs": {"price": [...]}}`.
    """

    def __init__(self, limits: Limits, row_depth: int = 3) -> None:
        self._limits = limits
        self._widest = max(limits.max_rows, limits.max_columns)
        self._escaped = self._quoted = False
        self._depth = self._containers = self._commas = 0
        #: For each depth, the commas in the list or object that was opened last.
        self._widths = dict.fromkeys(range(1, row_depth + 1), 0)

    def feed(self, text: bytes) -> None:
        """Check the next part. Raises `TooLarge` as soon as the text is past a limit."""
        for start in range(0, len(text), _BYTES_AT_ONCE):
            self._measure(self._marks(text[start : start + _BYTES_AT_ONCE]))

    def _marks(self, text: bytes) -> Array:
        """The brackets and commas outside strings."""
        if self._escaped:  # the last part ended in a backslash
            text = text[1:]
        text = without_escapes(text)
        self._escaped = text.endswith(b"\\")
        marks = np.frombuffer(text.translate(None, _NOT_STRUCTURE), np.uint8)
        quotes = marks == ord('"')
        quoted = np.logical_xor.accumulate(np.concatenate([[self._quoted], quotes]))
        self._quoted = bool(quoted[-1])
        outside: Array = marks[~(quoted[1:] | quotes)]
        return outside

    def _measure(self, marks: Array) -> None:
        brackets = np.flatnonzero(marks != ord(","))
        # The text falls into stretches between brackets, each with a depth and a number of commas.
        steps = np.concatenate([[0], _STEPS[marks[brackets]]])
        depths = self._depth + steps.cumsum()
        commas = np.diff(brackets, prepend=-1, append=len(marks)) - 1
        self._limits.check("max_nesting", int(depths.max()), "the depth of nesting in the JSON")
        self._depth = int(depths[-1])

        for depth, so_far in self._widths.items():
            here = depths == depth
            widths = np.bincount((steps[here] > 0).cumsum(), commas[here], minlength=1)
            widths[0] += so_far
            self._widths[depth] = int(widths[-1])
            if widths.max() >= self._widest:
                self._limits.check("max_rows", int(widths.max()) + 1, "the number of rows read so far")
        self._commas += int(commas.sum())
        self._limits.check("max_values", self._commas, "the number of values read so far")
        self._containers += int(np.count_nonzero(steps > 0))
        if self._containers > (most := _CONTAINERS_PER_ROW * self._widest):
            raise TooLarge(
                f"the JSON has more than {most:,} lists and objects; send fewer rows, or raise YOTO_MAX_ROWS"
            )
