"""Rows that are not independent: copies of one row, and several rows of one customer or patient.

If such rows fall on both sides of a split, a model is tested on what it has memorised.
"""

import re
from collections.abc import Sequence

import numpy as np

from yoto_engine.dataset.rows import Rows
from yoto_engine.dataset.table import Table
from yoto_engine.formats.ports import Array
from yoto_spec.datasets import Column, Profile, is_id_name

# Equal rows are copies if chance would give fewer than this many rows with their values.
_UNLIKELY = 0.1
# More equal rows than this, and than 1% of all, are a common case and not copies.
_MOST_COPIES = 10
_MOST_SAMPLED = 200_000
_FEWEST_ENTITIES = 30
_ENTITY_NAME = re.compile(
    r"(?i)(customer|client|user|patient|account|member|subject|person|employee|student|household|device)"
    r"[ _.-]?(id|no|nr|num|number)?|id"
)
# Without an id's name, a column whose values have more rows each than this is an ordinary category.
_MOST_ROWS_PER_ENTITY = 20
# The share of a target's variance that lies between entities, above which they all but fix it. Less is
# enough where the name says that they are people, since a model is then usually meant for new ones.
_FIXES, _FIXES_FOR_PEOPLE = 0.9, 0.5


def copies(table: Table, columns: Sequence[str]) -> Array | None:
    """A number for each row that its copies share, or `None` if no row has a copy.

    Two people may give the same answers, and those rows stay apart: to keep them together would test only
    on combinations that training never saw.
    """
    fingerprints = table.fingerprints(columns)
    ordered = np.sort(fingerprints)
    if not (ordered[1:] == ordered[:-1]).any():
        return None
    _, first, kind, counts = np.unique(
        fingerprints, return_index=True, return_inverse=True, return_counts=True
    )
    repeated = np.flatnonzero((counts > 1) & (counts <= max(_MOST_COPIES, table.rows / 100)))
    expected = np.full(len(repeated), float(table.rows))
    for column in columns:
        if (expected < _UNLIKELY).all():
            break
        values = table.fingerprints([column])
        sample, own = np.sort(values[:: table.rows // _MOST_SAMPLED + 1]), values[first[repeated]]
        alike = np.searchsorted(sample, own, "right") - np.searchsorted(sample, own)
        expected *= (alike / len(sample) - counts[repeated] / table.rows).clip(0)  # among the other rows
    is_copy = np.isin(kind, repeated[expected < _UNLIKELY])
    if not is_copy.any():
        return None
    return np.where(is_copy, first[kind], np.arange(table.rows))


def possible_entities(data: Profile, targets: Sequence[str]) -> list[Column]:
    """The columns that look like an id, and repeat."""
    predicted = {data.column(name, "task").name for name in targets}
    return [
        column
        for column in data.columns
        if column.name not in predicted
        and _FEWEST_ENTITIES <= column.distinct <= 0.9 * (filled := data.rows - column.missing)
        and (
            is_id_name(column.name)
            or _ENTITY_NAME.fullmatch(column.name)
            or (column.type in ("category", "text") and filled <= _MOST_ROWS_PER_ENTITY * column.distinct)
        )
    ]


def fixes_target(rows: Rows, entity: str, target: str, has_classes: bool) -> bool:
    """Whether the rows of one entity mostly agree on a target (an intraclass correlation)."""
    entities = rows.labels(entity)[0]
    values = rows.labels(target)[0] if has_classes else rows.numbers(target)
    known = (entities >= 0) & (values >= 0 if has_classes else ~np.isnan(values))
    order = np.argsort(entities[known], kind="stable")
    entities, values = entities[known][order], values[known][order]
    same = entities[1:] == entities[:-1]
    if len(np.unique(entities[1:][same])) < _FEWEST_ENTITIES:
        return False
    if has_classes:
        within = np.mean(np.diff(values)[same] != 0)
        overall = 1 - np.square(np.bincount(values) / len(values)).sum()
    else:
        within, overall = np.mean(np.diff(values)[same] ** 2) / 2, values.var()
    enough = _FIXES_FOR_PEOPLE if _ENTITY_NAME.fullmatch(entity) else _FIXES
    return bool(within < (1 - enough) * overall)
