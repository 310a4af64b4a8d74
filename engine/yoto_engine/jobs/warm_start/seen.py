"""Keeping the rows that a model has learnt from out of those that measure it, or its successors."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from yoto_engine.dataset.folds import NO_FOLD, SERVED
from yoto_engine.dataset.rows import Rows
from yoto_engine.dataset.splits import FEWEST_ROWS, Parts
from yoto_engine.dataset.table import Table
from yoto_engine.formats.ports import Array
from yoto_engine.ingest import vectors
from yoto_engine.jobs.validate import as_trained, split_job
from yoto_engine.jobs.warm_start.origins import Ancestor
from yoto_spec.datasets import label_key

#: In place of a member: every member has learnt from the row.
NOBODY = -2

# The parts that a row can play. In a later job it may play only the same part, or an earlier one.
_TRAINING, _VALIDATION, _TEST, _NONE = range(4)
#: How many standard errors more equal rows than chance gives show that two files share rows.
_BEYOND_CHANCE = 3


class Seen:
    """The splits of the jobs that led to a model. Rows are recognised by their content, in any file."""

    def __init__(self, ancestors: Iterable[Ancestor]) -> None:
        #: Each job's rows, oldest first.
        self.splits: list[Parts] = []
        self._fingerprints, self._keys = cache(_fingerprints), cache(self._compare)
        for spec, data, held_out in ancestors:
            parts = split_job(as_trained(spec), data, held_out)
            if spec.split.rearranged:
                parts, _ = self.avoided(parts)
                if parts.training.members > 1 and parts.digest != spec.split.rearranged:
                    # An ancestor is gone, and with it the knowledge of which member held which row out.
                    parts = replace(parts, training=parts.splitter.for_training(Rows.all(data)))
            self.splits.append(parts)

    def members(self, table: Table, group: str | None = None) -> Array:
        """For each row, who may predict it without having learnt from it, or from its `group`.

        That is `SERVED` for a row that is new to the whole model, one member, or `NOBODY`.
        """
        members = np.full(table.rows, SERVED)
        for earlier, parts in pairwise([None, *self.splits]):
            assert parts is not None
            if earlier is not None and not _keeps_members(earlier, parts):
                members = _after_choosing_one(members, earlier)
            for member, rows in _same_table_first(_learnt_from(parts), table):
                found = self._find(rows, table, group)
                members[found] = np.where(np.isin(members[found], [SERVED, member]), member, NOBODY)
        return members

    def avoided(self, own: Parts) -> tuple[Parts, int]:
        """A split whose held-out rows are new to the model, and how many of `own`'s test rows were not.

        It is `own` itself if that needs no change, or if too few test rows would be left.
        """
        split = own.splitter.split
        group = split.column if split.kind == "group" else None
        if not self.splits:
            return own, 0
        return (
            self._with_other_folds(own, group)
            if own.training.members > 1
            else self._with_other_rows(own, group)
        )

    def _with_other_folds(self, own: Parts, group: str | None) -> tuple[Parts, int]:
        training, parent, splitter = own.training, self.splits[-1], own.splitter
        keeps_members = _keeps_members(parent, own)

        def members_of(table: Table) -> Array:
            members = self.members(table, group if table is training.table else None)
            return members if keeps_members else _after_choosing_one(members, parent)

        members, has_own_test = members_of(training.table), splitter.split.test is not None
        fresh = own.test[members_of(own.test.table)[own.test.index] == SERVED]
        stale = len(own.test) - len(fresh)
        if keeps_members:  # a row stays in its fold, so that its member still has not learnt from it
            assert training.table_folds is not None
            folds = np.where(members == SERVED, training.table_folds, members.clip(NO_FOLD)).astype(np.int8)
            stale = stale if has_own_test else int(np.sum(members[own.test.index] == NOBODY))
        elif len(fresh) >= _fewest(own.test):
            folds = splitter.folds(training, eligible=members == SERVED)
        else:
            return own, stale
        if folds.max() < 1:
            return own, stale
        new = splitter.with_folds(
            training, folds, fresh if has_own_test else None, training.members if keeps_members else None
        )
        is_usable = len(new.test) >= _fewest(own.test) and len(new.validation) >= 2
        return new if is_usable and new.digest != own.digest else own, stale

    def _with_other_rows(self, own: Parts, group: str | None) -> tuple[Parts, int]:
        split = own.splitter.split
        data, asked = Rows.all(own.training.table), {_TEST: own.test, _VALIDATION: own.validation}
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
            if len(fresh) >= _fewest(rows):
                parts, held[part] = moved, fresh
            elif part == _TEST:
                return own, stale[_TEST]
            else:  # stale validation rows steer a run less well, but cannot flatter its front
                held[part], stale[part] = data[parts == part] if is_share else rows, 0
        new = Parts(
            own.splitter.for_training(data[parts == _TRAINING]), held[_VALIDATION], held[_TEST], own.splitter
        )
        is_usable = min(len(new.training), len(new.validation)) >= 2
        return new if any(stale.values()) and is_usable else own, stale[_TEST]

    def _played(self, table: Table, group: str | None) -> Array:
        """For each row, the earliest part that it, or its group, has played for a network of one member."""
        played = np.full(table.rows, _NONE)
        for parts in self.splits:
            for part, rows in _same_table_first(_by_part(parts), table):
                found = self._find(rows, table, group)
                played[found] = np.minimum(played[found], part)
        return played

    def _find(self, rows: Rows, table: Table, group: str | None) -> Array:
        """Which of a table's rows are among `rows`, as an index or a mask."""
        if rows.table.path == table.path and group is None:
            return rows.index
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
        # Match duplicate rows across the two files by their order of occurrence.
        return here + repeats, there + their_repeats


def _keeps_members(parent: Parts, child: Parts) -> bool:
    """Whether each member starts from the parent's of the same number. Otherwise all start from one."""
    both_cross_fitted = parent.training.is_cross_fitted and child.training.is_cross_fitted
    return both_cross_fitted and parent.training.members == child.training.members


def _after_choosing_one(members: Array, parent: Parts) -> Array:
    """`Seen.members` for a network that starts from one member: the first, if the parent is cross-fitted."""
    is_new = np.isin(members, [SERVED, 0] if parent.training.is_cross_fitted else [SERVED])
    return np.where(is_new, SERVED, NOBODY)


def _learnt_from(parts: Parts) -> list[tuple[int, Rows]]:
    """The rows that shaped a job's network, each set with the member that held it out, or `NOBODY`."""
    training = parts.training
    if training.members == 1:
        return [(NOBODY, training), (NOBODY, parts.validation)]
    folds = training.fold
    return [
        (NOBODY if fold == NO_FOLD else fold, training[folds == fold]) for fold in np.unique(folds).tolist()
    ]


def _by_part(parts: Parts) -> list[tuple[int, Rows]]:
    """A job's rows by the part that they played for the one member that a plain network starts from."""
    training = parts.training
    if training.members == 1:
        return [(_TRAINING, training), (_VALIDATION, parts.validation), (_TEST, parts.test)]
    is_held_out = (training.fold == 0) & training.is_cross_fitted
    return [(_TRAINING, training[~is_held_out]), (_TEST, training[is_held_out]), (_TEST, parts.test)]


def _same_table_first(sets: list[tuple[int, Rows]], table: Table) -> list[tuple[int, Rows]]:
    """The sets of rows from `table` itself if there are any, since those need no matching by content."""
    return [(key, rows) for key, rows in sets if rows.table.path == table.path] or sets


def _fewest(asked: Rows) -> int:
    """How many rows must be left of a held-out part."""
    return int(np.clip(len(asked) // 2, 2, FEWEST_ROWS))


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
