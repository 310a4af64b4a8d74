"""What a supervised model can be asked to minimise. Each objective is one loss term.

These are the configs. The losses are in `yoto_engine.tasks.supervised.objectives`.
"""

from collections.abc import Sequence
from typing import Annotated, ClassVar, Literal, get_args

from pydantic import Field

from yoto_spec.datasets import Column, Label, Profile, label_key
from yoto_spec.errors import InvalidInput, quote, suggest
from yoto_spec.job.weights import Range, Term
from yoto_spec.schema import NonNegative, Positive, Spec

#: A rate measured on fewer rows than this is mostly noise, so a gap leaves such a group out.
SMALLEST_GROUP = 30

#: The two ways to be wrong. `low` is a prediction below a number, or a missed positive; `high`, the reverse.
Mistake = Literal["low", "high"]

# YAML reads a bare `yes` or `no` as a boolean, so a boolean stands for any of these.
_SPELLINGS = {True: ("true", "yes", "y", "1", "on"), False: ("false", "no", "n", "0", "off")}


class ObjectiveConfig(Spec):
    kind: str
    default: ClassVar[Term] = Term()

    def term(self, data: Profile, field: str) -> Term:
        """Check the objective against a dataset, and return its term with the default weight."""
        return self.default


class OnColumn(ObjectiveConfig):
    """An objective on a predicted column."""

    column: str
    #: The mistakes that the loss charges for. A column's objectives must cover both between them.
    charges: ClassVar[tuple[Mistake, ...]] = ("low", "high")

    def check_partners(self, others: Sequence["OnColumn"], field: str) -> None:
        """Refuse to train with only these other objectives on the same column."""
        missing = {"low", "high"}.difference(self.charges, *(other.charges for other in others))
        if missing:
            family = OnNumber if isinstance(self, OnNumber) else OnClasses
            partners = [
                kind
                for kind, config in KINDS.items()
                if issubclass(config, family) and missing <= set(config.charges) and not config.default.level
            ]
            raise InvalidInput(
                f"{field}: {self.kind} alone is best served by one answer for every row; "
                f"add an objective of kind {' or '.join(partners)} on {quote(self.column)}"
            )

    def _check_varies(self, column: Column, field: str) -> None:
        if column.distinct < 2:
            found = f"only the value {quote(next(iter(column.counts)))}" if column.counts else "no values"
            raise InvalidInput(
                f"{field}.column: {quote(column.name)} holds {found}, so there is nothing to learn; "
                "add rows with other values, or choose another column"
            )


class Priced(OnColumn):
    """An objective whose mistakes can be counted in money."""

    #: What one mistake, or one unit of error, costs: a number, or a column with each row's cost.
    cost: Annotated[Positive | str, Field(union_mode="left_to_right")] | None = Field(
        default=None, exclude_if=lambda cost: cost is None
    )

    def term(self, data: Profile, field: str) -> Term:
        if (
            isinstance(self.cost, str)
            and (column := data.column(self.cost, f"{field}.cost")).type != "number"
        ):
            raise InvalidInput(
                f"{field}.cost: {quote(column.name)} is a {column.type} column; give numbers, or one number"
            )
        return super().term(data, field)


class OnNumber(OnColumn):
    """An objective on a column of numbers."""

    def term(self, data: Profile, field: str) -> Term:
        column = data.column(self.column, f"{field}.column")
        if column.type != "number":
            raise InvalidInput(
                f"{field}.column: {quote(column.name)} is a {column.type} column, "
                "and this objective needs numbers; use cross_entropy for classes"
            )
        self._check_varies(column, field)
        return super().term(data, field)


class SquaredError(OnNumber):
    kind: Literal["squared_error"]


class AbsoluteError(Priced, OnNumber):
    kind: Literal["absolute_error"]


class Under(Priced, OnNumber):
    """max(y − ŷ, 0). With `over`, at weights u and o, the best prediction is the quantile u / (u + o)."""

    kind: Literal["under"]
    charges = ("low",)
    default = Term(weight=Range(low=0.001, high=1000))


class Over(Priced, OnNumber):
    """max(ŷ − y, 0)."""

    kind: Literal["over"]
    charges = ("high",)


class Quantile(OnNumber):
    """The pinball loss, whose weight is the quantile's level itself."""

    kind: Literal["quantile"]
    lower_bound: float | None = None
    default = Term(weight=Range(low=0.001, high=0.999, scale="logit"), level=True)

    def check_partners(self, others: Sequence[OnColumn], field: str) -> None:
        if others:
            raise InvalidInput(
                f"{field}: a quantile must be the only objective on {quote(self.column)}; "
                "use under and over to mix it with others"
            )


class OnClasses(OnColumn):
    """An objective on a column of classes."""

    #: The class that recall, precision and the gaps are about.
    positive: Label | None = None

    def term(self, data: Profile, field: str) -> Term:
        column = data.column(self.column, f"{field}.column")
        if column.type not in ("category", "number") or (column.type == "number" and column.counts is None):
            raise InvalidInput(
                f"{field}.column: {quote(column.name)} is a {column.type} column with {column.distinct:,} "
                "values; use squared_error for a measurement, or upload it with the type category"
            )
        self._check_varies(column, field)
        if self.positive is not None and column.counts is not None:
            find_label(self.positive, list(column.counts), f"{field}.positive")
        return super().term(data, field)


class CrossEntropy(OnClasses):
    kind: Literal["cross_entropy"]


class Focal(OnClasses):
    """Log loss times (1 − p)^gamma, which discounts the rows that are already classified well."""

    kind: Literal["focal"]
    gamma: NonNegative = Field(default=2, le=10)


class FalsePositive(Priced, OnClasses):
    """Log loss on the rows that are not `positive`."""

    kind: Literal["false_positive"]
    positive: Label
    charges = ("high",)


class FalseNegative(Priced, OnClasses):
    """Log loss on the `positive` rows."""

    kind: Literal["false_negative"]
    positive: Label
    charges = ("low",)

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
    """The largest difference between groups in the share of some rows that is predicted positive."""

    #: A column, or several whose combinations are the groups.
    group: str | Annotated[list[str], Field(min_length=1, max_length=8)]
    charges = ()
    default = Term(weight=Range(low=0.01, high=1))

    @property
    def group_columns(self) -> list[str]:
        return [self.group] if isinstance(self.group, str) else self.group

    def term(self, data: Profile, field: str) -> Term:
        for name in self.group_columns:
            group = data.column(name, f"{field}.group")
            if group.counts is None or group.distinct < 2:
                raise InvalidInput(
                    f"{field}.group: {quote(group.name)} has {group.distinct:,} distinct values; "
                    "choose a column with 2 to 100 groups"
                )
            second_largest = sorted(group.counts, key=group.counts.__getitem__)[-2]
            if (rows := group.counts[second_largest]) < SMALLEST_GROUP:
                raise InvalidInput(
                    f"{field}.group: {quote(second_largest)} in {quote(group.name)} has only {rows} rows, "
                    f"and a gap needs two groups of {SMALLEST_GROUP}; merge some groups, or add rows"
                )
        return super().term(data, field)


class ParityGap(FairnessGap):
    """The gap among all rows (demographic parity)."""

    kind: Literal["parity_gap"]


class OpportunityGap(FairnessGap):
    """The gap among the positive rows, which is the gap in recall (equal opportunity)."""

    kind: Literal["opportunity_gap"]


class OddsGap(FairnessGap):
    """The larger of the gaps among the positive rows and among the others (equalised odds)."""

    kind: Literal["odds_gap"]


class L2(ObjectiveConfig):
    """The sum of the squares of the network's effective weights."""

    kind: Literal["l2"]
    default = Term(weight=Range(low=1e-5, high=1e-1))


class SizePenalty(ObjectiveConfig):
    """The share of the network's parameters that is left once its gated-off units are removed."""

    kind: Literal["size"]
    default = Term(weight=Range(low=1e-4, high=1), opens_from="low")


_AnyObjective = (
    Under
    | Over
    | AbsoluteError
    | SquaredError
    | Quantile
    | FalseNegative
    | FalsePositive
    | CrossEntropy
    | Focal
    | ParityGap
    | OpportunityGap
    | OddsGap
    | L2
    | SizePenalty
)
Objective = Annotated[_AnyObjective, Field(discriminator="kind")]
KINDS: dict[str, type[ObjectiveConfig]] = {
    get_args(config.model_fields["kind"].annotation)[0]: config for config in get_args(_AnyObjective)
}


def find_label(wanted: Label, labels: Sequence[Label], field: str) -> int:
    """The index of the class that a job names."""
    keys = [label_key(label) for label in labels]
    for spelling in _SPELLINGS[wanted] if isinstance(wanted, bool) else [label_key(wanted)]:
        if spelling in keys:
            return keys.index(spelling)
    raise InvalidInput(
        f"{field}: no row has the class {quote(wanted)}; {suggest(str(wanted), map(str, labels))}"
    )
