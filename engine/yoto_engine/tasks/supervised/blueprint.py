"""What a supervised model learns from its training rows before any gradient is taken."""

from collections.abc import Mapping
from typing import Self

import numpy as np
import torch
from torch import Tensor

from yoto_engine.dataset.rows import Rows
from yoto_engine.formats.ports import Array
from yoto_engine.nn.convolutions import picture_shape
from yoto_engine.tasks.supervised.knots import calendar, choose_knots
from yoto_engine.tasks.supervised.targets import ClassTarget, NumberTarget, describe_target
from yoto_spec.datasets import Column, Label, label_key
from yoto_spec.errors import InvalidInput, quote
from yoto_spec.job.tasks.supervised import SupervisedConfig, usable
from yoto_spec.model.manifest import Port
from yoto_spec.schema import Record

_FEWEST_ROWS_PER_LABEL = 5
# What a head's outputs are relative to.
_SCALE = {"centre", "spread", "priors"}
_EMBEDDINGS = "features.categories.table"


class Blueprint(Record):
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

    @classmethod
    def draft(cls, config: SupervisedConfig, training: Rows) -> Self:
        profile = training.table.profile
        columns = config.input_columns(profile)
        numbers = [training.numbers(column.name) for column in columns if column.type == "number"]
        for column in columns:
            if column.type == "date":
                numbers += list(calendar(torch.from_numpy(training.numbers(column.name))[:, None]).numpy().T)
        counted = {
            column.name: _count_labels(column, training) for column in columns if column.type == "category"
        }
        left_out = [
            each.name for each in config.candidates(profile) if config.inputs is None and not usable(each)
        ]
        targets = {
            name: describe_target(name, objectives, training) for name, objectives in config.targets.items()
        }
        enough = min(map(_enough_rows, targets.values()))
        return cls(
            config=config,
            inputs=[
                _port(column, config, training, list(counted.get(column.name, ()))) for column in columns
            ],
            knots=[choose_knots(values) for values in numbers],
            common=[sum(count >= enough for count in counts.values()) for counts in counted.values()],
            targets=targets,
            rows=len(training),
            mean_row_weight=float(row_weights(config, training).mean()),
            left_out=left_out,
        )

    def continuing(self, parent: Self) -> Self:
        """With the parent's knots, labels and target scales, and any labels that are common now."""
        update: dict[str, object] = {}
        if self._reads == parent._reads:
            own = {port.name: port for port in self.inputs}
            ports = {port.name: own[port.name] for port in parent.inputs}
            ours, common = self._embedded, []
            for name, embedded in parent._embedded.items():
                common.append(len(labels := _merged(embedded, ours[name])))
                ports[name] = own[name].model_copy(update={"labels": _merged(labels, own[name].labels or [])})
            if self.config.image_size == parent.config.image_size:
                ports |= {port.name: port for port in parent.inputs if port.type == "image"}
            update |= {"inputs": list(ports.values()), "knots": parent.knots, "common": common}
        if self._gives == parent._gives:
            update["targets"] = {
                name: self.targets[name].model_copy(update=target.model_dump(include=_SCALE))
                for name, target in parent.targets.items()
            }
        return self.model_copy(update=update)

    def inherit(self, parent: Self, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """A new label starts with the embedding that the parent gave to labels that it did not know."""
        kept, stale = dict(tensors), []
        if self._reads != parent._reads:
            stale += ["features.", "trunk.layers.0."]
        elif self.common:
            columns = tensors[_EMBEDDINGS].split([count + 2 for count in parent.common])
            kept[_EMBEDDINGS] = torch.cat(
                [
                    torch.cat([rows[:-1], rows[-2].expand(count + 2 - len(rows), -1), rows[-1:]])
                    for rows, count in zip(columns, self.common, strict=True)
                ]
            )
        if self._gives != parent._gives:
            last = max(int(name.split(".")[2]) for name in tensors if name.startswith("trunk.layers."))
            stale.append(f"trunk.layers.{last}.")
        return {name: tensor for name, tensor in kept.items() if not name.startswith(tuple(stale))}

    @property
    def _reads(self) -> dict[str, str]:
        return {port.name: port.type for port in self.inputs}

    @property
    def _gives(self) -> dict[str, list[str] | None]:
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


def _enough_rows(target: NumberTarget | ClassTarget) -> float:
    """The rows that earn a label an embedding of its own; rarer ones share one with unseen labels.

    A label whose rows are unlikely to hold even one that is not of the commonest class can only be memorised.
    """
    return max(_FEWEST_ROWS_PER_LABEL, 1 / (1 - max(target.priors)) if isinstance(target, ClassTarget) else 0)


def _merged(first: list[Label], more: list[Label]) -> list[Label]:
    known = set(map(label_key, first))
    return [*first, *(label for label in more if label_key(label) not in known)]


def row_weights(config: SupervisedConfig, rows: Rows) -> Array:
    if config.row_weight is None:
        return np.ones(len(rows))
    weights = rows.numbers(config.row_weight)
    if len(bad := np.flatnonzero(~(weights >= 0))) or not weights.any():
        where = (
            f"is {weights[bad[0]]:g} in data row {rows.index[bad[0]] + 1}"
            if len(bad)
            else "is 0 in every row"
        )
        raise InvalidInput(f"task.row_weight: {quote(config.row_weight)} {where}; give each row 0 or more")
    return weights


def _count_labels(column: Column, training: Rows) -> dict[Label, int]:
    codes, labels = training.labels(column.name)
    counts = np.bincount(codes[codes >= 0], minlength=len(labels))
    return {labels[code]: int(counts[code]) for code in np.argsort(-counts, kind="stable") if counts[code]}


def _port(column: Column, config: SupervisedConfig, training: Rows, labels: list[Label]) -> Port:
    if column.type == "image":
        return Port(name=column.name, type="image", shape=picture_shape(column, config.image_size))
    if column.type == "category":
        return Port(name=column.name, type="category", labels=labels, example=labels[0] if labels else None)
    values = training.numbers(column.name)
    typical = None if np.isnan(values).all() else float(np.nanquantile(values, 0.5, method="nearest"))
    if column.type == "date":
        day = None if typical is None else str(np.datetime64(int(typical), "D"))
        return Port(name=column.name, type="date", date_order=column.date_order, example=day)
    return Port(name=column.name, type="number", decimal=column.decimal, example=typical)
