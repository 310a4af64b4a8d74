"""What a supervised model can be asked to minimise. Each objective is one loss term."""

from collections.abc import Sequence
from typing import Annotated, ClassVar, Literal

from pydantic import Field

from yoto_spec.datasets import Column, Label, Profile, label_key
from yoto_spec.errors import InvalidInput, quote, suggest
from yoto_spec.job.weights import Range, Term
from yoto_spec.schema import Spec

#: A rate measured on fewer rows than this is mostly noise.
SMALLEST_GROUP = 30

# YAML reads a bare `yes` or `no` as a boolean, so a boolean stands for any of these.
_SPELLINGS = {True: ("true", "yes", "y", "1", "on"), False: ("false", "no", "n", "0", "off")}


class OnNumber(Spec):
    """An objective on a column of numbers."""

    kind: str
    column: str
    default: ClassVar[Term] = Term()

    def term(self, data: Profile, field: str) -> Term:
        column = data.column(self.column, f"{field}.column")
        if column.type != "number":
            raise InvalidInput(
                f"{field}.column: {quote(column.name)} is a {column.type} column, "
                "and this objective needs numbers; use cross_entropy for classes"
            )
        _check_varies(column, field)
        return self.default


class SquaredError(OnNumber):
    kind: Literal["squared_error"]


class AbsoluteError(OnNumber):
    kind: Literal["absolute_error"]


class Under(OnNumber):
    """max(y − ŷ, 0). With `over`, at weights u and o, the best prediction is the quantile u / (u + o)."""

    kind: Literal["under"]
    default = Term(weight=Range(low=0.1, high=10))


class Over(OnNumber):
    """max(ŷ − y, 0)."""

    kind: Literal["over"]


class Quantile(OnNumber):
    """The pinball loss, whose weight is the quantile's level itself."""

    kind: Literal["quantile"]
    lower_bound: float | None = None
    default = Term(weight=Range(low=0.01, high=0.99, scale="logit"), level=True)


class OnClasses(Spec):
    """An objective on a column of classes."""

    kind: str
    column: str
    #: The class that recall, precision and the gaps are about.
    positive: Label | None = None
    default: ClassVar[Term] = Term()

    def term(self, data: Profile, field: str) -> Term:
        column = data.column(self.column, f"{field}.column")
        if column.type not in ("category", "number") or (column.type == "number" and column.counts is None):
            raise InvalidInput(
                f"{field}.column: {quote(column.name)} is a {column.type} column with {column.distinct:,} "
                "values; use squared_error for a measurement, or upload it with the type category"
            )
        _check_varies(column, field)
        if self.positive is not None and column.counts is not None:
            find_label(self.positive, list(column.counts), f"{field}.positive")
        return self.default


class CrossEntropy(OnClasses):
    kind: Literal["cross_entropy"]


class FalsePositive(OnClasses):
    """Log loss on the rows that are not `positive`."""

    kind: Literal["false_positive"]
    positive: Label


class FalseNegative(OnClasses):
    """Log loss on the `positive` rows."""

    kind: Literal["false_negative"]
    positive: Label

    def term(self, data: Profile, field: str) -> Term:
        super().term(data, field)
        counts = data.column(self.column, field).counts
        odds = 1.0
        if counts is not None:
            positives = list(counts.values())[find_label(self.positive, list(counts), field)]
            odds = (sum(counts.values()) - positives) / positives
        # From well short of plain accuracy (1) to well past treating both classes alike (the odds).
        low, high = (float(f"{end:.2g}") for end in (min(odds, 1) / 4, max(odds, 1) * 8))
        return Term(weight=Range(low=low, high=high))


class FairnessGap(OnClasses):
    """The largest difference between groups in the share of rows predicted positive.

    `parity_gap` takes all rows. `odds_gap` is the larger of that among the positive and among the other rows.
    """

    kind: Literal["parity_gap", "odds_gap"]
    group: str
    default = Term(weight=Range(low=0.01, high=1))

    def term(self, data: Profile, field: str) -> Term:
        group = data.column(self.group, f"{field}.group")
        if group.counts is None or group.distinct < 2:
            raise InvalidInput(
                f"{field}.group: {quote(group.name)} has {group.distinct:,} distinct values; "
                "choose a column with 2 to 100 groups"
            )
        smallest = min(group.counts, key=group.counts.__getitem__)
        if group.counts[smallest] < SMALLEST_GROUP:
            raise InvalidInput(
                f"{field}.group: {quote(smallest)} in {quote(group.name)} has only {group.counts[smallest]} "
                f"rows, and a gap needs {SMALLEST_GROUP} in each group; "
                "merge it with another group, or leave it blank"
            )
        return super().term(data, field)


class L2(Spec):
    """The sum of the squares of the network's effective weights."""

    kind: Literal["l2"]

    def term(self, data: Profile, field: str) -> Term:
        return Term(weight=Range(low=1e-5, high=1e-1))


class SizePenalty(Spec):
    """The share of the network's parameters that is left once its gated-off units are removed."""

    kind: Literal["size"]

    def term(self, data: Profile, field: str) -> Term:
        return Term(weight=Range(low=1e-4, high=1), opens_from="low")


Objective = Annotated[
    CrossEntropy
    | SquaredError
    | AbsoluteError
    | Under
    | Over
    | Quantile
    | FalsePositive
    | FalseNegative
    | FairnessGap
    | L2
    | SizePenalty,
    Field(discriminator="kind"),
]


def find_label(wanted: Label, labels: Sequence[Label], field: str) -> int:
    """The index of the class that a job names."""
    keys = [label_key(label) for label in labels]
    for spelling in _SPELLINGS[wanted] if isinstance(wanted, bool) else [label_key(wanted)]:
        if spelling in keys:
            return keys.index(spelling)
    raise InvalidInput(
        f"{field}: no row has the class {quote(wanted)}; {suggest(str(wanted), map(str, labels))}"
    )


def _check_varies(column: Column, field: str) -> None:
    if column.distinct < 2:
        found = f"only the value {quote(next(iter(column.counts)))}" if column.counts else "no values"
        raise InvalidInput(
            f"{field}.column: {quote(column.name)} holds {found}, so there is nothing to learn; "
            "add rows with other values, or choose another column"
        )
