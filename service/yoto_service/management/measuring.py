"""Measuring the fronts of stored versions on rows that none of them learnt from."""

from collections.abc import Sequence

from yoto_engine.dataset.table import Table
from yoto_engine.jobs.warm_start.origins import has_gaps, history
from yoto_service.management.context import Context
from yoto_spec.datasets import Dataset
from yoto_spec.errors import Conflict, InvalidInput
from yoto_spec.model.fronts import Front
from yoto_store.job_inputs import JobInputs

# On fewer rows than this, even a much worse version may pass for as good.
_ENOUGH_ROWS = 500


def measure(
    api: Context,
    versions: Sequence[tuple[str, int]],
    dataset: Dataset,
    *,
    by: str | None = None,
    force: bool = False,
) -> list[dict[str, Front]]:
    """For each version, its front under the key `""`, and one for each value of the column `by`.

    This imports torch and takes long, so run it through `api.torch`.
    """
    jobs = [api.models.manifest(*version).training_job("evaluate") for version in versions]
    with JobInputs(api.files) as inputs:
        histories = [history(job, inputs) for job in jobs]
        if not force and any(has_gaps(*pair, inputs) for pair in zip(histories, jobs, strict=True)):
            raise Conflict(
                "the training data is not in the store, or a version that training started from is gone, "
                "so its rows cannot be kept out of the measurement; upload the data again, "
                f"or set force if no row of {dataset.name} was in it"
            )
        from yoto_engine.jobs.evaluate import evaluate

        table = Table(*inputs.table(dataset.id))
        return [evaluate(api.models.load(*version), table, by, histories) for version in versions]


def measure_on_own_data(
    api: Context, versions: Sequence[tuple[str, int]], *, force: bool = False
) -> list[Front]:
    """Each version's front on the last one's test data or, if that has few rows, on whichever has most."""
    jobs = [api.models.manifest(*version).training_job("compare") for version in reversed(versions)]
    measured = []
    for dataset_id in dict.fromkeys(job.datasets.get("split.test", job.dataset) for job in jobs):
        try:
            fronts = [each[""] for each in measure(api, versions, api.datasets.get(dataset_id), force=force)]
        except InvalidInput as error:
            cause = str(error).removeprefix("dataset: ").partition("; ")[0]
            continue
        if fronts[0].rows >= _ENOUGH_ROWS:
            return fronts
        measured.append(fronts)
    if not measured:
        raise InvalidInput(
            f"dataset: their own data has no rows that suit both and that neither learnt from ({cause}); "
            "compare them on a newer dataset"
        )
    return max(measured, key=lambda fronts: fronts[0].rows)
