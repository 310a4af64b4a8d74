"""Fashion-MNIST (Zalando Research, MIT licence)."""

import gzip
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from tests.support.bundles import read
from yoto_engine.dataset.table import Table

#: Where Debian's package dataset-fashion-mnist puts its files.
FASHION = Path("/usr/share/datasets/fashion-mnist")


def fashion_arrays(rows: int = 60_000) -> dict[str, Any]:
    pixels, labels = (
        gzip.decompress((FASHION / f"train-{part}-ubyte.gz").read_bytes())
        for part in ("images-idx3", "labels-idx1")
    )
    return {
        "images": np.frombuffer(pixels, np.uint8, offset=16).reshape(-1, 28, 28)[:rows],
        "labels": np.frombuffer(labels, np.uint8, offset=8)[:rows],
    }


def fashion(rows: int = 60_000) -> Table:
    with tempfile.TemporaryDirectory() as folder:
        np.savez(path := Path(folder) / "fashion.npz", **fashion_arrays(rows))
        return read(path)
