"""Finding the columns in which held-out rows are unlike the training rows."""

from collections.abc import Sequence

import numpy as np

from yoto_engine.dataset.rows import Rows
from yoto_engine.formats.ports import Array
from yoto_spec.model.manifest import Port

_MOST_ROWS = 5000
_MOST_NAMED = 5
# A shift counts if this share of the rows would have to move, and chance would not explain it.
_LARGE = 0.25
_BEYOND_CHANCE = 2.0


def shifted_columns(ports: Sequence[Port], training: Rows, held_out: Rows) -> list[str]:
    """The numbers and categories that differ most, by the Kolmogorov-Smirnov distance."""
    samples = [rows[:: len(rows) // _MOST_ROWS + 1] for rows in (training, held_out)]
    least = max(_LARGE, _BEYOND_CHANCE * sum(1 / len(sample) for sample in samples) ** 0.5)
    distances = {
        port.name: _distance(*(sample.read(port) for sample in samples))
        for port in ports
        if port.type in ("number", "category")
    }
    shifted = [name for name, distance in distances.items() if distance > least]
    return sorted(shifted, key=distances.__getitem__, reverse=True)[:_MOST_NAMED]


def _distance(first: Array, second: Array) -> float:
    """The largest difference between two samples in the share below any value. Blanks sort last."""
    values = np.concatenate([first, second])
    below = [np.searchsorted(np.sort(each), values, "right") / len(each) for each in (first, second)]
    return float(np.abs(below[0] - below[1]).max())
