"""What the protocol's calls mean here. λ is the parameter `weights.<term>`, `goal` or `preset`."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any

import numpy as np
from pydantic import JsonValue

from yoto.v1.tensors import Values
from yoto_engine.formats.ports import decoder
from yoto_service.inference.service import InferenceService
from yoto_service.inference.versions import LoadedVersion, Query
from yoto_service.oip.tensors import BYTES, datatype_of
from yoto_spec.errors import InvalidInput, quote, suggest
from yoto_spec.model.manifest import Port

Parameter = bool | int | float | str

SERVER: dict[str, JsonValue] = {
    "name": "yoto-serve",
    "version": version("yoto-serve"),
    "extensions": ["binary_tensor_data", "parameters"],
}
_WEIGHTS = "weights."
_CHOICES = ("operation", "goal", "preset")


@dataclass(slots=True)
class Result:
    version: LoadedVersion
    parameters: dict[str, float | int]
    outputs: dict[str, Values]


def reference(name: str, selector: str | None) -> str:
    """The protocol's version may be a number, `latest` or an alias."""
    return f"{name}@{selector}" if selector else name


async def infer(
    core: InferenceService,
    ref: str,
    tensors: Iterable[tuple[str, Values]],
    parameters: Mapping[str, Parameter | None],
    wanted: Sequence[str],
    size: int,
) -> Result:
    weights: dict[str, Any] = {}
    for name, value in parameters.items():
        if name.startswith(_WEIGHTS):
            weights[name.removeprefix(_WEIGHTS)] = _number(value)
        elif name.lower().startswith("weight"):
            # Other parameters are passed over, but to pass over this one is to answer at the wrong λ.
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

    operation, goal, preset = (_text(parameters, name) for name in _CHOICES)
    query = Query(ref, inputs, size, operation, has_raw_text=True)
    answer = await core.predict(query, weights, None if goal is None else goal.encode(), preset)
    if bare := [name for name in parameters if name in answer.call.weights and name not in _CHOICES]:
        raise InvalidInput(f"parameters: {quote(bare[0])} is a term; write it as weights.{bare[0]}")

    outputs: dict[str, Values] = dict(answer.outputs)
    facts: dict[str, float | int] = {}
    for term, weight in answer.call.weights.items():
        if isinstance(weight, list):
            outputs[_WEIGHTS + term] = np.array(weight)
        else:
            facts[_WEIGHTS + term] = float(weight)
    facts |= {f"blanks.{name}": count for name, count in answer.call.blanks.items()}
    facts |= {f"unseen.{name}": count for name, count in answer.call.unseen.items()}
    for name in wanted:
        if name not in outputs:
            raise InvalidInput(f"outputs: the model has no {quote(name)}; {suggest(name, outputs)}")
    return Result(answer.version, facts, {name: outputs[name] for name in wanted or outputs})


async def metadata(core: InferenceService, ref: str) -> dict[str, JsonValue]:
    """The inputs and outputs of the default operation. The protocol has no word for an optional input."""
    info = await core.describe(ref)
    operation = info.operations[info.default_operation]
    required = [port for port in operation.inputs if not port.optional]
    return {
        "name": info.model,
        "versions": [str(info.version)],
        "platform": f"yoto_{info.runtime}",
        "inputs": [_tensor(port, _INPUT_TYPES.get(port.type, BYTES)) for port in required],
        "outputs": [_tensor(port, _output_type(port)) for port in operation.outputs],
    }


_INPUT_TYPES = {"number": "FP64", "tensor": "FP32"}


def _tensor(port: Port, datatype: str) -> JsonValue:
    return {
        "name": port.name,
        "datatype": datatype,
        "shape": [-1, *(port.shape if port.type == "tensor" else ())],
    }


def _output_type(port: Port) -> str:
    if port.type != "category":
        return _INPUT_TYPES.get(port.type, BYTES)
    labels = decoder(port)(np.zeros(1, int))
    return BYTES if labels.dtype == object else datatype_of(labels)


def _number(value: Parameter | None) -> object:
    """Clients older than the protocol's floating-point parameters send a weight as text."""
    try:
        return float(value) if isinstance(value, str) else value
    except ValueError:
        return value


def _text(parameters: Mapping[str, Parameter | None], name: str) -> str | None:
    if not isinstance(value := parameters.get(name), str | None):
        raise InvalidInput(f"parameters.{name} is {quote(value)}; give text")
    return value
