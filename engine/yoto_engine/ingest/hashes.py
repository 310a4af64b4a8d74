"""64-bit hashes of whole columns, the same in every process. They are not cryptographic."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from yoto_engine.ingest import vectors

Hashes = NDArray[np.uint64]

_ODD = np.uint64(0x9E3779B97F4A7C15)
_KEPT_BYTES = np.array([256**count - 1 for count in range(9)], np.uint64)


def hashes(values: pa.Array) -> Hashes:
    """Hash numbers, texts or bytes. A null hashes as NaN or as the empty text."""
    if pa.types.is_floating(values.type):
        return _mix((vectors.floats(values) + 0.0).view(np.uint64))  # −0.0 is 0.0
    values = values.cast(pa.large_binary()).fill_null(b"")
    _, offsets, data = values.buffers()
    ends = np.frombuffer(offsets, np.int64, len(values) + 1, 8 * values.offset)
    padded = bytes(data or b"") + bytes(8)
    from_each_byte = np.ndarray(len(padded) - 7, "<u8", padded, strides=(1,))
    # Each value is cut into words of eight bytes, and each word is hashed with the length that is left.
    counts = np.diff(ends) // 8 + 1
    firsts = counts.cumsum() - counts
    starts = np.repeat(ends[:-1] - 8 * firsts, counts) + 8 * np.arange(counts.sum())
    left = np.repeat(ends[1:], counts) - starts
    words = from_each_byte[starts] & _KEPT_BYTES[np.minimum(left, 8)]
    return _mix(np.add.reduceat(combine(_mix(left.view(np.uint64) + _ODD), words), firsts))


def combine(first: Hashes, second: Hashes) -> Hashes:
    """The hashes of pairs, in which order matters."""
    return _mix(first * _ODD + second)


def _mix(bits: Hashes) -> Hashes:
    """The finaliser of SplitMix64, which is one to one."""
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))
