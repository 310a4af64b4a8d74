"""Keeping the rows that a model has learnt from out of those that measure it, or its heir."""

from collections.abc import Iterable, Sequence
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from yoto_engine.dataset.rows import Rows
from yoto_engine.dataset.splits import FEWEST_ROWS, Parts
from yoto_engine.dataset.table import Table
from yoto_engine.formats.ports import Array
from yoto_engine.ingest import vectors
from yoto_engine.jobs.validate import split_job
from yoto_engine.jobs.warm_start.origins import Ancestor
from yoto_spec.datasets import label_key
from yoto_spec.job.spec import Split

# The part that a row has played. It may play a later one's part only if its own is no earlier.
_TRAINING, _VALIDATION, _TEST, _NONE = range(4)
#: How many standard errors more equal rows than chance gives show that two files share rows.
_BEYOND_CHANCE = 3


class Seen:
    """The splits of the jobs that led to a model. Rows are recognised by their content, in any file."""

    def __init__(self, ancestors: Iterable[Ancestor]) -> None:
        #: Each job's rows, oldest first.
        self.splits: list[Parts] = []
        self._fingerprints, self._keys = cache(_fingerprints), cache(self._compare)
        for ancestor in ancestors:
            split, parts = ancestor.spec.split, split_job(*ancestor)
            self.splits.append(self.avoided(split, parts)[0] if split.rearranged else parts)

    def is_new(self, table: Table) -> Array:
        """Which rows of a table neither trained nor validated any of the jobs."""
        return self._played(table, None) >= _TEST

    def avoided(self, split: Split, own: Parts) -> tuple[Parts, int]:
        """A split whose held-out rows are new to the model, and how many of `own`'s test rows were not.

        It is `own` itself if that needs no change, or if too few test rows would be left.
        """
        data, asked = Rows.all(own.training.table), {_TEST: own.test, _VALIDATION: own.validation}
        group = split.column if split.kind == "group" else None
        played, parts = self._played(data.table, group), np.full(len(data), _TRAINING)
        for part, rows in asked.items():
            if rows.table is data.table:
                parts[rows.index] = part
        # Rows that stay together have the same place in the queue of those that may move.
        units = data.labels(group)[0] if group else data.index
        queue = np.random.default_rng(0).permutation(units.max() + 1)[units]

        held, stale = {}, {}
        for part, rows in asked.items():
            is_share, moved = rows.table is data.table, parts.copy()
            before = played if is_share else self._played(rows.table, None)
            fresh = rows[before[rows.index] >= part]
            stale[part] = len(rows) - len(fresh)
            if is_share:
                moved[(moved == part) & (played < part)] = _TRAINING
                # The earlier model's own held-out rows fill the gap, unless that would test on the past.
                spare = (played == part) & (moved < part) & (split.kind != "time")
                if len(places := np.sort(queue[spare])[: len(rows) - np.count_nonzero(moved == part)]):
                    moved[spare & (queue <= places[-1])] = part
                fresh = data[moved == part]
            if len(fresh) >= np.clip(len(rows) // 2, 2, FEWEST_ROWS):
                parts, held[part] = moved, fresh
            elif part == _TEST:
                return own, stale[_TEST]
            else:  # stale validation rows steer a run less well, but cannot flatter its front
                held[part], stale[part] = data[parts == part] if is_share else rows, 0
        new = Parts(data[parts == _TRAINING], held[_VALIDATION], held[_TEST])
        is_usable = min(len(new.training), len(new.validation)) >= 2
        return new if any(stale.values()) and is_usable else own, stale[_TEST]

    def _played(self, table: Table, group: str | None) -> Array:
        """For each row, the earliest part that it, or its group, has played."""
        played = np.full(table.rows, _NONE)
        for parts in self.splits:
            by_part = list(enumerate((parts.training, parts.validation, parts.test)))
            same = [(part, rows) for part, rows in by_part if rows.table.path == table.path]
            for part, rows in same or by_part:
                found = rows.index if same and not group else self._find(rows, table, group)
                played[found] = np.minimum(played[found], part)
        return played

    def _find(self, rows: Rows, table: Table, group: str | None) -> Array:
        """Which of a table's rows are among some rows of another."""
        if (keys := self._keys(table, rows.table, group)) is None:
            return np.zeros(table.rows, bool)
        here, there = keys
        return _among(here, there[rows.index])

    def _compare(self, table: Table, other: Table, group: str | None) -> tuple[Array, Array] | None:
        """A key for each row of both, from the columns that they share; None if they share no rows."""
        ours, theirs = (
            {(label_key(column.name), column.type): column.name for column in each.profile.columns}
            for each in (table, other)
        )
        shared = [key for key in ours if key in theirs and (group is None or key[0] == label_key(group))]
        if not shared:
            return None
        (here, repeats), (there, their_repeats) = (
            self._fingerprints(each, tuple(names[key] for key in shared))
            for each, names in ((table, ours), (other, theirs))
        )
        if group is not None:
            return here, there
        if _is_chance(here, there, repeats, their_repeats):
            return None
        # The third of some equal rows is the third of them in the other file too.
        return here + repeats, there + their_repeats


def _is_chance(here: Array, there: Array, repeats: Array, their_repeats: Array) -> bool:
    """Whether the rows that equal one `there` are other events, as when two people give the same answers.

    A new row equals an old one as often as an old one equals another (Good, 1953). Leaving such rows out
    would bias a front against whatever is common. If all of `there` is here, though, it was copied.
    """
    if _among(there + their_repeats, here + repeats).all():
        return False
    chance = _among(there, there[their_repeats > 0]).mean()
    error = np.sqrt(chance * (1 - chance) * (1 / len(here) + 2 / len(there)))
    return bool(_among(here, there).mean() <= chance + _BEYOND_CHANCE * error)


def _fingerprints(table: Table, columns: Sequence[str]) -> tuple[Array, Array]:
    """A hash of each row, and how many equal rows come before it."""
    found = table.fingerprints(columns)
    ordered, repeats = np.sort(found), np.zeros(table.rows, np.uint64)
    equal = np.flatnonzero(_among(found, ordered[1:][ordered[1:] == ordered[:-1]]))
    equal = equal[np.argsort(found[equal], kind="stable")]
    repeats[equal] = np.arange(len(equal)) - np.searchsorted(found[equal], found[equal])
    return found, repeats


def _among(values: Array, others: Array) -> Array:
    return vectors.mask(pc.is_in(values, pa.array(others)))
