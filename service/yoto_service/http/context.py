"""What the management routes work with."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, NamedTuple, TypeVar

from anyio import CapacityLimiter, to_thread
from fastapi import Depends, Query, Request

from yoto_service.base.settings import ServiceSettings
from yoto_service.inference.service import InferenceService
from yoto_service.management.intake import Intake
from yoto_service.management.job_metrics import JobMetrics
from yoto_spec.errors import Overloaded, Unavailable
from yoto_spec.schema import M, Page
from yoto_store.audits import Audits
from yoto_store.blob.datasets import DatasetStore
from yoto_store.blob.files import Files
from yoto_store.blob.models import ModelStore
from yoto_store.blob.parameters import ParameterStore
from yoto_store.jobs.records import connect
from yoto_store.jobs.store import JobStore
from yoto_store.paging import page

T = TypeVar("T")

_MOST_WAITING = 64


class Turns:
    """Heavy work, off the event loop and a few pieces at a time. Work that waits its turn holds no thread."""

    def __init__(self, at_once: int, what: str) -> None:
        self._limiter = CapacityLimiter(at_once)
        self._what = what

    async def run(self, work: Callable[[], T]) -> T:
        if self._limiter.statistics().tasks_waiting >= _MOST_WAITING:
            raise Overloaded(f"{_MOST_WAITING} {self._what} are waiting already; try again later")
        return await to_thread.run_sync(work, limiter=self._limiter)


class Context:
    def __init__(self, settings: ServiceSettings) -> None:
        self._files = files = Files.open(settings)
        self.settings = settings
        self.datasets = DatasetStore(files)
        self.parameters = ParameterStore(files)
        self.models = ModelStore(files)
        self.jobs = JobStore(connect(settings), files, settings)
        self.intake = Intake(files, settings.limits)
        self.core = InferenceService(settings, self.models)
        self.core.metrics.add(JobMetrics(self.jobs))
        self.reading = Turns(2, "uploads and samples")
        self.torch = Turns(1, "evaluations and exports")
        #: Set when the server starts to drain, so that event streams let go of it.
        self.closing = asyncio.Event()

    def audits(self, ref: str) -> Audits:
        return Audits(self._files, self.models, ref)

    def known_users(self, needed: str) -> Sequence[str]:
        """The jobs that need something, if Redis can say. Models are managed without it too."""
        try:
            return self.jobs.using(needed)
        except Unavailable:
            return ()

    async def change(self, model: str, write: Callable[[], T]) -> T:
        """Change a model, such that this server's next prediction sees it."""
        result = await to_thread.run_sync(write)
        await self.core.changed(model)
        return result


class Window(NamedTuple):
    """The part of a collection that a request asks for."""

    cursor: str | None
    limit: int

    def of(self, members: Mapping[str, M]) -> Page[M]:
        """From a collection that is all in memory, in the order of its keys."""
        return page((key for key in sorted(members) if key > (self.cursor or "")), self.limit, members.get)

    def of_numbered(self, members: Mapping[int, M]) -> Page[M]:
        return self.of({f"{number:08}": member for number, member in members.items()})


async def _context(request: Request) -> Context:
    context: Context = request.app.state.context
    return context


async def _window(cursor: str | None = None, limit: Annotated[int, Query(ge=1, le=1000)] = 100) -> Window:
    return Window(cursor, limit)


Api = Annotated[Context, Depends(_context)]
Paging = Annotated[Window, Depends(_window)]
