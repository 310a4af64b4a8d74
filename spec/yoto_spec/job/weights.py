"""Loss weights (λ): the ranges that a model is trained over, and the values that a request may ask for."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Annotated, Literal, Self

from pydantic import Discriminator, Field, Tag, model_validator

from yoto_spec.errors import InvalidInput, quote, suggest
from yoto_spec.schema import Record, Spec

Scale = Literal["log", "linear", "logit"]
Sampling = Literal["range", "one_hot"]
End = Literal["low", "high"]

#: A request's weights: for each term, one number or one number per row.
Given = Mapping[str, float | Sequence[float]]
Resolved = dict[str, float | list[float]]

# A weight that went through float32 on its way here may be off by this share of itself.
_ROUNDING = 2.0**-22

_Map = Callable[[float], float]
_SCALES: dict[Scale, tuple[_Map, _Map]] = {
    "linear": (float, float),
    "log": (math.log, math.exp),
    "logit": (lambda q: math.log(q / (1 - q)), lambda z: 1 / (1 + math.exp(-z))),
}

Amount = Annotated[float, Field(ge=0, le=1e12)]


class Range(Spec):
    """Weights from `low` to `high`, drawn evenly on a scale."""

    low: Amount
    high: Amount
    scale: Scale = "log"

    @model_validator(mode="before")
    @classmethod
    def _has_keys(cls, data: object) -> object:
        if isinstance(data, list):
            raise ValueError("write a range as {low: 0.1, high: 10}")
        return data

    @model_validator(mode="after")
    def _usable(self) -> Self:
        if self.low >= self.high * (1 - 1e-4):
            raise ValueError(
                f"low ({self.low:g}) must be below high ({self.high:g}); a plain number fixes a weight"
            )
        if self.scale != "linear" and self.low < 1e-12:
            raise ValueError(f"a {self.scale} scale cannot start at 0; raise low, or set scale to linear")
        if self.scale == "logit" and self.high >= 1:
            raise ValueError("a logit scale ends below 1; lower high")
        return self

    @property
    def ends(self) -> tuple[float, float]:
        """`low` and `high` on the range's scale."""
        warp, _ = _SCALES[self.scale]
        return warp(self.low), warp(self.high)

    def at(self, share: float) -> float:
        """The weight that lies `share` of the way from `low` to `high`, to six digits between the ends."""
        if not 0 < share < 1:
            return self.low if share <= 0 else self.high
        start, end = self.ends
        _, unwarp = _SCALES[self.scale]
        return min(max(float(f"{unwarp(start + share * (end - start)):.6g}"), self.low), self.high)

    def share(self, weight: float) -> float:
        """How far along the range a weight lies, from 0 at `low` to 1 at `high`."""
        (start, end), (warp, _) = self.ends, _SCALES[self.scale]
        return (warp(weight) - start) / (end - start)


Weight = Annotated[
    Annotated[Amount, Tag("number")] | Annotated[Range, Tag("range")],
    Discriminator(lambda value: "range" if isinstance(value, dict | list | Range) else "number"),
]


class Term(Record):
    """One named loss, and how it is weighted."""

    weight: Weight = 1.0
    #: The end of the range that needs the most capacity. Training starts there and then widens the range.
    opens_from: End | None = None
    #: The weight is a level between 0 and 1 that the loss itself reads, such as a quantile, and not a factor.
    level: bool = False
    #: It is one of several alternatives, such as styles: a request that names some gets the others at `low`.
    alternative: bool = Field(default=False, exclude_if=lambda value: not value)

    def weighted(self, name: str, weight: Weight) -> "Term":
        """This term with a job's own weight."""
        if self.level:
            low, high = (weight.low, weight.high) if isinstance(weight, Range) else (weight, weight)
            if low < 1e-6 or high > 1 - 1e-6:
                raise InvalidInput(f"weights.{name} is a quantile level; keep it strictly between 0 and 1")
            if isinstance(weight, Range) and weight.scale == "log":
                weight = Range(low=low, high=high, scale="logit")
        return self.model_copy(update={"weight": weight})


class WeightSpace(Record):
    """Every λ that a model was trained for."""

    terms: dict[str, Term]
    sampling: Sampling = "range"

    @classmethod
    def of(
        cls, terms: Mapping[str, Term], weights: Mapping[str, Weight], sampling: Sampling = "range"
    ) -> Self:
        """A task's terms, with a job's weights in place of their defaults."""
        for name in weights:
            if name not in terms:
                raise InvalidInput(f"weights.{name}: the task has no such term; {suggest(name, terms)}")
        if sampling == "one_hot":
            weights = _one_hot_weights(terms, weights)
        space = cls(
            terms={name: term.weighted(name, weights.get(name, term.weight)) for name, term in terms.items()},
            sampling=sampling,
        )
        if all(term.weight == 0 for term in space.terms.values()):
            raise InvalidInput("weights: all are 0, which leaves nothing to learn; raise at least one")
        return space

    @cached_property
    def ranges(self) -> dict[str, Range]:
        """The terms whose weight a request chooses."""
        return {name: term.weight for name, term in self.terms.items() if isinstance(term.weight, Range)}

    @cached_property
    def middle(self) -> dict[str, float]:
        """The λ of a request that names none."""
        count = len(self.ranges)
        one_hot = self.sampling == "one_hot"
        return self.at([float(index == 0) for index in range(count)] if one_hot else [0.5] * count)

    @cached_property
    def _bounds(self) -> dict[str, tuple[float, float]]:
        low, high = (self.at([end] * len(self.ranges)) for end in (0, 1))
        return {name: (low[name] * (1 - _ROUNDING), high[name] * (1 + _ROUNDING)) for name in self.terms}

    @cached_property
    def _lowest_alternatives(self) -> dict[str, float]:
        return {name: span.low for name, span in self.ranges.items() if self.terms[name].alternative}

    def at(self, shares: Sequence[float]) -> dict[str, float]:
        """Every term's weight, given how far along each range to go."""
        along = dict(zip(self.ranges, shares, strict=True))
        return {
            name: term.weight.at(along[name]) if isinstance(term.weight, Range) else term.weight
            for name, term in self.terms.items()
        }

    def factors(self, weights: Mapping[str, float]) -> dict[str, float]:
        """What each term's loss is multiplied by. A level is read by its loss, and multiplies nothing."""
        return {name: 1.0 if term.level else weights[name] for name, term in self.terms.items()}

    def resolve(self, given: Given, rows: int = 1, defaults: Mapping[str, float] | None = None) -> Resolved:
        """Check a request's weights, and give every term's in the terms' order. Nothing is ever clamped.

        Weights that differ from a trained λ only by a common factor resolve to that λ.
        """
        lowest = self._lowest_alternatives
        unnamed = lowest if lowest and not lowest.keys().isdisjoint(given) else {}
        resolved: Resolved = {**self.middle, **unnamed, **(defaults or {})}
        chooses_task = self.sampling == "one_hot" and not self.ranges.keys().isdisjoint(given)
        if chooses_task:
            resolved.update(dict.fromkeys(self.ranges, 0.0))
        try:
            resolved |= self._read(given, rows, self._checked)
        except InvalidInput:
            if not self._can_rescale(given):
                raise
            resolved |= self._rescaled(self._read(given, rows, _number), rows)
        if chooses_task:
            self._check_one_hot(resolved, rows)
        return resolved

    def _read(self, given: Given, rows: int, read: Callable[[str, object], float]) -> Resolved:
        found: Resolved = {}
        for name, value in given.items():
            if name not in self.terms:
                raise InvalidInput(
                    f"weights.{name[:64]}: the model has no such term; {suggest(name, self.terms)}"
                )
            if isinstance(value, float | int) or not hasattr(value, "__len__"):
                found[name] = read(name, value)
            elif len(value) == rows and not isinstance(value, str | bytes | Mapping):
                found[name] = [read(name, each) for each in value]
            else:
                raise InvalidInput(
                    f"weights.{name} is {quote(value)}; give one number, or a list of one per row ({rows})"
                )
        return found

    @cached_property
    def _scalable(self) -> list[str]:
        """The terms that a common factor multiplies. A level is none, and then it fixes the others' scale."""
        if self.sampling == "one_hot" or any(term.level for term in self.terms.values()):
            return []
        return [name for name, term in self.terms.items() if term.weight != 0]

    def _can_rescale(self, given: Given) -> bool:
        """Whether a request states a ratio in full: it has every fixed weight or, if none is fixed, all."""
        needed = [name for name in self._scalable if name not in self.ranges] or self._scalable
        return len(given.keys() & self._scalable) >= 2 and all(name in given for name in needed)

    def _rescaled(self, given: Resolved, rows: int) -> Resolved:
        if not any(isinstance(value, list) for value in given.values()):
            return {**self._rescaled_row(next(_by_row(given, 1)))}
        each_row = [self._rescaled_row(row) for row in _by_row(given, rows)]
        return {name: [row[name] for row in each_row] for name in given}

    def _rescaled_row(self, row: dict[str, float]) -> dict[str, float]:
        with suppress(InvalidInput):
            return {name: self._checked(name, weight) for name, weight in row.items()}
        positive = {name: row[name] for name in self._scalable if 0 < row.get(name, 0) < math.inf}
        if fixed := [name for name in positive if name not in self.ranges]:
            factor = self.middle[fixed[0]] / row[fixed[0]]
        else:  # the factor nearest to 1 that brings every weight into its range
            least = max((self.ranges[name].low / weight for name, weight in positive.items()), default=1)
            most = min((self.ranges[name].high / weight for name, weight in positive.items()), default=1)
            factor = min(max(least, 1), most)
        try:
            return {name: self._checked(name, weight * factor) for name, weight in row.items()}
        except InvalidInput as error:
            if factor == 1:
                raise
            raise InvalidInput(
                f"{error} (only ratios matter, so all were multiplied by {factor:g})"
            ) from None

    def _checked(self, name: str, value: object) -> float:
        low, high = self._bounds[name]
        if type(value) is float and low <= value <= high:
            return value
        number = _number(name, value)
        if low <= number <= high:
            return number
        trained = self.terms[name].weight
        if isinstance(trained, Range):
            raise InvalidInput(
                f"weights.{name} is {number:.9g}, "
                f"outside the trained range {trained.low:g} to {trained.high:g}; "
                "choose a weight within it"
            )
        raise InvalidInput(
            f"weights.{name} is {number:.9g}, but was fixed at {trained:g} in training; leave it out"
        )

    def _check_one_hot(self, resolved: Resolved, rows: int) -> None:
        columns = (resolved[name] for name in self.ranges)
        per_row = zip(*(each if isinstance(each, list) else [each] * rows for each in columns), strict=True)
        if any(sum(row) != 1 or max(row) != 1 for row in set(per_row)):
            raise InvalidInput(
                f"weights: this model does one task at a time; set one of {', '.join(self.ranges)} to 1"
            )


def _number(name: str, value: object) -> float:
    if isinstance(value, bool) or not hasattr(value, "__float__") or hasattr(value, "__len__"):
        raise InvalidInput(f"weights.{name} is {quote(value)}; give a number")
    return math.inf if isinstance(value, int) and abs(value) > 1e300 else float(value)


def _by_row(weights: Resolved, rows: int) -> Iterator[dict[str, float]]:
    for row in range(rows):
        yield {name: value[row] if isinstance(value, list) else value for name, value in weights.items()}


def _one_hot_weights(terms: Mapping[str, Term], weights: Mapping[str, Weight]) -> dict[str, Weight]:
    """The terms that a job does not fix take turns: one has weight 1, and the others 0."""
    for name, weight in weights.items():
        if isinstance(weight, Range):
            raise InvalidInput(
                f"weights.{name}: one_hot sampling takes no ranges; leave the term out, or fix it"
            )
    turns = [name for name in terms if name not in weights]
    if len(turns) < 2:
        raise InvalidInput("sampling: one_hot needs two or more terms that are left out of weights")
    if levels := [name for name in turns if terms[name].level]:
        raise InvalidInput(f"weights.{levels[0]}: a quantile level cannot take turns; fix it to a number")
    return {**dict.fromkeys(turns, Range(low=0, high=1, scale="linear")), **weights}
