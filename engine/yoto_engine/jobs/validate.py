"""A job before it runs: what it reads, and everything that can be known to be wrong with it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Protocol, TypeVar

import numpy as np

from yoto_engine.dataset.rows import Rows, check_type
from yoto_engine.dataset.splits import Parts, check_split, split_rows
from yoto_engine.dataset.table import Table
from yoto_engine.task.registry import find_task, typed_config
from yoto_spec.config.limits import Limits
from yoto_spec.datasets import Dataset, Profile, label_key
from yoto_spec.errors import InvalidInput, quote
from yoto_spec.job.spec import JobSpec
from yoto_spec.job.weights import WeightSpace
from yoto_spec.model.manifest import Bundle, Manifest

T = TypeVar("T")


class JobInputs(Protocol):
    """Where the things that a job names are kept. Each method raises `NotFound` for one that is gone."""

    def table(self, dataset: str) -> tuple[Path, Dataset]: ...

    def parameters(self, upload: str) -> Path: ...

    def manifest(self, ref: str) -> Manifest: ...

    def bundle(self, ref: str) -> Bundle: ...


def datasets_of(spec: JobSpec) -> dict[str, str]:
    """`spec.datasets`, with those that only an installed task's own config knows to be datasets."""
    return spec.model_copy(update={"task": typed_config(spec.task)}).datasets


def by_part(fields: Mapping[str, T]) -> tuple[T, dict[str, T]]:
    """Something for each of a job's datasets, as `data` and `held_out`: `test`, `task.styles.wave`."""
    parts = {field.removeprefix("split."): each for field, each in fields.items()}
    return parts.pop("dataset"), parts


def open_tables(spec: JobSpec, library: JobInputs) -> tuple[Table, dict[str, Table]]:
    return by_part({field: Table(*library.table(name)) for field, name in datasets_of(spec).items()})


def split_job(spec: JobSpec, data: Table, held_out: Mapping[str, Table]) -> Parts:
    """The parts that a job's own data and seed give."""
    config, rows = typed_config(spec.task), Rows.all(data)
    targets = [rows.column(name) for name in config.predicted()]
    if targets and all(column.missing for column in targets):
        # Rows with nothing to learn from, such as the future in a forecasting file, are in no part.
        rows = rows[np.any([rows.labels(column.name)[0] >= 0 for column in targets], axis=0)]
    strata = next(iter(config.labelled(data.profile)), None)
    others = {part: held_out[part] for part in spec.split.datasets}
    most = find_task(spec.task.kind).load().most_held_out
    return split_rows(spec.split, rows, others, strata, spec.seed, most)


def check_job(spec: JobSpec, data: Profile, held_out: Mapping[str, Profile], limits: Limits) -> WeightSpace:
    """Refuse a job that does not suit its datasets; otherwise give the λ that it trains for."""
    config = typed_config(spec.task)
    space = WeightSpace.of(config.terms(data), spec.weights, spec.sampling)
    config.check(space, {field: held_out[f"task.{field}"] for field in config.datasets})
    check_split(spec.split, data)
    limits.check("max_parameters", config.fewest_parameters(data), "task: the network's number of parameters")
    for part in spec.split.datasets:
        field, other = f"split.{part}", held_out[part]
        for column in config.columns(data):
            check_type(other.column(column.name, field), column.type, field)
        for name in config.labelled(data):
            known, found = data.column(name, field).counts, other.column(name, field).counts
            keys = set(map(label_key, known or ()))
            if known and (new := [label for label in found or () if label_key(label) not in keys]):
                raise InvalidInput(
                    f"{field}: {quote(name)} has the label {quote(new[0])}, which the training data lacks; "
                    f"spell the labels alike ({', '.join(known)})"
                )
    return space
