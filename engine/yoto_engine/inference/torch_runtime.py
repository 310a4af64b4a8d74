"""A bundle's network on torch: on a GPU, or where it has no ONNX form."""

import threading
from collections.abc import Mapping
from functools import partial

import numpy as np
import structlog
import torch
from torch import Tensor

from yoto_engine.export.bundle import restore_unchanged
from yoto_engine.export.operation_module import OperationModule
from yoto_engine.formats.calls import Procedure
from yoto_engine.formats.onnx_sessions import WEIGHTS, Function
from yoto_engine.formats.ports import Array
from yoto_engine.nn.cuda_graphs import Replayed
from yoto_engine.task.procedural import ProceduralTask, passes
from yoto_engine.task.registry import find_task
from yoto_spec.config.limits import Limits
from yoto_spec.model.manifest import Bundle

#: A batch is padded to the next of these sizes, and each has a CUDA graph. A larger one runs eagerly.
_GRAPH_ROWS = (1, 16, 64, 256, 1024)
# One pass at a time: torch allows one capture in a process, and its precision is a global setting.
_GPU = threading.Lock()

log = structlog.get_logger()


def torch_functions(bundle: Bundle, device: str, threads: int | None = None) -> dict[str, Function]:
    """A function for each operation or stage, if the task's code still gives the stored answers."""
    if threads is not None:
        torch.set_num_threads(threads)
    task = restore_unchanged(bundle).requires_grad_(False).to(device)
    modules = {operation: OperationModule(task, operation) for operation in passes(task)}
    if device == "cuda":
        return {name: _GpuFunction(module) for name, module in modules.items()}
    lock = threading.Lock()  # a task's code need not be safe for two threads
    return {name: partial(_one_at_a_time, lock, module) for name, module in modules.items()}


def _one_at_a_time(lock: threading.Lock, module: OperationModule, arrays: Mapping[str, Array]) -> list[Array]:
    with lock:
        return module.on_arrays(arrays)


def task_procedures(
    bundle: Bundle, stages: Mapping[str, Function], limits: Limits
) -> Mapping[str, Procedure]:
    """The operations of a `ProceduralTask`, built from its stages."""
    kind = find_task(bundle.manifest.task, needed=bundle.manifest.package).load()
    assert issubclass(kind, ProceduralTask)
    return kind.procedures(bundle, stages, limits)


class _GpuFunction:
    """Runs an operation on the GPU, through CUDA graphs where its task allows them."""

    def __init__(self, module: OperationModule):
        self._module = module
        self._sizes = _GRAPH_ROWS if module.network.replayable and not module.ports.any_size else ()
        self._passes: dict[int, _Pass] = {}

    def __call__(self, arrays: Mapping[str, Array]) -> list[Array]:
        size = next((size for size in self._sizes if size >= len(arrays[WEIGHTS])), None)
        # By default cuDNN keeps 10 bits of each factor, and the answers would not be the CPU's.
        with _GPU, torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            if size is None:
                return self._module.on_arrays(arrays)
            if size not in self._passes:
                self._passes[size] = _Pass(self._module, arrays, size)
            return self._passes[size](arrays)


class _Pass:
    """The copy to the GPU, the network and the copy back as one graph, between buffers of a fixed size.

    Rows beyond a batch keep what an earlier one left there. They affect no other row, and are not read.
    """

    def __init__(self, module: OperationModule, example: Mapping[str, Array], size: int):
        self._module = module
        self._inputs = [
            torch.from_numpy(np.repeat(example[key][:1], size, 0)).pin_memory() for key in module.keys
        ]
        self._outputs: list[Tensor] = []
        self._run = Replayed(self._forward, lambda cause: log.warning("no CUDA graph", cause=cause))

    def __call__(self, arrays: Mapping[str, Array]) -> list[Array]:
        rows = len(arrays[WEIGHTS])
        for buffer, key in zip(self._inputs, self._module.keys, strict=True):
            buffer.numpy()[:rows] = arrays[key]
        self._run()
        torch.cuda.current_stream().synchronize()
        return [buffer.numpy()[:rows].copy() for buffer in self._outputs]

    @torch.enable_grad()  # as in `OperationModule.named_arrays`
    def _forward(self) -> None:
        outputs = self._module(*(buffer.cuda(non_blocking=True) for buffer in self._inputs))
        if not self._outputs:
            self._outputs = [torch.empty(each.shape, dtype=each.dtype, pin_memory=True) for each in outputs]
        for buffer, output in zip(self._outputs, outputs, strict=True):
            buffer.copy_(output.detach(), non_blocking=True)
