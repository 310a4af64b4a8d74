"""Evaluating, comparing, tuning and exporting versions. The first such call imports torch."""

from anyio import to_thread

from yoto_engine.jobs.warm_start.origins import history
from yoto_service.management.context import Context
from yoto_service.management.measuring import measure, measure_on_own_data
from yoto_service.management.promotion import check_evaluation, route_to
from yoto_spec.api.management import (
    Compared,
    CompareRequest,
    Comparison,
    EvaluateRequest,
    Evaluation,
    ExportRequest,
)
from yoto_spec.model.fronts import Front
from yoto_spec.model.goals import Resolution
from yoto_store.blob.models import Guard
from yoto_store.job_inputs import JobInputs


async def evaluate(api: Context, ref: str, request: EvaluateRequest, caller: str) -> Evaluation:
    """Measure a version's front on a dataset, and keep it under a name."""
    model, version = await to_thread.run_sync(api.models.resolve, ref)
    dataset = await to_thread.run_sync(api.intake.find, request.dataset, "dataset")
    (fronts,) = await api.torch.run(
        lambda: measure(api, [(model, version)], dataset, by=request.by, force=request.force)
    )
    name = request.name or dataset.name
    guard = Guard(caller, check=lambda state, _: check_evaluation(state, version, name, fronts))
    await api.change(model, lambda: api.models.save_evaluation(model, version, name, fronts, guard))
    return _evaluation(model, version, name, fronts)


def stored_evaluation(api: Context, ref: str, name: str) -> Evaluation:
    model, version = api.models.resolve(ref)
    return _evaluation(model, version, name, api.models.evaluation(model, version, name))


async def compare(api: Context, ref: str, request: CompareRequest) -> Comparison:
    """The fronts of two versions on the same rows, none of which trained either."""
    pair = [await to_thread.run_sync(api.models.resolve, each) for each in (ref, request.other)]
    if request.dataset is None:
        fronts = await api.torch.run(lambda: measure_on_own_data(api, pair, force=request.force))
    else:
        dataset = await to_thread.run_sync(api.intake.find, request.dataset, "dataset")
        measured = await api.torch.run(lambda: measure(api, pair, dataset, force=request.force))
        fronts = [each[""] for each in measured]
    return Comparison(
        versions=[
            Compared(model=model, version=version, front=front)
            for (model, version), front in zip(pair, fronts, strict=True)
        ]
    )


async def tune(api: Context, ref: str, loss: str | None) -> Resolution:
    """Find the λ with the lowest validation loss in one term."""
    model, version = await to_thread.run_sync(api.models.resolve, ref)

    def descend() -> Resolution:
        bundle = api.models.load(model, version)
        job = bundle.manifest.training_job("tune")
        from yoto_engine.jobs.tune import tune

        with JobInputs(api.files) as inputs:
            return tune(bundle, history(job, inputs), loss)

    return await api.torch.run(descend)


async def export(api: Context, model: str, version: int, request: ExportRequest) -> bytes:
    """A version as an ONNX file that runs without this project."""
    weights = await _chosen_weights(api, model, version, request)

    def write() -> bytes:
        from yoto_engine.export.standalone import export_onnx

        return export_onnx(api.models.load(model, version), request.operation, weights)

    return await api.torch.run(write)


async def _chosen_weights(
    api: Context, model: str, version: int, request: ExportRequest
) -> dict[str, float] | None:
    """The λ that a prediction with the same choice would use."""
    route = await route_to(api, await to_thread.run_sync(api.models.state, model), version)
    if request.preset is not None:
        return await route.preset(request.preset)
    if request.goal is not None:
        return (await route.goal(request.goal.model_dump_json().encode())).weights
    if request.weights is None:
        return None
    defaults = await route.defaults(request.weights)
    resolved = route.version.manifest.space.resolve(request.weights, 1, defaults)
    return {term: weight for term, weight in resolved.items() if not isinstance(weight, list)}


def _evaluation(model: str, version: int, name: str, fronts: dict[str, Front]) -> Evaluation:
    groups = {value: front for value, front in fronts.items() if value}
    return Evaluation(model=model, version=version, name=name, front=fronts[""], groups=groups)
