"""Routes that evaluate, compare, tune and export versions."""

from anyio import to_thread
from fastapi import APIRouter, Response

from yoto_service.http.context import Api, Caller
from yoto_service.management import evaluations
from yoto_spec.api.management import (
    CompareRequest,
    Comparison,
    EvaluateRequest,
    Evaluation,
    ExportRequest,
    TuneRequest,
)
from yoto_spec.model.goals import Resolution

router = APIRouter(prefix="/v1/models/{ref}", tags=["assessment"])

_ONNX = "application/octet-stream"


@router.post("/evaluate")
async def evaluate(api: Api, caller: Caller, ref: str, body: EvaluateRequest) -> Evaluation:
    """Measure the front on another dataset, and keep it under a name that a goal's `evaluation` can give."""
    return await evaluations.evaluate(api, ref, body, caller)


@router.get("/evaluations/{name}")
def get_evaluation(api: Api, ref: str, name: str) -> Evaluation:
    return evaluations.stored_evaluation(api, ref, name)


@router.post("/compare")
async def compare(api: Api, ref: str, body: CompareRequest) -> Comparison:
    """The fronts of two versions on the same rows, none of which trained either."""
    return await evaluations.compare(api, ref, body)


@router.post("/tune")
async def tune(api: Api, ref: str, body: TuneRequest | None = None) -> Resolution:
    """Find the λ with the lowest validation loss, by gradient descent on λ."""
    return await evaluations.tune(api, ref, body.loss if body else None)


@router.post("/export", response_class=Response, responses={200: {"content": {_ONNX: {}}}})
async def export(api: Api, ref: str, body: ExportRequest | None = None) -> Response:
    """An ONNX file that runs without this project."""
    model, version = await to_thread.run_sync(api.models.resolve, ref)
    content = await evaluations.export(api, model, version, body or ExportRequest())
    headers = {"Content-Disposition": f'attachment; filename="{model}-{version}.onnx"'}
    return Response(content, media_type=_ONNX, headers=headers)
