"""From a job and its datasets to a model's bundle."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch

from yoto_engine.dataset.folds import NO_FOLD, SERVED, HeldOutRows
from yoto_engine.dataset.rows import Rows
from yoto_engine.dataset.splits import Parts
from yoto_engine.dataset.table import Table
from yoto_engine.evaluation.front import measure_front
from yoto_engine.evaluation.scoring import same_noise
from yoto_engine.evaluation.shift import shifted_columns
from yoto_engine.export.bundle import assemble
from yoto_engine.jobs.validate import as_trained, check_entities, check_job, error_blocks, settled, split_job
from yoto_engine.jobs.warm_start.origins import Origin
from yoto_engine.jobs.warm_start.start import WarmStart
from yoto_engine.nn.devices import choose_device
from yoto_engine.task.protocol import Task
from yoto_engine.task.registry import find_task, typed_config
from yoto_engine.task.trainable import Examples
from yoto_engine.tasks.supervised import Supervised, findings
from yoto_engine.training.checkpoint import Checkpoint
from yoto_engine.training.run import run
from yoto_spec.config.limits import Limits
from yoto_spec.errors import InvalidInput
from yoto_spec.job.progress import Note, TrainingCallbacks
from yoto_spec.job.spec import JobSpec
from yoto_spec.model.fronts import Front
from yoto_spec.model.manifest import Bundle

_EXAMPLE_ROWS = 64


def train(
    spec: JobSpec,
    data: Table,
    held_out: Mapping[str, Table],
    callbacks: TrainingCallbacks,
    limits: Limits,
    origin: Origin | None = None,
) -> Bundle:
    """Run a job. `held_out` has its other datasets, and `origin` is what its `init_from` names."""
    start = WarmStart(spec, origin) if origin else None
    spec = settled(with_checkpoint_edition(spec, callbacks), data.profile, start.parent if start else None)
    task, parts = prepare(spec, data, held_out, limits, start)
    early_notes = [*(start.notes if start else ()), *task.notes()]
    for note in early_notes:
        callbacks.report(Note(message=note))
    front, test = _fit(spec, task, parts, callbacks)

    notes, about = list(early_notes), {}
    if front.method is not None and spec.split.kind == "time":
        notes.append(front.method)
    if isinstance(task, Supervised):
        found = findings.findings(task, parts.test, test, front)
        notes += [concern.message for concern in found.concerns]
        about = {"findings": found, "baseline": findings.baseline(task, parts.training)}
    split = spec.split.model_copy(update={"rearranged": start.rearranged if start else None})
    example = task.sample_inputs(parts.test[:_EXAMPLE_ROWS])
    bundle = assemble(task, spec.model_copy(update={"split": split}), front, example, notes)
    for note in bundle.manifest.notes[len(early_notes) :]:
        callbacks.report(Note(message=note))
    return replace(bundle, manifest=bundle.manifest.model_copy(update=about))


def measure(
    spec: JobSpec,
    data: Table,
    held_out: Mapping[str, Table],
    callbacks: TrainingCallbacks,
    limits: Limits,
    origin: Origin | None = None,
) -> Front:
    """Train one of an audit's jobs, on the split of the version's own job, and keep only its front."""
    spec = as_trained(spec)
    start = WarmStart(spec, origin) if origin else None
    task, parts = prepare(spec, data, held_out, limits, start)
    if start and start.rearranged != spec.split.rearranged:
        raise InvalidInput(
            f"init_from: the split cannot be repeated without the datasets that trained {spec.init_from}; "
            "upload them again"
        )
    return _fit(spec, task, parts, callbacks)[0]


def with_checkpoint_edition(spec: JobSpec, callbacks: TrainingCallbacks) -> JobSpec:
    """The job in the edition that it was started in, if it has a checkpoint to resume from."""
    checkpoint = Checkpoint.first_whole(callbacks.checkpoints())
    return spec if checkpoint is None else spec.model_copy(update={"edition": checkpoint.state.edition or 1})


def prepare(
    spec: JobSpec, data: Table, held_out: Mapping[str, Table], limits: Limits, start: WarmStart | None = None
) -> tuple[Task[Any, Any], Parts]:
    """The job's untrained network, on its device, and its rows."""
    if spec.init_from is not None and start is None:
        raise InvalidInput("init_from: only a job that runs on a store can name one; use `yoto train`")
    spec = settled(spec, data.profile, start.parent if start else None)
    space = check_job(spec, data.profile, {part: table.profile for part, table in held_out.items()}, limits)
    check_entities(spec, data.profile, lambda: data)
    kind, config = find_task(spec.task.kind).load(), typed_config(spec.task)
    parts = split_job(spec, data, held_out)
    parts = start.parts(parts) if start else parts
    device = torch.device(choose_device(spec.device))
    with same_noise(device, spec.seed):
        draft = kind.draft(config, parts.training)
        task = kind(start.blueprint(draft) if start else draft, space)
        count = sum(parameter.numel() for parameter in task.parameters())
        limits.check("max_parameters", count, "task: the network's number of parameters")
        if start:  # first, so that what the task works out from its own datasets is not overwritten
            start.load(task)
        task.to(device).attach(config, {field: held_out[f"task.{field}"] for field in config.datasets})
    return task.to(device), parts


def find_shift(task: Task[Any, Any], spec: JobSpec, parts: Parts, rows: Rows) -> list[str]:
    """The inputs and targets in which some held-out rows are unlike those that trained before them."""
    training = parts.training
    if not isinstance(task, Supervised) or (rows.table.path == training.table.path and not spec.split.column):
        return []
    earlier = training[training.fold == NO_FOLD] if spec.split.kind == "time" else training
    return shifted_columns(
        [*findings.steady_ports(task), *(head.ports[0] for head in task.heads)], earlier, rows
    )


def describe_method(parts: Parts, rows: Rows) -> str | None:
    """How some held-out rows are measured, if the served model has learnt from them."""
    members = parts.training.members
    if not isinstance(rows, HeldOutRows) or (rows.member == SERVED).all():
        return None
    if parts.training.is_cross_fitted:
        return (
            f"Cross-fitted: each row was predicted by the one of {members} networks that did not learn "
            "from it. The model is their mean."
        )
    return (
        f"Measured on the {members - 1} latest periods, each with a network that learnt only from earlier "
        "rows, before the model was refitted through the last row."
    )


def _fit(
    spec: JobSpec, task: Task[Any, Any], parts: Parts, callbacks: TrainingCallbacks
) -> tuple[Front, Examples]:
    """Train the task in place, and return its front with the examples that measured it."""
    # The test rows are tried first, so that a fault in them costs no training.
    test, blocks = task.examples(parts.test), error_blocks(spec, parts, parts.test)
    measure_front(task, test, blocks, [task.space.middle])
    with same_noise(task.device, spec.seed):
        run(task, spec, task.examples(parts.training), task.examples(parts.validation), callbacks)
    front = measure_front(task, test, blocks)
    about = {
        "method": describe_method(parts, parts.test),
        "shifted": find_shift(task, spec, parts, parts.test),
    }
    return front.model_copy(update=about), test
