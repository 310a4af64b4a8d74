"""Evaluating the live version on logged rows that have their outcomes."""

from collections.abc import Mapping, Sequence
from typing import Self

import pyarrow as pa
import pyarrow.parquet as pq

from yoto_engine.dataset.table import Table
from yoto_engine.ingest.pipeline import ingest
from yoto_engine.ingest.scratch import Scratch
from yoto_engine.jobs.warm_start.origins import history
from yoto_service.management.context import Context
from yoto_spec.datasets import ColumnType, ReadOptions, label_key
from yoto_spec.model.fronts import Front
from yoto_spec.model.goals import Goal, front_named
from yoto_spec.model.manifest import Bundle, Manifest, Operation
from yoto_spec.model.state import ModelState
from yoto_store.job_inputs import JobInputs


class RecentRows:
    """A window of joined rows as a dataset, for as long as a `with` block lasts. Using it imports torch."""

    def __init__(self, api: Context, state: ModelState, bundle: Bundle, rows: pa.Table) -> None:
        self.space = bundle.manifest.space
        self._api = api
        self._state = state
        self._bundle = bundle
        self._rows = rows
        self._whole_fronts: dict[str | None, Mapping[str, Front]] = {}

    def __enter__(self) -> Self:
        manifest = self._bundle.manifest
        with Scratch() as scratch:
            self._table = _as_dataset(self._api, self._rows, default_operation(manifest), scratch)
            # A version that was retrained on recent rows is not measured on those.
            inputs = scratch.enter_context(JobInputs(self._api.files))
            self._history = history(manifest.training_job("measure outcomes"), inputs)
            self._open_files = scratch.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._open_files.close()

    def front(self, goal: Goal, at: Mapping[str, float] | None = None) -> Front:
        """These rows' front for the group or the segments that a goal is about, or its one point `at` a λ."""
        name, _, group = (goal.evaluation or "").partition("/")
        by = None
        if name and (group or any(limit.each for limit in goal.subject_to.values())):
            by = self._api.models.evaluation(self._state.name, self._state.version(), name)[""].by
        if at is not None:
            fronts = self._evaluate(by, [at])
        elif by in self._whole_fronts:
            fronts = self._whole_fronts[by]
        else:
            fronts = self._whole_fronts[by] = self._evaluate(by, None)
        return front_named(f"recent/{group}", lambda _: fronts)

    def _evaluate(self, by: str | None, points: Sequence[Mapping[str, float]] | None) -> Mapping[str, Front]:
        from yoto_engine.jobs.evaluate import evaluate

        return evaluate(self._bundle, self._table, by, [self._history], points=points)


def default_operation(manifest: Manifest) -> Operation:
    return next(iter(manifest.operations.values()))


def _as_dataset(api: Context, rows: pa.Table, operation: Operation, scratch: Scratch) -> Table:
    """Read joined rows as an upload would be, with the types that the model knows its columns by."""
    ports = {label_key(port.name): port for port in (*operation.outputs, *operation.inputs)}
    types: dict[str, ColumnType] = {}
    for name in rows.column_names:
        if (port := ports.get(label_key(name))) and port.type in ("number", "category", "text"):
            types[name] = port.type
    source, target = scratch.new_file(), scratch.new_file()
    pq.write_table(rows, source)
    options = ReadOptions(types=types, decimal=".")
    profile = ingest(source, target, filename="outcomes.parquet", options=options, limits=api.settings.limits)
    return Table(target, profile)
