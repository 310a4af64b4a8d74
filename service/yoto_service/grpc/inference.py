"""`yoto.v1.Inference`: its messages to the core's terms and back."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import numpy as np
from google.protobuf.json_format import MessageToDict, ParseDict
from pydantic_core import to_json

from yoto.v1 import inference_pb2 as pb
from yoto.v1.tensors import Tensors, add_tensor, read_tensor
from yoto_engine.formats.calls import Call, Outputs
from yoto_engine.formats.ports import COLUMNS, UNSEEN, is_column
from yoto_service.base.json_limits import JsonLimitChecker
from yoto_service.base.json_text import load_json
from yoto_service.grpc.coalescer import Coalescer
from yoto_service.inference.routes import check_goal_size
from yoto_service.inference.service import Answer, InferenceService
from yoto_service.inference.versions import Query
from yoto_spec.errors import InvalidInput


class Inference:
    def __init__(self, core: InferenceService, arrivals: Coalescer) -> None:
        self._core = core
        self._arrivals = arrivals

    async def predict(self, request: pb.PredictRequest, size: int) -> pb.PredictResponse:
        await self._arrivals.wait()
        weights: dict[str, Any] = _plain(request.weights)
        for term in (per_row := request.row_weights):
            if term in weights:
                raise InvalidInput(f"weights.{term[:64]} is in both weights and row_weights; keep one")
            weights[term] = per_row[term].values[:]
        goal = _goal(request.goal) if request.HasField("goal") else None
        answer = await self._core.predict(self._query(request, size), weights, goal, request.preset or None)

        reply = pb.PredictResponse()
        _sign(reply, answer)
        _add_outputs(reply.outputs, answer.outputs, request.readable)
        used = reply.weights
        for term, weight in answer.call.weights.items():
            if isinstance(weight, list):
                reply.row_weights[term].values.extend(weight)
            else:
                used[term] = weight
        if request.locate_gaps:
            _locate_gaps(reply, answer)
        return reply

    async def sweep(self, request: pb.SweepRequest, size: int) -> pb.SweepResponse:
        answers = await self._core.sweep(
            self._query(request, size),
            [_plain(point.weights) for point in request.points] or None,
            request.term or None,
            request.steps if request.HasField("steps") else None,
        )
        reply = pb.SweepResponse()
        _sign(reply, answers[0])
        for answer in answers:
            _add_outputs(
                reply.points.add(weights=answer.call.weights).outputs, answer.outputs, request.readable
            )
        return reply

    async def resolve(self, request: pb.ResolveRequest, _size: int) -> pb.ResolveResponse:
        resolution = await self._core.resolve(request.model, _goal(request.goal))
        return ParseDict(resolution.model_dump(mode="json"), pb.ResolveResponse(), ignore_unknown_fields=True)

    async def get_model(self, request: pb.GetModelRequest, _size: int) -> pb.GetModelResponse:
        info = await self._core.describe(request.model)
        return ParseDict(info.model_dump(mode="json"), pb.GetModelResponse(), ignore_unknown_fields=True)

    def _query(self, request: pb.PredictRequest | pb.SweepRequest, size: int) -> Query:
        inputs: Any = {}
        if text := request.json_inputs.encode():
            JsonLimitChecker(self._core.limits, row_depth=2).feed(text)
            inputs = load_json(text, "json_inputs")
        if tensors := request.inputs:
            self._core.limits.check("max_columns", len(tensors), "the number of inputs")
            if not isinstance(inputs, dict):
                raise InvalidInput(
                    "json_inputs must be an object of columns when there are tensors in inputs too"
                )
            for tensor in tensors:
                if (name := tensor.name) in inputs:
                    raise InvalidInput(f"inputs.{name[:64]} is given twice; keep one")
                listed = len(tensor.strings) + len(tensor.files)
                self._core.limits.check("max_rows", listed, "the number of rows in inputs")
                inputs[name] = read_tensor(tensor, "inputs")
        return Query(request.model, inputs, size, request.operation or None)


def _plain(weights: Mapping[str, float]) -> dict[str, float]:
    return {term: weights[term] for term in weights}


def _goal(goal: pb.Goal) -> bytes:
    return _goal_json(check_goal_size(goal.SerializeToString(deterministic=True)))


@lru_cache(1024)
def _goal_json(goal: bytes) -> bytes:
    return to_json(MessageToDict(pb.Goal.FromString(goal), preserving_proto_field_name=True))


def _sign(reply: pb.PredictResponse | pb.SweepResponse, answer: Answer) -> None:
    reply.model = answer.version.model
    reply.version = answer.version.number
    if answer.call.blanks or answer.call.unseen:
        reply.blanks.update(answer.call.blanks)
        reply.unseen.update(answer.call.unseen)


def _add_outputs(tensors: Tensors, outputs: Outputs, readable: bool) -> None:
    for name, values in outputs.items():
        add_tensor(tensors, name, values, readable=readable)


def _locate_gaps(reply: pb.PredictResponse, answer: Answer) -> None:
    call: Call = answer.call
    if not (names := call.blanks.keys() | call.unseen.keys()):
        return
    ports = filter(is_column, answer.version.manifest.operations[call.operation].inputs)
    for port, column in zip(ports, call.arrays[COLUMNS].T, strict=True):
        if port.name in names:
            unseen = np.flatnonzero(column == UNSEEN).tolist() if port.name in call.unseen else []
            reply.gaps.add(
                name=port.name, blank_rows=np.flatnonzero(np.isnan(column)).tolist(), unseen_rows=unseen
            )
