"""A network's operation in the form that the exporter traces and the torch runtime calls."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from yoto_engine.formats.onnx_sessions import WEIGHTS
from yoto_engine.formats.ports import Array, input_keys
from yoto_engine.nn.weights import Weights
from yoto_engine.task.procedural import passes
from yoto_engine.task.protocol import Task
from yoto_spec.model.manifest import Port


class TensorModule(nn.Module):
    """A network as a function of plain tensors: from its inputs in the order of `keys`, to its outputs."""

    def __init__(self, network: nn.Module, inputs: Sequence[Port]):
        super().__init__()
        self.network = network.eval()
        self.inputs = inputs
        self.keys = [*input_keys(inputs), WEIGHTS]
        self.training = False

    def run(self, inputs: dict[str, Tensor], weights: Tensor) -> dict[str, Tensor]:
        """The outputs by name, in the order of their ports."""
        raise NotImplementedError

    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        return tuple(self.by_name(dict(zip(self.keys, tensors, strict=True))).values())

    def by_name(self, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
        inputs = {key: tensor for key, tensor in tensors.items() if key != WEIGHTS}
        return self.run(inputs, tensors[WEIGHTS])

    def named_arrays(self, arrays: Mapping[str, Array]) -> dict[str, Array]:
        """Run the network on arrays.

        Gradients stay enabled, because a network may differentiate its output, as a PINN does. That records
        nothing for other networks once their parameters are frozen.
        """
        device = next(self.parameters()).device
        with torch.enable_grad():
            outputs = self.by_name({key: torch.tensor(arrays[key], device=device) for key in self.keys})
        return {name: output.detach().cpu().numpy() for name, output in outputs.items()}

    def on_arrays(self, arrays: Mapping[str, Array]) -> list[Array]:
        return list(self.named_arrays(arrays).values())


class OperationModule(TensorModule):
    """One operation, or stage, of a task."""

    network: Task[Any, Any]

    def __init__(self, task: Task[Any, Any], operation: str):
        ports = passes(task)[operation]
        super().__init__(task, ports.inputs)
        self.operation = operation
        self.ports = ports

    def run(self, inputs: dict[str, Tensor], weights: Tensor) -> dict[str, Tensor]:
        outputs = self.network.run(self.operation, inputs, Weights.of(self.network.space, weights))
        return {port.name: outputs[port.name] for port in self.ports.outputs}
