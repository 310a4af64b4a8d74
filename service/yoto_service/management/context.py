"""The stores and services that management calls share."""

import asyncio
from collections.abc import Callable
from typing import TypeVar

from anyio import CapacityLimiter, to_thread

from yoto_service.base.settings import ServiceSettings
from yoto_service.inference.service import InferenceService
from yoto_service.management.dependents import Dependents
from yoto_service.management.intake import Intake
from yoto_service.management.job_events import EventWatcher
from yoto_service.management.job_metrics import JobMetrics
from yoto_spec.errors import Overloaded
from yoto_store.audits import Audits
from yoto_store.blob.datasets import DatasetStore
from yoto_store.blob.files import Files
from yoto_store.blob.models import ModelStore
from yoto_store.blob.parameters import ParameterStore
from yoto_store.blob.predictions import PredictionStore
from yoto_store.jobs.connection import connect
from yoto_store.jobs.store import JobStore

T = TypeVar("T")

_MOST_WAITING = 64


class WorkQueue:
    """Runs blocking work in threads, a few pieces at a time. Work that waits holds no thread."""

    def __init__(self, at_once: int, what: str) -> None:
        self._limiter = CapacityLimiter(at_once)
        self._what = what

    async def run(self, work: Callable[[], T]) -> T:
        if self._limiter.statistics().tasks_waiting >= _MOST_WAITING:
            raise Overloaded(f"{_MOST_WAITING} {self._what} are waiting already; try again later")
        return await to_thread.run_sync(work, limiter=self._limiter)


class Context:
    """One API process's access to the file store, the job queue and inference."""

    def __init__(self, settings: ServiceSettings) -> None:
        self.settings = settings
        self.files = files = Files.open(settings)
        self.datasets = DatasetStore(files)
        self.parameters = ParameterStore(files)
        self.models = ModelStore(files)
        self.predictions = PredictionStore.open(settings)
        self.jobs = JobStore(connect(settings), files, settings)
        self.intake = Intake(files, settings.limits)
        self.dependents = Dependents(settings, self.jobs, self.models, self.intake)
        self.inference = InferenceService(settings, self.models)
        self.inference.readiness.needs_a_model = False
        self.inference.metrics.add(JobMetrics(self.jobs))
        self.reading = WorkQueue(2, "uploads and samples")
        self.torch = WorkQueue(1, "evaluations and exports")
        # A change holds its thread while its checks use others, so changes must not take the shared ones.
        self._changes = WorkQueue(32, "changes to models")
        #: Set when the server starts to drain, so that event streams end.
        self.closing = asyncio.Event()
        self.job_events = EventWatcher(self.jobs, self.closing)

    def audits(self, ref: str) -> Audits:
        return Audits(self.files, self.models, ref)

    def deletion_check(self, what: str, force: bool) -> Callable[[str], None]:
        """A function that refuses, unless forced, to delete a dataset id that something depends on."""

        def check(dataset_id: str) -> None:
            if not force:
                self.dependents.check_dataset(what, dataset_id)

        return check

    async def change(self, model: str, write: Callable[[], T]) -> T:
        """Change a model, such that this server's next prediction sees it."""
        result = await self._changes.run(write)
        await self.inference.changed(model)
        return result
