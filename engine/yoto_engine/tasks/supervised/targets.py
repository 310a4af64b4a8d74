"""What the training rows say about each target: a number's scale and trend, or its classes' shares."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch

from yoto_engine.dataset.folds import TrainingRows
from yoto_engine.dataset.rows import Rows
from yoto_engine.formats.ports import UNSEEN, Array
from yoto_engine.tasks.supervised import curves
from yoto_engine.tasks.supervised.objectives import build_objective
from yoto_engine.tasks.supervised.objectives.base import NumberLoss
from yoto_engine.tasks.supervised.trend import Trend
from yoto_spec.datasets import MOST_COUNTED, Label, label_key
from yoto_spec.errors import InvalidInput, quote, suggest
from yoto_spec.job.objectives import SMALLEST_GROUP, FairnessGap, OnClasses, OnColumn, Priced, find_label
from yoto_spec.job.tasks.config import MOST_CLASSES
from yoto_spec.model.manifest import Port
from yoto_spec.schema import Record

_MOST_SAMPLED = 100_000


class NumberTarget(Record):
    #: The standardisation of the target, without its trend.
    centre: float
    spread: float
    #: No prediction is below this.
    floor: float | None = None
    #: The best prediction without inputs: the curve of the quantiles, or the mean and slopes of 0.
    constant: list[float] | None = None
    #: The input that the trends follow, and each member's trend.
    time: str | None = None
    trends: list[Trend] = []
    #: For each term whose cost is a column, its mean.
    mean_costs: dict[str, float] = {}


class ClassTarget(Record):
    labels: list[Label]
    #: Each class's share of the training rows.
    priors: list[float]
    #: The index of the class that recall and precision are about, if there is one.
    positive: int | None
    #: The labels of each column that a gap is measured across.
    groups: dict[str, list[Label]]
    #: For each gap, the groups that it compares, largest first. A group is a label's index for each column.
    compared: dict[str, list[list[int]]] = {}
    #: The groups that have too few rows for that.
    set_aside: list[str] = []
    mean_costs: dict[str, float] = {}

    def compared_groups(self, term: str, gap: FairnessGap) -> list[list[int]]:
        """A first-edition model lists none, and compares all."""
        return self.compared.get(term) or [[index] for index in range(len(self.groups[gap.group_columns[0]]))]

    def group_label(self, columns: Sequence[str], group: Sequence[int]) -> str:
        return group_name([str(self.groups[name][index]) for name, index in zip(columns, group, strict=True)])


def group_name(parts: Sequence[str]) -> str:
    return "+".join(parts)


def are_classes(targets: Mapping[str, NumberTarget | ClassTarget]) -> bool:
    return all(isinstance(target, ClassTarget) for target in targets.values())


def describe_target(
    name: str, objectives: Mapping[str, OnColumn], training: TrainingRows, time: str | None
) -> NumberTarget | ClassTarget:
    """`time` is the input along which a number may have a trend."""
    field = f"task.objectives.{next(iter(objectives))}.column"
    on_classes = {term: each for term, each in objectives.items() if isinstance(each, OnClasses)}
    target = (
        _describe_classes(name, on_classes, training, field)
        if on_classes
        else _describe_number(name, objectives, training, time, field)
    )
    costs = {
        term: _mean_cost(each.cost, training, f"task.objectives.{term}.cost")
        for term, each in objectives.items()
        if isinstance(each, Priced) and isinstance(each.cost, str)
    }
    return target.model_copy(update={"mean_costs": costs})


def read_labels(rows: Rows, port: Port) -> Array:
    """A column of classes or groups. Passing over an unknown label would falsify the metrics."""
    codes = rows.read(port)
    if len(unknown := np.flatnonzero(codes == UNSEEN)):
        own, labels = rows.labels(port.name)
        label = labels[own[unknown[0]]]
        raise InvalidInput(
            f"dataset: {quote(port.name)} is {quote(label)} in data row {rows.index[unknown[0]] + 1}, "
            f"which the training data lacks; {suggest(str(label), map(str, port.labels or ()))}"
        )
    return codes


def _describe_number(
    name: str, objectives: Mapping[str, OnColumn], training: TrainingRows, time: str | None, field: str
) -> NumberTarget:
    training = training[~np.isnan(training.numbers(name))]
    if not len(training):
        raise InvalidInput(f"{field}: {quote(name)} is blank in every training row; change the split")
    values = training.numbers(name)
    losses = map(build_objective, objectives.values())
    is_linear = all(isinstance(each, NumberLoss) and each.is_linear for each in losses)
    sample = values[:: len(values) // _MOST_SAMPLED + 1]
    if is_linear:
        constant = curves.quantile_curve(sample, np.ones(len(sample)))
    else:
        constant = [float(values.mean())] + [0.0] * (curves.WIDTH - 1)
    never_negative = bool(values.min() >= 0) and training.edition > 1

    trends = []
    if time is not None:
        times, is_date = training.numbers(time), training.column(time).type == "date"
        for learns in training.learners().T:
            own = learns if learns.any() else slice(None)
            trends.append(Trend.estimate(times[own], values[own], is_date, never_negative))
        shift, factor = (each.numpy() for each in trends[-1].at(torch.from_numpy(times)))
        values = (values - shift) / factor
    has_trend = any(trend.slope for trend in trends)

    # A loss that one wild value cannot sway must not be scaled by that value either.
    typical = values.clip(*np.quantile(values, [0.05, 0.95])) if is_linear else values
    return NumberTarget(
        centre=float(typical.mean()),
        spread=float(typical.std() or values.std() or 1),
        floor=0 if never_negative else None,
        constant=constant,
        time=time if has_trend else None,
        trends=trends if has_trend else [],
    )


def _describe_classes(name: str, objectives: dict[str, OnClasses], training: Rows, field: str) -> ClassTarget:
    codes, labels = training.labels(name)
    if len(labels) > MOST_CLASSES:
        raise InvalidInput(
            f"{field}: {quote(name)} has {len(labels):,} classes; merge them to {MOST_CLASSES:,}"
        )
    counts = np.bincount(codes[codes >= 0], minlength=len(labels)) + 0.5
    gaps = {term: each.group_columns for term, each in objectives.items() if isinstance(each, FairnessGap)}
    target = ClassTarget(
        labels=labels,
        priors=(counts / counts.sum()).tolist(),
        positive=_positive(objectives, labels, counts),
        groups={column: training.labels(column)[1] for columns in gaps.values() for column in columns},
    )
    compared: dict[str, list[list[int]]] = {}
    set_aside: dict[str, None] = {}
    for term, columns in gaps.items():
        sizes = _group_sizes(columns, Rows.all(training.table))
        compared[term] = [list(group) for group, size in sizes.items() if size >= SMALLEST_GROUP]
        set_aside |= {target.group_label(columns, group): None for group in [*sizes][len(compared[term]) :]}
        if not 2 <= len(compared[term]) <= MOST_COUNTED:
            raise InvalidInput(
                f"task.objectives.{term}.group: {len(compared[term])} of its groups have {SMALLEST_GROUP} "
                f"rows, and a gap compares 2 to {MOST_COUNTED}; use fewer columns, or merge some values"
            )
    return target.model_copy(update={"compared": compared, "set_aside": list(set_aside)})


def _group_sizes(columns: list[str], rows: Rows) -> dict[tuple[int, ...], int]:
    """The rows of each combination of the columns' labels, largest first. A row with a blank is in none."""
    codes, labels = zip(*map(rows.labels, columns), strict=True)
    shape, known = tuple(map(len, labels)), np.min(codes, axis=0) >= 0
    keys, sizes = np.unique(np.ravel_multi_index(np.array(codes)[:, known], shape), return_counts=True)
    order = np.argsort(-sizes, kind="stable")
    groups = np.transpose(np.unravel_index(keys[order], shape)).tolist()
    return dict(zip(map(tuple, groups), sizes[order].tolist(), strict=True))


def _positive(objectives: dict[str, OnClasses], labels: list[Label], counts: Array) -> int | None:
    """The class that the job names; or, of two, the one that says yes, or else the rarer."""
    for term, objective in objectives.items():
        if objective.positive is not None:
            return find_label(objective.positive, labels, f"task.objectives.{term}.positive")
    if len(labels) != 2:
        return None
    affirming = [index for index, label in enumerate(labels) if label_key(label) in ("1", "true", "yes", "y")]
    return affirming[0] if affirming else int(counts.argmin())


def _mean_cost(column: str, training: Rows, field: str) -> float:
    costs = training.numbers(column)
    if len(negative := np.flatnonzero(costs < 0)):
        row = training.index[negative[0]] + 1
        raise InvalidInput(f"{field}: {quote(column)} is negative in data row {row}; give each row 0 or more")
    if not (costs > 0).any():
        raise InvalidInput(f"{field}: {quote(column)} is 0 or blank in every row; give some rows more")
    return float(np.nanmean(costs))
