"""A network's ONNX graph, traced from torch and checked against it."""

import linecache
import sys
import traceback
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from yoto_engine.export.operation_module import TensorModule
from yoto_engine.export.sizes import varying_axes
from yoto_engine.export.tracers import with_torch_export, with_torchscript
from yoto_engine.formats.answers import agree, sample_inputs
from yoto_engine.formats.onnx_nodes import all_nodes
from yoto_engine.formats.onnx_sessions import WEIGHTS, OnnxFunction
from yoto_engine.formats.ports import Array, is_column, port_type
from yoto_engine.task.procedural import passes
from yoto_engine.task.protocol import Task
from yoto_spec.model.manifest import Port

Arrays = Mapping[str, Array]

# The ways in which Python code can read a tensor's values.
_READS = (
    *(
        Tensor.__bool__,
        Tensor.__int__,
        Tensor.__float__,
        Tensor.__index__,
        Tensor.__contains__,
        Tensor.__array__,
    ),
    *(Tensor.item, Tensor.tolist, Tensor.numpy, Tensor.equal, Tensor.allclose, Tensor.is_nonzero),
    *(torch.equal, torch.allclose, torch.is_nonzero),
)
# The attribute of a `TensorModule` that holds the parameters.
_PARAMETER_PREFIX = "network."
_LIBRARIES = ("torch", "onnx", "onnx_ir", "onnxscript", "onnxruntime", "sympy", "numpy", "yoto_engine")


class NotExportable(Exception):
    """A network has no ONNX form that gives its answers. The message says why, in one line."""


@dataclass(frozen=True)
class Graph:
    """An ONNX graph that refers to its parameters by name."""

    data: bytes
    parameters: list[str]


def export(module: TensorModule, examples: Sequence[Arrays], parameters: Arrays) -> Graph:
    """Trace a network on the first of `examples`, for any number of rows and every size that its ports allow.

    Raises `NotExportable` unless the graph gives the network's answers on all of them.
    """
    try:
        answers = [module.named_arrays(example) for example in examples]
        with _Watcher() as watcher:
            module(*(torch.tensor(examples[0][key]) for key in module.keys))
    except Exception as error:  # the network's own code may raise anything
        raise NotExportable(_cause(error)) from error
    is_table = all(is_column(port) or port.buckets for port in module.inputs)
    is_recurrent = any(isinstance(layer, nn.RNNBase) for layer in module.modules())
    tracers = [with_torch_export]
    if (is_table or is_recurrent) and not watcher.reads_values:
        tracers.insert(0, with_torchscript)
    errors = {}
    for tracer in tracers:
        try:
            model = tracer(module, examples[0], list(answers[0]))
            return _checked(_finish(model, answers, parameters), examples, answers, parameters)
        except MemoryError:
            raise
        except Exception as error:  # the exporters and the runtime fail with many unrelated types
            errors[tracer] = error
    raise NotExportable(_cause(errors[with_torch_export])) from errors[with_torch_export]


def _checked(
    graph: Graph, examples: Sequence[Arrays], answers: Sequence[Arrays], parameters: Arrays
) -> Graph:
    function = OnnxFunction(graph.data, {name: parameters[name] for name in graph.parameters})
    for example, expected in zip(examples, answers, strict=True):
        for found, (name, output) in zip(function(example), expected.items(), strict=True):
            if found.dtype != output.dtype or not agree(found, output):
                raise NotExportable(f"the graph's {name} differs from the network's")
    return graph


def example_call(
    task: Task[Any, Any], operation: str, inputs: Mapping[str, Array], points: list[dict[str, float]]
) -> dict[str, Array]:
    """Inputs to check a graph on: real ones where `inputs` has them, with the λ of `points` in turn."""
    rows = len(next(iter(inputs.values())))
    arrays = sample_inputs(passes(task)[operation].inputs, task.space, task.files())
    arrays[WEIGHTS] = np.array([[point[term] for term in task.space.terms] for point in points], np.float32)
    return {key: inputs.get(key, array[np.arange(rows) % len(array)]) for key, array in arrays.items()}


def _finish(model: onnx.ModelProto, answers: Sequence[Arrays], parameters: Arrays) -> Graph:
    """Keep only what a runtime needs of a traced model."""
    graph = model.graph
    # The exporters' notes hold stack traces with this machine's paths, and are most of the file.
    for part in (graph, *all_nodes(graph), *graph.input, *graph.output, *graph.initializer):
        part.ClearField("metadata_props")
        part.ClearField("doc_string")
    # The shapes that they inferred may hold the sizes of the example.
    del graph.value_info[:]
    varying = varying_axes(answers)
    for value, (name, output) in zip(graph.output, answers[0].items(), strict=True):
        shape = [
            None if axis == 0 or axis in varying[name] else size for axis, size in enumerate(output.shape)
        ]
        value.type.CopyFrom(onnx.helper.make_tensor_type_proto(value.type.tensor_type.elem_type, shape))
    used = _hollow(model, parameters)
    return Graph(model.SerializeToString(), used)


def _hollow(model: onnx.ModelProto, parameters: Mapping[str, Array]) -> list[str]:
    """Turn the graph's copies of the parameters into references to them, and list those that it uses."""
    names = {_PARAMETER_PREFIX + name: name for name in parameters}
    read: set[str] = set()
    for node in all_nodes(model.graph):
        read.update(node.input)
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


def smaller_row(example: Mapping[str, Array], ports: Sequence[Port]) -> dict[str, Array]:
    """The first row of a batch, cut by an odd amount along each axis that takes any size."""
    row = {name: array[:1] for name, array in example.items()}
    for port in ports:
        for axis in port_type(port).free_axes:
            size = max(row[port.name].shape[axis] - 2 * axis - 1, 1)
            row[port.name] = row[port.name].take(range(size), axis)
    return row


class _Watcher(TorchFunctionMode):
    """Watches a run of a network for what a tracer would get wrong, or would not name in its error."""

    reads_values = False

    def __torch_function__(
        self, function: Callable[..., Any], types: object, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function is torch.autograd.grad:
            raise NotImplementedError("torch.autograd.grad has no ONNX form")
        if function in _READS:
            self.reads_values = True
        return function(*args, **(kwargs or {}))


def _cause(error: BaseException) -> str:
    """Name the operation that stopped an export, and the line of the user's code if one was running."""
    while error.__cause__ is not None:
        error = error.__cause__
    reason = str(error).strip().partition("\n")[0][:300]
    if "data-dependent" in reason.lower():
        reason = "Python code depends on the values in a tensor"
    for frame, line in reversed(list(traceback.walk_tb(error.__traceback__))):
        package = frame.f_globals.get("__name__", "torch").partition(".")[0]
        if package not in _LIBRARIES and package not in sys.stdlib_module_names - {"__main__"}:
            file = frame.f_code.co_filename
            source = linecache.getline(file, line).strip()[:200]
            return f"{reason} ({Path(file).name}, line {line}: {source})"
    return reason
