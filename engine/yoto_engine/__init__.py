"""Train one network over a range of loss weights, and choose the trade-off afterwards.

Each name is imported when it is first used, so that a process that only serves ONNX never loads torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from yoto_engine.film import Conditioner, Film, Modulated
    from yoto_engine.own.columns import ModuleConfig
    from yoto_engine.own.conditioning import Conditioned, condition
    from yoto_engine.own.declaring import as_task
    from yoto_engine.own.fitting import Fitted, fit
    from yoto_engine.predictor import Predictor
    from yoto_engine.rows import Rows
    from yoto_engine.sampling import Weights
    from yoto_engine.statistics import Scores, mean, share
    from yoto_engine.tasks.task import Batch, Defaults, Task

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
    "film": ("Conditioner", "Film", "Modulated"),
    "own.columns": ("ModuleConfig",),
    "own.conditioning": ("Conditioned", "condition"),
    "own.declaring": ("as_task",),
    "own.fitting": ("Fitted", "fit"),
    "predictor": ("Predictor",),
    "rows": ("Rows",),
    "sampling": ("Weights",),
    "statistics": ("Scores", "mean", "share"),
    "tasks.task": ("Batch", "Defaults", "Task"),
}


def __getattr__(name: str) -> object:
    for module, names in _MODULES.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
