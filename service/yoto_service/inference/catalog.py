"""Which version each reference in use stands for, kept in step with the file store.

Routes are all that holds versions in memory: a version that no route names any longer is gone.
"""

import asyncio
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import Context
from functools import partial
from typing import TypeVar

import structlog

from yoto_service.base.settings import ServiceSettings
from yoto_service.inference.routes import Route
from yoto_service.inference.single_flight import SingleFlight
from yoto_service.inference.versions import LoadedVersion, load_predictor
from yoto_spec.errors import NotFound, Unavailable, Unreadable, YotoError
from yoto_spec.model.fronts import Front
from yoto_spec.model.goals import front_named
from yoto_spec.model.state import ModelState
from yoto_spec.names import LATEST, Ref
from yoto_store.blob.models import ModelStore

T = TypeVar("T")
log = structlog.get_logger()

_POLL_SECONDS = 0.5
#: How long a call that already has a version waits to hear from the store of a newer one.
_PATIENCE_SECONDS = 0.5
#: How long a damaged version is left alone before it is read again.
_RETRY_SECONDS = 5
_LATEST = f"@{LATEST}"


class Catalog:
    def __init__(self, models: ModelStore, settings: ServiceSettings) -> None:
        self._models = models
        self._settings = settings
        self._routes: dict[str, Route] = {}
        self._damaged: dict[tuple[str, int], str] = {}
        self._complaints: dict[str, str] = {}
        self._readers = ThreadPoolExecutor(16, "store")
        self._loaders = ThreadPoolExecutor(4, "load")
        self._reading: SingleFlight[ModelState] = SingleFlight()
        self._loading: SingleFlight[LoadedVersion] = SingleFlight()
        self._polling: SingleFlight[None] = SingleFlight()
        self._watcher: asyncio.Task[None] | None = None

    def __contains__(self, ref: str) -> bool:
        return ref in self._routes

    def versions(self) -> set[LoadedVersion]:
        """Any thread may ask."""
        return {route.version for route in self._routes.copy().values()}

    def holding(self, model: str, content_hash: str, rather: str) -> Route | None:
        """A route to a loaded version of a model that has these files; `rather`, if that is one."""
        for route in self._starting_with(rather):
            if (route.version.model, route.version.content_hash) == (model, content_hash):
                return route
        return None

    async def route(self, ref: str) -> Route:
        """`name@latest` asks the store each time, since a caller may have just seen a job finish."""
        route = self._routes.get(ref)
        return await self.fresh_route(ref) if route is None or ref.endswith(_LATEST) else route

    async def fresh_route(self, ref: str) -> Route:
        """The route by what the store says now or, if it says nothing, the one in use."""
        return await self._refresh(ref, wanted=True)

    async def changed(self, model: str) -> None:
        await asyncio.gather(
            *(self._poll(ref) for ref, route in self._routes.items() if route.state.name == model)
        )

    async def read(self, work: Callable[[ModelStore], T]) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._readers, work, self._models)

    async def evaluation(self, model: str, number: int, name: str) -> Front:
        return await self.read(lambda models: front_named(name, partial(models.evaluation, model, number)))

    async def _refresh(self, ref: str, *, wanted: bool) -> Route:
        """`wanted` says that a call is waiting for the route."""
        model, selector = Ref.parse(ref)
        try:
            async with asyncio.timeout(_PATIENCE_SECONDS if wanted and ref in self._routes else None):
                state = await self._reading.join_next(
                    model, partial(self.read, lambda models: models.state(model))
                )
            number = state.version(selector)
        except NotFound:
            self._drop(ref)
            raise
        except TimeoutError:
            return self._carry_on(ref, Unavailable("the file store is slow to answer; try again"))
        except YotoError as error:
            return self._carry_on(ref, error)
        if not wanted and ref not in self._routes:
            raise NotFound(f"{ref} was unloaded in the meantime")

        try:
            if (version := self._loaded(model, number, ref)) is None:
                version = await self._loading.join((model, number), partial(self._load, model, number))
                version = self._loaded(model, number, ref) or version
            self._complaints.pop(ref, None)
        except YotoError as error:
            if ref in self._routes and self._routes[ref].version.number not in state.versions:
                self._drop(ref)
            version = self._carry_on(ref, error).version
        return self._switch(ref, version, state)

    def _carry_on(self, ref: str, error: YotoError) -> Route:
        if (route := self._routes.get(ref)) is None:
            raise error
        if self._complaints.get(ref) != str(error):
            self._complaints[ref] = str(error)
            log.warning("keeping the loaded version", ref=ref, version=route.version.number, cause=str(error))
        return route

    def _starting_with(self, ref: str) -> Iterator[Route]:
        """A search of the routes mostly ends at the caller's own."""
        if ref in self._routes:
            yield self._routes[ref]
        yield from self._routes.values()

    def _loaded(self, model: str, number: int, ref: str) -> LoadedVersion | None:
        versions = (route.version for route in self._starting_with(ref))
        return next((each for each in versions if each.model == model and each.number == number), None)

    async def _load(self, model: str, number: int) -> LoadedVersion:
        loop = asyncio.get_running_loop()
        if damage := self._damaged.get((model, number)):
            raise Unreadable(damage)
        try:
            predictor = await loop.run_in_executor(
                self._loaders, load_predictor, self._models, model, number, self._settings
            )
        except Unreadable as error:
            log.error("damaged version", model=model, version=number, exc_info=error)
            self._damaged[model, number] = str(error)
            loop.call_later(_RETRY_SECONDS, self._damaged.pop, (model, number))
            raise
        log.info("loaded", model=model, version=number, runtime=predictor.runtime)
        return LoadedVersion(model, number, predictor, self._settings.max_batch_rows)

    def _switch(self, ref: str, version: LoadedVersion, state: ModelState) -> Route:
        held = self._routes.get(ref)
        # A slow load may end after a later change has been followed.
        if held and (held.state.sequence, held.version is version) >= (state.sequence, True):
            return held
        route = self._routes[ref] = Route(
            version, state, partial(self.evaluation, version.model, version.number)
        )
        self._keep_to_budget(version)
        if self._watcher is None or self._watcher.done():
            self._watcher = asyncio.create_task(self._watch(), context=Context())
        return route

    def _keep_to_budget(self, newcomer: LoadedVersion) -> None:
        others = sorted(self.versions() - {newcomer}, key=lambda version: version.last_called, reverse=True)
        while (
            newcomer.usage.memory + sum(each.usage.memory for each in others)
            > self._settings.max_loaded_bytes
        ):
            oldest = others.pop()
            log.info("unloaded to stay within the memory budget", model=oldest.model, version=oldest.number)
            for ref in [ref for ref, route in self._routes.items() if route.version is oldest]:
                self._drop(ref)

    def _drop(self, ref: str) -> None:
        self._routes.pop(ref, None)
        self._complaints.pop(ref, None)

    async def _watch(self) -> None:
        while self._routes:
            await asyncio.sleep(_POLL_SECONDS)
            for ref in self._routes:
                self._polling.start(ref, partial(self._poll, ref))

    async def _poll(self, ref: str) -> None:
        with suppress(YotoError):  # the route is gone, and its next caller is told why
            await self._refresh(ref, wanted=False)
