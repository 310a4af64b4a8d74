"""Checks on a saved model that came from outside, before anything runs it."""

import re
from collections.abc import Iterator, Mapping

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from safetensors import SafetensorError

from yoto_engine.formats.answers import ANSWERS, sample_weights, stored_answers
from yoto_engine.formats.model_files import SAVE_AGAIN
from yoto_engine.formats.onnx_nodes import all_nodes, subgraphs
from yoto_engine.formats.onnx_sessions import INPUT_PREFIX, OUTPUT_PREFIX, WEIGHTS, graph_file
from yoto_engine.formats.ports import Array, input_keys
from yoto_engine.formats.tensor_files import PARAMETERS, unpack
from yoto_spec.config.limits import Limits
from yoto_spec.errors import InvalidInput, Unreadable, quote
from yoto_spec.model.manifest import Bundle, Manifest

#: The one operation of a saved model.
OPERATION = "predict"

_STANDARD_DOMAINS = ("", "ai.onnx")
_TOKENIZER_FILE = re.compile(r"tokenizer-[0-9a-f]+\.json")


def inspect_saved(bundle: Bundle, limits: Limits) -> None:
    """Refuse a bundle that `save` cannot have written, or whose graph could reach beyond its own inputs."""
    _check_manifest(bundle)
    _check_front(bundle.manifest)
    try:
        model = onnx.load_from_string(bundle.files[graph_file(OPERATION)])
        parameters, answers = unpack(bundle.files[PARAMETERS]), stored_answers(bundle)
    except (DecodeError, SafetensorError, KeyError, ValueError, TypeError) as error:
        raise InvalidInput(f"the model's graph or tensors are damaged ({error}); {SAVE_AGAIN}") from None
    limits.check("max_parameters", sum(each.size for each in parameters.values()), "the number of parameters")
    _check_operators(model)
    _check_tensors(model.graph, set(bundle.manifest.graphs[OPERATION]), parameters)

    ports = bundle.manifest.operations[OPERATION]
    keys = [*input_keys(ports.inputs), WEIGHTS]
    if [value.name for value in model.graph.input] != [INPUT_PREFIX + key for key in keys]:
        raise disagreement("the graph has other inputs")
    if [value.name for value in model.graph.output] != [OUTPUT_PREFIX + port.name for port in ports.outputs]:
        raise disagreement("the graph has other outputs")
    answer = answers.get(OPERATION)
    if (
        answer is None
        or answer.inputs.keys() != set(keys)
        or answer.outputs.keys() != set(range(len(ports.outputs)))
    ):
        raise disagreement("the stored answers are for other inputs or outputs")
    weights = answer.inputs[WEIGHTS]
    expected = sample_weights(bundle.manifest.space, len(weights))
    if weights.shape != expected.shape or not np.allclose(weights, expected, atol=0):
        raise disagreement("the model was saved with other terms or ranges")


def disagreement(detail: str) -> InvalidInput:
    return InvalidInput(f"the model file disagrees with its manifest: {detail}; {SAVE_AGAIN}")


def _check_manifest(bundle: Bundle) -> None:
    manifest = bundle.manifest
    try:  # JSON has no NaN, so a manifest that holds one could be stored and never read again
        Manifest.load(manifest.model_dump_json(), "the manifest")
    except Unreadable:
        raise InvalidInput(f"the model's manifest has a number that is not finite; {SAVE_AGAIN}") from None
    is_graph = manifest.runtime == "onnx" and not manifest.procedural and not manifest.compressed_inputs
    is_saved = manifest.format > 1 and manifest.pushed and manifest.baseline is None
    if not (is_graph and is_saved and [*manifest.operations] == [*manifest.graphs] == [OPERATION]):
        raise InvalidInput(f"the model file is not one plain graph that needs no code; {SAVE_AGAIN}")
    ports = manifest.operations[OPERATION]
    tokenizers = {port.tokenizer or "" for port in ports.inputs if port.type == "text"}
    tensors = [*(port for port in ports.inputs if port.type != "text"), *ports.outputs]
    if not (ports.inputs and ports.outputs) or any(
        port.type != "tensor" or port.optional for port in tensors
    ):
        raise disagreement("a saved model takes tensors or text, and gives tensors")
    expected = {PARAMETERS, ANSWERS, graph_file(OPERATION), *filter(_TOKENIZER_FILE.fullmatch, tokenizers)}
    if odd := sorted((expected | tokenizers) - bundle.files.keys() | bundle.files.keys() - expected):
        raise disagreement(f"{quote(odd[0])} is missing, or is no file of a saved model")
    if manifest.size.bytes != sum(map(len, bundle.files.values())):
        raise disagreement("its files have another size")


def _check_front(manifest: Manifest) -> None:
    if not manifest.front.points or not manifest.front.supplied:
        raise disagreement("the front is empty, or is not marked as supplied")
    terms = manifest.space.terms.keys()
    for point in manifest.front.points:
        if not (terms == point.weights.keys() and terms <= point.losses.keys() & point.loss_errors.keys()):
            raise disagreement("the front has other terms")
        try:
            manifest.space.resolve(point.weights)
        except InvalidInput:
            raise disagreement("the front has a point outside the ranges") from None


def _check_operators(model: onnx.ModelProto) -> None:
    for node in all_nodes(model.graph):
        if node.domain not in _STANDARD_DOMAINS or not onnx.defs.has(node.op_type):
            name = quote(f"{node.domain}::{node.op_type}".removeprefix("::"))
            raise InvalidInput(
                f"the model's graph uses the custom operator {name}; only standard ONNX operators are "
                "served, so train it here as an installed task"
            )
        if node.op_type == "Loop":
            raise InvalidInput(
                "the model's graph has a Loop, which a request could keep running for ever; "
                "train it here as an installed task"
            )
    if model.functions:
        raise InvalidInput(f"the model's graph defines custom operators as functions; {SAVE_AGAIN}")


def _check_tensors(graph: onnx.GraphProto, listed: set[str], parameters: Mapping[str, Array]) -> None:
    """Allow no tensor outside the graph but the listed parameters, which the runtime is handed."""
    references = {tensor.name: tensor for tensor in graph.initializer if tensor.name in listed}
    others = [tensor for tensor in graph.initializer if tensor.name not in listed]
    for tensor in (*others, *_inner_tensors(graph)):
        if tensor.data_location == onnx.TensorProto.EXTERNAL or tensor.external_data:
            raise _outside(tensor)
    if len(references) + len(others) != len(graph.initializer):
        raise disagreement("the graph has two parameters of one name")
    for name in sorted(listed):
        if (
            name not in references
            or name not in parameters
            or parameters[name].shape != tuple(references[name].dims)
        ):
            raise disagreement(f"the parameter {quote(name)} is missing, or has another shape")
        if any(
            entry.key == "location" and entry.value != "parameters"
            for entry in references[name].external_data
        ):
            raise _outside(references[name])


def _inner_tensors(graph: onnx.GraphProto) -> Iterator[onnx.TensorProto]:
    """Every tensor of a graph apart from its own initializers."""
    sparse = list(graph.sparse_initializer)
    for node in graph.node:
        for attribute in node.attribute:
            yield from (attribute.t, *attribute.tensors)
            sparse += [attribute.sparse_tensor, *attribute.sparse_tensors]
        for inner in subgraphs(node):
            yield from (*inner.initializer, *_inner_tensors(inner))
    for each in sparse:
        yield from (each.values, each.indices)


def _outside(tensor: onnx.TensorProto) -> InvalidInput:
    location = next((entry.value for entry in tensor.external_data if entry.key == "location"), "")
    return InvalidInput(f"the model's graph refers to the outside file {quote(location)}; {SAVE_AGAIN}")
