"""What a supervised model learns from its training rows before any gradient is taken."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from yoto_engine.dataset.folds import TrainingRows
from yoto_engine.dataset.rows import Rows
from yoto_engine.formats.ports import Array
from yoto_engine.nn.convolutions import picture_shape
from yoto_engine.tasks.supervised import inheritance
from yoto_engine.tasks.supervised.classes import ClassHead
from yoto_engine.tasks.supervised.features import Words
from yoto_engine.tasks.supervised.head import Head
from yoto_engine.tasks.supervised.knots import CALENDAR_FIELDS, calendar, choose_knots, robust_scale
from yoto_engine.tasks.supervised.numbers import NumberHead
from yoto_engine.tasks.supervised.targets import ClassTarget, NumberTarget, are_classes, describe_target
from yoto_spec.datasets import Column, Label, label_key
from yoto_spec.errors import InvalidInput, quote
from yoto_spec.job.objectives import SizePenalty
from yoto_spec.job.tasks.supervised import SupervisedConfig, usable
from yoto_spec.model.manifest import Port
from yoto_spec.schema import Record

#: Up to this many rows, classes are learnt best by one hidden layer.
FEW_ROWS = 1000
_SHALLOW_WIDTHS, _NARROW_WIDTHS = (256,), (96, 96, 96)
_FEWEST_ROWS_PER_LABEL = 5
# By edition.
_FEWEST_QUANTILES = {1: 6, 2: 24}
_WORD_BUCKETS = 2**17
_MOST_TOKENS = 256
_FEWEST_ROWS_PER_WORD = 3
_MOST_WORDS = 8000
# Words, scales and correlations are taken from an even sample of at most this many rows.
_MOST_SAMPLED = 50_000
# A number that correlates with time more than this is expected to leave its training range.
_GROWS_WITH_TIME = 0.8
# What a head's outputs are relative to.
_SCALE = {"centre", "spread", "priors"}


class Timeline(Record):
    """The column of a time split, and the last moment in it that each member learnt from."""

    column: str
    ends: list[float]


class Blueprint(Record):
    """The defaults are those of a first-edition model, which lacks those fields."""

    config: SupervisedConfig
    inputs: list[Port]
    #: For each number, and each calendar feature of each date, the values between which it is interpolated.
    knots: list[list[float]]
    #: For each category, how many of its labels (the commonest come first) have an embedding of their own.
    common: list[int]
    targets: dict[str, NumberTarget | ClassTarget]
    rows: int
    mean_row_weight: float
    left_out: list[str]
    #: The edition of the network. The second has smooth embeddings, calibrated probabilities and fair shifts.
    edition: int = 1
    members: int = 1
    hidden: list[int] | None = None
    #: The centre and spread of each number that has `knots`.
    scales: list[tuple[float, float]] = []
    words: dict[str, Words] = {}
    timeline: Timeline | None = None
    #: The column of a group split, if it was left out of the inputs.
    entity: str | None = None

    @classmethod
    def draft(cls, config: SupervisedConfig, training: TrainingRows) -> Self:
        edition, split = training.edition, training.split
        columns, left_out, entity = _choose_inputs(config, training)
        timeline = None
        if split.kind == "time" and split.column is not None and edition > 1:
            times = training.numbers(split.column)
            ends = [float(times[learns].max()) for learns in training.learners().T]
            timeline = Timeline(column=training.column(split.column).name, ends=ends)
        time = next((each.name for each in columns if timeline and each.name == timeline.column), None)
        targets = {
            name: describe_target(name, objectives, training, time)
            for name, objectives in config.targets.items()
        }

        numbers = [training.numbers(column.name) for column in columns if column.type == "number"]
        for column in columns:
            if column.type == "date":
                numbers += list(calendar(torch.from_numpy(training.numbers(column.name))[:, None]).numpy().T)
        counted = {
            column.name: _count_labels(column, training) for column in columns if column.type == "category"
        }
        enough = min(map(_enough_rows, targets.values()))
        ports = [_port(column, config, training, list(counted.get(column.name, ()))) for column in columns]
        sample = slice(None, None, len(training) // _MOST_SAMPLED + 1)
        hidden = None
        if edition > 1 and (training.members > 1 or config.has_gap):
            is_shallow = are_classes(targets) and len(training) <= FEW_ROWS
            hidden = list(_SHALLOW_WIDTHS if is_shallow else _NARROW_WIDTHS)
        return cls(
            config=config,
            inputs=ports,
            knots=[choose_knots(values, _FEWEST_QUANTILES[edition]) for values in numbers],
            common=[sum(count >= enough for count in counts.values()) for counts in counted.values()],
            targets=targets,
            rows=len(training),
            mean_row_weight=float(row_weights(config, training).mean()),
            left_out=left_out,
            edition=edition,
            members=training.members,
            hidden=hidden,
            scales=[robust_scale(values[sample]) for values in numbers] if edition > 1 else [],
            words={
                port.name: _common_words(training[sample].read(port)) for port in ports if port.type == "text"
            },
            timeline=timeline,
            entity=entity,
        )

    @property
    def hidden_widths(self) -> list[int]:
        if self.config.hidden is not None:
            return self.config.hidden
        if any(isinstance(each, SizePenalty) for each in self.config.objectives.values()):
            return [512, 256]
        return self.hidden or [256, 128]

    @property
    def is_cross_fitted(self) -> bool:
        return self.members > 1 and self.timeline is None

    @property
    def numbers(self) -> list[str]:
        """The input behind each list of `knots`."""
        dates = [port.name for port in self.inputs if port.type == "date" for _ in range(CALENDAR_FIELDS)]
        return [port.name for port in self.inputs if port.type == "number"] + dates

    def heads(self) -> list[Head[Any]]:
        return [
            ClassHead(column, self.config.targets[column], target, self.members, self.edition == 1)
            if isinstance(target, ClassTarget)
            else NumberHead(
                column, self.config.targets[column], target, self.members, self.timeline is not None
            )
            for column, target in self.targets.items()
        ]

    def continuing(self, parent: Self) -> Self:
        """This draft with the parent's network, embeddings and target scales.

        It adds the labels that have become common, and knots where a number has left the parent's range.
        """
        update: dict[str, object] = {"edition": parent.edition, "hidden": parent.hidden}
        if parent.edition == 1:
            update["scales"] = []
        if self._input_types == parent._input_types:
            own = {port.name: port for port in self.inputs}
            ports = {port.name: own[port.name] for port in parent.inputs}
            ours, common = self._embedded, []
            for name, embedded in parent._embedded.items():
                labels = _merged(embedded, ours[name])
                common.append(len(labels))
                ports[name] = own[name].model_copy(update={"labels": _merged(labels, own[name].labels or [])})
            if self.config.image_size == parent.config.image_size:
                ports |= {port.name: port for port in parent.inputs if port.type == "image"}
            order = sorted(range(len(self.knots)), key=lambda at: parent.numbers.index(self.numbers[at]))
            knots = [_extended(old, self.knots[at]) for old, at in zip(parent.knots, order, strict=True)]
            update |= {"inputs": list(ports.values()), "knots": knots, "common": common}
            update |= {"scales": parent.scales, "words": parent.words}
        if self._output_labels == parent._output_labels:
            update["targets"] = {
                name: self.targets[name].model_copy(update=target.model_dump(include=_SCALE))
                for name, target in parent.targets.items()
            }
        return self.model_copy(update=update)

    def inherit(self, parent: Self, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """The parent's parameters in this network's layout, without those whose meaning has changed."""
        if self.is_cross_fitted and parent.is_cross_fitted and self.members == parent.members:
            sources = list(range(self.members))
        else:
            sources = [0 if parent.is_cross_fitted else parent.members - 1] * self.members
        kept = inheritance.choose_members(tensors, parent.members, sources)
        if self._input_types == parent._input_types:
            kept |= inheritance.with_more_labels(kept, parent.common, self.common, self.members)
            kept |= inheritance.with_more_knots(kept, parent.knots, self.knots, self.members)
        else:
            kept = inheritance.without(kept, "features.", "text_layer.", "trunk.layers.0.")
        last_layer = f"trunk.layers.{len(parent.hidden_widths)}."
        if self._output_labels != parent._output_labels:
            return inheritance.without(kept, last_layer, "text_layer.")
        old, new = ([head.width for head in each.heads()] for each in (parent, self))
        return kept | inheritance.with_other_widths(kept, last_layer, old, new, self.members)

    @property
    def _input_types(self) -> dict[str, str]:
        return {port.name: port.type for port in self.inputs}

    @property
    def _output_labels(self) -> dict[str, list[str] | None]:
        return {
            name: list(map(label_key, target.labels)) if isinstance(target, ClassTarget) else None
            for name, target in self.targets.items()
        }

    @property
    def _embedded(self) -> dict[str, list[Label]]:
        """For each category, the labels that have an embedding of their own."""
        ports = [port for port in self.inputs if port.type == "category"]
        return {
            port.name: (port.labels or [])[:count] for port, count in zip(ports, self.common, strict=True)
        }


def row_weights(config: SupervisedConfig, rows: Rows) -> Array:
    if config.row_weight is None:
        return np.ones(len(rows))
    weights = rows.numbers(config.row_weight)
    field = f"task.row_weight: {quote(config.row_weight)}"
    if len(bad := np.flatnonzero(~(weights >= 0))):
        raise InvalidInput(
            f"{field} is {weights[bad[0]]:g} in data row {rows.index[bad[0]] + 1}; give each row 0 or more"
        )
    if not weights.any():
        raise InvalidInput(f"{field} is 0 in every row; give some rows more")
    return weights


def _choose_inputs(
    config: SupervisedConfig, training: TrainingRows
) -> tuple[list[Column], list[str], str | None]:
    """The input columns, the columns that are no use, and the column of a group split if it is left out."""
    profile, split = training.table.profile, training.split
    columns = config.input_columns(profile)
    if config.inputs is not None:
        return columns, [], None
    left_out = [column.name for column in config.candidates(profile) if not usable(column)]
    if training.edition == 1:
        return [column for column in columns if column.type != "text"], left_out, None
    # The model is measured on new groups, where a group's name tells it nothing.
    if split.kind == "group" and split.column is not None and len(columns) > 1:
        entity = training.column(split.column)
        if entity in columns:
            return [column for column in columns if column != entity], left_out, entity.name
    return columns, left_out, None


def _enough_rows(target: NumberTarget | ClassTarget) -> float:
    """The rows that earn a label an embedding of its own; rarer ones share one with unseen labels.

    A label needs rows enough to expect one that is not of the commonest class, or it can only be memorised.
    """
    return max(_FEWEST_ROWS_PER_LABEL, 1 / (1 - max(target.priors)) if isinstance(target, ClassTarget) else 0)


def _merged(first: list[Label], more: list[Label]) -> list[Label]:
    known = set(map(label_key, first))
    return [*first, *(label for label in more if label_key(label) not in known)]


def _extended(knots: list[float], more: list[float]) -> list[float]:
    return [*(knot for knot in more if knot < knots[0]), *knots, *(knot for knot in more if knot > knots[-1])]


def _count_labels(column: Column, training: Rows) -> dict[Label, int]:
    codes, labels = training.labels(column.name)
    counts = np.bincount(codes[codes >= 0], minlength=len(labels))
    return {labels[code]: int(counts[code]) for code in np.argsort(-counts, kind="stable") if counts[code]}


def _common_words(tokens: Array) -> Words:
    """The hashed words that the most rows of `tokens` hold."""
    ordered = np.sort(tokens, axis=1)
    is_first = np.diff(ordered, axis=1, prepend=-1) > 0
    rows = np.bincount(ordered[is_first], minlength=_WORD_BUCKETS)
    ids = np.argsort(-rows, kind="stable")[:_MOST_WORDS]
    ids = ids[rows[ids] >= _FEWEST_ROWS_PER_WORD]
    return Words(ids=ids.tolist(), rarities=(1 + np.log(len(tokens) / rows[ids])).round(2).tolist())


def _port(column: Column, config: SupervisedConfig, training: TrainingRows, labels: list[Label]) -> Port:
    name = column.name
    if column.type == "image":
        return Port(name=name, type="image", shape=picture_shape(column, config.image_size))
    if column.type == "text":
        return Port(name=name, type="text", buckets=_WORD_BUCKETS, max_tokens=_MOST_TOKENS)
    if column.type == "category":
        return Port(name=name, type="category", labels=labels, example=labels[0] if labels else None)
    values = training.numbers(name)
    known = ~np.isnan(values)
    typical = float(np.quantile(values[known], 0.5, method="nearest")) if known.any() else None
    if column.type == "date":
        day = None if typical is None else str(np.datetime64(int(typical), "D"))
        return Port(name=name, type="date", date_order=column.date_order, example=day)
    bounds = None
    if known.any() and not _grows_with_time(values[known], training[known]):
        bounds = float(values[known].min()), float(values[known].max())
    return Port(name=name, type="number", decimal=column.decimal, example=typical, bounds=bounds)


def _grows_with_time(values: Array, rows: TrainingRows) -> bool:
    if rows.split.kind != "time" or rows.split.column is None:
        return False
    times = rows.numbers(rows.split.column)
    return bool(np.ptp(values) and np.ptp(times) and abs(np.corrcoef(values, times)[0, 1]) > _GROWS_WITH_TIME)
