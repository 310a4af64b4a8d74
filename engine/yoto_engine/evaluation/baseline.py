"""Histograms of the training inputs, which a server needs in order to notice drift."""

from collections.abc import Sequence

import numpy as np

from yoto_engine.dataset.rows import Rows
from yoto_engine.formats.ports import Array
from yoto_spec.model.baseline import Distribution
from yoto_spec.model.manifest import Port

_MOST_ROWS = 20_000
_DECILES = np.arange(1, 10) / 10
#: A value that this share of the rows has, such as the 0 of a sparse amount, gets a bin of its own.
_COMMON = 0.1


def distributions(ports: Sequence[Port], rows: Rows) -> dict[str, Distribution]:
    """The histogram of each of these numbers and categories, over an even sample of the rows."""
    sample = rows[:: len(rows) // _MOST_ROWS + 1]
    return {port.name: distribution(sample.read(port)) for port in ports}


def distribution(values: Array) -> Distribution:
    """Bins of about a tenth of the rows each, and an empty one beyond each end of the range.

    The empty bins catch a change of unit in an input that is mostly 0, and categories that are new.
    """
    known = values[~np.isnan(values)]
    edges = np.zeros(0)
    if len(known):
        distinct, repeats = np.unique(known, return_counts=True)
        starts = [distinct[0], *np.quantile(known, _DECILES, method="lower")]
        ends = [*distinct[repeats >= _COMMON * len(known)], distinct[-1]]
        edges = np.unique([*starts, *np.nextafter(ends, np.inf)])
    counts = np.bincount(np.searchsorted(edges, known, side="right"), minlength=len(edges) + 1)
    return Distribution(edges=edges.tolist(), counts=[*counts.tolist(), len(values) - len(known)])
