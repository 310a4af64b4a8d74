"""A model that `save` wrote, read back. It needs neither torch nor the network's code."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from yoto_engine.export.inspection import OPERATION, inspect_saved
from yoto_engine.formats.model_files import read_zip
from yoto_engine.inference.predictor import Predictor
from yoto_spec.config.limits import Limits
from yoto_spec.errors import InvalidInput
from yoto_spec.job.spec import Device
from yoto_spec.model import goals
from yoto_spec.model.manifest import Bundle
from yoto_spec.schema import parse

AnyGoal = goals.Goal | Mapping[str, object]


def load(path: str | os.PathLike[str], *, device: Device = "cpu") -> "SavedModel":
    """Open a file that `model.save` wrote."""
    limits = Limits()
    bundle = read_zip(Path(path), limits)
    inspect_saved(bundle, limits)
    return SavedModel(bundle, device)


class SavedModel:
    """A saved model, which answers exactly as it will once it is pushed."""

    def __init__(self, bundle: Bundle, device: Device = "cpu"):
        self.bundle = bundle
        #: What each λ achieved on the test examples.
        self.front = bundle.manifest.front
        ports = bundle.manifest.operations[OPERATION]
        self.inputs, self.outputs = ports.inputs, ports.outputs
        self._predictor = Predictor(bundle, device=device)

    def resolve(self, goal: AnyGoal) -> goals.Resolution:
        """The weights that best meet a goal, with their losses and metrics."""
        return goals.resolve(parse(goals.Goal, goal, "goal"), self.front)

    def predict(
        self, inputs: Any, weights: Mapping[str, Any] | None = None, *, goal: AnyGoal | None = None
    ) -> Any:
        """The outputs by name, for a batch of inputs by name. A weight is a number, or one for each row.

        A model's only input may be given without its name, and its only output then comes back without one.
        """
        if weights is not None and goal is not None:
            raise InvalidInput("weights and goal both choose the trade-off; keep one")
        chosen = (weights or {}) if goal is None else self.resolve(goal).weights
        if hasattr(type(inputs), "columns"):
            inputs = self._from_frame(inputs)
        is_rows = isinstance(inputs, list) and any(isinstance(row, Mapping) for row in inputs[:1])
        is_unnamed = len(self.inputs) == 1 and not is_rows and not isinstance(inputs, Mapping)
        if is_unnamed:
            inputs = {self.inputs[0].name: inputs}
        if isinstance(inputs, Mapping):
            inputs = {name: _plain(values) for name, values in inputs.items()}
        outputs = self._predictor.predict(inputs, {term: _plain(each) for term, each in chosen.items()})
        return outputs[self.outputs[0].name] if is_unnamed and len(self.outputs) == 1 else outputs

    def _from_frame(self, frame: Any) -> Any:
        """A data frame's columns by name. If none is the only input, they are that input's features."""
        names = list(getattr(frame, "column_names", frame.columns))
        if len(self.inputs) == 1 and self.inputs[0].name not in names:
            return np.asarray(frame)
        return {name: np.asarray(frame[name]).tolist() for name in names}


def _plain(values: Any) -> Any:
    """A torch tensor or a data frame's column as an array, or as a number if it has no axes."""
    return np.asarray(values)[()] if hasattr(values, "__array__") else values
