"""What a job says about a user's module: the columns that it takes, and those that it learns to give."""

from typing import Annotated, ClassVar, Literal

from pydantic import Field

from yoto_spec.datasets import Column, Profile
from yoto_spec.errors import InvalidInput, quote
from yoto_spec.job.tasks.config import MOST_CLASSES, Side, TaskConfig

Names = str | Annotated[list[str], Field(min_length=1)]
#: How a task reads its input columns. `columns` is numbers or a picture, whichever the job names.
InputKind = Literal["columns", "integers", "sequence", "integer sequence", "text"]


class ModuleConfig(TaskConfig):
    """The `task` of a job that trains a user's module. Subclass it to add the module's own settings."""

    #: Set by `as_task`.
    input_kind: ClassVar[InputKind] = "columns"

    #: Columns of numbers, or one column of pictures, text or sequences.
    input: Names
    #: One column of pictures or of classes, or columns of numbers. Without it, the input is its own target.
    target: Names | None = None
    #: The target's numbers, or the values of its pixels, are the labels of classes.
    classes: bool = False
    #: The side of the pictures, or of the crops, that the module trains on; by default their own, up to 64.
    image_size: Side | None = None

    def sides(self, data: Profile) -> tuple[list[Column], list[Column]]:
        """Find the columns of the input and those of the target."""
        inputs = self._inputs(data)
        if self.target is None:
            if self.classes:
                raise InvalidInput("task.target: classes need one; name the column of their labels")
            if self.input_kind != "columns":
                raise InvalidInput(f"task.target: {self.kind} needs one; name the column to predict")
            return inputs, inputs
        targets = _find(data, self.target, "task.target", {"image", "category"})
        first = targets[0]
        if self.classes and len(targets) > 1:
            raise InvalidInput("task.classes: it needs one column of labels as the target; name only that")
        if self.has_labels(first) and not 2 <= first.distinct <= MOST_CLASSES:
            raise InvalidInput(
                f"task.target: {quote(first.name)} has {first.distinct:,} classes; "
                f"give it 2 to {MOST_CLASSES:,}"
            )
        for column in targets:
            if column.missing:
                raise InvalidInput(
                    f"task.target: {quote(column.name)} is blank in {column.missing:,} rows; "
                    "fill them in or remove them"
                )
        return inputs, targets

    def _inputs(self, data: Profile) -> list[Column]:
        if self.input_kind in ("columns", "integers"):
            return _find(data, self.input, "task.input", {"image"} if self.input_kind == "columns" else set())
        # A column with few distinct cells is uploaded as a category.
        first, *others = (data.column(name, "task.input") for name in _listed(self.input))
        if others or first.type not in ("text", "category"):
            cells = "text" if self.input_kind == "text" else "lists of numbers, such as [3, 17, 5]"
            raise InvalidInput(f"task.input: {self.kind} takes one column of {cells}; name only that")
        return [first]

    def has_labels(self, target: Column) -> bool:
        """Whether each row of the target is the label of one class."""
        return target.type == "category" or (self.classes and target.type != "image")

    def columns(self, data: Profile) -> list[Column]:
        inputs, targets = self.sides(data)
        return [*inputs, *targets]

    def labelled(self, data: Profile) -> list[str]:
        _, (target, *_) = self.sides(data)
        return [target.name] if self.has_labels(target) else []


def _listed(names: Names) -> list[str]:
    return [names] if isinstance(names, str) else names


def _find(data: Profile, names: Names, field: str, alone: set[str]) -> list[Column]:
    """Find several number columns, or one column of a type in `alone`."""
    columns = [data.column(name, field) for name in _listed(names)]
    for column in columns:
        if column.type != "number" and (len(columns) > 1 or column.type not in alone):
            otherwise = f", or one {' or '.join(sorted(alone))} column" if alone else ""
            raise InvalidInput(
                f"{field}: {quote(column.name)} has the type {column.type}; name number columns{otherwise}"
            )
    return columns
