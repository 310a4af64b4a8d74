"""Measuring the fronts of stored versions on rows that none of them learnt from."""

from collections.abc import Sequence

from yoto_engine.dataset.table import Table
from yoto_engine.jobs.warm_start.origins import has_gaps, history
from yoto_service.management.context import Context
from yoto_spec.datasets import Dataset
from yoto_spec.errors import Conflict
from yoto_spec.model.fronts import Front
from yoto_store.job_inputs import JobInputs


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
