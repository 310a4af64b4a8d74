"""Inference, whichever interface asks for it."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from time import perf_counter
from typing import TypeVar

from yoto_engine.formats.calls import Call, Outputs
from yoto_service.base.metrics import Metrics
from yoto_service.base.settings import ServiceSettings
from yoto_service.inference.catalog import Catalog
from yoto_service.inference.descriptions import describe
from yoto_service.inference.queues import Queues
from yoto_service.inference.routes import Route
from yoto_service.inference.sweeps import sweep_calls, sweep_points
from yoto_service.inference.version_by_hash import VersionByHash, named_hash
from yoto_service.inference.versions import LoadedVersion, Query
from yoto_spec.api.inference import DECOMPRESS, ModelInfo, ResolveReply
from yoto_spec.errors import InvalidInput, NotFound, Unreadable, quote
from yoto_spec.job.weights import Given
from yoto_spec.model.fronts import Front
from yoto_spec.model.manifest import Manifest
from yoto_spec.model.state import Version
from yoto_spec.names import Ref
from yoto_store.blob.files import Files
from yoto_store.blob.models import ModelStore

T = TypeVar("T")


@dataclass(slots=True)
class Answer:
    version: LoadedVersion
    call: Call
    outputs: Outputs


class InferenceService:
    """Needs nothing but the file store, and no starting or stopping."""

    def __init__(self, settings: ServiceSettings, models: ModelStore | None = None) -> None:
        self.limits = settings.limits
        self._catalog = catalog = Catalog(models or ModelStore(Files.open(settings)), settings)
        self._makers = VersionByHash()
        self._queues = Queues(settings.max_queued_calls, settings.max_queued_bytes)
        self.metrics = Metrics(lambda: [each.usage for each in catalog.versions()], settings.processes)

    async def predict(
        self, query: Query, weights: Given | None = None, goal: bytes | None = None, preset: str | None = None
    ) -> Answer:
        """`goal` is the goal's JSON."""
        start = perf_counter()
        if weights is not None and not isinstance(weights, dict):
            raise InvalidInput(f"weights is {quote(weights)}; give an object, {{term: weight}}")
        given = weights or {}
        if bool(given) + (goal is not None) + (preset is not None) > 1:
            raise InvalidInput("weights, goal and preset each choose λ; give at most one of them")
        with self._queues.place(query.ref, query.size):
            defaults: dict[str, float] | None
            if query.operation == DECOMPRESS and (content_hash := named_hash(query.inputs)):
                route = await self._maker(query.ref, content_hash)
                choice, given, defaults = "data", {}, None
            elif goal is not None:
                route, resolution = await self._on_route(query.ref, lambda route: route.goal(goal))
                choice, defaults = "goal", resolution.weights
            elif preset is not None:
                route, defaults = await self._on_route(query.ref, lambda route: route.preset(preset))
                choice = f"preset:{preset}"
            else:
                route = await self._catalog.route(query.ref)
                choice, defaults = "weights" if given else "default", await route.defaults(given)
            version = route.version
            version.last_called = start
            call = await version.prepare(query, given, defaults)
            outputs = await version.submit(call)
        version.usage.record(choice, call.weights, perf_counter() - start)
        return Answer(version, call, outputs)

    async def sweep(
        self, query: Query, weights: Sequence[Given] | None, term: str | None, steps: int | None
    ) -> list[Answer]:
        """The same inputs at many λ, all on one version."""
        start = perf_counter()
        if query.operation == DECOMPRESS:
            raise InvalidInput(
                f"operation: {DECOMPRESS} takes its λ from the data, so it has no sweep; predict"
            )
        with self._queues.place(query.ref, query.size):
            route = await self._catalog.route(query.ref)
            version = route.version
            version.last_called = start
            chosen = sweep_points(version.manifest.space, weights, term, steps)
            points = [(given, await route.defaults(given)) for given in chosen]
            first = await version.prepare(query, *points[0])
            calls = sweep_calls(first, points, version.manifest, self.limits)
            outputs = await asyncio.gather(*map(version.submit, calls))
        version.usage.record("sweep", {}, perf_counter() - start)
        return [Answer(version, call, each) for call, each in zip(calls, outputs, strict=True)]

    async def resolve(self, ref: str, goal: bytes) -> ResolveReply:
        with self._queues.place(ref, len(goal)):
            route, resolution = await self._on_route(ref, lambda route: route.goal(goal))
        return ResolveReply(model=route.version.model, version=route.version.number, **dict(resolution))

    async def load(self, ref: str) -> LoadedVersion:
        """The version that a call would get. If this returns, it is ready."""
        return (await self._catalog.route(ref)).version

    async def describe(self, ref: str) -> ModelInfo:
        return describe(*await self._look_up(ref))

    async def front(self, ref: str, evaluation: str | None = None) -> Front:
        version, manifest = await self._look_up(ref)
        if evaluation is None:
            return manifest.front
        return await self._catalog.evaluation(version.files.model, version.version, evaluation)

    async def changed(self, model: str) -> None:
        """Follow a change to a model now, and not at the next poll. Later calls to this core see it."""
        await self._catalog.changed(model)

    async def check_ready(self) -> None:
        """Raise `Unavailable` if there is nothing loaded and nowhere to load from."""
        if not self._catalog.versions():
            with suppress(Unreadable):  # one model's damage leaves the others servable
                await self._catalog.read(lambda models: models.list(limit=1))

    async def _on_route(self, ref: str, find: Callable[[Route], Awaitable[T]]) -> tuple[Route, T]:
        """A preset that the route lacks may have been made a moment ago."""
        route = await self._catalog.route(ref)
        try:
            return route, await find(route)
        except NotFound:
            route = await self._catalog.fresh_route(ref)
            return route, await find(route)

    async def _maker(self, ref: str, content_hash: str) -> Route:
        """The version of a model that has these files. One that is loaded is found without the store."""
        model = Ref.parse(ref).model
        if route := self._catalog.holding(model, content_hash, ref):
            return route
        return await self._catalog.route(
            await self._catalog.read(lambda models: self._makers.find(models, model, content_hash))
        )

    async def _look_up(self, ref: str) -> tuple[Version, Manifest]:
        """Looking at a model does not load it."""
        if ref in self._catalog:
            route = await self._catalog.fresh_route(ref)
            return route.state.versions[route.version.number], route.version.manifest
        model, selector = Ref.parse(ref)

        def read(models: ModelStore) -> tuple[Version, Manifest]:
            state = models.state(model)
            number = state.version(selector)
            return state.versions[number], models.manifest(model, number)

        return await self._catalog.read(read)
