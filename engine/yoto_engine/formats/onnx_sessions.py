"""A bundle's network as functions of arrays, run by ONNX Runtime without torch."""

import os
from collections.abc import Callable, Mapping, Sequence
from types import ModuleType

from yoto_engine.formats.ports import Array, input_keys
from yoto_engine.formats.tensor_files import PARAMETERS, unpack
from yoto_spec.errors import Unavailable
from yoto_spec.model.manifest import Bundle, Manifest

#: The key of λ among a network's inputs: a float32 matrix with a column for each term.
WEIGHTS = "weights"
#: A stored graph's input is named by this and its key, so that no key can clash with a name inside.
INPUT_PREFIX = "inputs/"
OUTPUT_PREFIX = "outputs/"

#: One pass through a network: from its inputs by key, λ among them, to its outputs in port order.
Function = Callable[[Mapping[str, Array]], list[Array]]

_CPU, _CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
# Format 1 did not name a graph's inputs, and its manifest has no ports for the stages of the codec.
_FORMAT_1_STAGES = {"analyse": ["image"], "synthesise": ["latent"]}


def graph_file(operation: str) -> str:
    return f"{operation}.onnx"


def onnx_runtime() -> ModuleType:
    """Import ONNX Runtime with its telemetry off."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # read when the library is imported
    import onnxruntime

    module: ModuleType = onnxruntime
    return module


def has_cuda_provider() -> bool:
    return _CUDA in onnx_runtime().get_available_providers()


class OnnxFunction:
    """Runs a graph that names its parameters but does not hold them, so that a model stores each once."""

    def __init__(
        self,
        graph: bytes,
        parameters: Mapping[str, Array],
        threads: int = 1,
        *,
        on_gpu: bool = False,
        keys: Sequence[str] | None = None,
    ):
        """`keys` names the inputs of a graph that does not, in their order."""
        runtime = onnx_runtime()
        options = runtime.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = 4  # an error is raised, so it need not be printed too
        # The arena would keep the memory of the largest batch ever seen.
        options.enable_cpu_mem_arena = False
        self._values = [runtime.OrtValue.ortvalue_from_numpy(array) for array in parameters.values()]
        options.add_external_initializers(list(parameters), self._values)
        # TF32 keeps 10 bits of each factor, and the answers would not be the CPU's.
        providers = [(_CUDA, {"use_tf32": "0"}), _CPU] if on_gpu else [_CPU]
        self._session = runtime.InferenceSession(graph, options, providers, enable_fallback=False)
        if on_gpu and _CUDA not in self._session.get_providers():
            raise Unavailable(
                "ONNX Runtime could not start on the GPU; install the CUDA and cuDNN that onnxruntime-gpu "
                "needs, or set YOTO_DEVICE=cpu"
            )
        names = [node.name for node in self._session.get_inputs()]
        keys = keys or [name.removeprefix(INPUT_PREFIX) for name in names]
        self._keys = dict(zip(names, keys, strict=True))
        self._outputs = [node.name for node in self._session.get_outputs()]

    def __call__(self, inputs: Mapping[str, Array]) -> list[Array]:
        feed = {name: inputs[key] for name, key in self._keys.items()}
        outputs: list[Array] = self._session.run(self._outputs, feed)
        return outputs


def onnx_functions(bundle: Bundle, threads: int = 1, on_gpu: bool = False) -> dict[str, Function]:
    """A function for each of a bundle's graphs."""
    parameters = unpack(bundle.files[PARAMETERS])
    return {
        operation: OnnxFunction(
            bundle.files[graph_file(operation)],
            {name: parameters[name] for name in used},
            threads,
            on_gpu=on_gpu,
            keys=unnamed_inputs(bundle.manifest, operation),
        )
        for operation, used in bundle.manifest.graphs.items()
    }


def unnamed_inputs(manifest: Manifest, graph: str) -> list[str] | None:
    """The keys of the inputs of a graph in format 1, in order. Later graphs name theirs."""
    if manifest.format > 1:
        return None
    keys = _FORMAT_1_STAGES[graph] if manifest.procedural else input_keys(manifest.operations[graph].inputs)
    return [*keys, WEIGHTS]
