"""A task's operations as ONNX graphs, traced from the torch network and checked against it."""

import logging
import warnings
from collections.abc import Container, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
import onnxscript.optimizer
import torch
from torch import nn

from yoto_engine.export.operation_module import OperationModule
from yoto_engine.formats.onnx_sessions import WEIGHTS, OnnxFunction
from yoto_engine.formats.ports import Array
from yoto_engine.task.procedural import passes
from yoto_engine.task.protocol import Task
from yoto_spec.model.manifest import Port

_TOLERANCE = 1e-4
#: Where a port takes any size, the size at which it is traced if there is no real input.
SOME_SIZE = 48


def trace(
    module: nn.Module, example: Mapping[str, Array], ports: Sequence[Port], standalone: bool = False
) -> onnx.ModelProto:
    """The ONNX form of a module, for any number of rows and for every size that its input `ports` allow.

    Unless it is `standalone`, its parameters keep their names and values.
    """
    for library in ("torch.onnx", "onnx_ir", "onnxscript"):
        logging.getLogger(library).setLevel(logging.ERROR)
    tensors = tuple(torch.tensor(array[[0, 0, 0]]) for array in example.values())
    rows, free = torch.export.Dim("rows"), _free_axes(ports)
    shapes = tuple(
        {0: rows} | dict.fromkeys(free.get(name, ()), torch.export.Dim.DYNAMIC) for name in example
    )
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        program = torch.onnx.export(
            module,
            tensors,
            dynamic_shapes=(shapes,),
            optimize=standalone,
            verbose=False,
        )
    assert program is not None
    if not standalone:
        _simplify(program, module.state_dict())
    model = program.model_proto
    # The exporter's notes hold stack traces with this machine's paths, and are most of the file.
    for part in (
        model.graph,
        *model.graph.node,
        *model.graph.input,
        *model.graph.output,
        *model.graph.initializer,
    ):
        part.ClearField("metadata_props")
    del model.graph.value_info[:]
    return model


def export(
    task: Task[Any, Any], operation: str, example: Mapping[str, Array], parameters: Mapping[str, Array]
) -> tuple[bytes, list[str]]:
    """An operation's graph without its parameters, and the names of those that it uses.

    Raises if the graph's answers on `example`, as a batch and as one smaller row, are not the network's.
    """
    module = OperationModule(task, operation)
    model = trace(module, example, module.ports.inputs)
    used = _hollow(model, parameters)
    graph = model.SerializeToString()
    function = OnnxFunction(graph, {name: parameters[name] for name in used})
    for rows in (example, _smaller(example, module.ports.inputs)):
        for name, found, expected in zip(module.outputs, function(rows), module.on_arrays(rows), strict=True):
            if not _agree(found, expected):
                raise ValueError(f"its {name} differs from the network's")
    return graph, used


def _simplify(program: torch.onnx.ONNXProgram, parameters: Container[str]) -> None:
    """A third of a traced graph's nodes do nothing. The parameters pose as inputs, so that none is folded."""
    graph = program.model.graph
    own_inputs = len(graph.inputs)
    graph.inputs.extend(value for name, value in graph.initializers.items() if name in parameters)
    onnxscript.optimizer.optimize(program.model)
    while len(graph.inputs) > own_inputs:
        graph.inputs.pop()


def _free_axes(ports: Sequence[Port]) -> dict[str, list[int]]:
    return {port.name: [axis for axis, size in enumerate(port.shape, 1) if not size] for port in ports}


def _smaller(example: Mapping[str, Array], ports: Sequence[Port]) -> dict[str, Array]:
    """The first row, cut down by an odd amount along each axis that takes any size."""
    row = {name: array[:1] for name, array in example.items()}
    for name, axes in _free_axes(ports).items():
        for axis in axes:
            row[name] = row[name].take(range(max(row[name].shape[axis] - 2 * axis - 1, 1)), axis)
    return row


def _hollow(model: onnx.ModelProto, parameters: Mapping[str, Array]) -> list[str]:
    """Turn the graph's copies of the parameters into references to them."""
    read = {name for node in model.graph.node for name in node.input}
    names = {f"task.{name}": name for name in parameters}
    for node in model.graph.node:
        node.input[:] = [names.get(name, name) for name in node.input]
    used = []
    for tensor in [tensor for tensor in model.graph.initializer if tensor.name in names]:
        if tensor.name not in read:
            model.graph.initializer.remove(tensor)
            continue
        tensor.name = names[tensor.name]
        onnx.external_data_helper.set_external_data(tensor, location="parameters")
        tensor.ClearField("raw_data")
        used.append(tensor.name)
    return used


def _agree(found: Array, expected: Array) -> bool:
    if found.shape != expected.shape:
        return False
    if expected.dtype.kind != "f":
        return bool((found != expected).sum() <= 1)  # rounding may settle a tie between classes either way
    return bool(np.abs(found - expected).max() <= _TOLERANCE * max(np.abs(expected).max(), 1e-3))


def example_call(
    task: Task[Any, Any], operation: str, inputs: Mapping[str, Array], points: list[dict[str, float]]
) -> dict[str, Array]:
    """Real inputs where the data has them and noise elsewhere, with the λ of `points` in turn."""
    rows = len(next(iter(inputs.values())))
    shapes = {
        port.name: [size or SOME_SIZE for size in port.shape] for port in passes(task)[operation].inputs
    }
    noise = np.random.default_rng(0)
    arrays = {
        name: inputs[name]
        if name in inputs
        else noise.standard_normal((rows, *shapes[name]), dtype=np.float32)
        for name in OperationModule(task, operation).inputs
    }
    weights = np.array([[point[term] for term in task.space.terms] for point in points], dtype=np.float32)
    return {**arrays, WEIGHTS: np.resize(weights, (rows, weights.shape[1]))}
