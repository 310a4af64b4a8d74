"""A job before it runs: what it reads, how its rows are split, and what is wrong with it."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Protocol, TypeVar

import numpy as np

from yoto_engine.dataset import repeats
from yoto_engine.dataset.rows import Rows, check_type
from yoto_engine.dataset.splits import Parts, Splitter, blocks, check_split
from yoto_engine.dataset.table import Table
from yoto_engine.formats.ports import Array
from yoto_engine.task.registry import find_task, typed_config
from yoto_spec.config.limits import Limits
from yoto_spec.datasets import Dataset, Profile, check_readable, label_key
from yoto_spec.errors import InvalidInput, quote
from yoto_spec.job.optimizers import AdamConfig, BaseAdam
from yoto_spec.job.spec import EDITION, JobSpec
from yoto_spec.job.weights import WeightSpace
from yoto_spec.model.manifest import Bundle, Manifest

T = TypeVar("T")

_FOLDS = 5
# A larger table gains little from cross-fitting, and its time split gets fewer periods.
_MOST_ROWS_TO_CROSS_FIT, _MOST_COLUMNS_TO_CROSS_FIT = 50_000, 200
_FOLDS_OF_A_LARGE_SERIES = 3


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
    """Separate the value for a job's main dataset from those for its others: `test`, `task.styles.wave`."""
    parts = {field.removeprefix("split."): each for field, each in fields.items()}
    return parts.pop("dataset"), parts


def open_tables(spec: JobSpec, inputs: JobInputs) -> tuple[Table, dict[str, Table]]:
    return by_part({field: Table(*inputs.table(name)) for field, name in datasets_of(spec).items()})


def settled(spec: JobSpec, data: Profile, parent: JobSpec | None = None) -> JobSpec:
    """The job with its edition and its number of folds filled in, which is how a version stores it.

    `parent` is the job of the version that it starts from.
    """
    if spec.edition == 1:
        earlier = typed_config(spec.task).first_edition_weights() if spec.sampling == "range" else {}
        return spec.model_copy(update={"weights": {**earlier, **spec.weights}})
    split = spec.split.model_copy(update={"folds": spec.split.folds or _default_folds(spec, data, parent)})
    return spec.model_copy(update={"edition": EDITION, "split": split})


def as_trained(spec: JobSpec) -> JobSpec:
    """The job of a stored version. One that names no edition is of the first."""
    return spec.model_copy(update={"edition": spec.edition or 1})


def _default_folds(spec: JobSpec, data: Profile, parent: JobSpec | None) -> int:
    config, split, optimizer = typed_config(spec.task), spec.split, spec.optimizer or AdamConfig()
    # A sparse model should be one network. Only under Adam and Muon does each member have its own step size.
    wants_one = spec.prune is not None or not isinstance(optimizer, BaseAdam) or optimizer.l1 > 0
    starts_from_upload = spec.init_from is not None and parent is None
    if wants_one or starts_from_upload or split.validation is not None or not config.can_have_members(data):
        return 1
    is_small = (
        data.rows <= _MOST_ROWS_TO_CROSS_FIT and len(config.columns(data)) <= _MOST_COLUMNS_TO_CROSS_FIT
    )
    if split.kind == "time":
        return _FOLDS if is_small else _FOLDS_OF_A_LARGE_SERIES
    if parent is not None:
        # Only a member that starts from the parent's member of the same fold can be measured on that fold.
        is_alike = parent.split.kind != "time" and parent.split.test == split.test
        return (
            (parent.split.folds or 1) if is_alike and (split.test is None or parent.seed == spec.seed) else 1
        )
    return _FOLDS if is_small else 1


def split_job(spec: JobSpec, data: Table, held_out: Mapping[str, Table]) -> Parts:
    """The parts that a job's own data and seed give."""
    spec = settled(spec, data.profile)
    config, rows = typed_config(spec.task), Rows.all(data)
    splitter = Splitter(
        spec.split,
        spec.seed,
        find_task(spec.task.kind).load().most_held_out,
        strata=next(iter(config.labelled(data.profile)), None),
        copies=find_copies(spec, data),
        edition=spec.edition or EDITION,
    )
    targets = [rows.column(name) for name in config.predicted()]
    if targets and all(column.missing for column in targets):
        # Rows with nothing to learn from, such as the future in a forecasting file, are in no part.
        rows = rows[np.any([rows.labels(column.name)[0] >= 0 for column in targets], axis=0)]
    return splitter.parts(rows, {part: held_out[part] for part in spec.split.datasets})


def find_copies(spec: JobSpec, table: Table) -> Array | None:
    """`repeats.copies`, where the job's split heeds them. Copies may differ in their identifiers."""
    if (
        spec.split.column is not None
        or as_trained(spec).edition == 1
        or not typed_config(spec.task).predicted()
    ):
        return None
    return repeats.copies(table, [column.name for column in table.profile.columns if not column.identifier])


def error_blocks(spec: JobSpec, parts: Parts, rows: Rows) -> Array:
    """The blocks in which some of a job's held-out rows are resampled for a front's errors."""
    is_split_table = rows.table is parts.training.table
    return blocks(
        spec.split, rows, parts.splitter.copies if is_split_table else find_copies(spec, rows.table)
    )


def check_entities(spec: JobSpec, data: Profile, open_table: Callable[[], Table]) -> None:
    """Refuse a job that names no kind of split, if the rows of one entity give each other's target away."""
    config = typed_config(spec.task)
    if (
        spec.split.kind is not None
        or len(spec.split.datasets) == 2
        or spec.edition == 1
        or not config.predicted()
    ):
        return
    if not (suspects := repeats.possible_entities(data, config.predicted())):
        return
    rows = Rows.all(open_table())
    for entity in suspects:
        for target in config.predicted():
            has_classes = target in config.labelled(data)
            is_number = data.column(target, "task").type == "number"
            if (has_classes or is_number) and repeats.fixes_target(rows, entity.name, target, has_classes):
                raise InvalidInput(
                    f"split.kind: the rows of one {quote(entity.name)} mostly agree on "
                    f"{quote(target)}, so a random split would test the model on what it has memorised; "
                    f"choose {{kind: group, column: {entity.name}}} to test on new ones, or {{kind: random}}"
                )


def check_job(spec: JobSpec, data: Profile, held_out: Mapping[str, Profile], limits: Limits) -> WeightSpace:
    """Refuse a job that does not suit its datasets' profiles; otherwise give the λ that it trains for."""
    config = typed_config(spec.task)
    _check_readable(spec, data, data, "dataset")
    space = WeightSpace.of(config.terms(data), spec.weights, spec.sampling)
    config.check(space, {field: held_out[f"task.{field}"] for field in config.datasets})
    check_split(spec.split, data)
    if (spec.split.folds or 1) > 1 and not config.can_have_members(data):
        raise InvalidInput(
            "split.folds: only a supervised job without pictures, a gap or a size objective has folds; "
            "leave it out"
        )
    limits.check("max_parameters", config.fewest_parameters(data), "task: the network's number of parameters")
    for part in spec.split.datasets:
        field, other = f"split.{part}", held_out[part]
        _check_readable(spec, data, other, field)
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


def _check_readable(spec: JobSpec, data: Profile, profile: Profile, field: str) -> None:
    """Refuse the columns of `profile` that the job uses, if their cells could not all be read."""
    if not any(column.unsettled or column.odd_cells for column in profile.columns):
        return
    config = typed_config(spec.task)
    used = {label_key(column.name) for column in config.columns(data)} | {label_key(spec.split.column or "")}
    targets = set(map(label_key, config.predicted()))
    check_readable(
        [column for column in profile.columns if label_key(column.name) in used],
        [column for column in profile.columns if label_key(column.name) in targets],
        field,
    )
