"""A model as one ONNX file that runs without this project.

It takes each input by name, as a request does, and gives the same outputs. But a date is a number of days
since 1970, and a category is known only in the usual letter cases. The file's own doc strings say so.
"""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper, numpy_helper
from torch import Tensor, nn

from yoto_engine.export.bundle import restore
from yoto_engine.export.graphs import SOME_SIZE, trace
from yoto_engine.export.operation_module import OperationModule
from yoto_engine.formats.cells import BLANKS
from yoto_engine.formats.ports import UNSEEN, Array, Vocabulary, is_column
from yoto_engine.nn.weights import Weights
from yoto_spec.datasets import claim_name, label_key
from yoto_spec.errors import InvalidInput, quote, suggest
from yoto_spec.model.manifest import Bundle, Operation, Port

_MEANINGS = {
    "number": "NaN is a blank.",
    "date": "Days since 1970-01-01. NaN is a blank.",
    "category": "A label as in training, or in lower, upper or title case. The empty string is a blank.",
}


def export_onnx(bundle: Bundle, operation: str | None, weights: Mapping[str, float] | None) -> bytes:
    """With `weights`, the plain network at that λ; without, each ranged term is an input `weights.<term>`."""
    manifest = bundle.manifest
    name = operation or next(iter(manifest.operations))
    if name not in manifest.operations:
        raise InvalidInput(f"operation: the model has no {quote(name)}; {suggest(name, manifest.operations)}")
    if name not in manifest.graphs:
        cause = "it is more than a network" if manifest.procedural else "see the model's notes"
        raise InvalidInput(f"operation: {name} has no ONNX form, and runs only in yoto-serve; {cause}")
    task, space = restore(bundle), manifest.space
    fixed = {term: weight for term, weight in space.middle.items() if term not in space.ranges}
    if weights is not None:
        fixed = {term: float(np.asarray(weight).item()) for term, weight in space.resolve(weights).items()}
        task.fold(Weights.repeat(space, fixed, 1, task.device))
    ports = manifest.operations[name]
    # A column may be called what a weight or an output is, which one ONNX graph does not allow.
    example = {port.name: _placeholder(port) for port in ports.inputs}
    taken = set(map(label_key, example))
    outputs = [claim_name("output." * (port.name in example) + port.name, taken) for port in ports.outputs]
    for term in space.terms:
        if term not in fixed:
            example[claim_name(f"weights.{term}", taken)] = np.full(1, space.middle[term], np.float32)
    model = trace(_ByName(OperationModule(task, name), ports, fixed), example, ports.inputs, standalone=True)
    _name_ports(model.graph, ports, list(example), outputs)
    model.opset_import.append(helper.make_opsetid("ai.onnx.ml", 2))
    helper.set_model_props(model, {f"weights.{term}": repr(weight) for term, weight in fixed.items()})
    return bytes(model.SerializeToString())


class _ByName(nn.Module):
    """An operation with one tensor for each input and each weight that is left free."""

    def __init__(self, inner: OperationModule, ports: Operation, fixed: Mapping[str, float]):
        super().__init__()
        self.inner, self.ports, self.fixed = inner, ports, fixed
        self.training = False

    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        given = list(zip(self.ports.inputs, tensors, strict=False))
        columns = [tensor.double() for port, tensor in given if is_column(port)]
        inputs = [torch.stack(columns, dim=1)] if columns else []
        inputs += [tensor for port, tensor in given if not is_column(port)]
        free, ones = iter(tensors[len(given) :]), torch.ones(tensors[0].shape[0])
        weights = [
            ones * self.fixed[term] if term in self.fixed else next(free)
            for term in self.inner.task.space.terms
        ]
        outputs = self.inner(*inputs, torch.stack(weights, dim=1))
        return tuple(
            (output.clamp(0, 1) * 255).round().to(torch.uint8) if port.type == "image" else output
            for port, output in zip(self.ports.outputs, outputs, strict=True)
        )


def _placeholder(port: Port) -> Array:
    kinds = {"image": np.uint8, "tensor": np.float32, "category": np.float32}
    return np.zeros((1, *(size or SOME_SIZE for size in port.shape)), dtype=kinds.get(port.type, np.float64))


def _spellings(port: Port) -> dict[str, float]:
    """The usual ways to write each label, and a blank, with what serving takes them for."""
    vocabulary = Vocabulary(port.labels or ())
    cases = (str, str.lower, str.upper, str.title, str.capitalize)
    texts = [case(str(text)) for text in (*(port.labels or ()), "NaN", *sorted(BLANKS)) for case in cases]
    return {text: vocabulary.index(text) for text in texts}


def _name_ports(graph: onnx.GraphProto, ports: Operation, inputs: list[str], outputs: list[str]) -> None:
    """Put the users' names at the graph's edges, with labels in place of category indices."""
    slashes = max(len(name) - len(name.lstrip("/")) for name in (*inputs, *outputs))
    inner = onnx.compose.add_prefix_graph(graph, "/" * (slashes + 1))  # no name of theirs is one inside
    before, after = [], []
    for value, name, port in zip(inner.input, inputs, [*ports.inputs, *[None] * len(inputs)], strict=False):
        if port is not None and port.type == "category":
            labels = _spellings(port)
            table: dict[str, Any] = {
                "keys_strings": list(labels),
                "values_floats": list(labels.values()),
                "default_float": UNSEEN,
            }
            before.append(
                helper.make_node("LabelEncoder", [name], [value.name], domain="ai.onnx.ml", **table)
            )
            value.type.tensor_type.elem_type = TensorProto.STRING
        else:
            before.append(helper.make_node("Identity", [name], [value.name]))
        value.name = name
        value.doc_string = _MEANINGS.get(port.type, "") if port else ""
    for value, name, port in zip(inner.output, outputs, ports.outputs, strict=True):
        if port.type == "category" and port.labels:
            classes = np.array(port.labels, dtype=object if isinstance(port.labels[0], str) else None)
            inner.initializer.append(constant := numpy_helper.from_array(classes, f"{value.name}/labels"))
            after.append(helper.make_node("Gather", [constant.name, value.name], [name]))
            value.type.tensor_type.elem_type = constant.data_type
        else:
            after.append(helper.make_node("Identity", [value.name], [name]))
        value.name = name
        value.doc_string = f"Classes: {json.dumps(port.labels, ensure_ascii=False)}" if port.labels else ""
    graph.CopyFrom(
        helper.make_graph(
            [*before, *inner.node, *after], "yoto", inner.input, inner.output, inner.initializer
        )
    )
