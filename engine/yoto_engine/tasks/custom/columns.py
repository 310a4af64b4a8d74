"""Which columns of a dataset a user's module takes and learns to give, and the tensors that they become."""

from typing import Annotated, Self

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from yoto_engine.dataset.rows import Rows
from yoto_engine.formats.ports import COLUMNS, Array
from yoto_engine.nn.convolutions import picture_shape, to_unit
from yoto_engine.task.protocol import Batch
from yoto_spec.datasets import Column, Profile
from yoto_spec.errors import InvalidInput, quote
from yoto_spec.job.tasks.config import MOST_CLASSES, Side, TaskConfig
from yoto_spec.model.manifest import Port
from yoto_spec.schema import Record

Names = str | Annotated[list[str], Field(min_length=1)]


class ModuleConfig(TaskConfig):
    """The `task` of a job that trains a user's module. Subclass it to add the module's own settings."""

    #: One column of pictures, or columns of numbers.
    input: Names
    #: One column of pictures or of classes, or columns of numbers. Without it, the input is its own target.
    target: Names | None = None
    #: The target's numbers are the labels of classes.
    classes: bool = False
    #: The side of the pictures, or of the crops, that the module trains on; by default their own, up to 64.
    image_size: Side | None = None

    def sides(self, data: Profile) -> tuple[list[Column], list[Column]]:
        """The columns of the input, and those of the target."""
        inputs = _find(data, self.input, "task.input", {"image"})
        if self.target is None:
            if self.classes:
                raise InvalidInput("task.target: classes need one; name the column of their labels")
            return inputs, inputs
        targets = _find(data, self.target, "task.target", {"image", "category"})
        first = targets[0]
        if self.classes and (targets[1:] or first.type == "image"):
            raise InvalidInput("task.classes: it needs one column of labels as the target; name only that")
        if self.has_classes(first) and not 2 <= first.distinct <= MOST_CLASSES:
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

    def has_classes(self, target: Column) -> bool:
        return self.classes or target.type == "category"

    def columns(self, data: Profile) -> list[Column]:
        inputs, targets = self.sides(data)
        return [*inputs, *targets]

    def labelled(self, data: Profile) -> list[str]:
        _, (target, *_) = self.sides(data)
        return [target.name] if self.has_classes(target) else []


def _find(data: Profile, names: Names, field: str, alone: set[str]) -> list[Column]:
    """Numbers may come together. A column of a type in `alone` must be the only one."""
    columns = [data.column(name, field) for name in ([names] if isinstance(names, str) else names)]
    for column in columns:
        if column.type != "number" and (columns[1:] or column.type not in alone):
            raise InvalidInput(
                f"{field}: {quote(column.name)} has the type {column.type}; "
                f"name number columns, or one {' or '.join(sorted(alone))} column"
            )
    return columns


class Columns(Record):
    """A module's input or target: one picture, one class, or some numbers."""

    ports: list[Port]

    @classmethod
    def draft(cls, columns: list[Column], training: Rows, side: int | None, classes: bool = False) -> Self:
        first = columns[0]
        if first.type == "image":
            return cls(ports=[Port(name=first.name, type="image", shape=picture_shape(first, side))])
        if classes:
            return cls(ports=[Port(name=first.name, type="category", labels=training.labels(first.name)[1])])
        return cls(ports=[_number_port(column, training) for column in columns])

    @property
    def type(self) -> str:
        return self.ports[0].type

    @property
    def key(self) -> str:
        """The name of its array among an operation's inputs."""
        return self.ports[0].name if self.type == "image" else COLUMNS

    @property
    def shape(self) -> tuple[int, ...]:
        """Of one example, as the module takes or gives it."""
        if self.type == "image":
            height, width, channels = self.ports[0].shape
            return channels, height, width
        return (len(self.ports[0].labels or self.ports),)

    def read(self, rows: Rows) -> Array:
        return rows.inputs(self.ports)[self.key]

    def to_tensor(self, stored: Tensor) -> Tensor:
        """Pictures from 0 to 1 with channels first, class indices, or numbers with the median for a blank."""
        if self.type == "image":
            return to_unit(stored).contiguous()
        if self.type == "category":
            return stored[:, 0].long()
        filled = [
            torch.where(values.isnan(), float(port.example or 0), values)
            for port, values in zip(self.ports, stored.float().unbind(1), strict=True)
        ]
        return torch.stack(filled, dim=1)

    @property
    def outputs(self) -> list[Port]:
        if self.type != "category":
            return self.ports
        (port,) = self.ports
        return [
            port,
            Port(name=f"{port.name}_probability", type="tensor", shape=self.shape, labels=port.labels),
        ]

    def answer(self, output: Tensor) -> Batch:
        """The module's output under the names of `outputs`."""
        if self.type == "image":
            values: tuple[Tensor, ...] = (output.permute(0, 2, 3, 1),)
        else:
            values = (output.argmax(1), output.softmax(1)) if self.type == "category" else output.unbind(1)
        return {port.name: value for port, value in zip(self.outputs, values, strict=True)}


def _number_port(column: Column, training: Rows) -> Port:
    values = training.numbers(column.name)
    median = None if np.isnan(values).all() else float(np.nanmedian(values))
    return Port(name=column.name, type="number", decimal=column.decimal, example=median)
