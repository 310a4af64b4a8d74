"""Torch's two ways to turn a network into an ONNX model.

`torch.export` is the one that torch develops, and it covers the most. The older TorchScript tracer is ten
times as fast, and only it keeps the length of a recurrent layer's sequence free.
"""

import io
import logging
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stderr
from typing import Any

import onnx
import onnxscript.optimizer
import torch
from onnxscript import ir
from torch import Tensor
from torch.overrides import TorchFunctionMode

from yoto_engine.export.operation_module import TensorModule
from yoto_engine.formats.onnx_sessions import INPUT_PREFIX, OUTPUT_PREFIX
from yoto_engine.formats.ports import Array, port_type

# The first that has RegexFullMatch, which exported files use.
_OPSET = 20
# How many rows are traced. Torch would take 1 for a fixed size, and few other sizes are multiples of this.
_ROWS = 7


def with_torch_export(
    module: TensorModule, example: Mapping[str, Array], outputs: Sequence[str]
) -> onnx.ModelProto:
    rows = torch.export.Dim("rows")
    shapes = tuple({0: rows} | dict.fromkeys(axes, torch.export.Dim.DYNAMIC) for axes in _free_axes(module))
    with _quietly(), torch.no_grad():
        program = torch.onnx.export(
            module,
            _arguments(module, example),
            input_names=[INPUT_PREFIX + key for key in module.keys],
            output_names=[OUTPUT_PREFIX + name for name in outputs],
            opset_version=_OPSET,
            dynamic_shapes=(shapes,),
            optimize=False,
            verbose=False,
        )
        assert program is not None
        return _simplified(program.model, module)


def with_torchscript(
    module: TensorModule, example: Mapping[str, Array], outputs: Sequence[str]
) -> onnx.ModelProto:
    """It records one run, so it is right only for a network whose Python code reads no tensor's values."""
    inputs, file = [INPUT_PREFIX + key for key in module.keys], io.BytesIO()
    with _quietly(), torch.no_grad(), _PlainOperations(any(_free_axes(module))):
        torch.onnx.export(
            module,
            _arguments(module, example),
            file,  # type: ignore[arg-type]
            input_names=inputs,
            output_names=[OUTPUT_PREFIX + name for name in outputs],
            opset_version=_OPSET,
            dynamic_axes={
                name: {0: "rows"} | {axis: f"{name}/{axis}" for axis in axes}
                for name, axes in zip(inputs, _free_axes(module), strict=True)
            },
            do_constant_folding=False,
            dynamo=False,
        )
    model = onnx.load_from_string(file.getvalue())
    # It drops an input that nothing reads, such as λ when no term is ranged.
    declared = {value.name: value for value in model.graph.input}
    values = [
        declared.get(name) or _unread(name, example[key])
        for name, key in zip(inputs, module.keys, strict=True)
    ]
    del model.graph.input[:]
    model.graph.input.extend(values)
    with _quietly():
        return _simplified(ir.from_proto(model), module)


class _PlainOperations(TorchFunctionMode):
    """Rewrites the operations of our layers that TorchScript lacks, or would spend extra nodes on."""

    def __init__(self, has_free_axes: bool):
        super().__init__()
        self._has_free_axes = has_free_axes

    def __torch_function__(
        self, function: Callable[..., Any], types: object, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if function is torch.addcmul and not kwargs:
            return args[0] + args[1] * args[2]
        if function is torch.baddbmm and not kwargs:
            return args[0] + args[1] @ args[2]
        if function == Tensor.mT.__get__:  # type: ignore[attr-defined]
            return args[0].transpose(-2, -1)
        if function == Tensor.shape.__get__ and not self._has_free_axes:  # type: ignore[attr-defined]
            # Only a multiple of the number of rows can change. Any other size is a constant.
            return tuple(size if int(size) % _ROWS == 0 else int(size) for size in function(*args))
        if function is Tensor.chunk and len(args) == 2 and kwargs.get("dim"):
            tensor, parts = args
            size = int(tensor.shape[kwargs["dim"]])
            if size % parts == 0:
                return tensor.split([size // parts] * parts, **kwargs)
        return function(*args, **kwargs)


def _simplified(model: ir.Model, module: TensorModule) -> onnx.ModelProto:
    """Remove the nodes that do nothing. The parameters pose as inputs meanwhile, so that none is folded."""
    graph, parameters = model.graph, module.state_dict()
    graph.inputs.extend(value for name, value in graph.initializers.items() if name in parameters)
    onnxscript.optimizer.optimize(model)
    while len(graph.inputs) > len(module.keys):
        graph.inputs.pop()
    return ir.to_proto(model)


def _unread(name: str, like: Array) -> onnx.ValueInfoProto:
    element = onnx.helper.np_dtype_to_tensor_dtype(like.dtype)
    return onnx.helper.make_tensor_value_info(name, element, [None] * like.ndim)


def _arguments(module: TensorModule, example: Mapping[str, Array]) -> tuple[Tensor, ...]:
    return tuple(torch.tensor(example[key].take(range(_ROWS), axis=0, mode="wrap")) for key in module.keys)


def _free_axes(module: TensorModule) -> list[list[int]]:
    """For each of the module's tensors, the axes besides the rows that take any size."""
    free = {port.name: port_type(port).free_axes for port in module.inputs}
    return [free.get(key, []) for key in module.keys]


@contextmanager
def _quietly() -> Iterator[None]:
    """Hide an exporter's warnings, and the pages of its own graphs that it prints when it fails."""
    disabled = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(disabled)
