"""Evaluating, comparing, tuning and exporting. The first such call imports torch."""

from collections.abc import Sequence

from anyio import to_thread
from fastapi import APIRouter, Response

from yoto_engine.dataset.table import Table
from yoto_engine.jobs.warm_start.origins import has_gaps, history
from yoto_service.http.context import Api, Context
from yoto_service.http.promotion import check_evaluation, route_to
from yoto_spec.api.management import (
    Compared,
    CompareRequest,
    Comparison,
    EvaluateRequest,
    Evaluation,
    ExportRequest,
    TuneRequest,
)
from yoto_spec.datasets import Dataset
from yoto_spec.errors import Conflict, InvalidInput
from yoto_spec.job.spec import JobSpec
from yoto_spec.model.fronts import Front
from yoto_spec.model.goals import Resolution

router = APIRouter(prefix="/v1/models/{ref}", tags=["assessment"])

_ONNX = "application/octet-stream"


@router.post("/evaluate")
async def evaluate(api: Api, ref: str, body: EvaluateRequest) -> Evaluation:
    """Measure the front on another dataset, and keep it under a name that a goal's `evaluation` can give."""
    model, version = await to_thread.run_sync(api.models.resolve, ref)
    dataset = await to_thread.run_sync(api.intake.find, body.dataset, "dataset")
    fronts = await api.torch.run(lambda: _measure(api, model, version, dataset, body.by, body.force))
    name = body.name or dataset.name

    def keep() -> None:
        check_evaluation(api.models.state(model), version, name, fronts)
        api.models.save_evaluation(model, version, name, fronts)

    await api.change(model, keep)
    return _evaluation(model, version, name, fronts)


@router.get("/evaluations/{name}")
def get_evaluation(api: Api, ref: str, name: str) -> Evaluation:
    model, version = api.models.resolve(ref)
    return _evaluation(model, version, name, api.models.evaluation(model, version, name))


@router.post("/compare")
async def compare(api: Api, ref: str, body: CompareRequest) -> Comparison:
    """The fronts of two versions on the same rows, none of which trained either."""
    pair = [await to_thread.run_sync(api.models.resolve, each) for each in (ref, body.other)]
    jobs = [(await to_thread.run_sync(api.models.manifest, *each)).spec for each in pair]
    dataset = await to_thread.run_sync(api.intake.find, body.dataset or _common_dataset(jobs), "dataset")
    fronts = await api.torch.run(
        lambda: [_measure(api, *each, dataset, None, body.force, jobs)[""] for each in pair]
    )
    return Comparison(
        versions=[
            Compared(model=model, version=version, front=front)
            for (model, version), front in zip(pair, fronts, strict=True)
        ]
    )


@router.post("/tune")
async def tune(api: Api, ref: str, body: TuneRequest | None = None) -> Resolution:
    """Find the λ with the lowest validation loss, by gradient descent on λ."""
    model, version = await to_thread.run_sync(api.models.resolve, ref)

    def descend() -> Resolution:
        from yoto_engine.jobs.evaluate import tune

        bundle = api.models.load(model, version)
        with api.intake.loans() as loans:
            return tune(bundle, history(bundle.manifest.spec, loans), body.loss if body else None)

    return await api.torch.run(descend)


@router.post("/export", response_class=Response, responses={200: {"content": {_ONNX: {}}}})
async def export(api: Api, ref: str, body: ExportRequest | None = None) -> Response:
    """An ONNX file that runs without this project."""
    model, version = await to_thread.run_sync(api.models.resolve, ref)
    asked = body or ExportRequest()
    weights = await _chosen_weights(api, model, version, asked)

    def write() -> bytes:
        from yoto_engine.export.standalone import export_onnx

        return export_onnx(api.models.load(model, version), asked.operation, weights)

    headers = {"Content-Disposition": f'attachment; filename="{model}-{version}.onnx"'}
    return Response(await api.torch.run(write), media_type=_ONNX, headers=headers)


async def _chosen_weights(
    api: Context, model: str, version: int, body: ExportRequest
) -> dict[str, float] | None:
    """The λ that a prediction with the same choice would use."""
    route = await route_to(api, await to_thread.run_sync(api.models.state, model), version)
    if body.preset is not None:
        return await route.preset(body.preset)
    if body.goal is not None:
        return (await route.goal(body.goal.model_dump_json().encode())).weights
    if body.weights is None:
        return None
    resolved = route.version.manifest.space.resolve(body.weights, 1, await route.defaults(body.weights))
    return {term: weight for term, weight in resolved.items() if not isinstance(weight, list)}


def _measure(
    api: Context,
    model: str,
    version: int,
    dataset: Dataset,
    by: str | None,
    force: bool,
    rivals: Sequence[JobSpec] = (),
) -> dict[str, Front]:
    from yoto_engine.jobs.evaluate import evaluate

    bundle = api.models.load(model, version)
    jobs = rivals or [bundle.manifest.spec]
    with api.intake.loans() as loans:
        histories = [history(job, loans) for job in jobs]
        if not force and any(has_gaps(*each, loans) for each in zip(histories, jobs, strict=True)):
            raise Conflict(
                "the training data is not in the store, so its rows cannot be kept out of the measurement; "
                f"upload it again, or set force if no row of {dataset.name} was in it"
            )
        return evaluate(bundle, Table(*loans.table(dataset.id)), by, histories)


def _common_dataset(jobs: Sequence[JobSpec]) -> str:
    """Where the test rows of all these jobs are."""
    first, *others = {job.datasets.get("split.test", job.dataset) for job in jobs}
    if others:
        raise InvalidInput(
            "dataset: these versions were tested on different data; name one that neither has seen"
        )
    return first


def _evaluation(model: str, version: int, name: str, fronts: dict[str, Front]) -> Evaluation:
    groups = {value: front for value, front in fronts.items() if value}
    return Evaluation(model=model, version=version, name=name, front=fronts[""], groups=groups)
