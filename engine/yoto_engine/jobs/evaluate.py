"""Measuring a trained model on other rows."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from yoto_engine.dataset.folds import SERVED, HeldOutRows
from yoto_engine.dataset.rows import Rows
from yoto_engine.dataset.splits import FEWEST_ROWS, Parts, blocks
from yoto_engine.dataset.table import Table
from yoto_engine.evaluation.front import measure_front
from yoto_engine.export.bundle import restore_unchanged
from yoto_engine.jobs.train import describe_method, find_shift
from yoto_engine.jobs.validate import find_copies
from yoto_engine.jobs.warm_start.origins import Ancestor
from yoto_engine.jobs.warm_start.seen import NOBODY, Seen
from yoto_engine.nn.devices import choose_device
from yoto_engine.task.registry import typed_config
from yoto_spec.datasets import MOST_COUNTED, check_readable, label_key
from yoto_spec.errors import InvalidInput, quote
from yoto_spec.job.spec import JobSpec
from yoto_spec.model.fronts import Front
from yoto_spec.model.manifest import Bundle


def evaluate(
    bundle: Bundle,
    data: Table,
    by: str | None,
    histories: Iterable[list[Ancestor]] = (),
    points: Sequence[Mapping[str, float]] | None = None,
) -> dict[str, Front]:
    """The front on a dataset, under the key `""`, and on each value of the column `by` that has rows enough.

    `histories` are the model's own and any rival's. A row is left out if all members of either learnt from
    it. If one member of the model did not, that one predicts it. `points` replaces the front's usual λ.
    """
    spec = bundle.manifest.training_job("evaluate")
    task = restore_unchanged(bundle).to(choose_device("auto"))
    read = [port.name for port in next(iter(task.operations.values())).inputs]
    _check_readable(data, [*read, by or ""], typed_config(spec.task).predicted())
    rows, parts = _unseen(spec, data, histories)
    segments, unmeasured = _segments(rows, by) if by is not None else ({}, [])
    grid = None if points is None else list(map(dict, points))
    copies = find_copies(spec, data)
    fronts = {
        label: measure_front(
            task, task.examples(part), blocks(spec.split, part, copies), grid, whole=not label
        )
        for label, part in {"": rows, **segments}.items()
    }
    about: dict[str, object] = {"by": None if by is None else data.column(by).name, "unmeasured": unmeasured}
    if parts is not None:
        about |= {"method": describe_method(parts, rows), "shifted": find_shift(task, spec, parts, rows)}
    return fronts | {"": fronts[""].model_copy(update=about)}


def _unseen(spec: JobSpec, data: Table, histories: Iterable[list[Ancestor]]) -> tuple[Rows, Parts | None]:
    """The rows that can measure the model, and its own job's split if that is among the histories."""
    is_unseen, members, parts = np.ones(data.rows, bool), np.full(data.rows, SERVED), None
    for history in histories:
        seen = Seen(history)
        found = seen.members(data)
        is_unseen &= found != NOBODY
        if history and history[-1].spec == spec:
            members, parts = found, seen.splits[-1]
    if (left := np.count_nonzero(is_unseen)) < FEWEST_ROWS:
        raise InvalidInput(
            f"dataset: {left} of its rows played no part in training, and measuring takes {FEWEST_ROWS}; "
            "use a newer one"
        )
    return HeldOutRows(data, np.flatnonzero(is_unseen), members), parts


def _segments(rows: Rows, by: str) -> tuple[dict[str, Rows], list[str]]:
    """The rows of each value of a column, and the values that have too few."""
    column = rows.table.profile.column(by, "by")
    if column.type == "image" or column.distinct > MOST_COUNTED:
        raise InvalidInput(
            f"by: {quote(by)} has too many values; choose a column with at most {MOST_COUNTED}"
        )
    codes, labels = rows.labels(by)
    segments = {str(label): rows[codes == code] for code, label in enumerate(labels)}
    small = [label for label, part in segments.items() if len(part) < FEWEST_ROWS]
    return {label: part for label, part in segments.items() if label not in small}, small


def _check_readable(data: Table, used: list[str], targets: list[str]) -> None:
    columns = {label_key(column.name): column for column in data.profile.columns}
    found = ([columns[key] for key in map(label_key, names) if key in columns] for names in (used, targets))
    check_readable(next(found), next(found))
