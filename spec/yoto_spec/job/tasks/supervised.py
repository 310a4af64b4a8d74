"""The config of the task `supervised`."""

from collections import defaultdict
from itertools import pairwise
from typing import Literal

from pydantic import Field

from yoto_spec.datasets import Column, Profile, label_key
from yoto_spec.errors import InvalidInput, quote
from yoto_spec.job.objectives import (
    FairnessGap,
    Objective,
    OnClasses,
    OnColumn,
    OnNumber,
    Priced,
    SizePenalty,
    find_label,
)
from yoto_spec.job.tasks.config import Side, TaskConfig, Width
from yoto_spec.job.weights import Range, Term
from yoto_spec.names import Name
from yoto_spec.schema import Share

# The first edition's default ranges, where they differ from today's.
_FIRST_RANGES = {"under": Range(low=0.1, high=10), "quantile": Range(low=0.01, high=0.99, scale="logit")}


class SupervisedConfig(TaskConfig):
    """Predict columns of a table from its other columns, or from its pictures."""

    kind: Literal["supervised"]
    objectives: dict[Name, Objective] = Field(min_length=1, max_length=64)
    #: By default, every column that is not ignored, predicted, a group, the row weight or an identifier.
    inputs: list[str] | None = None
    ignore: list[str] = []
    #: A column of numbers that says how much each row counts, in training and in the metrics.
    row_weight: str | None = None
    #: The widths of the hidden layers; none at all gives an additive model.
    hidden: list[Width] | None = Field(default=None, max_length=32)
    dropout: Share = 0
    #: The side that pictures are resized to; by default their own size, up to 64.
    image_size: Side | None = None

    @property
    def targets(self) -> dict[str, dict[str, OnColumn]]:
        """The objectives on each predicted column."""
        spelling: dict[str, str] = {}
        targets: dict[str, dict[str, OnColumn]] = defaultdict(dict)
        for name, objective in self.objectives.items():
            if isinstance(objective, OnColumn):
                targets[spelling.setdefault(label_key(objective.column), objective.column)][name] = objective
        return dict(targets)

    def terms(self, data: Profile) -> dict[str, Term]:
        terms = {name: each.term(data, f"task.objectives.{name}") for name, each in self.objectives.items()}
        if not self.targets:
            raise InvalidInput(
                "task.objectives: none names a column to predict; add one, such as cross_entropy"
            )
        for column, objectives in self.targets.items():
            _check_together(column, objectives)
            if f"{column}_probability" in self.targets:
                raise InvalidInput(
                    f"task.objectives: {column}_probability is also an output's name; rename that column"
                )
            _check_positive(data.column(column, "task.objectives"), objectives)
            terms |= _covering_costs(objectives, terms)
        if self.hidden == [] and self._has_size:
            raise InvalidInput(
                "task.hidden: the network has no hidden units for size to remove; give it some"
            )
        if self.row_weight is not None:
            _check_row_weight(data.column(self.row_weight, "task.row_weight"))
        if not self.input_columns(data):
            raise InvalidInput("task.inputs: no column is left to predict from; list some, or ignore fewer")
        return terms

    def first_edition_weights(self) -> dict[str, Range]:
        kinds = {name: objective.kind for name, objective in self.objectives.items()}
        return {name: _FIRST_RANGES[kind] for name, kind in kinds.items() if kind in _FIRST_RANGES}

    def can_have_members(self, data: Profile) -> bool:
        # The mean of several networks closes a gap at other weights than each of them does, so their
        # folds would not measure the model that is served.
        if self._has_size or self.has_gap:
            return False
        return all(column.type != "image" for column in self.input_columns(data))

    def predicted(self) -> list[str]:
        return list(self.targets)

    def labelled(self, data: Profile) -> list[str]:
        classes = [each.column for each in self.objectives.values() if isinstance(each, OnClasses)]
        return classes + self._groups

    def columns(self, data: Profile) -> list[Column]:
        costs = [each.cost for each in self.objectives.values() if isinstance(each, Priced)]
        named = [*self._named(), *(cost for cost in costs if isinstance(cost, str))]
        return [*self.input_columns(data), *(data.column(name, "task") for name in named)]

    def fewest_parameters(self, data: Profile) -> int:
        return sum(a * b for a, b in pairwise([len(self.input_columns(data)), *(self.hidden or ())]))

    def input_columns(self, data: Profile) -> list[Column]:
        ignored = {data.column(name, "task.ignore").name for name in self.ignore}
        if self.inputs is None:
            return [column for column in self.candidates(data) if usable(column)]
        targets = {data.column(name, "task.objectives").name for name in self.targets}
        listed = {(column := data.column(name, "task.inputs")).name: column for name in self.inputs}
        for name, column in listed.items():
            if name in targets | ignored:
                raise InvalidInput(
                    f"task.inputs: {quote(name)} is also predicted or ignored; list it only once"
                )
            if column.type == "text" and not column.distinct:
                raise InvalidInput(f"task.inputs: {quote(name)} is empty; leave it out")
        return list(listed.values())

    def candidates(self, data: Profile) -> list[Column]:
        """The columns that the job gives no other part to."""
        taken = {data.column(name, "task").name for name in (*self._named(), *self.ignore)}
        return [column for column in data.columns if column.name not in taken]

    @property
    def _groups(self) -> list[str]:
        gaps = [each for each in self.objectives.values() if isinstance(each, FairnessGap)]
        return [name for gap in gaps for name in gap.group_columns]

    @property
    def has_gap(self) -> bool:
        return any(isinstance(each, FairnessGap) for each in self.objectives.values())

    @property
    def _has_size(self) -> bool:
        return any(isinstance(each, SizePenalty) for each in self.objectives.values())

    def _named(self) -> list[str]:
        return [*self.targets, *self._groups, *([self.row_weight] if self.row_weight is not None else [])]


def usable(column: Column) -> bool:
    """Whether a column can say anything about a new row."""
    if column.type == "image" or column.unsettled:  # an unsettled one is refused, and not dropped quietly
        return True
    return not column.identifier and column.distinct > 0


def _check_row_weight(column: Column) -> None:
    """A profile lists the values only of a column with few. Any other is checked when training reads it."""
    field = f"task.row_weight: {quote(column.name)}"
    if column.type != "number" or column.missing:
        raise InvalidInput(f"{field} must hold a number in every row")
    counts = column.counts or {}
    for value, rows in counts.items():
        if float(value) < 0:
            raise InvalidInput(f"{field} is {value} in {rows:,} row(s); give each row 0 or more")
    if counts and not any(map(float, counts)):
        raise InvalidInput(f"{field} is 0 in every row; give some rows more")


def _check_together(column: str, objectives: dict[str, OnColumn]) -> None:
    if len({isinstance(each, OnNumber) for each in objectives.values()}) > 1:
        raise InvalidInput(
            f"task.objectives: {quote(column)} is treated as a number and as classes; choose one"
        )
    for name, objective in objectives.items():
        others = [other for term, other in objectives.items() if term != name]
        objective.check_partners(others, f"task.objectives.{name}")


def _covering_costs(objectives: dict[str, OnColumn], terms: dict[str, Term]) -> dict[str, Term]:
    """The default ranges, widened to hold the ratio of two costs with room on both sides."""
    costs = {
        name: each.cost
        for name, each in objectives.items()
        if isinstance(each, Priced) and isinstance(each.cost, float)
    }
    fixed = [cost for name, cost in costs.items() if not isinstance(terms[name].weight, Range)]
    widened = {}
    for name, cost in costs.items():
        if fixed and isinstance(span := terms[name].weight, Range):
            ratio = min(max(cost / fixed[0], 1e-9), 1e9)
            widened[name] = Term(weight=Range(low=min(span.low, ratio / 4), high=max(span.high, ratio * 4)))
    return widened


def _check_positive(column: Column, objectives: dict[str, OnColumn]) -> None:
    named = {
        name: each.positive
        for name, each in objectives.items()
        if isinstance(each, OnClasses) and each.positive is not None
    }
    labels = list(column.counts or named.values())
    found = {find_label(label, labels, f"task.objectives.{name}.positive") for name, label in named.items()}
    if len(found) > 1:
        raise InvalidInput(f"task.objectives: {' and '.join(named)} must name the same positive class")
    for name, each in objectives.items():
        if isinstance(each, FairnessGap) and column.distinct > 2 and not named:
            raise InvalidInput(
                f"task.objectives.{name}.positive: {quote(column.name)} has {column.distinct} classes; "
                "name the one whose share is compared"
            )
