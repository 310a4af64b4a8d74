"""The REST inference routes."""

from typing import Annotated

from fastapi import APIRouter, Path, Request, Response
from pydantic_core import to_json

from yoto_service.http.bodies import JsonReply
from yoto_service.inference.service import Answer, InferenceService
from yoto_service.inference.versions import Query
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

ModelRef = Annotated[
    str, Path(description="`name` (the alias `live`), `name@3`, `name@latest` or `name@<alias>`")
]

router = APIRouter(prefix="/v1/models", tags=["inference"])


def core_of(request: Request) -> InferenceService:
    core: InferenceService = request.app.state.core
    return core


@router.post("/{ref}/predict", response_model=PredictReply)
async def predict(request: Request, ref: ModelRef, body: PredictRequest) -> Response:
    """Outputs at the λ that `weights`, a `goal` or a `preset` chooses."""
    goal = None if body.goal is None else to_json(body.goal)
    answer = await core_of(request).predict(await _query(request, ref, body), body.weights, goal, body.preset)
    return JsonReply(_signature(answer) | _outcome(answer))


@router.post("/{ref}/sweep", response_model=SweepReply)
async def sweep(request: Request, ref: ModelRef, body: SweepRequest) -> Response:
    """The same inputs at many λ."""
    query = await _query(request, ref, body)
    answers = await core_of(request).sweep(query, body.weights, body.term, body.steps)
    return JsonReply(_signature(answers[0]) | {"points": [_outcome(answer) for answer in answers]})


@router.post("/{ref}/resolve", response_model=ResolveReply)
async def resolve(request: Request, ref: ModelRef, body: ResolveRequest) -> Response:
    """The λ that a goal stands for, and what it achieves on held-out rows."""
    return JsonReply((await core_of(request).resolve(ref, to_json(body.goal))).model_dump())


@router.get("/{ref}")
async def get_model(request: Request, ref: ModelRef) -> ModelInfo:
    """A version's operations, its terms with their ranges, and the job that made it."""
    return await core_of(request).describe(ref)


@router.get("/{ref}/front")
async def get_front(request: Request, ref: ModelRef, evaluation: str | None = None) -> Front:
    """What each λ achieves on held-out rows, or on the rows of a named `evaluation`."""
    return await core_of(request).front(ref, evaluation)


async def _query(request: Request, ref: str, body: PredictRequest | SweepRequest) -> Query:
    return Query(ref, body.inputs, len(await request.body()), body.operation)


def _signature(answer: Answer) -> dict[str, object]:
    version, call = answer.version, answer.call
    return {"model": version.model, "version": version.number, "blanks": call.blanks, "unseen": call.unseen}


def _outcome(answer: Answer) -> dict[str, object]:
    return {"weights": answer.call.weights, "outputs": answer.outputs}
