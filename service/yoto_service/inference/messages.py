"""Calls in the protobuf messages of `yoto.v1`, which come over gRPC and may come over HTTP."""

import asyncio
from collections.abc import Mapping
from functools import lru_cache, partial
from typing import Any, TypeVar

from google.protobuf.json_format import MessageToDict, ParseDict
from google.protobuf.message import DecodeError, Message
from pydantic_core import to_json

from yoto.v1 import inference_pb2 as pb
from yoto.v1.tensors import add_tensor, read_tensor
from yoto_service.base.json_limits import check_json
from yoto_service.base.json_text import load_json
from yoto_service.inference.answers import Answer, Source
from yoto_service.inference.executor import LARGE_BYTES, parse_request
from yoto_service.inference.routes import check_goal_size
from yoto_service.inference.service import InferenceService
from yoto_service.inference.sweeps import Sweep
from yoto_spec.api.requests import Request
from yoto_spec.errors import InvalidInput

M = TypeVar("M", bound=Message)
R = TypeVar("R", pb.PredictResponse, pb.SweepResponse)


def parse_message(kind: type[M], data: bytes) -> M:
    try:
        return kind.FromString(data)
    except DecodeError:
        raise InvalidInput(
            f"the request is not a valid {kind.DESCRIPTOR.full_name}; check the client's stubs"
        ) from None


class MessageService:
    """The methods of `yoto.v1.Inference`. Each takes a message, and the size that it had on the wire."""

    def __init__(self, service: InferenceService) -> None:
        self._service = service
        self._limits = service.limits

    def predict(self, message: pb.PredictRequest, size: int) -> asyncio.Future[pb.PredictResponse]:
        render = partial(_prediction, message.readable, message.locate_gaps)
        if size <= LARGE_BYTES:
            return self._service.predict(self._request(message), size, render)

        async def predict_large() -> pb.PredictResponse:
            request = await parse_request(size, partial(self._request, message))
            return await self._service.predict(request, size, render)

        return asyncio.create_task(predict_large())

    async def sweep(self, message: pb.SweepRequest, size: int) -> pb.SweepResponse:
        inputs = await parse_request(size, partial(self._inputs, message))
        sweep = Sweep(
            [_plain(point.weights) for point in message.points] or None,
            message.term or None,
            message.steps if message.HasField("steps") else None,
        )
        request = Request(message.model, inputs, operation=message.operation or None)
        return await self._service.sweep(request, size, sweep, partial(_sweep_response, message.readable))

    async def resolve(self, message: pb.ResolveRequest, _size: int) -> pb.ResolveResponse:
        resolution = await self._service.resolve(message.model, _goal(message.goal))
        return ParseDict(resolution.model_dump(mode="json"), pb.ResolveResponse(), ignore_unknown_fields=True)

    async def get_model(self, message: pb.GetModelRequest, _size: int) -> pb.GetModelResponse:
        info = await self._service.describe(message.model)
        return ParseDict(info.model_dump(mode="json"), pb.GetModelResponse(), ignore_unknown_fields=True)

    def _request(self, message: pb.PredictRequest) -> Request:
        weights: dict[str, Any] = _plain(message.weights)
        if per_row := message.row_weights:
            for term in per_row:
                if term in weights:
                    raise InvalidInput(f"weights.{term[:64]} is in both weights and row_weights; keep one")
                weights[term] = per_row[term].values[:]
        return Request(
            message.model,
            self._inputs(message),
            weights=weights,
            goal=_goal(message.goal) if message.HasField("goal") else None,
            preset=message.preset or None,
            operation=message.operation or None,
        )

    def _inputs(self, message: pb.PredictRequest | pb.SweepRequest) -> Any:
        inputs: Any = {}
        if text := message.json_inputs.encode():
            check_json(text, self._limits, row_depth=2)
            inputs = load_json(text, "json_inputs")
        if not (tensors := message.inputs):
            return inputs
        self._limits.check("max_columns", len(tensors), "the number of inputs")
        if not isinstance(inputs, dict):
            raise InvalidInput(
                "json_inputs must be an object of columns when there are tensors in inputs too"
            )
        for tensor in tensors:
            if (name := tensor.name) in inputs:
                raise InvalidInput(f"inputs.{name[:64]} is given twice; keep one")
            self._limits.check("max_rows", _listed_rows(tensor), "the number of rows in inputs")
            inputs[name] = read_tensor(tensor, "inputs")
        return inputs


def _listed_rows(tensor: pb.Tensor) -> int:
    """At least how many rows of a tensor would each become a Python object."""
    if strings := len(tensor.strings):
        return max(strings, len(tensor.data) // 8)  # a code has up to 8 bytes
    return len(tensor.files) + len(tensor.row_shapes)


def _plain(weights: Mapping[str, float]) -> dict[str, float]:
    return {term: weights[term] for term in weights}


def _goal(goal: pb.Goal) -> bytes:
    return _goal_json(check_goal_size(goal.SerializeToString(deterministic=True)))


@lru_cache(1024)
def _goal_json(goal: bytes) -> bytes:
    return to_json(MessageToDict(pb.Goal.FromString(goal), preserving_proto_field_name=True))


def _prediction(readable: bool, locate_gaps: bool, answer: Answer) -> pb.PredictResponse:
    response = _response(pb.PredictResponse, answer)
    for name, values in answer.outputs.items():
        add_tensor(response.outputs, name, values, readable=readable)
    for term, weight in answer.weights.items():
        if isinstance(weight, list):
            response.row_weights[term].values.extend(weight)
        else:
            response.weights[term] = weight
    if locate_gaps and (positions := answer.positions()):
        for name in {name: None for inputs in positions.values() for name in inputs}:
            response.gaps.add(
                name=name,
                blank_rows=positions.get("blanks", {}).get(name),
                unseen_rows=positions.get("unseen", {}).get(name),
                outside_rows=positions.get("outside", {}).get(name),
            )
    return response


def _sweep_response(readable: bool, answers: list[Answer]) -> pb.SweepResponse:
    response = _response(pb.SweepResponse, answers[0])
    for answer in answers:
        point = response.points.add(weights=answer.weights)
        for name, values in answer.outputs.items():
            add_tensor(point.outputs, name, values, readable=readable)
    return response


def _response(kind: type[R], answer: Answer) -> R:
    """A response with the fields that a prediction and a sweep have in common."""
    response = kind.FromString(_constant_fields(kind is pb.SweepResponse, answer.source))
    if any(answer.counts.values()):
        for field, counts in answer.counts.items():
            getattr(response, field).update(counts)
        response.notes.extend(answer.notes())
    return response


@lru_cache(1024)
def _constant_fields(is_sweep: bool, source: Source) -> bytes:
    """The fields that all of an operation's responses share. Parsing them is quicker than setting them."""
    kind = pb.SweepResponse if is_sweep else pb.PredictResponse
    classes = {name: pb.Labels(labels=labels) for name, labels in source.classes.items()}
    return kind(model=source.model, version=source.version, classes=classes).SerializeToString()
