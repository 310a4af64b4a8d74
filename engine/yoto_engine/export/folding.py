"""Folding one λ into an ONNX graph, so that it costs what the plain network does.

What depends only on λ and the parameters is computed once. That leaves each FiLM layer as a product and a sum
with constants, which are then merged into the layer before them. A recurrent layer reads the code of λ as
further inputs, which are merged into its bias.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count
from typing import NamedTuple

import numpy as np
import onnx
from onnx import NodeProto, helper, numpy_helper

from yoto_engine.formats.onnx_nodes import reads
from yoto_engine.formats.onnx_sessions import OnnxFunction
from yoto_engine.formats.ports import Array

_BROADCASTING = frozenset({"Add", "Sub", "Mul", "Div", "Where", "Pow", "Min", "Max"})
_RECURRENT = frozenset({"RNN", "GRU", "LSTM"})
_RANDOM = ("Random", "Bernoulli", "Multinomial")


@dataclass
class EditableGraph:
    """An ONNX graph as Python objects, with its initializers as arrays."""

    #: In the order in which they run.
    nodes: list[NodeProto]
    constants: dict[str, Array]
    outputs: list[str]
    opsets: list[onnx.OperatorSetIdProto]
    ir_version: int

    def to_model(
        self, inputs: list[onnx.ValueInfoProto], outputs: list[onnx.ValueInfoProto]
    ) -> onnx.ModelProto:
        """The part of the graph that `outputs` need."""
        needed = {output.name for output in outputs}
        nodes = []
        for node in reversed(self.nodes):
            if needed.intersection(node.output):
                needed.update(reads(node))
                nodes.append(node)
        tensors = [
            numpy_helper.from_array(each, name) for name, each in self.constants.items() if name in needed
        ]
        graph = helper.make_graph(nodes[::-1], "yoto", inputs, outputs, tensors)
        return helper.make_model(graph, opset_imports=self.opsets, ir_version=self.ir_version)


def fold(graph: EditableGraph, inputs: set[str], weights: str, point: Array) -> None:
    """Rewrite `graph` for the λ in the one-row matrix `point`.

    The input `weights` must still hold that λ, for any node that needs a copy of it for each row.
    """
    _precompute(graph, inputs, weights, point)
    _Merger(graph).merge()


def _precompute(graph: EditableGraph, inputs: set[str], weights: str, point: Array) -> None:
    """Replace what does not depend on the data by its value for one row, wherever that can stand for all."""
    # The values that depend on the data, and those that may have a row for each of its rows.
    from_data, per_row = set(inputs), {weights}
    known: list[NodeProto] = []
    one_row = {weights: point}
    for node in graph.nodes:
        if _counts_rows(node, inputs):
            one_row[node.output[0]] = np.ones(1, np.int64)
            per_row.update(node.output)
        elif from_data.intersection(reads(node)) or node.op_type.startswith(_RANDOM):
            from_data.update(node.output)
        else:
            known.append(node)
            if per_row.intersection(reads(node)):
                per_row.update(node.output)

    computed = {name for node in known for name in node.output}
    # A value for one row can stand for all only where it is broadcast.
    places = [
        (node, at)
        for node in graph.nodes
        if from_data.intersection(node.output)
        for at, name in enumerate(node.input)
        if name in computed and (name not in per_row or node.op_type in _BROADCASTING)
    ]
    places += [(each.repeat, 0) for each in _coded_inputs(graph.nodes) if each.repeat.input[0] in computed]
    names = list(dict.fromkeys(node.input[at] for node, at in places))
    if not names:
        return
    part = EditableGraph(known, graph.constants | one_row, names, graph.opsets, graph.ir_version)
    model = part.to_model([], [onnx.ValueInfoProto(name=name) for name in names])
    for name, value in zip(names, OnnxFunction(model.SerializeToString(), {})({}), strict=True):
        if isinstance(value, np.ndarray):  # and not a sequence of tensors
            graph.constants[f"{name}/value"] = value
    for node, at in places:
        if f"{node.input[at]}/value" in graph.constants:
            node.input[at] += "/value"


def _counts_rows(node: NodeProto, inputs: set[str]) -> bool:
    """Whether a node reads only the number of rows of an input."""
    if node.op_type != "Shape" or node.input[0] not in inputs:
        return False
    return _attribute(node, "start", 0) == 0 and _attribute(node, "end", 0) == 1


class _CodedInput(NamedTuple):
    """A recurrent layer, the node that appends a code to its input, and the one that repeats the code."""

    layer: NodeProto
    join: NodeProto
    repeat: NodeProto


def _coded_inputs(nodes: list[NodeProto]) -> Iterator[_CodedInput]:
    makers = {name: node for node in nodes for name in node.output}
    for layer in nodes:
        join = makers.get(layer.input[0]) if layer.op_type in _RECURRENT else None
        if join is not None and join.op_type == "Transpose":
            join = makers.get(join.input[0])
        if join is not None and join.op_type == "Concat" and _attribute(join, "axis", 0) in (-1, 2):
            repeat = makers.get(join.input[-1])
            if repeat is not None and repeat.op_type == "Expand":
                yield _CodedInput(layer, join, repeat)


@dataclass(frozen=True)
class _Layer:
    """Where a node keeps the parameters that scale and shift each channel of its output."""

    #: The axis of the weight, its second input, that runs over the output's channels.
    weight_axis: int
    #: The channels' axis in the output, counted from the end. None is axis 1 of an output of any rank.
    output_axis: int | None
    has_bias: bool = True


class _Merger:
    """Merges each product or sum with a constant into the node that feeds it."""

    def __init__(self, graph: EditableGraph):
        self._graph = graph
        self._constants = graph.constants
        self._makers = {name: node for node in graph.nodes for name in node.output}
        self._uses = Counter([*graph.outputs, *(name for node in graph.nodes for name in reads(node))])
        self._names: Iterator[str] = (f"folded/{number}" for number in count())

    def merge(self) -> None:
        kept = []
        for node in self._graph.nodes:
            operands = self._operands(node)
            merge = self._scale if node.op_type == "Mul" else self._shift
            if operands and merge(*operands):
                maker = self._makers[operands[0]]
                maker.output[0] = node.output[0]
                self._makers[node.output[0]] = maker
            else:
                kept.append(node)
        self._graph.nodes = kept
        for node in kept:
            self._remove_closed_units(node)
        for coded in _coded_inputs(kept):
            self._remove_code(*coded)

    def _operands(self, node: NodeProto | None) -> tuple[str, Array] | None:
        """The value and the constant of a product or a sum of floats."""
        if node is not None and node.op_type in ("Mul", "Add"):
            for value, constant in (node.input, node.input[::-1]):
                array = self._constants.get(constant)
                if array is not None and array.dtype.kind == "f" and value not in self._constants:
                    return value, array
        return None

    def _maker(self, value: str) -> NodeProto | None:
        """The node that computes a value, if it can be changed because only one node reads the value."""
        node = self._makers.get(value)
        return node if node is not None and self._uses[value] == 1 and node.output[0] == value else None

    def _scale(self, value: str, factor: Array) -> bool:
        """Try to make the maker of `value` give `factor` times as much."""
        node = self._maker(value)
        if node is None:
            return False
        if operands := self._operands(node):
            inner, constant = operands
            if node.op_type == "Add" and not self._scale(inner, factor):
                return False
            node.input[:] = [inner, self._constant(constant * factor)]
            return True
        layer = self._layer(node)
        if layer is None or (factors := self._per_channel(node, layer, factor)) is None:
            return False
        weight = np.moveaxis(self._constants[node.input[1]], layer.weight_axis, -1)
        node.input[1] = self._constant(np.moveaxis(weight * factors, -1, layer.weight_axis))
        if len(node.input) > 2 and node.input[2]:
            node.input[2] = self._constant(self._constants[node.input[2]] * factors)
        return True

    def _shift(self, value: str, shift: Array) -> bool:
        """Try to make the maker of `value` give `shift` more."""
        node = self._maker(value)
        if node is None:
            return False
        if node.op_type == "Add" and (operands := self._operands(node)):
            node.input[:] = [operands[0], self._constant(operands[1] + shift)]
            return True
        layer = self._layer(node)
        if layer is None or not layer.has_bias or (shifts := self._per_channel(node, layer, shift)) is None:
            return False
        bias = self._constants[node.input[2]] if len(node.input) > 2 and node.input[2] else 0
        node.input[2:3] = [self._constant(bias + shifts)]
        return True

    def _layer(self, node: NodeProto) -> _Layer | None:
        """Describe a node whose parameters can absorb FiLM."""
        if len(node.input) < 2 or not all(name in self._constants for name in node.input[1:] if name):
            return None
        rank = self._constants[node.input[1]].ndim
        match node.op_type:
            case "Gemm" if _attribute(node, "beta", 1) == 1:
                return _Layer(0 if _attribute(node, "transB", 0) else 1, -1)
            case "MatMul" if rank == 2:
                return _Layer(1, -1, has_bias=False)
            case "Conv":
                return _Layer(0, 1 - rank)
            case "ConvTranspose" if _attribute(node, "group", 1) == 1:
                return _Layer(1, 1 - rank)
            case "LayerNormalization" if rank == 1:
                return _Layer(0, -1)
            case "BatchNormalization" | "InstanceNormalization":
                return _Layer(0, None)
        return None

    def _per_channel(self, node: NodeProto, layer: _Layer, constant: Array) -> Array | None:
        """A constant as one value for each of a layer's channels, if it varies along no other axis."""
        channels = self._constants[node.input[1]].shape[layer.weight_axis]
        axis = 1 if layer.output_axis is None else constant.ndim + layer.output_axis
        if constant.size == 1 and constant.ndim <= 2:
            return np.broadcast_to(constant.ravel(), channels)
        if 0 <= axis < constant.ndim and constant.shape[axis] == constant.size == channels:
            return constant.ravel()
        return None

    def _remove_closed_units(self, after: NodeProto) -> None:
        """In dense layer, ReLU, gates, dense layer: merge the gates, and drop the units that they close."""
        gating = self._maker(after.input[0]) if after.op_type == "Gemm" else None
        if gating is None or gating.op_type != "Mul" or not (operands := self._operands(gating)):
            return
        relu, gates = self._maker(operands[0]), operands[1].ravel()
        before = self._maker(relu.input[0]) if relu is not None and relu.op_type == "Relu" else None
        if before is None or before.op_type != "Gemm" or len(before.input) < 3:
            return
        first, second = self._layer(before), self._layer(after)
        if first is None or second is None or self._constants[before.input[2]].shape != gates.shape:
            return
        kept = np.flatnonzero(gates) if gates.any() else np.zeros(1, np.intp)
        before.input[1] = self._constant(self._constants[before.input[1]].take(kept, first.weight_axis))
        before.input[2] = self._constant(self._constants[before.input[2]][kept])
        by_input = np.moveaxis(self._constants[after.input[1]], second.weight_axis, 0)
        after.input[1] = self._constant(np.moveaxis((by_input * gates)[:, kept], 0, second.weight_axis))
        after.input[0] = operands[0]

    def _remove_code(self, layer: NodeProto, join: NodeProto, repeat: NodeProto) -> None:
        """Add what a constant code gives each gate to the gate's bias, and drop it from the input."""
        names = repeat.input[0], layer.input[1], *layer.input[3:4]
        found = [self._constants[name] for name in names if name in self._constants]
        if len(found) < 3 or found[0].size != found[0].shape[-1] or self._uses[join.output[0]] > 1:
            return
        code, weight, bias = found
        own, of_code = np.split(weight, [-code.size], axis=2)
        of_input, of_state = np.split(bias, 2, axis=1)
        layer.input[1] = self._constant(own)
        layer.input[3] = self._constant(np.concatenate([of_input + of_code @ code.ravel(), of_state], axis=1))
        del join.input[-1]

    def _constant(self, array: Array) -> str:
        """Add a constant. None is changed in place, since several nodes may share it."""
        name = next(self._names)
        self._constants[name] = np.asarray(array)
        return name


def _attribute(node: NodeProto, name: str, default: float) -> float:
    return next((helper.get_attribute_value(each) for each in node.attribute if each.name == name), default)
