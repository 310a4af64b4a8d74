"""Train one network over a range of loss weights, and choose the trade-off afterwards.

Each name is imported when it is first used, so that a process that only serves ONNX never loads torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from yoto_engine.dataset.rows import Rows
    from yoto_engine.dataset.table import Table
    from yoto_engine.export.text import Text
    from yoto_engine.formats.ports import COLUMNS
    from yoto_engine.inference.predictor import Predictor
    from yoto_engine.inference.saved import SavedModel, load
    from yoto_engine.jobs.fit.api import fit, measure
    from yoto_engine.jobs.fit.fitted import Fitted
    from yoto_engine.nn.conditioning import Conditioned, condition
    from yoto_engine.nn.film import Conditioner, Film, Modulated
    from yoto_engine.nn.layouts import MixedWeightsError
    from yoto_engine.nn.weights import Weights
    from yoto_engine.task.metrics import Scores, mean, share
    from yoto_engine.task.protocol import Batch, Task
    from yoto_engine.task.trainable import WHOLE_BATCH, Defaults
    from yoto_engine.tasks.custom.columns import ModuleConfig
    from yoto_engine.tasks.custom.declaring import as_task
    from yoto_spec.datasets import Column, Profile
    from yoto_spec.errors import InvalidInput
    from yoto_spec.job.tasks import TaskConfig
    from yoto_spec.job.weights import Range, Term, WeightSpace
    from yoto_spec.model.manifest import Operation, Port
    from yoto_spec.schema import Record

__all__ = [
    "COLUMNS",
    "WHOLE_BATCH",
    "Batch",
    "Column",
    "Conditioned",
    "Conditioner",
    "Defaults",
    "Film",
    "Fitted",
    "InvalidInput",
    "MixedWeightsError",
    "Modulated",
    "ModuleConfig",
    "Operation",
    "Port",
    "Predictor",
    "Profile",
    "Range",
    "Record",
    "Rows",
    "SavedModel",
    "Scores",
    "Table",
    "Task",
    "TaskConfig",
    "Term",
    "Text",
    "WeightSpace",
    "Weights",
    "as_task",
    "condition",
    "fit",
    "load",
    "mean",
    "measure",
    "share",
]

_MODULES = {
    "yoto_engine.dataset.rows": ["Rows"],
    "yoto_engine.dataset.table": ["Table"],
    "yoto_engine.export.text": ["Text"],
    "yoto_engine.formats.ports": ["COLUMNS"],
    "yoto_engine.inference.predictor": ["Predictor"],
    "yoto_engine.inference.saved": ["SavedModel", "load"],
    "yoto_engine.jobs.fit.api": ["fit", "measure"],
    "yoto_engine.jobs.fit.fitted": ["Fitted"],
    "yoto_engine.nn.conditioning": ["Conditioned", "condition"],
    "yoto_engine.nn.film": ["Conditioner", "Film", "Modulated"],
    "yoto_engine.nn.layouts": ["MixedWeightsError"],
    "yoto_engine.nn.weights": ["Weights"],
    "yoto_engine.task.metrics": ["Scores", "mean", "share"],
    "yoto_engine.task.protocol": ["Batch", "Task"],
    "yoto_engine.task.trainable": ["WHOLE_BATCH", "Defaults"],
    "yoto_engine.tasks.custom.columns": ["ModuleConfig"],
    "yoto_engine.tasks.custom.declaring": ["as_task"],
    "yoto_spec.datasets": ["Column", "Profile"],
    "yoto_spec.errors": ["InvalidInput"],
    "yoto_spec.job.tasks": ["TaskConfig"],
    "yoto_spec.job.weights": ["Range", "Term", "WeightSpace"],
    "yoto_spec.model.manifest": ["Operation", "Port"],
    "yoto_spec.schema": ["Record"],
}


def __getattr__(name: str) -> object:
    for module, names in _MODULES.items():
        if name in names:
            return getattr(import_module(module), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
