"""A model as one ONNX file that runs without this project.

It is made from the version's stored graph, so it needs neither torch nor the task's code. The file takes each
input by name and gives the same outputs as a request. What the server would refuse, or read in a way that
ONNX cannot, fails the run. The doc strings of its inputs say how they differ from a request's.
"""

import json
from collections.abc import Mapping, Sequence
from itertools import count
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from yoto_engine.export.folding import EditableGraph, fold
from yoto_engine.formats.answers import agree, probe_inputs
from yoto_engine.formats.onnx_nodes import all_nodes, subgraphs
from yoto_engine.formats.onnx_sessions import INPUT_PREFIX, WEIGHTS, OnnxFunction, graph_file, unnamed_inputs
from yoto_engine.formats.ports import COLUMNS, Array, port_type
from yoto_engine.formats.tensor_files import PARAMETERS, unpack
from yoto_spec.datasets import claim_name, label_key
from yoto_spec.errors import InvalidInput, quote, suggest
from yoto_spec.job.weights import WeightSpace
from yoto_spec.model.manifest import Bundle

_AXIS_1 = np.array([1])
# A weight that was written in decimal may lie just outside its range once it is a float32.
_ROUNDING = 1e-6


def export_onnx(bundle: Bundle, operation: str | None, weights: Mapping[str, float] | None) -> bytes:
    """With `weights`, the plain network at that λ; without, each ranged term is an input `weights.<term>`."""
    manifest, space = bundle.manifest, bundle.manifest.space
    name = operation or next(iter(manifest.operations))
    if name not in manifest.operations:
        raise InvalidInput(f"operation: the model has no {quote(name)}; {suggest(name, manifest.operations)}")
    if name not in manifest.graphs:
        cause = "it is more than a network" if manifest.procedural else "see the model's notes"
        raise InvalidInput(f"operation: {name} has no ONNX form, and runs only in yoto-serve; {cause}")
    ports = manifest.operations[name]
    stored = _StoredGraph(bundle, name)
    if weights is None:
        fixed = {term: weight for term, weight in space.middle.items() if term not in space.ranges}
        network = stored.editable()
    else:
        fixed = {term: float(np.asarray(weight).item()) for term, weight in space.resolve(weights).items()}
        network = stored.folded(np.array([list(fixed.values())], np.float32))

    # A column may be called what a weight or an output is, which one ONNX graph does not allow.
    inputs = [port.name for port in ports.inputs]
    taken = set(map(label_key, inputs))
    outputs = [
        claim_name(f"output.{port.name}" if port.name in inputs else port.name, taken)
        for port in ports.outputs
    ]
    free = {term: claim_name(f"weights.{term}", taken) for term in space.terms if term not in fixed}
    builder = _Builder(network, [*inputs, *outputs, *free.values()])

    kinds = [port_type(port, bundle.files) for port in ports.inputs]
    values = {kind.name: kind.export_input(builder) for kind in kinds}
    arrays = {kind.name: values[kind.name] for kind in kinds if not kind.is_column}
    if columns := [values[kind.name] for kind in kinds if kind.is_column]:
        arrays[COLUMNS] = builder.stack(columns)
    arrays[WEIGHTS] = _weight_matrix(builder, space, fixed, free, builder.node("Shape", inputs[0], end=1))
    results = builder.run_network({stored.inputs[key].name: value for key, value in arrays.items()})

    for port, own_name, result, declared in zip(ports.outputs, outputs, results, stored.outputs, strict=True):
        value, dtype = port_type(port).export_output(builder, result)
        doc = f"Classes: {json.dumps(port.labels, ensure_ascii=False)}" if port.labels else ""
        builder.output(own_name, value, declared, dtype, doc)
    model = builder.to_model()
    properties = {f"weights.{term}": repr(weight) for term, weight in fixed.items()}
    properties |= {
        port.tokenizer: bundle.files[port.tokenizer].decode() for port in ports.inputs if port.tokenizer
    }
    helper.set_model_props(model, properties)
    return bytes(model.SerializeToString())


class _StoredGraph:
    """One operation's graph, with its parameters put back."""

    def __init__(self, bundle: Bundle, operation: str):
        self._bundle, self._operation = bundle, operation
        self._model = onnx.load_from_string(bundle.files[graph_file(operation)])
        self._parameters = unpack(bundle.files[PARAMETERS])
        graph = self._model.graph
        named = [value.name.removeprefix(INPUT_PREFIX) for value in graph.input]
        #: The declarations of the inputs, by key.
        self.inputs = dict(zip(unnamed_inputs(bundle.manifest, operation) or named, graph.input, strict=True))
        self.outputs = list(graph.output)

    def editable(self) -> EditableGraph:
        graph, used = self._model.graph, set(self._bundle.manifest.graphs[self._operation])
        constants = {
            tensor.name: self._parameters[tensor.name]
            if tensor.name in used
            else numpy_helper.to_array(tensor)
            for tensor in graph.initializer
        }
        nodes = [onnx.NodeProto.FromString(node.SerializeToString()) for node in graph.node]
        outputs = [value.name for value in self.outputs]
        return EditableGraph(
            nodes, constants, outputs, list(self._model.opset_import), self._model.ir_version
        )

    def folded(self, point: Array) -> EditableGraph:
        """The graph for one λ. Folding assumes that rows broadcast, so it is undone if an answer changes."""
        graph = self.editable()
        data = {value.name for key, value in self.inputs.items() if key != WEIGHTS}
        inputs = probe_inputs(self._bundle, self._operation)
        inputs[WEIGHTS] = point.repeat(len(inputs[WEIGHTS]), axis=0)
        expected = self._run(graph, inputs)
        try:
            fold(graph, data, self.inputs[WEIGHTS].name, point)
            is_same = all(map(agree, self._run(graph, inputs), expected))
        except Exception:  # ONNX Runtime's errors have no base class of their own
            is_same = False
        return graph if is_same else self.editable()

    def _run(self, graph: EditableGraph, inputs: Mapping[str, Array]) -> list[Array]:
        model = graph.to_model(list(self.inputs.values()), self.outputs)
        return OnnxFunction(model.SerializeToString(), {}, keys=list(self.inputs))(inputs)


class _Builder:
    """Builds the exported graph around a network. It is the `GraphBuilder` that port types get."""

    def __init__(self, network: EditableGraph, public_names: Sequence[str]):
        # Every name inside starts with more slashes than any of the user's does.
        slashes = max(len(name) - len(name.lstrip("/")) for name in public_names)
        self._prefix = "/" * (slashes + 1)
        self._names = (f"{self._prefix}edge/{number}" for number in count())
        self._network = network
        opsets = [
            *(each for each in network.opsets if each.domain != "ai.onnx.ml"),
            helper.make_opsetid("ai.onnx.ml", 2),
        ]
        self._graph = EditableGraph([], {}, [], opsets, network.ir_version)
        self._inputs: list[onnx.ValueInfoProto] = []
        self._outputs: list[onnx.ValueInfoProto] = []

    def input(self, name: str, dtype: np.dtype[Any], row_shape: Sequence[int], doc: str = "") -> str:
        shape = ["rows", *(size if size > 0 else None for size in row_shape)]
        element = helper.np_dtype_to_tensor_dtype(dtype)
        self._inputs.append(helper.make_tensor_value_info(name, element, shape, doc))
        return name

    def node(self, operator: str, *inputs: str | Array, domain: str = "", **attributes: Any) -> str:
        names = [each if isinstance(each, str) else self._constant(each) for each in inputs]
        output = next(self._names)
        self._graph.nodes.append(helper.make_node(operator, names, [output], domain=domain, **attributes))
        return output

    def refuse(self, value: str, where: str, reason: str) -> str:
        # ONNX has no assertion, but an index past the end is an error, which quotes the name of its node.
        index = self.node("Cast", where, to=onnx.TensorProto.INT64)
        zeros = self.node("Gather", np.zeros(1, np.float32), index, name=f"{reason} ({next(self._names)})")
        return self.node("Add", value, self.node("CastLike", zeros, value))

    def stack(self, columns: Sequence[str]) -> str:
        """Join vectors as the columns of a matrix."""
        return self.node("Concat", *(self.node("Unsqueeze", each, _AXIS_1) for each in columns), axis=1)

    def run_network(self, inputs: Mapping[str, str]) -> list[str]:
        """Add the network's nodes, fed with these values in place of its inputs, and return its outputs."""

        def rename(name: str) -> str:
            return inputs.get(name, name and self._prefix + name)

        holder = helper.make_graph(self._network.nodes, "", [], [])
        for node in all_nodes(holder):
            node.input[:], node.output[:] = map(rename, node.input), map(rename, node.output)
            for inner in subgraphs(node):
                for value in (*inner.input, *inner.output, *inner.value_info):
                    value.name = rename(value.name)
                for tensor in inner.initializer:
                    tensor.name = rename(tensor.name)
        self._graph.nodes += holder.node
        self._graph.constants |= {rename(name): array for name, array in self._network.constants.items()}
        return list(map(rename, self._network.outputs))

    def output(
        self, name: str, value: str, like: onnx.ValueInfoProto, dtype: np.dtype[Any] | None, doc: str
    ) -> None:
        """Declare an output with the shape of `like`, and with its type unless `dtype` gives another."""
        self._graph.nodes.append(helper.make_node("Identity", [value], [name]))
        declared = helper.make_value_info(name, like.type, doc)
        if dtype is not None:
            declared.type.tensor_type.elem_type = helper.np_dtype_to_tensor_dtype(dtype)
        declared.type.tensor_type.shape.dim[0].dim_param = "rows"
        self._outputs.append(declared)

    def to_model(self) -> onnx.ModelProto:
        return self._graph.to_model(self._inputs, self._outputs)

    def _constant(self, array: Array) -> str:
        name = next(self._names)
        self._graph.constants[name] = array
        return name


def _weight_matrix(
    builder: _Builder, space: WeightSpace, fixed: Mapping[str, float], free: Mapping[str, str], rows: str
) -> str:
    """λ as the network takes it. `free` names an input for each term that is not `fixed`."""
    columns = {term: builder.node("Expand", np.array(each, np.float32), rows) for term, each in fixed.items()}
    for term, name in free.items():
        span = space.ranges[term]
        trained = f"{span.low:g} to {span.high:g}"
        weight = builder.input(name, np.dtype(np.float32), (), f"From {trained}.")
        low, high = (
            np.array(span.low * (1 - _ROUNDING), np.float32),
            np.array(span.high * (1 + _ROUNDING), np.float32),
        )
        is_inside = builder.node(
            "And", builder.node("GreaterOrEqual", weight, low), builder.node("LessOrEqual", weight, high)
        )
        reason = f"{name} is outside the trained range {trained}"
        columns[term] = builder.refuse(weight, builder.node("Not", is_inside), reason)
    if free and space.sampling == "one_hot":
        turns, one = [columns[term] for term in free], np.array(1, np.float32)
        sum_and_max = (builder.node("Equal", builder.node(each, *turns), one) for each in ("Sum", "Max"))
        is_mixed = builder.node("Not", builder.node("And", *sum_and_max))
        first = next(iter(free))
        columns[first] = builder.refuse(
            columns[first], is_mixed, "set one of the weights to 1, and the rest to 0"
        )
    return builder.stack([columns[term] for term in space.terms])
