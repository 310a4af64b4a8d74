"""What the training rows say about each target: a number's scale, or the classes and their shares."""

import numpy as np

from yoto_engine.dataset.rows import Rows
from yoto_engine.formats.ports import Array
from yoto_spec.datasets import Label, label_key
from yoto_spec.errors import InvalidInput, quote
from yoto_spec.job.objectives import FairnessGap, OnClasses, OnNumber, find_label
from yoto_spec.job.tasks.config import MOST_CLASSES
from yoto_spec.schema import Record


class NumberTarget(Record):
    centre: float
    spread: float


class ClassTarget(Record):
    labels: list[Label]
    #: Each class's share of the training rows.
    priors: list[float]
    #: The index of the class that recall and precision are about, if there is one.
    positive: int | None
    #: The groups of each column that a gap is measured across.
    groups: dict[str, list[Label]]


def describe_target(
    name: str, objectives: dict[str, OnNumber | OnClasses], training: Rows
) -> NumberTarget | ClassTarget:
    on_classes = {term: each for term, each in objectives.items() if isinstance(each, OnClasses)}
    field = f"task.objectives.{next(iter(objectives))}.column"
    if not on_classes:
        values = training.numbers(name)
        if np.isnan(values).all():
            raise InvalidInput(f"{field}: {quote(name)} is blank in every training row; change the split")
        return _scale(
            values[~np.isnan(values)],
            robust=all(each.kind != "squared_error" for each in objectives.values()),
        )
    codes, labels = training.labels(name)
    if len(labels) > MOST_CLASSES:
        raise InvalidInput(
            f"{field}: {quote(name)} has {len(labels):,} classes; merge them to {MOST_CLASSES:,}"
        )
    counts = np.bincount(codes[codes >= 0], minlength=len(labels)) + 0.5
    gaps = [each for each in on_classes.values() if isinstance(each, FairnessGap)]
    return ClassTarget(
        labels=labels,
        priors=(counts / counts.sum()).tolist(),
        positive=_positive(on_classes, labels, counts),
        groups={each.group: training.labels(each.group)[1] for each in gaps},
    )


def _scale(values: Array, robust: bool) -> NumberTarget:
    """A loss that one wild value cannot sway must not be scaled by that value either."""
    typical = values.clip(*np.quantile(values, [0.05, 0.95])) if robust else values
    return NumberTarget(centre=float(typical.mean()), spread=float(typical.std() or values.std() or 1))


def _positive(objectives: dict[str, OnClasses], labels: list[Label], counts: Array) -> int | None:
    """The class that the job names; or, of two, the one that says yes, or else the rarer."""
    for term, objective in objectives.items():
        if objective.positive is not None:
            return find_label(objective.positive, labels, f"task.objectives.{term}.positive")
    if len(labels) != 2:
        return None
    affirming = [index for index, label in enumerate(labels) if label_key(label) in ("1", "true", "yes", "y")]
    return affirming[0] if affirming else int(counts.argmin())
