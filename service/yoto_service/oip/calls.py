"""What the protocol's calls mean here. λ is the parameter `weights.<term>`, `goal` or `preset`."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any

import numpy as np
from pydantic import JsonValue

from yoto.v1.tensors import Values, is_arrays, join_rows
from yoto_engine.formats.ports import port_type
from yoto_service.inference.answers import Answer
from yoto_service.inference.runner import RawTextRequest
from yoto_service.inference.service import InferenceService
from yoto_service.oip.tensors import datatype_named, rows_of_shapes
from yoto_spec.api.requests import Request
from yoto_spec.errors import InvalidInput, quote, suggest
from yoto_spec.model.manifest import Port

Parameter = bool | int | float | str

SERVER: dict[str, JsonValue] = {
    "name": "yoto-serve",
    "version": version("yoto-serve"),
    "extensions": ["binary_tensor_data", "parameters"],
}
_WEIGHTS = "weights."
#: The protocol's tensors are rectangular. Rows that differ in size lie end to end in one tensor, and a
#: second one, named with this suffix, has the shape of each.
_SHAPES = ".shapes"
_CHOICES = ("operation", "goal", "preset")


@dataclass(slots=True)
class Result:
    """An answer in the protocol's terms."""

    model: str
    version: int
    parameters: dict[str, float | int]
    outputs: dict[str, Values]


def reference(name: str, selector: str | None) -> str:
    """A model's reference. The protocol's version may be a number, `latest` or an alias."""
    return f"{name}@{selector}" if selector else name


def request_of(
    ref: str, tensors: Iterable[tuple[str, Values]], parameters: Mapping[str, Parameter | None]
) -> Request:
    weights: dict[str, Any] = {}
    for name, value in parameters.items():
        if name.startswith(_WEIGHTS):
            weights[name.removeprefix(_WEIGHTS)] = _number(value)
        elif name.lower().startswith("weight"):
            # Other unknown parameters are ignored, but to ignore this one is to answer at the wrong λ.
            raise InvalidInput(f"parameters: {quote(name)} is unknown; write each weight as weights.<term>")
    inputs: dict[str, Values] = {}
    for name, values in tensors:
        term = name.removeprefix(_WEIGHTS)
        if name in inputs or (term != name and term in weights):
            raise InvalidInput(f"{quote(name)} is given twice; keep one")
        if term == name:
            inputs[name] = values
        else:
            per_row = values if isinstance(values, list) else values.ravel().tolist()
            weights[term] = per_row[0] if len(per_row) == 1 else per_row
    for name in [name for name in inputs if name + _SHAPES in inputs]:
        inputs[name] = rows_of_shapes(name, inputs[name], inputs.pop(name + _SHAPES))

    operation, goal, preset = (_text(parameters, name) for name in _CHOICES)
    goal_json = None if goal is None else goal.encode()
    return RawTextRequest(ref, inputs, weights=weights, goal=goal_json, preset=preset, operation=operation)


def result_of(answer: Answer, parameters: Iterable[str], wanted: Sequence[str]) -> Result:
    """`parameters` and `wanted` have the names of the request's parameters, and of the outputs it wants."""
    if bare := [name for name in parameters if name in answer.weights and name not in _CHOICES]:
        raise InvalidInput(f"parameters: {quote(bare[0])} is a term; write it as weights.{bare[0]}")
    outputs: dict[str, Values] = {}
    for name, values in answer.outputs.items():
        if not is_arrays(values):
            outputs[name] = values
        elif len({row.shape for row in values}) == 1:
            outputs[name] = np.stack(values)
        else:
            outputs[name] = join_rows(values)
            outputs[name + _SHAPES] = np.array([row.shape for row in values], np.int64)
    facts: dict[str, float | int] = {}
    for term, weight in answer.weights.items():
        if isinstance(weight, list):
            outputs[_WEIGHTS + term] = np.array(weight)
        else:
            facts[_WEIGHTS + term] = float(weight)
    for kind, counts in answer.counts.items():
        facts |= {f"{kind}.{name}": count for name, count in counts.items()}
    if wanted:
        for name in wanted:
            if name not in outputs:
                raise InvalidInput(f"outputs: the model has no {quote(name)}; {suggest(name, outputs)}")
        names = [each for name in wanted for each in (name, name + _SHAPES) if each in outputs]
        outputs = {name: outputs[name] for name in names}
    return Result(answer.source.model, answer.source.version, facts, outputs)


async def metadata(service: InferenceService, ref: str) -> dict[str, JsonValue]:
    """The inputs and outputs of the default operation. The protocol cannot mark an input as optional."""
    info = await service.describe(ref)
    operation = info.operations[info.default_operation]
    required = [port for port in operation.inputs if not port.optional]
    return {
        "name": info.model,
        "versions": [str(info.version)],
        "platform": f"yoto_{info.runtime}",
        "inputs": [_tensor(port, port_type(port).dtype) for port in required],
        "outputs": [_tensor(port, _output_dtype(port)) for port in operation.outputs],
    }


def _tensor(port: Port, dtype: np.dtype[Any] | None) -> JsonValue:
    return {"name": port.name, "datatype": datatype_named(dtype), "shape": [-1, *port_type(port).row_shape]}


def _output_dtype(port: Port) -> np.dtype[Any] | None:
    """A category is answered with its labels, which may be numbers or booleans."""
    if port.type != "category":
        return port_type(port).dtype
    labels = port_type(port).decode(np.zeros(1, int))
    return None if labels.dtype == object else labels.dtype


def _number(value: Parameter | None) -> object:
    """Read a weight. Clients older than the protocol's floating-point parameters send one as text."""
    try:
        return float(value) if isinstance(value, str) else value
    except ValueError:
        return value


def _text(parameters: Mapping[str, Parameter | None], name: str) -> str | None:
    if not isinstance(value := parameters.get(name), str | None):
        raise InvalidInput(f"parameters.{name} is {quote(value)}; give text")
    return value
