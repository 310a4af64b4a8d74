"""Which rows train a model, which steer the training, and which measure it.

Only the data and the seed decide.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from yoto_engine.dataset.rows import Rows
from yoto_engine.dataset.table import Table
from yoto_engine.formats.ports import Array
from yoto_spec.datasets import Profile
from yoto_spec.errors import InvalidInput, quote
from yoto_spec.job.spec import Split

#: Below this no split leaves rows enough to learn from and to measure on.
FEWEST_ROWS = 20

_SHARES = {"validation": 0.1, "test": 0.15}
_MOST_BLOCKS = 500
_FEWEST_BLOCKS = 8


@dataclass(frozen=True)
class Parts:
    training: Rows
    validation: Rows
    test: Rows


def split_rows(
    split: Split,
    rows: Rows,
    others: Mapping[str, Table],
    strata: str | None,
    seed: int,
    most: tuple[int, int],
) -> Parts:
    """`most` caps the validation and test rows where the job leaves their share open."""
    shares = {}
    for (part, default), cap in zip(_SHARES.items(), most, strict=True):
        asked = getattr(split, part)
        shares[part] = 0.0 if part in others else asked or min(default, cap / len(rows))
    # Every row gets a place between 0 and 1. The test rows come last, after the validation rows.
    places = _places(split, rows, strata, max(shares.values()), np.random.default_rng(seed))
    edges = _edges(places, shares["validation"], shares["test"], least=1 if split.column else 2)
    passed = sum(places >= edge for edge in edges)
    indices = (np.flatnonzero(passed == part) for part in range(3))
    parts = dict(zip(("training", *_SHARES), map(rows.__getitem__, indices), strict=True))
    parts |= {part: Rows.all(table) for part, table in others.items()}
    for part, chosen in parts.items():
        if len(chosen) < 2:
            raise InvalidInput(f"split: it leaves {len(chosen)} {part} rows; change the shares, or add data")
    return Parts(**parts)


def _places(split: Split, rows: Rows, strata: str | None, share: float, random: np.random.Generator) -> Array:
    """Rows that must stay together (one group, one moment) get the same place."""
    if split.column is not None:
        if split.kind == "time":
            keys = rows.numbers(split.column)
        else:
            codes, labels = rows.labels(split.column)
            # A group that would swamp a held-out part goes to the front, among the training rows.
            sizes = np.bincount(codes, minlength=len(labels))
            swamps = sizes > 2 * share * len(rows)
            keys = (random.permutation(len(labels)) - len(labels) * sizes * swamps)[codes]
        _, inverse, counts = np.unique(keys, return_inverse=True, return_counts=True)
        return np.asarray(((counts.cumsum() - counts / 2) / len(rows))[inverse])
    classes = np.zeros(len(rows), dtype=np.int64) if strata is None else rows.labels(strata)[0] + 1
    order = random.permutation(len(rows))
    order = order[np.argsort(classes[order], kind="stable")]
    counts = np.bincount(classes)
    ranks = np.empty(len(rows))
    ranks[order] = np.arange(len(rows)) - (counts.cumsum() - counts)[classes[order]]
    # Each class is spread evenly, at an offset of its own, and its first row always trains.
    return np.where(ranks == 0, 0, (ranks + random.random(len(counts))[classes]) / counts[classes])


def _edges(places: Array, validation: float, test: float, least: int) -> list[float]:
    """Where the validation and the test rows start, such that each part gets at least `least` places."""
    distinct = np.append(np.unique(places), np.inf)
    last, before_test = len(distinct) - 1, 1 + least * (validation > 0)
    test_start = np.searchsorted(distinct, 1 - test).clip(before_test, last - least) if test else last
    validation_start = np.searchsorted(distinct, 1 - test - validation).clip(1, test_start - least)
    return [distinct[validation_start if validation else test_start], distinct[test_start]]


def blocks(split: Split, rows: Rows) -> Array:
    """A block number for each row, such that blocks are nearly independent and can be resampled for an error.

    The rows of one group, or of one stretch of time, err together, and would otherwise look too certain.
    """
    names = {column.name.casefold() for column in rows.table.profile.columns}
    if split.column is not None and split.column.casefold() in names:
        if split.kind == "time":
            ranks = np.argsort(np.argsort(rows.numbers(split.column), kind="stable"))
            keys = ranks * max(int(len(rows) ** 0.5), _FEWEST_BLOCKS) // len(rows)
        else:
            keys = rows.labels(split.column)[0]
        distinct, inverse = np.unique(keys, return_inverse=True)
        if len(distinct) >= _FEWEST_BLOCKS:
            return np.asarray(inverse % _MOST_BLOCKS)
    return np.random.default_rng(0).permutation(len(rows)) % _MOST_BLOCKS


def check_split(split: Split, data: Profile) -> None:
    if data.rows < FEWEST_ROWS:
        raise InvalidInput(f"dataset: it has {data.rows} rows; training needs at least {FEWEST_ROWS}")
    dates = [column.name for column in data.columns if column.type == "date"]
    if split.kind is None and dates and len(split.datasets) < 2:
        raise InvalidInput(
            f"split.kind: {quote(dates[0])} holds dates, "
            "and a random split of events in time flatters a model; "
            f"choose {{kind: time, column: {dates[0]}}} to test on the latest rows, or {{kind: random}}"
        )
    if split.column is None:
        return
    column = data.column(split.column, "split.column")
    if column.type == "image" or (split.kind == "time" and column.type not in ("date", "number")):
        raise InvalidInput(f"split.column: {quote(column.name)} is a {column.type} column; choose another")
    if column.missing:
        raise InvalidInput(
            f"split.column: {quote(column.name)} is blank in {column.missing:,} rows; "
            "fill them in or remove them"
        )
    if column.distinct < 3:
        raise InvalidInput(
            f"split.column: {quote(column.name)} has {column.distinct} values; a split needs 3 or more"
        )
