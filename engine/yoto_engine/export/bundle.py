"""A trained task as a bundle of files, and back."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from yoto_engine.export.operation_module import OperationModule
from yoto_engine.formats.answers import (
    ANSWERS,
    pack_answers,
    record_answer,
    sample_inputs,
    stored_answers,
)
from yoto_engine.formats.onnx_sessions import graph_file
from yoto_engine.formats.ports import Array
from yoto_engine.formats.tensor_files import PARAMETERS, pack, unpack
from yoto_engine.nn.weights import spread_points
from yoto_engine.task.procedural import ProceduralTask, passes
from yoto_engine.task.protocol import Task
from yoto_engine.task.registry import find_task
from yoto_spec.errors import Unreadable
from yoto_spec.job.spec import JobSpec
from yoto_spec.model.fronts import Front
from yoto_spec.model.manifest import Bundle, Manifest, ModelSize


def assemble(
    task: Task[Any, Any], spec: JobSpec, front: Front, example: Mapping[str, Array], notes: list[str]
) -> Bundle:
    """`example` holds some real inputs of the default operation, on which the ONNX graphs are checked."""
    from yoto_engine.export import graphs  # slow to import, and of no use to a server that calls `restore`

    if front.single_point and task.space.ranges:
        notes = [*notes, "The front is practically one point: on this data the terms do not conflict."]
    task.cpu().eval().requires_grad_(False)
    parameters = {name: tensor.numpy() for name, tensor in task.state_dict().items()}
    files = {**task.files(), PARAMETERS: pack(parameters)}
    modules = {name: OperationModule(task, name) for name in passes(task)}
    points = spread_points(task.space, 5)
    exported = {}
    try:
        for name, module in modules.items():
            batch = graphs.example_call(task, name, example, points)
            exported[name] = graphs.export(
                module, [batch, graphs.smaller_row(batch, module.inputs)], parameters
            )
    except graphs.NotExportable as cause:
        exported = {}
        notes = [*notes, f"The model runs on torch, because its ONNX export failed: {cause}"]
    files |= {graph_file(name): graph.data for name, graph in exported.items()}
    if not isinstance(task, ProceduralTask):
        answers = {
            name: record_answer(
                module.on_arrays, sample_inputs(module.inputs, task.space, files, like=example)
            )
            for name, module in modules.items()
        }
        files[ANSWERS] = pack_answers(answers)
    manifest = Manifest(
        task=spec.task.kind,
        package=find_task(spec.task.kind).package,
        operations=task.operations,
        space=task.space,
        size=measure_size([parameter.numpy() for parameter in task.parameters()], files),
        runtime="onnx" if exported else "torch",
        spec=spec,
        notes=notes,
        front=front,
        blueprint=task.blueprint.model_dump(mode="json"),
        procedural=isinstance(task, ProceduralTask),
        graphs={name: graph.parameters for name, graph in exported.items()},
        files=Bundle.checksums(files),
    )
    return Bundle(manifest, files)


def measure_size(parameters: Sequence[Array], files: Mapping[str, bytes]) -> ModelSize:
    count = sum(array.size for array in parameters)
    zeros = count - sum(int(np.count_nonzero(array)) for array in parameters)
    return ModelSize(parameters=count, sparsity=zeros / max(count, 1), bytes=sum(map(len, files.values())))


def restore(bundle: Bundle) -> Task[Any, Any]:
    """Build the trained network with the task's installed code, on the CPU and in evaluation mode."""
    manifest = bundle.manifest
    manifest.training_job("build its network in torch")
    kind = find_task(manifest.task, needed=manifest.package).load()
    task = kind(kind.blueprint_type.model_validate(manifest.blueprint), manifest.space)
    task.load_state_dict(
        {name: torch.tensor(array) for name, array in unpack(bundle.files[PARAMETERS]).items()}
    )
    return task.eval()


def restore_unchanged(bundle: Bundle) -> Task[Any, Any]:
    """Like `restore`, but refuse a network that no longer gives the answers that were stored with it."""
    manifest = bundle.manifest
    changed = f"the package {manifest.package} has changed since this version was trained"
    fix = "install the release of it that trained the version, or train a new version"
    try:
        task = restore(bundle)
        differences = {
            name: answer.first_difference(OperationModule(task, name).on_arrays)
            for name, answer in stored_answers(bundle).items()
        }
    except (RuntimeError, ValueError, LookupError, TypeError) as error:
        cause = " ".join(str(error).split())[:200]
        raise Unreadable(f"{changed}, and cannot run it ({cause}); {fix}") from error
    for name, at in differences.items():
        if at is not None:
            output = manifest.operations[name].outputs[at].name
            raise Unreadable(f"{changed}, and now gives another {output} for the same inputs; {fix}")
    return task
