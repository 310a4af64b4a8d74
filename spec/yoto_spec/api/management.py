"""The requests and replies of the calls that manage datasets and models."""

import re
from datetime import datetime
from typing import Annotated, Self

from pydantic import Field, JsonValue, model_validator

from yoto_spec.datasets import Label
from yoto_spec.model.fronts import Front
from yoto_spec.model.goals import Goal
from yoto_spec.model.state import Alias
from yoto_spec.names import Name
from yoto_spec.schema import Record, Spec, Stored

VersionNumber = Annotated[int, Field(ge=1, strict=True)]

#: The id of uploaded parameters, which is a hash of their file.
PARAMETERS_ID = re.compile(r"ps-[0-9a-f]{24}")


def is_path(name: str) -> bool:
    """Whether a job's name for a dataset or for `init_from` can only mean a file."""
    return "/" in name or name.endswith(".safetensors")


class Parameters(Stored):
    """An uploaded safetensors file, whose `id` a job can give as `init_from`."""

    id: str
    tensors: int
    parameters: int
    created_at: datetime


class Sample(Record):
    """Some rows of a dataset, in the form that `inputs` takes."""

    rows: int
    columns: dict[str, list[JsonValue]]


class AliasRequest(Spec):
    version: VersionNumber
    #: Move the alias even if that would break its callers, or the version is clearly worse.
    force: bool = False


class Promotion(Alias):
    """An alias that has just been set."""

    #: How the version was compared with the one that it replaced, or why it was not.
    notes: list[str] = []


class PresetRequest(Spec):
    weights: dict[str, Annotated[float, Field(strict=True)]] | None = None
    goal: Goal | None = None
    #: Let outcomes move the goal's λ. The model must log its predictions.
    follow: bool = False

    @model_validator(mode="after")
    def _one_choice(self) -> Self:
        if (self.weights is None) == (self.goal is None):
            raise ValueError("give exactly one of weights and goal")
        if self.follow and not (self.goal and self.goal.subject_to):
            raise ValueError("follow keeps a goal's limits true, so give a goal with subject_to")
        return self


class OutcomesRequest(Spec):
    #: `{column: [values]}` or a list of rows, with the id column and the targets as training had them.
    outcomes: dict[str, list[Label | None]] | list[dict[str, Label | None]]


class OutcomesReply(Record):
    rows: int


class ExportRequest(Spec):
    """With `weights`, a `goal` or a `preset`, the file is an ordinary network. Without, λ is an input."""

    operation: str | None = None
    weights: dict[str, Annotated[float, Field(strict=True)]] | None = None
    goal: Goal | None = None
    preset: str | None = None

    @model_validator(mode="after")
    def _one_choice(self) -> Self:
        if sum(choice is not None for choice in (self.weights, self.goal, self.preset)) > 1:
            raise ValueError("weights, goal and preset each choose λ; give at most one of them")
        return self


class EvaluateRequest(Spec):
    dataset: str
    #: Also measure a front for each value of this column.
    by: str | None = None
    #: What goals call the result; by default, the dataset's name.
    name: Name | None = None
    #: Go on although the training data is gone, and its rows cannot be told from new ones.
    force: bool = False


class Evaluation(Record):
    model: str
    version: int
    name: str
    front: Front
    #: A front for each value of the column that was asked for.
    groups: dict[str, Front] = {}


class CompareRequest(Spec):
    #: The version to set beside this one, as a reference such as `income@3`.
    other: str
    #: By default the one that either was tested on, chosen as a promotion does.
    dataset: str | None = None
    #: Go on although the training data is gone, and its rows cannot be told from new ones.
    force: bool = False


class Compared(Record):
    model: str
    version: int
    front: Front


class Comparison(Record):
    """Two fronts, measured on the same rows."""

    versions: list[Compared]


class TuneRequest(Spec):
    #: The term whose validation loss should be lowest.
    loss: str | None = None
