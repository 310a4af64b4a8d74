"""Tasks whose operations are more than one pass through a network: a search, say, or entropy coding."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Any

from yoto_engine.formats.calls import Procedure
from yoto_engine.formats.onnx_sessions import Function
from yoto_engine.task.protocol import Blueprint, Config, Task
from yoto_spec.config.limits import Limits
from yoto_spec.model.manifest import Bundle, Operation


class ProceduralTask(Task[Config, Blueprint]):
    """Its `operations` are Python procedures. What `run` computes, and what is exported, are its `stages`."""

    stages: dict[str, Operation]

    @classmethod
    @abstractmethod
    def procedures(
        cls, bundle: Bundle, stages: Mapping[str, Function], limits: Limits
    ) -> Mapping[str, Procedure]:
        """One for each operation, made of the stages as the predictor's runtime computes them."""


def passes(task: Task[Any, Any]) -> dict[str, Operation]:
    """All that a task's `run` computes."""
    return task.stages if isinstance(task, ProceduralTask) else task.operations
