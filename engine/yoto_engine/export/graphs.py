"""A network's ONNX graph, traced from torch and checked against it."""

import io
import linecache
import logging
import sys
import traceback
import warnings
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stderr
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxscript.optimizer
import torch
from torch.overrides import TorchFunctionMode

from yoto_engine.export.operation_module import TensorModule
from yoto_engine.formats.answers import agree, sample_inputs
from yoto_engine.formats.onnx_nodes import all_nodes
from yoto_engine.formats.onnx_sessions import INPUT_PREFIX, OUTPUT_PREFIX, WEIGHTS, OnnxFunction
from yoto_engine.formats.ports import Array, port_type
from yoto_engine.task.procedural import passes
from yoto_engine.task.protocol import Task
from yoto_spec.model.manifest import Port

# The first that has RegexFullMatch, which exported files use.
_OPSET = 20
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


def export(
    module: TensorModule, examples: Sequence[Mapping[str, Array]], parameters: Mapping[str, Array]
) -> Graph:
    """Trace a network on the first of `examples`, for any number of rows and every size that its ports allow.

    Raises `NotExportable` unless the graph gives the network's answers on all of them.
    """
    try:
        with _NoDerivatives():
            answers = [module.named_arrays(example) for example in examples]
        model = _trace(module, examples[0], list(answers[0]))
        used = _hollow(model, parameters)
        graph = Graph(model.SerializeToString(), used)
        function = OnnxFunction(graph.data, {name: parameters[name] for name in used})
        for example, expected in zip(examples, answers, strict=True):
            for found, (name, output) in zip(function(example), expected.items(), strict=True):
                if not agree(found, output):
                    raise NotExportable(f"the graph's {name} differs from the network's")
    except (NotExportable, MemoryError):
        raise
    except Exception as error:  # the exporter and the runtime fail with many unrelated types
        raise NotExportable(_cause(error)) from error
    return graph


def example_call(
    task: Task[Any, Any], operation: str, inputs: Mapping[str, Array], points: list[dict[str, float]]
) -> dict[str, Array]:
    """Inputs to check a graph on: real ones where `inputs` has them, with the λ of `points` in turn."""
    rows = len(next(iter(inputs.values())))
    arrays = sample_inputs(passes(task)[operation].inputs, task.space, task.files())
    arrays[WEIGHTS] = np.array([[point[term] for term in task.space.terms] for point in points], np.float32)
    return {key: inputs.get(key, array[np.arange(rows) % len(array)]) for key, array in arrays.items()}


def _trace(module: TensorModule, example: Mapping[str, Array], outputs: list[str]) -> onnx.ModelProto:
    tensors = tuple(torch.tensor(example[key][[0, 0, 0]]) for key in module.keys)
    rows, free = torch.export.Dim("rows"), _free_axes(module.inputs)
    shapes = tuple(
        {0: rows} | dict.fromkeys(free.get(key, ()), torch.export.Dim.DYNAMIC) for key in module.keys
    )
    with _quietly(), torch.no_grad():
        program = torch.onnx.export(
            module,
            tensors,
            input_names=[INPUT_PREFIX + key for key in module.keys],
            output_names=[OUTPUT_PREFIX + name for name in outputs],
            opset_version=_OPSET,
            dynamic_shapes=(shapes,),
            optimize=False,
            verbose=False,
        )
        assert program is not None
        _simplify(program, module.state_dict())
    model = program.model_proto
    # The exporter's notes hold stack traces with this machine's paths, and are most of the file.
    graph = model.graph
    for part in (graph, *all_nodes(graph), *graph.input, *graph.output, *graph.initializer):
        part.ClearField("metadata_props")
    del graph.value_info[:]
    return model


def _simplify(program: torch.onnx.ONNXProgram, parameters: Container[str]) -> None:
    """Remove the nodes that do nothing. The parameters pose as inputs meanwhile, so that none is folded."""
    graph = program.model.graph
    own_inputs = len(graph.inputs)
    graph.inputs.extend(value for name, value in graph.initializers.items() if name in parameters)
    onnxscript.optimizer.optimize(program.model)
    while len(graph.inputs) > own_inputs:
        graph.inputs.pop()


def _hollow(model: onnx.ModelProto, parameters: Mapping[str, Array]) -> list[str]:
    """Turn the graph's copies of the parameters into references to them, and list those that it uses."""
    names = {_PARAMETER_PREFIX + name: name for name in parameters}
    read = set()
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


def _free_axes(ports: Sequence[Port]) -> dict[str, list[int]]:
    return {port.name: port_type(port).free_axes for port in ports}


def smaller_row(example: Mapping[str, Array], ports: Sequence[Port]) -> dict[str, Array]:
    """The first row of a batch, cut by an odd amount along each axis that takes any size."""
    row = {name: array[:1] for name, array in example.items()}
    for name, axes in _free_axes(ports).items():
        for axis in axes:
            row[name] = row[name].take(range(max(row[name].shape[axis] - 2 * axis - 1, 1)), axis)
    return row


@contextmanager
def _quietly() -> Iterator[None]:
    """Hide the exporter's warnings, and the pages of its own graphs that it prints when it fails."""
    disabled = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(disabled)


class _NoDerivatives(TorchFunctionMode):
    """Stops a network that differentiates inside its forward pass. The exporter's error would not say so."""

    def __torch_function__(
        self, function: Callable[..., Any], types: object, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function is torch.autograd.grad:
            raise NotImplementedError("torch.autograd.grad has no ONNX form")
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
