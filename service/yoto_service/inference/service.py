"""Inference, whichever interface asks for it."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial
from time import perf_counter
from typing import TypeVar

from yoto_service.base.metrics import Metrics
from yoto_service.base.settings import ServiceSettings
from yoto_service.inference.answers import Answer, Choice
from yoto_service.inference.catalog import Catalog
from yoto_service.inference.descriptions import describe
from yoto_service.inference.prediction_log import PredictionLog
from yoto_service.inference.queues import Queues
from yoto_service.inference.readiness import Readiness
from yoto_service.inference.routes import Route
from yoto_service.inference.sweeps import Sweep, sweep_weights
from yoto_service.inference.version_by_hash import VersionByHash, named_hash
from yoto_service.inference.versions import LoadedVersion
from yoto_spec.api.inference import ModelInfo, ResolveReply
from yoto_spec.api.requests import Request
from yoto_spec.errors import InvalidInput, NotFound
from yoto_spec.model.fronts import Front
from yoto_spec.model.manifest import Manifest
from yoto_spec.model.state import ModelState
from yoto_spec.names import Ref
from yoto_store.blob.files import Files
from yoto_store.blob.models import ModelStore
from yoto_store.blob.predictions import PredictionStore

T = TypeVar("T")

_FROM_THE_DATA = Choice("data", None)


class InferenceService:
    """Answers calls on the models in the file store. It needs no starting or stopping.

    `size` is how many bytes a call took to send. `render` writes an answer as the caller's interface wants
    it. It runs where the model ran, so a large reply is not written on the event loop.
    """

    def __init__(self, settings: ServiceSettings, models: ModelStore | None = None) -> None:
        self.limits = settings.limits
        self.prediction_log = PredictionLog(PredictionStore.open(settings))
        self._catalog = catalog = Catalog(
            models or ModelStore(Files.open(settings)), settings, self.prediction_log
        )
        self._by_hash = VersionByHash()
        self._queues = Queues(settings.max_queued_calls, settings.max_queued_bytes)
        self.readiness = Readiness(catalog)
        self.metrics = Metrics(lambda: [each.usage for each in catalog.versions()], catalog.stale_references)
        self.metrics.add(self.prediction_log)

    def predict(self, request: Request, size: int, render: Callable[[Answer], T]) -> asyncio.Future[T]:
        """Queue a prediction. It is no coroutine, so that a call need not have a task of its own."""
        request.check_choice()
        return self._queues.admit(request.model, size, partial(self._start, request, size, render))

    async def sweep(
        self, request: Request, size: int, sweep: Sweep, render: Callable[[list[Answer]], T]
    ) -> T:
        """Answer the same inputs at many λ, all on one version."""
        return await self._queues.admit(
            request.model, size, lambda: asyncio.create_task(self._sweep(request, size, sweep, render))
        )

    async def resolve(self, ref: str, goal: bytes) -> ResolveReply:
        """The λ that a goal, given as its JSON, stands for."""
        route, resolution = await self._queues.admit(
            ref, len(goal), lambda: asyncio.create_task(self._on_route(ref, lambda route: route.goal(goal)))
        )
        return ResolveReply(model=route.version.model, version=route.version.number, **dict(resolution))

    async def load(self, ref: str) -> LoadedVersion:
        """The version that a call would get. If this returns, it is ready."""
        return (await self._catalog.route(ref)).version

    async def describe(self, ref: str) -> ModelInfo:
        return describe(*await self._look_up(ref))

    async def front(self, ref: str, evaluation: str | None = None) -> Front:
        state, number, manifest = await self._look_up(ref)
        if evaluation is None:
            return manifest.front
        return await self._catalog.evaluation(state.name, number, evaluation)

    async def changed(self, model: str) -> None:
        """Follow a change to a model now, and not at the next poll, so that the next call sees it."""
        await self._catalog.changed(model)

    def _start(self, request: Request, size: int, render: Callable[[Answer], T]) -> asyncio.Future[T]:
        """Most calls name a loaded version and a known choice of λ, and go straight to its queue."""
        arrived = perf_counter()
        route = self._catalog.known_route(request.model)
        if route and request.operation not in route.version.compressed_inputs:
            choice = route.known_choice(request)
            if choice:
                return route.version.submit(request, size, choice, render, arrived)
        return asyncio.create_task(self._look_up_and_submit(request, size, render, arrived))

    async def _look_up_and_submit(
        self, request: Request, size: int, render: Callable[[Answer], T], arrived: float
    ) -> T:
        route = await self._catalog.route(request.model)
        files = route.version.compressed_inputs.get(request.operation or "")
        if files and (content_hash := named_hash(request.inputs, files)):
            route = await self._route_by_hash(request.model, content_hash)
            request, choice = replace(request, weights=None), _FROM_THE_DATA
        else:
            route, choice = await self._on_route(request.model, lambda route: route.choose(request), route)
        return await route.version.submit(request, size, choice, render, arrived)

    async def _sweep(
        self, request: Request, size: int, sweep: Sweep, render: Callable[[list[Answer]], T]
    ) -> T:
        arrived = perf_counter()
        route = await self._catalog.route(request.model)
        version = route.version
        if request.operation in version.compressed_inputs:
            raise InvalidInput(
                f"operation: {request.operation} takes its λ from the data, so it has no sweep; predict"
            )
        points = [
            (given, await route.defaults(given)) for given in sweep_weights(version.manifest.space, sweep)
        ]
        reply = await version.sweep(request, size, points, render)
        version.usage.record("sweep", {}, perf_counter() - arrived)
        return reply

    async def _on_route(
        self, ref: str, find: Callable[[Route], Awaitable[T]], route: Route | None = None
    ) -> tuple[Route, T]:
        """Find something on a reference's route. If it is not there, it may be new, so the store is asked."""
        route = route or await self._catalog.route(ref)
        try:
            return route, await find(route)
        except NotFound:
            route = await self._catalog.fresh_route(ref)
            return route, await find(route)

    async def _route_by_hash(self, ref: str, content_hash: str) -> Route:
        """The version of a model that has these files. One that is loaded is found without the store."""
        model = Ref.parse(ref).model
        if route := self._catalog.holding(model, content_hash, ref):
            return route
        return await self._catalog.route(
            await self._catalog.read(lambda models: self._by_hash.find(models, model, content_hash))
        )

    async def _look_up(self, ref: str) -> tuple[ModelState, int, Manifest]:
        """A model's state, and a version's number and manifest. Looking at a model does not load it."""
        if ref in self._catalog:
            route = await self._catalog.fresh_route(ref)
            return route.state, route.version.number, route.version.manifest
        model, selector = Ref.parse(ref)

        def read(models: ModelStore) -> tuple[ModelState, int, Manifest]:
            state = models.state(model)
            number = state.version(selector)
            return state, number, models.manifest(model, number)

        return await self._catalog.read(read)
