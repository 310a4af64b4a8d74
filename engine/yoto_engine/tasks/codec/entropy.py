"""Entropy coding: whole numbers to bytes and back, each under one of a model's probability tables."""

from types import ModuleType

import numpy as np

from yoto_engine.formats.ports import Array
from yoto_spec.compressed import Damaged
from yoto_spec.errors import InvalidInput

#: The log-scale of each table's logistic distribution.
LOG_SCALES = [(index - 26) / 8 for index in range(64)]
#: The coder's probabilities are multiples of 2 to the minus this.
PRECISION = 24
#: A latent rounds towards zero from this much further out. The bits saved outweigh the error added.
DEAD_ZONE = 0.12

# A symbol this large or larger is sent as this, followed by its excess as a plain number.
_EDGE = 511
_EXCESS = 2**16
# The coder starts from this word, and only the right decoding of a whole file leads back to it.
_SEAL = 0x9E3779B1


def entropy_coder() -> ModuleType:
    """Import the stream coders of `constriction`, which is installed only where it has a wheel."""
    try:
        import constriction
    except ImportError:
        raise InvalidInput(
            "the codec needs the package constriction, which is not installed; it has no build for Linux on "
            "arm64, so train and serve codecs on x86-64"
        ) from None
    stream: ModuleType = constriction.stream
    return stream


def logistic_tables() -> Array:
    """Each symbol's count in each table. They are made once, and stored with the model.

    The coder adds 1 to each count. The sums are then exactly its total, so it has nothing to round.
    """
    borders = np.arange(-_EDGE, _EDGE) + 0.5
    below = (1 + np.tanh(borders / np.exp(LOG_SCALES)[:, None] / 2)) / 2
    total = 2**PRECISION - (2 * _EDGE + 1)
    return np.asarray(np.diff(np.rint(below * total), prepend=0, append=total), np.int32)


class Tables:
    """A model's probability tables, in the form that the coder takes."""

    def __init__(self, counts: Array):
        model = entropy_coder().model
        self.models = [model.Categorical(row.astype(np.float64), perfect=False) for row in counts]
        self.excess = model.Uniform(_EXCESS)

    def sort(self, choices: Array) -> tuple[Array, list[int]]:
        """The order that groups symbols by the table chosen for each, and the size of each group."""
        flat = choices.ravel()
        return np.argsort(flat, kind="stable"), np.bincount(flat, minlength=len(self.models)).tolist()


class Writer:
    """Codes symbols into bytes with asymmetric numeral systems. What is pushed last is read first."""

    def __init__(self, tables: Tables):
        self._tables = tables
        self._coder = entropy_coder().stack.AnsCoder(np.array([_SEAL], np.uint32))

    def push(self, symbols: Array, choices: Array) -> None:
        """Add whole numbers, under the tables that `choices` names."""
        order, sizes = self._tables.sort(choices)
        flat = symbols.clip(-_EXCESS, _EXCESS).astype(np.int32).ravel()[order]
        self._coder.encode_reverse(np.abs(flat[np.abs(flat) >= _EDGE]) - _EDGE, self._tables.excess)
        groups = np.split(flat.clip(-_EDGE, _EDGE) + _EDGE, np.cumsum(sizes[:-1]))
        for group, model in zip(groups[::-1], self._tables.models[::-1], strict=True):
            self._coder.encode_reverse(group, model)

    def finish(self) -> bytes:
        return bytes(self._coder.get_compressed().astype("<u4").tobytes())


class Reader:
    """Decodes what a `Writer` wrote."""

    def __init__(self, tables: Tables, payload: bytes):
        self._tables = tables
        try:
            self._coder = entropy_coder().stack.AnsCoder(np.frombuffer(payload, "<u4").astype(np.uint32))
        except ValueError:
            raise _garbled() from None

    def pop(self, choices: Array) -> Array:
        order, sizes = self._tables.sort(choices)
        groups = [self._coder.decode(*each) for each in zip(self._tables.models, sizes, strict=True)]
        flat = np.concatenate(groups) - _EDGE
        large = np.flatnonzero(np.abs(flat) == _EDGE)
        flat[large] += np.sign(flat[large]) * self._coder.decode(self._tables.excess, len(large))
        if self._coder.num_valid_bits() < _SEAL.bit_length() - 1:  # it has run out
            raise _garbled()
        symbols = np.empty(choices.shape, np.int32)
        symbols.ravel()[order] = flat
        return symbols

    def finish(self) -> None:
        if self._coder.get_compressed().tolist() != [_SEAL]:
            raise _garbled()


def _garbled() -> Damaged:
    return Damaged("its content does not match its header")
