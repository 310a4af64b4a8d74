"""Train one network over a range of loss weights, and choose the trade-off afterwards.

Each name is imported when it is first used, so that a process that only serves ONNX never loads torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from yoto_engine.dataset.rows import Rows
    from yoto_engine.inference.predictor import Predictor
    from yoto_engine.jobs.fit import Fitted, fit
    from yoto_engine.nn.conditioning import Conditioned, condition
    from yoto_engine.nn.film import Conditioner, Film, Modulated
    from yoto_engine.nn.weights import Weights
    from yoto_engine.task.metrics import Scores, mean, share
    from yoto_engine.task.protocol import Batch, Defaults, Task
    from yoto_engine.tasks.custom.columns import ModuleConfig
    from yoto_engine.tasks.custom.declaring import as_task

__all__ = [
    "Batch",
    "Conditioned",
    "Conditioner",
    "Defaults",
    "Film",
    "Fitted",
    "Modulated",
    "ModuleConfig",
    "Predictor",
    "Rows",
    "Scores",
    "Task",
    "Weights",
    "as_task",
    "condition",
    "fit",
    "mean",
    "share",
]

_MODULES = {
    "nn.film": ("Conditioner", "Film", "Modulated"),
    "tasks.custom.columns": ("ModuleConfig",),
    "nn.conditioning": ("Conditioned", "condition"),
    "tasks.custom.declaring": ("as_task",),
    "jobs.fit": ("Fitted", "fit"),
    "inference.predictor": ("Predictor",),
    "dataset.rows": ("Rows",),
    "nn.weights": ("Weights",),
    "task.metrics": ("Scores", "mean", "share"),
    "task.protocol": ("Batch", "Defaults", "Task"),
}


def __getattr__(name: str) -> object:
    for module, names in _MODULES.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
