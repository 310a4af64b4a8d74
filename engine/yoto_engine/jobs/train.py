"""From a job and its datasets to a model's bundle."""

from collections.abc import Mapping
from typing import Any

import torch

from yoto_engine.dataset.splits import Parts, blocks
from yoto_engine.dataset.table import Table
from yoto_engine.evaluation.front import measure_front
from yoto_engine.evaluation.scoring import same_noise
from yoto_engine.export.bundle import assemble
from yoto_engine.jobs.validate import check_job, split_job
from yoto_engine.jobs.warm_start.origins import Origin
from yoto_engine.jobs.warm_start.start import WarmStart
from yoto_engine.nn.devices import choose_device
from yoto_engine.task.protocol import Task
from yoto_engine.task.registry import find_task, typed_config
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
    host: TrainingCallbacks,
    limits: Limits,
    origin: Origin | None = None,
) -> Bundle:
    """`held_out` has the job's other datasets, and `origin` is what its `init_from` names."""
    start = WarmStart(spec, origin) if origin else None
    task, parts = prepare(spec, data, held_out, limits, start)
    front = _fit(spec, task, parts, notes := [*(start.notes if start else ()), *task.notes()], host)
    split = spec.split.model_copy(update={"rearranged": start and start.rearranged})
    example = task.sample_inputs(parts.test[:_EXAMPLE_ROWS])
    bundle = assemble(task, spec.model_copy(update={"split": split}), front, example, notes)
    for note in bundle.manifest.notes[len(notes) :]:
        host.report(Note(message=note))
    return bundle


def measure(
    spec: JobSpec,
    data: Table,
    held_out: Mapping[str, Table],
    host: TrainingCallbacks,
    limits: Limits,
    origin: Origin | None = None,
) -> Front:
    """Train one of an audit's jobs, on the split of the version's own job, and keep only its front."""
    start = WarmStart(spec, origin) if origin else None
    task, parts = prepare(spec, data, held_out, limits, start)
    if start and start.rearranged != spec.split.rearranged:
        raise InvalidInput(
            f"init_from: the split cannot be repeated without the datasets that trained {spec.init_from}; "
            "upload them again"
        )
    return _fit(spec, task, parts, [], host)


def _fit(
    spec: JobSpec, task: Task[Any, Any], parts: Parts, notes: list[str], host: TrainingCallbacks
) -> Front:
    for note in notes:
        host.report(Note(message=note))
    # The test rows are tried first, so that a fault in them costs no training.
    test, test_blocks = task.examples(parts.test), blocks(spec.split, parts.test)
    measure_front(task, test, test_blocks, [task.space.middle])
    with same_noise(task.device, spec.seed):
        run(task, spec, task.examples(parts.training), task.examples(parts.validation), host)
    return measure_front(task, test, test_blocks)


def prepare(
    spec: JobSpec, data: Table, held_out: Mapping[str, Table], limits: Limits, start: WarmStart | None = None
) -> tuple[Task[Any, Any], Parts]:
    """The job's network as training finds it, on its device, and its rows."""
    if spec.init_from is not None and start is None:
        raise InvalidInput("init_from: only a job that runs on a store can name one; use `yoto train`")
    space = check_job(spec, data.profile, {part: table.profile for part, table in held_out.items()}, limits)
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
        task.attach(config, {field: held_out[f"task.{field}"] for field in config.datasets})
    return task.to(device), parts
