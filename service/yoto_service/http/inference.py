"""The REST inference routes."""

from collections.abc import Awaitable, Callable
from typing import Annotated, Any, TypeVar

from fastapi import APIRouter, Path, Request, Response
from google.protobuf.message import Message
from pydantic import BaseModel
from pydantic_core import to_json

from yoto.v1 import inference_pb2 as pb
from yoto_service.base.json_text import load_json
from yoto_service.http.bodies import PROTOBUF, JsonReply, is_protobuf
from yoto_service.http.plain_routes import PlainRoute, Post
from yoto_service.inference.answers import Answer
from yoto_service.inference.executor import parse_request
from yoto_service.inference.messages import MessageService, parse_message
from yoto_service.inference.service import InferenceService
from yoto_service.inference.sweeps import Sweep
from yoto_spec.api import requests
from yoto_spec.api.inference import (
    ModelInfo,
    PredictReply,
    PredictRequest,
    ResolveReply,
    ResolveRequest,
    SweepReply,
    SweepRequest,
)
from yoto_spec.model.fronts import Front
from yoto_spec.schema import parse

B = TypeVar("B", bound=BaseModel)
M = TypeVar("M", pb.PredictRequest, pb.SweepRequest, pb.ResolveRequest)
ModelRef = Annotated[
    str, Path(description="`name` (the alias `live`), `name@3`, `name@latest` or `name@<alias>`")
]

_TAG = "inference"

router = APIRouter(prefix="/v1/models", tags=[_TAG])


def service_of(request: Request) -> InferenceService:
    service: InferenceService = request.app.state.service
    return service


@router.get("/{ref}")
async def get_model(request: Request, ref: ModelRef) -> ModelInfo:
    """A version's operations, its terms with their ranges, and the job that made it."""
    return await service_of(request).describe(ref)


@router.get("/{ref}/front")
async def get_front(request: Request, ref: ModelRef, evaluation: str | None = None) -> Front:
    """What each λ achieves on held-out rows, or on the rows of a named `evaluation`."""
    return await service_of(request).front(ref, evaluation)


async def predict(service: InferenceService, post: Post) -> Response:
    """Outputs at the λ that `weights`, a `goal` or a `preset` chooses."""
    if is_protobuf(post.headers):
        return await _in_protobuf(post, pb.PredictRequest, MessageService(service).predict)
    body = await _json_body(post, PredictRequest)
    request = requests.Request(
        post.path["ref"],
        body.inputs,
        weights=body.weights,
        goal=None if body.goal is None else to_json(body.goal),
        preset=body.preset,
        operation=body.operation,
    )
    return await service.predict(request, len(post.body), _prediction)


async def sweep(service: InferenceService, post: Post) -> Response:
    """The same inputs at many λ."""
    if is_protobuf(post.headers):
        return await _in_protobuf(post, pb.SweepRequest, MessageService(service).sweep)
    body = await _json_body(post, SweepRequest)
    request = requests.Request(post.path["ref"], body.inputs, operation=body.operation)
    return await service.sweep(
        request, len(post.body), Sweep(body.weights, body.term, body.steps), _sweep_reply
    )


async def resolve(service: InferenceService, post: Post) -> Response:
    """The λ that a goal stands for, and what it achieves on held-out rows."""
    if is_protobuf(post.headers):
        return await _in_protobuf(post, pb.ResolveRequest, MessageService(service).resolve)
    body = await _json_body(post, ResolveRequest)
    return JsonReply((await service.resolve(post.path["ref"], to_json(body.goal))).model_dump())


plain_routes = [
    PlainRoute("/v1/models/{ref}/predict", predict, _TAG, PredictRequest, PredictReply),
    PlainRoute("/v1/models/{ref}/sweep", sweep, _TAG, SweepRequest, SweepReply),
    PlainRoute("/v1/models/{ref}/resolve", resolve, _TAG, ResolveRequest, ResolveReply),
]


def _json_body(post: Post, kind: type[B]) -> Awaitable[B]:
    return parse_request(len(post.body), lambda: parse(kind, load_json(post.body, "the body")))


async def _in_protobuf(post: Post, kind: type[M], answer: Callable[[M, int], Awaitable[Message]]) -> Response:
    """Answer a body that is the gRPC method's message. The path names the model."""
    message = parse_message(kind, post.body)
    message.model = post.path["ref"]
    return Response((await answer(message, len(post.body))).SerializeToString(), media_type=PROTOBUF)


def _prediction(answer: Answer) -> Response:
    return JsonReply({**_common_fields(answer), "weights": answer.weights, "outputs": answer.outputs})


def _sweep_reply(answers: list[Answer]) -> Response:
    points = [{"weights": answer.weights, "outputs": answer.outputs} for answer in answers]
    return JsonReply({**_common_fields(answers[0]), "points": points})


def _common_fields(answer: Answer) -> dict[str, Any]:
    source = answer.source
    return {
        "model": source.model,
        "version": source.version,
        **answer.counts,
        "classes": source.classes,
        "notes": answer.notes(),
    }
