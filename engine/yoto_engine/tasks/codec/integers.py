"""The hyperprior in fixed point, which gives the same answer on every machine.

A decoder that picks another table than the encoder did, for one symbol, gets noise from there on; and
floating-point networks round differently from one processor, library or thread count to the next. Here every
value is a whole number. They are held as float64 only to use the fast matrix product: no sum reaches 2⁵³, so
none is rounded, in whatever order it is added up.
"""

from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from yoto_engine.formats.ports import Array
from yoto_engine.tasks.codec.entropy import LOG_SCALES
from yoto_spec.compressed import TOP_LEVEL

#: Values, gains and shifts count in units of 2 to the minus this.
FRACTION = 12
#: The gains and shifts are stored at this many levels of λ, and interpolated between them.
KNOTS = 33

_ONE = 2**FRACTION
_KERNEL_ONE = 2**14
# With fewer than 2¹² terms in a sum, these keep it below 2⁵².
_LARGEST_VALUE = 2**23
_LARGEST_KERNEL = 2**17


def whole_kernels(kernels: Sequence[Array]) -> list[Array]:
    """Convert kernels to fixed point. That is exact on every machine, so the result need not be stored."""
    return [
        np.rint(kernel.astype(np.float64) * _KERNEL_ONE).clip(-_LARGEST_KERNEL, _LARGEST_KERNEL)
        for kernel in kernels
    ]


class IntegerPrior:
    """`hyperprior.Prior` at one level of λ. Arrays are `[height, width, channels]`."""

    def __init__(self, kernels: Sequence[Array], table: Array, level: int):
        self._kernels = kernels
        between = TOP_LEVEL // (KNOTS - 1)
        knot, past = divmod(level, between)
        low, high = table[[knot, min(knot + 1, KNOTS - 1)]].astype(np.int64)
        edges = np.cumsum([len(kernel) for kernel in kernels])
        interpolated = low + (high - low) * past // between
        self._gains, self._shifts = (np.split(each, edges) for each in interpolated)

    def summary_tables(self, height: int, width: int) -> Array:
        """The table of each symbol in a summary."""
        return np.tile(_table(self._shifts[-1]), (height, width, 1))

    def predict(self, summary: Array) -> tuple[Array, Array]:
        """Each latent's mean, and the table for its difference from that."""
        height, width, _ = summary.shape
        quarters = self._layer(0, _bounded(summary * float(_ONE))).reshape(height, width, -1, 2, 2)
        features = quarters.transpose(0, 3, 1, 4, 2).reshape(2 * height, 2 * width, -1)
        features = _bounded(features + self._layer(2, self._layer(1, features).clip(0)))
        mean, log_scale = np.split(self._layer(3, features), 2, axis=2)
        return mean.astype(np.float32) / _ONE, _table(log_scale)

    def _layer(self, index: int, features: Array) -> Array:
        kernel, (height, width, _) = self._kernels[index], features.shape
        side = kernel.shape[-1]
        padded = np.pad(features, [(side // 2,), (side // 2,), (0,)])
        windows = sliding_window_view(padded, (side, side), axis=(0, 1)).reshape(height * width, -1)
        values = _bounded(_shrunk(windows @ kernel.reshape(len(kernel), -1).T, _KERNEL_ONE))
        values *= self._gains[index]
        values = _shrunk(values, _ONE)
        values += self._shifts[index]
        return _bounded(values).reshape(height, width, -1)


def _shrunk(values: Array, power_of_two: int) -> Array:
    """Divide and round, in place."""
    values *= 1 / power_of_two
    return np.rint(values, out=values)


def _bounded(values: Array) -> Array:
    return values.clip(-_LARGEST_VALUE, _LARGEST_VALUE, out=values)


def _table(log_scale: Array) -> Array:
    first, second = (round(each * _ONE) for each in LOG_SCALES[:2])
    return _shrunk(log_scale - float(first), second - first).clip(0, len(LOG_SCALES) - 1).astype(np.uint8)
