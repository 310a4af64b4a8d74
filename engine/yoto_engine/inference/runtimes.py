"""Choosing what runs a model: ONNX Runtime or torch, on the CPU or a GPU."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

import structlog

from yoto_engine.formats.calls import Procedure
from yoto_engine.formats.onnx_sessions import Function, has_cuda_provider, onnx_functions
from yoto_engine.formats.ports import Array
from yoto_engine.nn.devices import choose_device, has_gpu_driver, has_torch
from yoto_spec.config.limits import Limits
from yoto_spec.errors import InvalidInput, Unavailable, Unreadable
from yoto_spec.job.spec import Device
from yoto_spec.model.manifest import Bundle, Manifest

# What torch, ONNX Runtime's allocator and CUDA's libraries each say.
_OUT_OF_MEMORY = ("out of memory", "failed to allocate", "alloc_failed", "bad_alloc")

log = structlog.get_logger()


@dataclass(frozen=True)
class Runtime:
    """A loaded model."""

    name: Literal["onnx", "torch"]
    on_gpu: bool
    #: A pass through the network, for each operation or stage.
    functions: Mapping[str, Function]
    #: The operations that are more than one pass.
    procedures: Mapping[str, Procedure]


def load_runtime(bundle: Bundle, device: Device, threads: int | None, limits: Limits) -> Runtime:
    manifest = bundle.manifest
    if (manifest.runtime == "torch" or manifest.procedural) and not has_torch():
        raise Unavailable(
            f"this {manifest.task} model needs torch, which is not installed here; serve it from the full "
            "image, yoto-serve, which is the Dockerfile's default target"
        )
    try:
        runtime = _load_network(
            bundle, "cpu" if device == "auto" and _is_light(manifest) else device, threads
        )
    except Exception as error:
        if not is_out_of_memory(error):
            raise
        raise Unavailable(
            "there is not enough free memory to load the model; lower YOTO_MAX_LOADED_BYTES so that fewer "
            "models stay loaded or, if the GPU is full, set YOTO_DEVICE=cpu"
        ) from error
    if manifest.procedural:
        from yoto_engine.inference.torch_runtime import task_procedures

        return replace(runtime, procedures=task_procedures(bundle, runtime.functions, limits))
    return runtime


def _load_network(bundle: Bundle, device: Device, threads: int | None) -> Runtime:
    """On a GPU, a task's own code is used where it is installed, since CUDA graphs make it the fastest."""
    manifest = bundle.manifest
    if manifest.pushed or not has_torch():
        return _on_onnx(bundle, threads, _onnx_uses_gpu(device))
    where = choose_device(device)
    if manifest.runtime == "onnx" and where == "cpu":
        return _on_onnx(bundle, threads, on_gpu=False)

    from yoto_engine.inference.torch_runtime import torch_functions

    try:
        return Runtime("torch", where == "cuda", torch_functions(bundle, where, threads), {})
    except (InvalidInput, Unreadable) as error:  # the task's package is missing, or has changed
        if manifest.runtime != "onnx":
            raise
        log.warning("serving the stored graph, and not the task's code", cause=str(error))
        return _on_onnx(bundle, threads, _onnx_uses_gpu("auto"))


def _on_onnx(bundle: Bundle, threads: int | None, on_gpu: bool) -> Runtime:
    functions = onnx_functions(bundle, threads or 1, on_gpu)
    if bundle.manifest.pushed:
        functions = {name: partial(_blame_inputs, function) for name, function in functions.items()}
    return Runtime("onnx", on_gpu, functions, {})


def _onnx_uses_gpu(device: Device) -> bool:
    if device == "cuda" and not has_cuda_provider():
        raise InvalidInput(
            "device is cuda, but ONNX Runtime has no CUDA provider here; install onnxruntime-gpu in place of "
            "onnxruntime, or use auto or cpu"
        )
    return device == "cuda" or (device == "auto" and has_gpu_driver() and has_cuda_provider())


def _is_light(manifest: Manifest) -> bool:
    """Whether it is an exported model of a table, which a CPU answers before a GPU would."""
    inputs = [port for operation in manifest.operations.values() for port in operation.inputs]
    is_table = not manifest.pushed and not any(port.shape or port.tokenizer for port in inputs)
    return is_table and manifest.runtime == "onnx"


def _blame_inputs(function: Function, arrays: Mapping[str, Array]) -> list[Array]:
    """Run a pushed network, whose ports cannot say all that it needs, such as ids below some number."""
    try:
        return function(arrays)
    except Exception as error:  # ONNX Runtime's errors have no base class of their own
        if is_out_of_memory(error):
            raise
        cause = str(error).rpartition("Status Message: ")[2].strip()[-300:]
        raise InvalidInput(
            f"inputs: the network cannot take them ({cause}); send values like its data"
        ) from None


def is_out_of_memory(error: BaseException | None) -> bool:
    return isinstance(error, MemoryError) or any(words in str(error).lower() for words in _OUT_OF_MEMORY)
