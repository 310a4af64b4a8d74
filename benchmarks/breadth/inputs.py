"""Generated inputs. The same size and seed give the same file, and each is written once in a run."""

import io
import zipfile
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq
from PIL import Image

ROWS, COLUMNS, PICTURES = 300_000, 300, 50_000

_PART = 100_000
_UNQUOTED = pyarrow.csv.WriteOptions(quoting_style="none", quoting_header="none")


def _once(suffix: str) -> Callable[[Callable[..., None]], Callable[..., Path]]:
    """Turns `write(path, *sizes)` into `file(folder, *sizes)`."""

    def decorate(write: Callable[..., None]) -> Callable[..., Path]:
        @wraps(write)
        def file(folder: Path, *sizes: int) -> Path:
            if (
                not (path := folder / "-".join(map(str, (write.__name__, *sizes))))
                .with_suffix(suffix)
                .exists()
            ):
                write(path.with_suffix(suffix), *sizes)
            return path.with_suffix(suffix)

        return file

    return decorate


def _orders(start: int, rows: int, seed: int) -> pa.Table:
    """An identifier, a time, four categories, six numbers (one with blanks) and a class."""
    random = np.random.default_rng([seed, start])

    def labels(stem: str, count: int) -> pa.Array:
        return pa.array([f"{stem} {at}" for at in range(count)]).take(random.zipf(1.3, rows) % count)

    price, distance = random.lognormal(3, 1, rows).round(2), random.gamma(2, 80, rows).round(1)
    age, items = random.integers(18, 90, rows), random.poisson(2, rows) + 1
    risk = np.log(price) + distance / 150 - age / 30 + random.logistic(size=rows)
    numbers = pa.array(np.arange(start, start + rows) + seed * 10**8).cast(pa.string())
    return pa.table(
        {
            "order": pc.binary_join_element_wise("A", numbers, "-"),
            "placed": pa.array(random.integers(1_600_000_000, 1_700_000_000, rows), pa.timestamp("s")),
            "channel": labels("channel", 4),
            "region": labels("region", 20),
            "courier": labels("courier", 60),
            "product": labels("product", 2000),
            "price": price,
            "distance": distance,
            "age": age,
            "items": items,
            "rating": pa.array(random.integers(1, 6, rows), mask=random.random(rows) < 0.1),
            "score": random.normal(size=rows).round(6),
            "returned": pc.if_else(risk > 3.5, "yes", "no"),
        }
    )


@_once(".csv")
def orders(path: Path, rows: int, seed: int = 0) -> None:
    with pyarrow.csv.CSVWriter(path, _orders(0, 1, 0).schema, write_options=_UNQUOTED) as writer:
        for start in range(0, rows, _PART):
            writer.write_table(_orders(start, min(_PART, rows - start), seed))


@_once(".parquet")
def typed_orders(path: Path, rows: int) -> None:
    pq.write_table(pyarrow.csv.read_csv(orders(path.parent, rows)), path)


@_once(".csv")
def measurements(path: Path, columns: int) -> None:
    values = np.random.default_rng(0).normal(size=(columns, 2000)).round(4)
    pyarrow.csv.write_csv(pa.table({f"m{at}": each for at, each in enumerate(values)}), path, _UNQUOTED)


def _spots(count: int) -> tuple[Any, Any]:
    """Grey pictures of 28×28 with a noisy spot, and the third of the picture that it lies in."""
    random, axis = np.random.default_rng(0), np.arange(28)
    x, y = random.uniform(4, 24, (2, 5000, 1, 1))
    spots = 200 * np.exp(-((axis - x) ** 2 + (axis[:, None] - y) ** 2) / 20)
    pixels = (spots * random.uniform(0.75, 1.25, spots.shape)).astype(np.uint8)
    chosen = random.integers(0, len(pixels), count)
    return pixels[chosen], (x.ravel() // 9.4).astype(int)[chosen]


@_once(".npz")
def arrays(path: Path, count: int) -> None:
    pixels, labels = _spots(count)
    np.savez(path, images=pixels, labels=labels)


@_once(".zip")
def files(path: Path, count: int) -> None:
    encoded = []
    for pixels, label in zip(*_spots(1000), strict=True):
        Image.fromarray(pixels).save(file := io.BytesIO(), "PNG")
        encoded.append((label, file.getvalue()))
    with zipfile.ZipFile(path, "w") as archive:
        for at in range(count):
            label, data = encoded[at % len(encoded)]
            archive.writestr(zipfile.ZipInfo(f"spots/place-{label}/{at:07}.png"), data)
