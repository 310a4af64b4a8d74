"""What the calls that manage datasets and models send and get back."""

from collections.abc import Callable
from typing import Annotated, Self

from pydantic import Field, JsonValue, model_validator

from yoto_spec.fronts import Front
from yoto_spec.goals import Goal
from yoto_spec.jobs import JobSpec
from yoto_spec.names import Name
from yoto_spec.schema import Record, Spec

VersionNumber = Annotated[int, Field(ge=1, strict=True)]


def with_datasets(spec: JobSpec, find: Callable[[str, str], str]) -> JobSpec:
    """A job whose datasets are each `find(part, name)`, for the parts `dataset`, `validation` and `test`."""
    dataset = find("dataset", spec.dataset)
    held_out = {part: find(part, name) for part, name in spec.split.datasets.items()}
    return spec.model_copy(update={"dataset": dataset, "split": spec.split.model_copy(update=held_out)})


class Sample(Record):
    """Some rows of a dataset, in the form that `inputs` takes."""

    rows: int
    columns: dict[str, list[JsonValue]]


class AliasRequest(Spec):
    version: VersionNumber
    #: Move the alias even if that would break its callers.
    force: bool = False


class PresetRequest(Spec):
    weights: dict[str, Annotated[float, Field(strict=True)]] | None = None
    goal: Goal | None = None

    @model_validator(mode="after")
    def _one_choice(self) -> Self:
        if (self.weights is None) == (self.goal is None):
            raise ValueError("give exactly one of weights and goal")
        return self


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
    #: By default the one that both were tested on, if there is one.
    dataset: str | None = None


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
