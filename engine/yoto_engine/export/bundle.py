"""A trained task as a bundle of files, and back."""

from collections.abc import Mapping
from typing import Any

import torch

from yoto_engine.formats.onnx_sessions import graph_file
from yoto_engine.formats.ports import Array
from yoto_engine.formats.tensor_files import PARAMETERS, pack, unpack
from yoto_engine.nn.weights import spread_points
from yoto_engine.task.procedural import ProceduralTask, passes
from yoto_engine.task.protocol import Task
from yoto_engine.task.registry import find_task
from yoto_spec.job.spec import JobSpec
from yoto_spec.model.fronts import Front
from yoto_spec.model.manifest import Bundle, Manifest, ModelSize


def assemble(
    task: Task[Any, Any], spec: JobSpec, front: Front, example: Mapping[str, Array], notes: list[str]
) -> Bundle:
    """`example` holds some real inputs of the default operation, on which the ONNX graphs are checked."""
    from yoto_engine.export import graphs

    if front.single_point and task.space.ranges:
        notes = [*notes, "The front is practically one point: on this data the terms do not conflict."]
    task.cpu().eval()
    parameters = {name: tensor.numpy() for name, tensor in task.state_dict().items()}
    files = {PARAMETERS: pack(parameters)}
    points = spread_points(task.space, 5)
    try:
        exported = {
            name: graphs.export(task, name, graphs.example_call(task, name, example, points), parameters)
            for name in passes(task)
        }
    except Exception as error:  # the exporter fails in many ways, and torch can serve the model in every case
        exported = {}
        cause = str(error.__cause__ or error).strip().partition("\n")[0][:300]
        notes = [*notes, f"The model runs on torch, because its ONNX export failed: {cause}"]
    files |= {graph_file(name): graph for name, (graph, _) in exported.items()}
    count = sum(parameter.numel() for parameter in task.parameters())
    zeros = sum(int((parameter == 0).sum()) for parameter in task.parameters())
    manifest = Manifest(
        task=spec.task.kind,
        package=find_task(spec.task.kind).package,
        operations=task.operations,
        space=task.space,
        size=ModelSize(parameters=count, sparsity=zeros / count, bytes=sum(map(len, files.values()))),
        runtime="onnx" if exported else "torch",
        spec=spec,
        notes=notes,
        front=front,
        blueprint=task.blueprint.model_dump(mode="json"),
        procedural=isinstance(task, ProceduralTask),
        graphs={name: used for name, (_, used) in exported.items()},
        files=Bundle.checksums(files),
    )
    return Bundle(manifest, files)


def restore(bundle: Bundle) -> Task[Any, Any]:
    """The trained network, on the CPU and in evaluation mode."""
    manifest = bundle.manifest
    kind = find_task(manifest.task, needed=manifest.package).load()
    task = kind(kind.blueprint_type.model_validate(manifest.blueprint), manifest.space)
    task.load_state_dict(
        {name: torch.tensor(array) for name, array in unpack(bundle.files[PARAMETERS]).items()}
    )
    return task.eval()
