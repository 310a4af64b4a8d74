"""The same inputs at many λ."""

import math
from collections.abc import Sequence
from dataclasses import replace

from yoto_engine.formats.calls import Call
from yoto_engine.formats.onnx_sessions import WEIGHTS
from yoto_engine.inference.predictor import weight_matrix
from yoto_spec.api.inference import MOST_SWEEP_POINTS
from yoto_spec.config.limits import Limits
from yoto_spec.errors import InvalidInput, quote, suggest
from yoto_spec.job.weights import Given, WeightSpace
from yoto_spec.model.manifest import Manifest

_STEPS = 9


def sweep_points(
    space: WeightSpace, weights: Sequence[Given] | None, term: str | None, steps: int | None
) -> Sequence[Given]:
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
    term, last = term or next(iter(space.ranges)), (steps or _STEPS) - 1
    return [{term: space.ranges[term].at(step / last)} for step in range(last + 1)]


def sweep_calls(
    call: Call, points: Sequence[tuple[Given, dict[str, float] | None]], manifest: Manifest, limits: Limits
) -> list[Call]:
    """A call for each λ, given with its defaults. They share inputs that were read once."""
    rows = call.rows * len(points)
    limits.check("max_rows", rows, "the number of rows in inputs, times the number of λ,")
    values = sum(math.prod(port.shape) for port in manifest.operations[call.operation].outputs)
    limits.check("max_values", rows * values, "the number of values in the outputs of the sweep")
    ports = manifest.operations[call.operation].inputs
    pictures = (picture for port in ports if port.any_size for picture in call.arrays[port.name])
    pixels = sum(math.prod(picture.shape[:2]) for picture in pictures) * len(points)
    limits.check("max_pixels", pixels, "the number of pixels in inputs, times the number of λ,")
    calls = []
    for given, defaults in points:
        weights = manifest.space.resolve(given, call.rows, defaults)
        arrays = call.arrays | {WEIGHTS: weight_matrix(weights, call.rows)}
        calls.append(replace(call, weights=weights, arrays=arrays))
    return calls
