"""Which rows train a model, which steer the training, and which measure it.

Only the data, the job and its seed decide, so a version's split can be worked out again from its job.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from hashlib import sha256

import numpy as np

from yoto_engine.dataset.folds import NO_FOLD, TrainingRows
from yoto_engine.dataset.rows import Rows
from yoto_engine.dataset.table import Table
from yoto_engine.formats.ports import Array
from yoto_spec.datasets import Profile, label_key
from yoto_spec.errors import InvalidInput, quote
from yoto_spec.job.spec import EDITION, Split

#: Below this no split leaves rows enough to learn from and to measure on.
FEWEST_ROWS = 20

_SHARES = {"validation": 0.1, "test": 0.15}
# The periods of a time split are this share of the rows together.
_LATEST_SHARE = 0.25
_MOST_BLOCKS = 500
_FEWEST_BLOCKS = 8


@dataclass(frozen=True)
class Parts:
    """With several members, the validation rows are among the training rows, and so may the test rows be."""

    training: TrainingRows
    validation: Rows
    test: Rows
    splitter: "Splitter"

    @property
    def digest(self) -> str:
        """A hash of which rows are held out, and by whom."""
        held_out = [self.validation.index, self.test.index, self.training.table_folds]
        return sha256(b"".join(each.tobytes() for each in held_out if each is not None)).hexdigest()[:16]


@dataclass(frozen=True)
class Splitter:
    """Splits a job's rows."""

    split: Split
    seed: int
    #: The most validation and test rows, where the job leaves their share open.
    most: tuple[int, int]
    #: A column whose classes are kept in proportion.
    strata: str | None = None
    #: For each row of the table, a number that its copies share.
    copies: Array | None = None
    edition: int = EDITION

    def parts(self, rows: Rows, others: Mapping[str, Table]) -> Parts:
        """`others` has the parts that are other datasets."""
        has_folds = (self.split.folds or 1) > 1
        shares = {}
        for (part, default), cap in zip(_SHARES.items(), self.most, strict=True):
            asked = getattr(self.split, part)
            is_absent = part in others or (has_folds and asked is None)
            shares[part] = 0.0 if is_absent else asked or min(default, cap / len(rows))
        training, held_out = rows, {part: Rows.all(table) for part, table in others.items()}
        if any(shares.values()):
            # Every row gets a place between 0 and 1. The test rows come last, after the validation rows.
            places = self._places(rows, max(shares.values()))
            starts = _starts(
                places, shares["validation"], shares["test"], least=1 if self.split.column else 2
            )
            part_of = np.searchsorted(starts, places, side="right")
            training = rows[part_of == 0]
            held_out |= {part: rows[part_of == at] for at, part in enumerate(_SHARES, 1) if shares[part]}
        for part, chosen in {"training": training, **held_out}.items():
            if len(chosen) < 2:
                raise InvalidInput(
                    f"split: it leaves {len(chosen)} {part} rows; change the shares, or add data"
                )
        if has_folds:
            return self.with_folds(training, self.folds(training), held_out.get("test"))
        return Parts(self.for_training(training), held_out["validation"], held_out["test"], self)

    def for_training(self, rows: Rows) -> TrainingRows:
        return TrainingRows(rows.table, rows.index, self.split, self.edition)

    def folds(self, rows: Rows, eligible: Array | None = None) -> Array:
        """The fold of each row of the table. Only rows that are `eligible`, by default all, get one."""
        count = self.split.folds or 1
        chosen = rows if eligible is None else rows[eligible[rows.index]]
        folds = np.full(rows.table.rows, NO_FOLD, np.int8)
        if self.split.kind != "time":
            found = (self._places(chosen, share=1) * count).astype(np.int64)
        else:
            # The last member holds nothing out, and the first moment is in no period.
            places = self._places(rows, share=1)
            latest = min(max(_LATEST_SHARE * len(rows), FEWEST_ROWS), self.most[1], len(rows) / 2)
            start = min(1 - latest / len(rows), np.unique(places)[-(count - 1) :][0])
            is_late = (places >= start) & (places > places.min())
            if eligible is not None:
                is_late &= places > places[~eligible[rows.index]].max(initial=0)
            if not len(chosen := rows[is_late]):
                return folds
            found = (self._places(chosen, share=1) * (count - 1)).astype(np.int64)
        folds[chosen.index] = np.unique(found, return_inverse=True)[1]  # without empty folds
        return folds

    def with_folds(
        self, training: Rows, folds: Array, test: Rows | None, members: int | None = None
    ) -> Parts:
        """The parts in which the folds validate and, unless there are `test` rows, also measure."""
        count = int(folds.max()) + 1
        if count < 2 and members is None:
            raise InvalidInput(
                "split: it leaves too few groups or moments to train on; lower test, or add data"
            )
        members = members or (count + 1 if self.split.kind == "time" else count)
        rows = replace(self.for_training(training), members=members, table_folds=folds)
        held_out = rows.out_of_fold()
        validation = held_out[:: len(held_out) // (self.most[0] + 1) + 1]
        return Parts(rows, validation, held_out if test is None else test, self)

    def _places(self, rows: Rows, share: float) -> Array:
        """A number between 0 and 1 for each row. Rows that must stay together get the same one."""
        random, column = np.random.default_rng(self.seed), self.split.column
        if column is None:
            return self._random_places(rows, random)
        if self.split.kind == "time":
            keys = rows.numbers(column)
        else:
            codes, labels = rows.labels(column)
            # A group that would swamp a held-out part of this share goes first, among the training rows.
            sizes = np.bincount(codes, minlength=len(labels))
            head_start = np.where(sizes > 2 * share * len(rows), len(labels) * sizes, 0)
            keys = (random.permutation(len(labels)) - head_start)[codes]
        _, inverse, counts = np.unique(keys, return_inverse=True, return_counts=True)
        return np.asarray(((counts.cumsum() - counts / 2) / len(rows))[inverse])

    def _random_places(self, rows: Rows, random: np.random.Generator) -> Array:
        original: Array | slice = slice(None)
        if self.copies is not None:
            _, firsts, original = np.unique(self.copies[rows.index], return_index=True, return_inverse=True)
            rows = rows[firsts]
        classes = np.zeros(len(rows), np.int64) if self.strata is None else rows.labels(self.strata)[0] + 1
        order = random.permutation(len(rows))
        order = order[np.argsort(classes[order], kind="stable")]
        counts = np.bincount(classes)
        ranks = np.empty(len(rows))
        ranks[order] = np.arange(len(rows)) - (counts.cumsum() - counts)[classes[order]]
        # Each class is spread evenly, at an offset of its own, and its first row comes first.
        places = np.where(ranks == 0, 0, (ranks + random.random(len(counts))[classes]) / counts[classes])
        return places[original]


def _starts(places: Array, validation: float, test: float, least: int) -> list[float]:
    """Where the validation and the test rows start, such that each part gets at least `least` places."""
    distinct = np.append(np.unique(places), np.inf)
    last, before_test = len(distinct) - 1, 1 + least if validation else 1
    test_start = np.searchsorted(distinct, 1 - test).clip(before_test, last - least) if test else last
    validation_start = np.searchsorted(distinct, 1 - test - validation).clip(1, test_start - least)
    return [distinct[validation_start if validation else test_start], distinct[test_start]]


def blocks(split: Split, rows: Rows, copies: Array | None = None) -> Array:
    """A block number for each row, such that blocks are nearly independent and can be resampled for an error.

    The rows of one group or one stretch of time err together, as do a row's `copies`. Resampled one by one,
    they would look too certain.
    """
    names = {label_key(column.name) for column in rows.table.profile.columns}
    if split.column is not None and label_key(split.column) in names:
        if split.kind == "time":
            ranks = np.argsort(np.argsort(rows.numbers(split.column), kind="stable"))
            keys = ranks * max(int(len(rows) ** 0.5), _FEWEST_BLOCKS) // len(rows)
        else:
            keys = rows.labels(split.column)[0]
        distinct, inverse = np.unique(keys, return_inverse=True)
        if len(distinct) >= _FEWEST_BLOCKS:
            return np.asarray(inverse % _MOST_BLOCKS)
    originals = (
        np.arange(len(rows)) if copies is None else np.unique(copies[rows.index], return_inverse=True)[1]
    )
    return np.asarray(np.random.default_rng(0).permutation(originals.max() + 1)[originals] % _MOST_BLOCKS)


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
