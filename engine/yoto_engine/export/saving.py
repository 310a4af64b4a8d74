"""A user's trained network as one file that a server can run without its code."""

import errno
import os
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import torch

from yoto_engine.export import graphs
from yoto_engine.export.bundle import measure_size
from yoto_engine.export.inspection import OPERATION, inspect_saved
from yoto_engine.export.sizes import (
    Batch,
    FreeAxes,
    accepted_axes,
    ignores_padding,
    other_sizes,
    try_network,
    varying_axes,
)
from yoto_engine.export.text import Text
from yoto_engine.export.user_module import NetworkCall, UserModule, is_half, tensor_port
from yoto_engine.formats.answers import ANSWERS, Answer, agree, pack_answers, sample_weights
from yoto_engine.formats.model_files import write_zip
from yoto_engine.formats.onnx_sessions import WEIGHTS, graph_file
from yoto_engine.formats.ports import port_type
from yoto_engine.formats.tensor_files import PARAMETERS, pack
from yoto_engine.nn.conditioning import Conditioned
from yoto_engine.nn.copying import copy_module
from yoto_spec.config.limits import Limits
from yoto_spec.errors import InvalidInput, quote, suggest
from yoto_spec.model.fronts import Front
from yoto_spec.model.manifest import Bundle, Manifest, Operation, Port

#: What `save` is told about an input: that it is text, or the shape of one row with None for any size.
InputDeclaration = Text | Sequence[int | None]

_ROWS = 3


def save(
    path: str | os.PathLike[str],
    network: Conditioned,
    front: Front,
    calls: Sequence[NetworkCall],
    inputs: Mapping[str, InputDeclaration] | None = None,
    notes: Sequence[str] = (),
) -> None:
    """Write a network's graph, parameters, ranges, front and tokenizers as a zip file.

    `calls` shows how the network is called, on a few batches. A failure leaves any file at `path` as it was.
    """
    target = Path(path)
    if not target.parent.is_dir():
        raise FileNotFoundError(errno.ENOENT, "There is no such folder to save in", str(target.parent))
    bundle = _bundle(network, front, calls, inputs or {}, notes)
    inspect_saved(bundle, Limits())
    partial = target.with_name(f".{target.name}.{os.getpid()}")
    try:
        with partial.open("wb") as file:
            write_zip(bundle, file)
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


def _bundle(
    network: Conditioned,
    front: Front,
    calls: Sequence[NetworkCall],
    inputs: Mapping[str, InputDeclaration],
    notes: Sequence[str],
) -> Bundle:
    if not calls:
        raise InvalidInput(
            "the step never called the network itself, so there is no telling what a request should run; "
            "give the module a forward() that makes the answer, and call network(...) in the step"
        )
    network = copy_module(network).cpu().eval().requires_grad_(False)
    if any(is_half(parameter.dtype) for parameter in network.parameters()):
        network.float()
    texts = {name: each for name, each in inputs.items() if isinstance(each, Text)}
    module = UserModule(network, calls, texts)
    batches = [_first_rows(example, _ROWS, module) for example in module.examples]
    # The exporter takes an axis of size 1 for a fixed one, so it is given the largest batch.
    batches.sort(key=lambda batch: -sum(array.size for array in batch.values()))
    try:
        module.find_outputs(_first_rows(batches[0], 2, module), batches[0])
        for batch in batches:
            _check_rows_are_independent(module, batch)
    except (RuntimeError, ValueError, IndexError) as error:
        raise InvalidInput(
            f"the network fails on one to three examples ({error}); make it take any number, and pass "
            "whatever differs between examples as a tensor"
        ) from error

    module.indices = _index_inputs(module, batches[0])
    needed = _needed_axes(module, batches, inputs)
    accepted = accepted_axes(module, batches[0])
    offered = {name: axes if name in inputs else axes | accepted[name] for name, axes in needed.items()}
    parameters = {
        name: tensor.numpy() for name, tensor in network.state_dict().items() if torch.is_tensor(tensor)
    }
    try:
        operation, graph = _export(module, batches, offered, parameters)
    except InvalidInput:
        if offered == needed:
            raise
        operation, graph = _export(module, batches, needed, parameters)

    files = {name: data for text in texts.values() for name, data in text.files().items()}
    sample = _made_up(module, batches[0], files)
    files |= {
        graph_file(OPERATION): graph.data,
        PARAMETERS: pack({name: parameters[name] for name in graph.parameters}),
        ANSWERS: pack_answers({OPERATION: Answer(sample, dict(enumerate(module.on_arrays(sample))))}),
    }
    manifest = Manifest(
        task="pushed",
        package="yoto-serve",
        operations={OPERATION: operation},
        space=network.space,
        size=measure_size([parameters[name] for name in graph.parameters], files),
        runtime="onnx",
        spec=None,
        notes=list(notes),
        front=front.model_copy(update={"supplied": True}),
        blueprint=None,
        graphs={OPERATION: graph.parameters},
        files=Bundle.checksums(files),
    )
    return Bundle(manifest, files)


def _first_rows(batch: Batch, rows: int, module: UserModule) -> Batch:
    """That many rows, repeated if there are fewer, each with another λ."""
    arrays = {key: array.take(range(rows), axis=0, mode="wrap") for key, array in batch.items()}
    return arrays | {WEIGHTS: sample_weights(module.network.space, rows)}


def _check_rows_are_independent(module: UserModule, batch: Batch) -> None:
    together, again = module.named_arrays(batch), module.named_arrays(batch)
    alone = module.named_arrays({key: array[:1] for key, array in batch.items()})
    for name, output in together.items():
        if not agree(again[name], output):
            raise InvalidInput(
                f"the network's {quote(name)} is random in evaluation mode, so its graph cannot be checked; "
                "draw noise only when self.training is true, or take the noise as an input"
            )
        if alone[name].size != output[:1].size or not agree(
            alone[name].reshape(output[:1].shape), output[:1]
        ):
            raise InvalidInput(
                f"the network's {quote(name)} for one example depends on the others in its batch, and a "
                "server batches the requests of different callers; keep the examples apart in evaluation mode"
            )


def _index_inputs(module: UserModule, batch: Batch) -> set[str]:
    """The inputs of integers in which the network refuses a negative one, as an embedding does."""
    tensors = [port.name for port in module.inputs if port.dtype in ("int32", "int64")]
    return {
        name for name in tensors if not try_network(module, batch | {name: np.full_like(batch[name], -1)})
    }


def _needed_axes(
    module: UserModule, batches: list[Batch], inputs: Mapping[str, InputDeclaration]
) -> FreeAxes:
    """The axes that must take any size: those of text, those declared so, and those that varied."""
    needed = varying_axes(batches)
    del needed[WEIGHTS]
    for name, declared in inputs.items():
        if name not in needed:
            raise InvalidInput(f"inputs: the network has no input {quote(name)}; {suggest(name, needed)}")
        if isinstance(declared, Text):
            needed[name] = {1}
            continue
        shape = batches[0][name].shape[1:]
        fits = isinstance(declared, tuple | list) and len(declared) == len(shape)
        if not fits or any(wanted not in (None, size) for wanted, size in zip(declared, shape, strict=True)):
            raise InvalidInput(
                f"inputs.{name} is {quote(declared)}; give Text(tokenizer), or the shape of one example, "
                f"{shape}, with None for each axis that takes any size"
            )
        needed[name] |= {axis for axis, size in enumerate(declared, 1) if size is None}
    return needed


def _export(
    module: UserModule, batches: list[Batch], free: FreeAxes, parameters: Batch
) -> tuple[Operation, graphs.Graph]:
    """Export the network for any size along the `free` axes, and describe its ports."""
    first = batches[0]
    module.inputs = [
        port
        if port.type == "text"
        else _with_free_axes(tensor_port(port.name, first[port.name]), free[port.name])
        for port in module.inputs
    ]
    padded = ignores_padding(module, first) or _pad_text_as_in_training(module, batches)
    others = other_sizes(first, free) if any(free.values()) else []
    taken = [*batches, *(batch for batch in others if try_network(module, batch))]
    outputs = [module.named_arrays(batch) for batch in taken]
    ports = [
        _with_free_axes(tensor_port(name, outputs[0][name]), axes)
        for name, axes in varying_axes(outputs).items()
    ]
    one_row = {key: array[:1] for key, array in first.items()}
    try:
        graph = graphs.export(module, [*taken, one_row], parameters)
    except graphs.NotExportable as cause:
        raise InvalidInput(
            f"the network cannot be saved, because its export to ONNX failed: {cause}\n"
            "Write that step with other operations. Or declare the network with as_task() in a package that "
            "the servers install, and train it as a job: an installed task can run on torch "
            "(docs/writing-a-task.md)"
        ) from cause
    return Operation(inputs=list(module.inputs), outputs=ports, padded=padded), graph


def _with_free_axes(port: Port, axes: set[int]) -> Port:
    shape = tuple(0 if axis in axes else size for axis, size in enumerate(port.shape, 1))
    return port.model_copy(update={"shape": shape})


def _pad_text_as_in_training(module: UserModule, batches: list[Batch]) -> bool:
    """If a network's answers depend on the padding, and its texts all had one length, keep to that length."""
    sequences = [port for port in module.inputs if port.any_size]
    varying = varying_axes(batches)
    if (
        len(batches) < 2
        or not sequences
        or any(port.type != "text" or varying[port.name] for port in sequences)
    ):
        return False
    module.fixed_lengths = lengths = {port.name: batches[0][port.name].shape[1] for port in sequences}
    module.inputs = [
        port.model_copy(update={"max_tokens": min(port.max_tokens, lengths[port.name])})
        if port.max_tokens
        else port
        for port in module.inputs
    ]
    return True


def _made_up(module: UserModule, real: Batch, files: Mapping[str, bytes]) -> Batch:
    """Inputs within the range of the real ones, so that the file holds no example of the data."""
    random = np.random.default_rng(0)
    sample = {WEIGHTS: real[WEIGHTS]}
    for port in module.inputs:
        like = real[port.name]
        if port.type == "text":
            sample[port.name] = port_type(port, files).sample(_ROWS, random)
        elif like.dtype.kind == "f":
            finite = np.nan_to_num(like, posinf=0, neginf=0)
            sample[port.name] = random.uniform(finite.min(), finite.max(), like.shape).astype(like.dtype)
        else:
            drawn = random.integers(int(like.min()), int(like.max()), like.shape, endpoint=True)
            drawn[..., 0] = like.max()  # so that no mask is empty
            sample[port.name] = drawn.astype(like.dtype)
    return sample
