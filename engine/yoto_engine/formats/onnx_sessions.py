"""A bundle's network as functions of arrays, and their form on ONNX Runtime, which needs no torch."""

import os
from collections.abc import Callable, Mapping

from yoto_engine.formats.ports import Array
from yoto_engine.formats.tensor_files import PARAMETERS, unpack
from yoto_spec.model.manifest import Bundle

WEIGHTS = "weights"

#: One pass through a network: its inputs, λ under `WEIGHTS` among them, to its outputs in port order.
Function = Callable[[Mapping[str, Array]], list[Array]]


def graph_file(operation: str) -> str:
    return f"{operation}.onnx"


class OnnxFunction:
    """Runs a graph that names its parameters but does not hold them, so that a model stores each once."""

    def __init__(self, graph: bytes, parameters: Mapping[str, Array], threads: int = 1):
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # read when the library is imported
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = 3
        # The arena would keep the memory of the largest batch ever seen.
        options.enable_cpu_mem_arena = False
        self._values = [onnxruntime.OrtValue.ortvalue_from_numpy(array) for array in parameters.values()]
        options.add_external_initializers(list(parameters), self._values)
        self._session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
        self._inputs = [node.name for node in self._session.get_inputs()]
        self._outputs = [node.name for node in self._session.get_outputs()]

    def __call__(self, inputs: Mapping[str, Array]) -> list[Array]:
        outputs: list[Array] = self._session.run(
            self._outputs, dict(zip(self._inputs, inputs.values(), strict=True))
        )
        return outputs


def onnx_functions(bundle: Bundle, threads: int) -> dict[str, Function]:
    parameters = unpack(bundle.files[PARAMETERS])
    return {
        operation: OnnxFunction(
            bundle.files[graph_file(operation)], {name: parameters[name] for name in used}, threads
        )
        for operation, used in bundle.manifest.graphs.items()
    }
