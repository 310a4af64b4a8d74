"""The two sides of a user's module, its input and its target: from columns to tensors, and back to ports."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from yoto_engine.dataset.editions import edition_of
from yoto_engine.dataset.rows import Rows
from yoto_engine.export.text import Text
from yoto_engine.formats.ports import COLUMNS, NO_FILES, Array, port_type
from yoto_engine.nn.convolutions import picture_shape, to_unit
from yoto_engine.task.protocol import Batch
from yoto_engine.tasks.custom.columns import ModuleConfig
from yoto_engine.tasks.custom.pictures import Colour, colours_in, packed, scaled_by_nearest
from yoto_spec.config.limits import Limits
from yoto_spec.datasets import Column
from yoto_spec.errors import InvalidInput, TooLarge, quote
from yoto_spec.model.manifest import Port
from yoto_spec.schema import Record

_MOST_MASK_CLASSES = 256
# A target picture with no more values than this is scaled as a mask is, even if the job gives no `classes`.
_MOST_FLAT_COLOURS = 16
# Sequences are held padded to the longest.
_MOST_PADDED_VALUES = 2**29


class Columns(Record):
    """What a blueprint stores about one side."""

    ports: list[Port]
    #: The columns that a tensor of integers is made from.
    sources: list[str] = []
    #: The pixel values of a mask, in the order of its classes.
    colours: list[Colour] = []
    #: The pictures are scaled without interpolation.
    nearest: bool = False


class Side:
    """How one side is read from a dataset, handed to the module, and answered."""

    files: Mapping[str, bytes] = NO_FILES
    #: Rows differ in length, and the module is told which part is padding.
    is_padded = False

    def __init__(self, columns: Columns):
        self.columns, self.ports, self.port = columns, columns.ports, columns.ports[0]

    @property
    def key(self) -> str:
        """The name of its array among an operation's inputs."""
        return self.port.name

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of one example as the module takes or gives it. A 0 is any length."""
        return self.port.shape

    def read(self, rows: Rows) -> Array:
        """Read rows in the form in which serving hands them over."""
        return rows.inputs(self.ports, self.files)[self.key]

    def as_target(self, stored: Array, rows: Rows) -> Array:
        """Check what was read, and return what training keeps of it."""
        return stored

    def to_module(self, stored: Tensor) -> Any:
        """Convert a batch to the module's argument, a tuple of arguments, or a dict of keyword arguments."""
        return stored

    def sample(self, length: int) -> Tensor:
        """Make up two rows in the form that `read` gives, `length` long where any length will do."""
        return torch.zeros(2, *(size or length for size in self.port.shape), dtype=torch.uint8)

    def without_padding(self, stored: Tensor) -> Tensor:
        """Cut a batch to its longest row."""
        return stored

    @property
    def outputs(self) -> list[Port]:
        return self.ports

    def answer(self, output: Tensor) -> Batch:
        """Put the module's output under the names of `outputs`."""
        raise NotImplementedError


class Numbers(Side):
    @property
    def key(self) -> str:
        return COLUMNS

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.ports),)

    def as_target(self, stored: Array, rows: Rows) -> Array:
        _refuse(np.isnan(stored), rows, [port.name for port in self.ports], "is blank")
        return stored

    def to_module(self, stored: Tensor) -> Tensor:
        """A blank becomes the median of the training rows."""
        filled = [
            torch.where(values.isnan(), float(port.example or 0), values)
            for port, values in zip(self.ports, stored.float().unbind(1), strict=True)
        ]
        return torch.stack(filled, dim=1)

    def sample(self, length: int) -> Tensor:
        return torch.zeros(2, len(self.ports))

    def answer(self, output: Tensor) -> Batch:
        return {port.name: values for port, values in zip(self.ports, output.unbind(1), strict=True)}


class Classes(Side):
    @property
    def key(self) -> str:
        return COLUMNS

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.port.labels or ()),)

    def as_target(self, stored: Array, rows: Rows) -> Array:
        unusable = np.isnan(stored) | (stored < 0)
        _refuse(unusable, rows, [self.port.name], "is blank, or a class that training never saw")
        return stored

    def to_module(self, stored: Tensor) -> Tensor:
        return stored[:, 0].long()

    @property
    def outputs(self) -> list[Port]:
        name = f"{self.port.name}_probability"
        return [self.port, Port(name=name, type="tensor", shape=self.shape, labels=self.port.labels)]

    def answer(self, output: Tensor) -> Batch:
        label, probability = self.outputs
        return {label.name: output.argmax(1), probability.name: output.softmax(1)}


class Pictures(Side):
    @property
    def shape(self) -> tuple[int, ...]:
        height, width, channels = self.port.shape
        return channels, height, width

    def read(self, rows: Rows) -> Array:
        return scaled_by_nearest(rows, self.port) if self.columns.nearest else super().read(rows)

    def to_module(self, stored: Tensor) -> Tensor:
        return to_unit(stored).contiguous()

    def answer(self, output: Tensor) -> Batch:
        return {self.port.name: output.permute(0, 2, 3, 1)}


class Masks(Pictures):
    """Pictures whose pixel values stand for classes. The module gives a logit for each class and pixel."""

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.columns.colours), *self.port.shape[:2]

    def as_target(self, stored: Array, rows: Rows) -> Array:
        known = packed(np.array(self.columns.colours, np.uint8))
        classes, is_new = np.empty(stored.shape[:3], np.uint8), np.zeros((len(rows), 1), bool)
        for row, mask in enumerate(map(packed, stored)):
            classes[row] = np.searchsorted(known, mask).clip(max=len(known) - 1)
            is_new[row] = (known[classes[row]] != mask).any()
        _refuse(is_new, rows, [self.port.name], "has a pixel value that training never saw")
        return classes

    def to_module(self, stored: Tensor) -> Tensor:
        return stored.long()

    @property
    def outputs(self) -> list[Port]:
        colours = self.columns.colours
        labels: list[Any] = [each[0] if len(each) == 1 else f"#{bytes(each).hex()}" for each in colours]
        shape = (*self.port.shape[:2], len(colours))
        return [
            self.port,
            Port(name=f"{self.port.name}_probability", type="tensor", shape=shape, labels=labels),
        ]

    def answer(self, output: Tensor) -> Batch:
        mask, probability = self.outputs
        logits = output.permute(0, 2, 3, 1)
        colours = logits.new_tensor(self.columns.colours) / 255
        return {mask.name: colours[logits.argmax(3)], probability.name: logits.softmax(3)}


class Integers(Side):
    """Number columns as one tensor of int64, such as the ids of a user and an item."""

    def read(self, rows: Rows) -> Array:
        values = np.stack([rows.numbers(name) for name in self.columns.sources], axis=1)
        _refuse(values != values.round(), rows, self.columns.sources, "is blank or not a whole number")
        return values.astype(np.int64)

    def sample(self, length: int) -> Tensor:
        return super().sample(length).long()


class Sequences(Side):
    """Lists of numbers, or of lists of them. The module gets them padded with 0, and a mask."""

    is_padded = True

    def read(self, rows: Rows) -> Array:
        kind, limits, sequences = port_type(self.port), Limits(), []
        for row, cell in enumerate(rows.cells(self.port.name)):
            try:
                sequences.append(kind.read([json.loads(cell)], limits)[0])
            except (InvalidInput, ValueError, TypeError, RecursionError):
                raise InvalidInput(
                    f"dataset: in data row {rows.index[row] + 1}, {quote(self.port.name)} is {quote(cell)}; "
                    f"give a JSON list that makes a {kind.describe()}"
                ) from None
        longest = max(sequences, key=len)
        if len(sequences) * longest.size > _MOST_PADDED_VALUES:
            raise TooLarge(
                f"dataset: the {len(sequences):,} rows of {quote(self.port.name)}, padded to "
                f"{len(longest):,} steps, hold over {_MOST_PADDED_VALUES:,} values; shorten the longest"
            )
        return kind.stack(sequences)

    def to_module(self, stored: Tensor) -> tuple[Tensor, Tensor]:
        is_padding = self._is_padding(stored)
        return stored.masked_fill(is_padding, 0), ~(is_padding[..., 0] if stored.dim() == 3 else is_padding)

    def sample(self, length: int) -> Tensor:
        return super().sample(length).to(getattr(torch, self.port.dtype))

    def without_padding(self, stored: Tensor) -> Tensor:
        return stored[:, : int(self.to_module(stored)[1].sum(1).max())]

    def _is_padding(self, stored: Tensor) -> Tensor:
        return stored.isnan() if stored.is_floating_point() else stored == port_type(self.port).padding


class Texts(Side):
    """Text as token ids. The module gets them as `input_ids`, with an `attention_mask`."""

    is_padded = True

    def __init__(self, columns: Columns, text: Text):
        super().__init__(columns)
        self._text, self.files = text, text.files()

    @property
    def shape(self) -> tuple[int, ...]:
        return (0,)

    def to_module(self, stored: Tensor) -> dict[str, Tensor]:
        return dict(self._text.arguments(stored))

    def sample(self, length: int) -> Tensor:
        return torch.zeros(2, length, dtype=torch.int64)

    def without_padding(self, stored: Tensor) -> Tensor:
        return stored[:, : int((stored >= 0).sum(1).max())]


def side_of(columns: Columns, text: Text | None = None) -> Side:
    port = columns.ports[0]
    match port.type:
        case "text":
            assert text is not None
            return Texts(columns, text)
        case "tensor":
            return Sequences(columns) if port.any_size else Integers(columns)
        case "image":
            return Masks(columns) if columns.colours else Pictures(columns)
        case "category":
            return Classes(columns)
    return Numbers(columns)


def draft_input(config: ModuleConfig, columns: list[Column], training: Rows, text: Text | None) -> Columns:
    first = columns[0]
    if text is not None:
        return Columns(ports=[text.port(first.name)])
    if config.input_kind == "integers":
        name = first.name if len(columns) == 1 else "input"
        port = Port(name=name, type="tensor", shape=(len(columns),), dtype="int64")
        return Columns(ports=[port], sources=[column.name for column in columns])
    if config.input_kind != "columns":
        return Columns(ports=[_sequence_port(first, training, config.input_kind == "integer sequence")])
    if first.type == "image":
        return Columns(ports=[_picture_port(first, config)])
    return Columns(ports=[_number_port(column, training) for column in columns])


def draft_target(config: ModuleConfig, columns: list[Column], training: Rows) -> Columns:
    first = columns[0]
    if config.has_labels(first):
        return Columns(ports=[Port(name=first.name, type="category", labels=training.labels(first.name)[1])])
    if first.type != "image":
        return Columns(ports=[_number_port(column, training) for column in columns])
    port = _picture_port(first, config)
    if config.target is None or edition_of(training) == 1:
        return Columns(ports=[port])
    most = _MOST_MASK_CLASSES if config.classes else _MOST_FLAT_COLOURS
    colours = colours_in(Rows.all(training.table), first.name, port.shape[2], most)
    if not config.classes:
        return Columns(ports=[port], nearest=colours is not None)
    if colours is None or len(colours) < 2:
        found = "one pixel value" if colours else f"over {most} pixel values"
        raise InvalidInput(
            f"task.target: the masks in {quote(first.name)} have {found}; "
            f"give them 2 to {most} classes, and save them as PNG and not JPEG"
        )
    return Columns(ports=[port], colours=colours, nearest=True)


def _picture_port(column: Column, config: ModuleConfig) -> Port:
    return Port(name=column.name, type="image", shape=picture_shape(column, config.image_size))


def _number_port(column: Column, training: Rows) -> Port:
    values = training.numbers(column.name)
    median = None if np.isnan(values).all() else float(np.nanmedian(values))
    return Port(name=column.name, type="number", decimal=column.decimal, example=median)


def _sequence_port(column: Column, training: Rows, integers: bool) -> Port:
    """The first row shows whether a step is one number or several."""
    (cell,) = training[:1].cells(column.name)
    try:
        step = np.shape(json.loads(cell))[1:2]
    except (ValueError, TypeError, RecursionError):  # reading the rows refuses it, with its number
        step = ()
    dtype = "int64" if integers else "float32"
    return Port(name=column.name, type="tensor", shape=(0, *step), dtype=dtype, marks_padding=True)


def _refuse(unusable: Array, rows: Rows, names: list[str], problem: str) -> None:
    """Name the first cell that is true in `unusable`, which is `[rows, columns]`."""
    if unusable.any():
        row, column = np.argwhere(unusable)[0]
        raise InvalidInput(
            f"dataset: in data row {rows.index[row] + 1}, {quote(names[column])} {problem}; "
            "correct or remove the row"
        )
