"""A bundle's network on torch: on a GPU, or where it has no ONNX form."""

from yoto_engine.bundle import restore
from yoto_engine.graphs import OperationModule
from yoto_engine.runtimes import Function
from yoto_engine.tasks.procedural import passes
from yoto_spec.models import Bundle


def torch_functions(bundle: Bundle, device: str) -> dict[str, Function]:
    task = restore(bundle).to(device)
    return {operation: OperationModule(task, operation).on_arrays for operation in passes(task)}
