"""The job that a user writes: the YAML file, the HTTP body and the Python argument alike."""

from collections.abc import Mapping
from typing import Annotated, Any, Final, Literal, Self

from pydantic import BaseModel, Field, model_validator

from yoto_spec.job.optimizers import OptimizerConfig
from yoto_spec.job.schedules import ScheduleConfig
from yoto_spec.job.tasks import AnyTaskConfig
from yoto_spec.job.weights import Sampling, Weight
from yoto_spec.names import Name
from yoto_spec.schema import Count, NonNegative, Positive, Share, Spec

Device = Literal["auto", "cpu", "cuda"]

#: The edition of the default split, ranges and network that new jobs get.
EDITION: Final = 2

#: A share of the rows, or another dataset.
HeldOut = Annotated[Annotated[float, Field(gt=0, lt=1)] | str, Field(union_mode="left_to_right")]


class Split(Spec):
    """`validation` rows steer training; `test` rows only measure the front."""

    #: Random, unless the table has dates or repeated entities: then the job must say.
    kind: Literal["random", "time", "group"] | None = None
    column: str | None = None
    validation: HeldOut | None = None
    test: HeldOut | None = None
    #: How many networks to train, each without another part of the rows. By default, training chooses.
    folds: int | None = Field(default=None, ge=1, le=20, exclude_if=lambda folds: folds is None)
    #: Set by training: a hash of the held-out rows, if it moved some that `init_from` had learnt from.
    rearranged: str | None = Field(default=None, max_length=16)

    @model_validator(mode="after")
    def _usable(self) -> Self:
        if self.kind in ("time", "group") and self.column is None:
            raise ValueError(f"a {self.kind} split needs a column; add it")
        if self.kind not in ("time", "group") and self.column is not None:
            raise ValueError("column needs kind: time or kind: group")
        if self.kind == "time" and self.folds == 2:
            raise ValueError("a time split needs 3 or more folds, or 1")
        if self.validation is not None and (self.folds or 1) > 1:
            raise ValueError("with folds, the folds validate; leave out either folds or validation")
        if sum(part for part in (self.validation, self.test) if isinstance(part, float)) > 0.99:
            raise ValueError("validation and test leave no rows to train on; lower them")
        return self

    @property
    def datasets(self) -> dict[str, str]:
        """The parts that are other datasets: `{"test": "adult-test"}`."""
        parts = {"validation": self.validation, "test": self.test}
        return {part: held for part, held in parts.items() if isinstance(held, str)}


class EarlyStopping(Spec):
    #: How many validations in a row may bring no improvement.
    patience: Count = 8
    min_delta: NonNegative = 0


class Pruning(Spec):
    """Zero the smallest weights when training ends."""

    share: Share | None = None
    threshold: Positive | None = None
    #: Steps of further training with those weights held at zero; by default half as many as the run had.
    finetune_steps: int | None = Field(default=None, ge=0, le=10**9)

    @model_validator(mode="after")
    def _one_rule(self) -> Self:
        if (self.share is None) == (self.threshold is None):
            raise ValueError("give exactly one of share and threshold")
        return self


class Training(Spec):
    """How to train. Whatever is left out takes the task's default."""

    weights: dict[str, Weight] = {}
    sampling: Sampling = "range"
    optimizer: OptimizerConfig | None = None
    schedule: ScheduleConfig | None = None
    steps: Count | None = None
    epochs: Annotated[float, Field(gt=0, le=1e6)] | None = None
    batch_size: Count | None = None
    validate_every: Count | None = None
    #: In steps; by the clock when left out.
    checkpoint_every: Count | None = None
    early_stopping: EarlyStopping | None = None
    #: Which parameters become the model: those with the lowest validation loss over the range, or the last.
    keep: Literal["best", "last"] | None = Field(default=None, exclude_if=lambda keep: keep is None)
    #: Whether they are a moving average over the last steps, in the tasks that gain from one.
    average: bool = True
    prune: Pruning | None = None
    #: `paper` leaves out balancing, the trained ends and the opening range: a baseline to compare with.
    recipe: Literal["full", "paper"] = "full"
    device: Device = "auto"
    seed: int = Field(default=0, ge=0, lt=2**32)
    #: Set by training, to `EDITION`. A version's job without one is of edition 1.
    edition: Literal[1, 2] | None = Field(default=None, exclude_if=lambda edition: edition is None)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.steps is not None and self.epochs is not None:
            raise ValueError("steps and epochs both set the length of the run; keep one")
        if self.optimizer is not None and self.schedule is not None:
            self.optimizer.check_schedule(self.schedule)
        return self


class JobSpec(Training):
    #: Each finished job adds a version to this name.
    model: Name
    #: The name or id of an uploaded dataset.
    dataset: str
    task: AnyTaskConfig
    split: Split = Field(default_factory=Split)
    #: What to start from: a version, such as `income@3`, or the id of uploaded parameters.
    init_from: str | None = None
    #: Among waiting jobs, a higher priority starts first. A running job is never interrupted.
    priority: int = Field(default=0, ge=-1000, le=1000, exclude_if=lambda priority: priority == 0)

    @property
    def datasets(self) -> dict[str, str]:
        """Each dataset, by the field that names it: `dataset`, `split.test`, `task.styles.wave`."""
        others = {"split": self.split.datasets, "task": self.task.datasets}
        return {"dataset": self.dataset} | {
            f"{part}.{field}": name for part, named in others.items() for field, name in named.items()
        }

    def with_fields(self, values: Mapping[str, str]) -> Self:
        """The job with other values in some fields, which are named as in `datasets`."""
        changed: Self = _replaced(self, "", values)
        return changed


def _replaced(node: Any, field: str, values: Mapping[str, str]) -> Any:
    if field in values:
        return values[field]
    prefix = field and f"{field}."
    if not any(each.startswith(prefix) for each in values):
        return node
    if isinstance(node, list):
        return [_replaced(child, f"{prefix}{index}", values) for index, child in enumerate(node)]
    if not isinstance(node, dict | BaseModel):
        return node
    old = dict(node)
    new = {key: _replaced(child, f"{prefix}{key}", values) for key, child in old.items()}
    if isinstance(node, dict):
        return new
    return node.model_copy(update={key: child for key, child in new.items() if child is not old[key]})
