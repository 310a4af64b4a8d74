"""Rows for a model that is several networks, its members, each of which holds another fold out.

With cross-fitting, member k learns from all folds but k, and the mean of the members is served. With a time
split the folds are the latest periods. Member k learns from the rows before period k, and one more member,
which is served, learns from all of them. Either way every row trains, and fold k measures member k.
"""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from yoto_engine.dataset.rows import Rows
from yoto_engine.formats.ports import Array
from yoto_spec.job.spec import EDITION, Split

#: The fold of a row that every member learns from.
NO_FOLD = -1
#: In place of a member: the model as it is served.
SERVED = -1


@dataclass(frozen=True)
class TrainingRows(Rows):
    """A job's training rows, with how it splits them."""

    split: Split = field(default_factory=Split)
    edition: int = EDITION
    members: int = 1
    #: The fold of each row of the table, if there are several members.
    table_folds: Array | None = None

    def __getitem__(self, selection: slice | Array) -> Self:
        return replace(self, index=self.index[selection])

    @property
    def fold(self) -> Array:
        return np.full(len(self), NO_FOLD) if self.table_folds is None else self.table_folds[self.index]

    @property
    def is_cross_fitted(self) -> bool:
        return self.members > 1 and self.split.kind != "time"

    def learners(self) -> Array:
        """Which members learn from each row: `[rows, members]`."""
        fold, members = self.fold[:, None], np.arange(self.members)
        return np.asarray(fold < members if self.split.kind == "time" else fold != members)

    def out_of_fold(self) -> "HeldOutRows":
        """The rows that some member holds out."""
        assert self.table_folds is not None
        return HeldOutRows(self.table, self.index[self.fold != NO_FOLD], self.table_folds)


@dataclass(frozen=True)
class HeldOutRows(Rows):
    """Rows that are each predicted by the member that did not learn from them."""

    #: That member, or `SERVED`, for each row of the table.
    table_members: Array

    def __getitem__(self, selection: slice | Array) -> Self:
        return replace(self, index=self.index[selection])

    @property
    def member(self) -> Array:
        return np.asarray(self.table_members[self.index])
