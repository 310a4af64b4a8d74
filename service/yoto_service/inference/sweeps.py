"""The λ of a sweep, which answers the same inputs at many of them."""

from collections.abc import Sequence
from typing import NamedTuple

from yoto_spec.api.inference import MOST_SWEEP_POINTS
from yoto_spec.errors import InvalidInput, quote, suggest
from yoto_spec.job.weights import Given, WeightSpace

_DEFAULT_STEPS = 9

#: One λ of a sweep: the weights that were given, and the defaults for the other terms.
SweepPoint = tuple[Given, dict[str, float] | None]


class Sweep(NamedTuple):
    """The λ are listed in `weights`, or else are `steps` even steps along the range of one `term`."""

    weights: Sequence[Given] | None
    term: str | None
    steps: int | None


def sweep_weights(space: WeightSpace, sweep: Sweep) -> Sequence[Given]:
    """The weights that each point of a sweep gives."""
    weights, term, steps = sweep
    if weights is not None:
        if term is not None or steps is not None:
            raise InvalidInput("weights lists the λ of the sweep; leave out term and steps")
        if not 1 <= len(weights) <= MOST_SWEEP_POINTS:
            raise InvalidInput(f"weights lists {len(weights):,} λ; give 1 to {MOST_SWEEP_POINTS}")
        return weights
    if steps is not None and not 2 <= steps <= MOST_SWEEP_POINTS:
        raise InvalidInput(f"steps is {quote(steps)}; give 2 to {MOST_SWEEP_POINTS}")
    if term is not None and term not in space.ranges:
        raise InvalidInput(
            f"term: the model has no range called {quote(term)}; {suggest(term, space.ranges)}"
        )
    if not space.ranges:
        return [{}]
    if space.sampling == "one_hot":
        return [{name: 1.0} for name in ([term] if term else space.ranges)]
    if term is None and len(space.ranges) > 1:
        raise InvalidInput(
            f"term: name the one to sweep ({', '.join(space.ranges)}), or list the λ in weights"
        )
    term = term or next(iter(space.ranges))
    steps = steps or _DEFAULT_STEPS
    return [{term: space.ranges[term].at(step / (steps - 1))} for step in range(steps)]
