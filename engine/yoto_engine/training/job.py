"""From a job and its datasets to a model's bundle."""

from collections.abc import Mapping
from typing import Any

import torch

from yoto_engine.bundle import assemble
from yoto_engine.data.table import Table
from yoto_engine.devices import choose_device
from yoto_engine.front import measure_front
from yoto_engine.scoring import same_noise
from yoto_engine.splits import Parts, blocks, split_rows
from yoto_engine.submission import check_job
from yoto_engine.tasks.installed import find_task, typed_config
from yoto_engine.tasks.task import Task
from yoto_engine.training.run import run
from yoto_spec.jobs import JobSpec
from yoto_spec.limits import Limits
from yoto_spec.models import Bundle
from yoto_spec.progress import Host, Note

_EXAMPLE_ROWS = 64


def train(spec: JobSpec, data: Table, held_out: Mapping[str, Table], host: Host, limits: Limits) -> Bundle:
    """`held_out` has the validation or test set, where the job's split names another dataset."""
    task, parts = prepare(spec, data, held_out, limits)
    for note in (notes := task.notes()):
        host.report(Note(message=note))
    # The test rows are read first, so that a fault in them costs no training.
    test = task.examples(parts.test)
    with same_noise(task.device, spec.seed):
        run(task, spec, task.examples(parts.training), task.examples(parts.validation), host)
    front = measure_front(task, test, blocks(spec.split, parts.test))
    bundle = assemble(task, spec, front, task.sample_inputs(parts.test[:_EXAMPLE_ROWS]), notes)
    for note in bundle.manifest.notes[len(notes) :]:
        host.report(Note(message=note))
    return bundle


def prepare(
    spec: JobSpec, data: Table, held_out: Mapping[str, Table], limits: Limits
) -> tuple[Task[Any, Any], Parts]:
    """The job's untrained network, on its device, and its rows."""
    space = check_job(spec, data.profile, {part: table.profile for part, table in held_out.items()}, limits)
    kind, parts = find_task(spec.task.kind).load(), parts_of(spec, data, held_out)
    device = torch.device(choose_device(spec.device))
    with same_noise(device, spec.seed):
        task = kind(kind.draft(typed_config(spec.task), parts.training), space)
        attached = {
            key.removeprefix("task."): table for key, table in held_out.items() if key.startswith("task.")
        }
        task.attach(typed_config(spec.task), attached)
    count = sum(parameter.numel() for parameter in task.parameters())
    limits.check("max_parameters", count, "task: the network's number of parameters")
    return task.to(device), parts


def parts_of(spec: JobSpec, data: Table, held_out: Mapping[str, Table]) -> Parts:
    strata = typed_config(spec.task).strata(data.profile)
    return split_rows(
        spec.split,
        data,
        {part: held_out[part] for part in spec.split.datasets},
        strata,
        spec.seed,
        find_task(spec.task.kind).load().most_held_out,
    )
