"""A task's operation in the form that the exporter traces and the torch runtime calls."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from yoto_engine.formats.ports import COLUMNS, Array, is_column
from yoto_engine.nn.weights import Weights
from yoto_engine.task.procedural import passes
from yoto_engine.task.protocol import Task


class OperationModule(nn.Module):
    """One operation as a function of plain tensors: from its inputs in order and then λ, to its outputs."""

    def __init__(self, task: Task[Any, Any], operation: str):
        super().__init__()
        self.task = task.eval()
        self.operation = operation
        self.ports = ports = passes(task)[operation]
        self.inputs = [COLUMNS] * any(map(is_column, ports.inputs))
        self.inputs += [port.name for port in ports.inputs if not is_column(port)]
        self.outputs = [port.name for port in ports.outputs]
        self.training = False

    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        inputs = dict(zip(self.inputs, tensors[:-1], strict=True))
        outputs = self.task.run(self.operation, inputs, Weights.of(self.task.space, tensors[-1]))
        return tuple(outputs[name] for name in self.outputs)

    def on_arrays(self, arrays: Mapping[str, Array]) -> list[Array]:
        with torch.inference_mode():
            outputs = self(*(torch.tensor(array, device=self.task.device) for array in arrays.values()))
            return [output.cpu().numpy() for output in outputs]
