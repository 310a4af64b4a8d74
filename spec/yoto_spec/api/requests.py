"""A prediction request, from the client to the model, and the merging of several into one.

A call costs far more than a small model spends on a row, and each row may have its own λ. So both the
asynchronous client and the server join concurrent requests end to end, and share out the answer.
"""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, fields, replace
from itertools import chain
from operator import attrgetter
from typing import Any

import numpy as np
from pydantic_core import to_json

from yoto_spec.errors import InvalidInput, quote
from yoto_spec.job.weights import Resolved
from yoto_spec.model.goals import Goal

Weights = Mapping[str, Any]
#: A goal, its fields, or their JSON.
GoalLike = Goal | Mapping[str, Any] | bytes

#: The kinds of input value that a reply counts: blank, a category new to the model, and outside the range
#: that training saw.
COUNTED = ("blanks", "unseen", "outside")
#: For each kind in `COUNTED`, and each input that had such values: how many, or in which rows.
Counts = dict[str, dict[str, int]]
Positions = Mapping[str, Mapping[str, Iterable[int]]]

_LIST = frozenset({list})
_LIST_OR_ARRAY = frozenset({list, np.ndarray})
_NUMBERS = frozenset({int, float, np.float64})


@dataclass(slots=True)
class Request:
    """One prediction, with the arguments of `predict`. At most one of weights, goal and preset chooses λ."""

    model: str
    inputs: Any
    _: KW_ONLY
    weights: Weights | None = None
    goal: GoalLike | None = None
    preset: str | None = None
    operation: str | None = None

    def check_choice(self) -> None:
        if self.weights is not None and not isinstance(self.weights, (dict, Mapping)):
            raise InvalidInput(f"weights is {quote(self.weights)}; give an object, {{term: weight}}")
        if (bool(self.weights), self.goal is not None, self.preset is not None).count(True) > 1:
            raise InvalidInput("weights, goal and preset each choose λ; give at most one of them")


def goal_json(goal: GoalLike) -> bytes:
    if isinstance(goal, bytes):
        return goal
    return to_json(goal, fallback=lambda value: value.item() if hasattr(value, "item") else repr(value))


# Requests merge only if they agree in every other field, so a new field needs no change here.
_other_fields = attrgetter(
    *(field.name for field in fields(Request) if field.name not in ("inputs", "weights", "goal"))
)


def merge_key(request: Request) -> tuple[Hashable | None, int]:
    """A key that is equal for requests which can be merged, and the request's number of rows.

    A request that is malformed, or that has weights for each row, has the key None and stays by itself.
    """
    layout, rows = _layout(request.inputs)
    weights = request.weights or {}
    if layout is None or type(weights) is not dict or not _NUMBERS.issuperset(map(type, weights.values())):
        return None, rows
    goal = None if request.goal is None else goal_json(request.goal)
    key: tuple[object, ...] = type(request), _other_fields(request), goal, tuple(weights), layout
    return key, rows


def _layout(inputs: Any) -> tuple[Hashable | None, int]:
    """What inputs must have in common to be joined, and their number of rows, or 1 if they have none."""
    if type(inputs) is list and inputs:
        return "rows", len(inputs)
    if type(inputs) is not dict or not inputs:
        return None, 1
    columns = inputs.values()
    types = set(map(type, columns))
    if types == _LIST:
        layout: Hashable = tuple(inputs)
    elif types <= _LIST_OR_ARRAY and all(type(each) is list or each.ndim for each in columns):
        layout = tuple(
            name if type(each) is list else (name, each.dtype, each.shape[1:])
            for name, each in inputs.items()
        )
    else:
        return None, 1
    lengths = set(map(len, columns))
    rows = max(lengths)
    return (layout, rows) if len(lengths) == 1 and rows else (None, max(rows, 1))


def merge(requests: Sequence[Request], rows: Sequence[int]) -> Request:
    """Join requests of one `merge_key`, which have these numbers of rows, into one with weights per row."""
    first = requests[0]
    if len(requests) == 1:
        return first
    if isinstance(first.inputs, list):
        inputs = _join([request.inputs for request in requests])
    else:
        columns = zip(*[request.inputs.values() for request in requests], strict=True)
        inputs = dict(zip(first.inputs, map(_join, columns), strict=True))
    by_row = [
        request.weights or {} for request, count in zip(requests, rows, strict=True) for _ in range(count)
    ]
    weights = {term: [each[term] for each in by_row] for term in by_row[0]}
    return replace(first, inputs=inputs, weights=weights)


def _join(parts: Sequence[Any]) -> Any:
    return list(chain.from_iterable(parts)) if isinstance(parts[0], list) else np.concatenate(parts)


def weights_of_rows(weights: Resolved, rows: slice) -> Resolved:
    """One request's share of a merged request's weights. A weight that its rows agree on is one number."""
    own = weights.copy()
    for term, used in weights.items():
        if isinstance(used, list):
            values = used[rows]
            own[term] = values[0] if values.count(values[0]) == len(values) else values
    return own


def counts_by_request(positions: Positions, rows: Sequence[int]) -> list[Counts]:
    """Each request's share of the values that were counted in a merged request."""
    counts: list[Counts] = [{kind: {} for kind in COUNTED} for _ in rows]
    by_row = [own for own, count in zip(counts, rows, strict=True) for _ in range(count)]
    for kind, inputs in positions.items():
        for name, found in inputs.items():
            for row in found:
                own = by_row[row][kind]
                own[name] = own.get(name, 0) + 1
    return counts
