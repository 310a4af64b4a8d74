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
    """A task whose `operations` are Python procedures, which call its `stages`.

    The stages are what `run` computes, and what is exported.
    """

    stages: dict[str, Operation]

    @classmethod
    @abstractmethod
    def procedures(
        cls, bundle: Bundle, stages: Mapping[str, Function], limits: Limits
    ) -> Mapping[str, Procedure]:
        """Build each operation from the stages, which the predictor runs on its own runtime."""


def passes(task: Task[Any, Any]) -> dict[str, Operation]:
    """The passes through a task's network, by the name that `run` takes."""
    return task.stages if isinstance(task, ProceduralTask) else task.operations
