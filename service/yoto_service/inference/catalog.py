"""Which version each reference in use stands for, kept in step with the file store.

Only routes hold versions in memory, so a version that no route names any longer is freed.
"""

import asyncio
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import Context
from functools import partial
from itertools import count
from typing import TypeVar

import structlog

from yoto_service.base.settings import ServiceSettings
from yoto_service.inference.prediction_log import PredictionLog
from yoto_service.inference.routes import Route
from yoto_service.inference.single_flight import SingleFlight
from yoto_service.inference.versions import LoadedVersion, load_predictor
from yoto_spec.errors import NotFound, Unavailable, Unreadable, YotoError
from yoto_spec.model.fronts import Front
from yoto_spec.model.goals import front_named
from yoto_spec.model.state import ModelState, Version
from yoto_spec.names import LATEST, Ref
from yoto_store.blob.change_feed import POLL_SECONDS
from yoto_store.blob.models import ModelStore

T = TypeVar("T")
log = structlog.get_logger()

#: How long a call that already has a version waits to hear from the store of a newer one.
_PATIENCE_SECONDS = 0.5
#: How long a damaged version, or a reference that could not be followed, is left before the next try.
_RETRY_SECONDS = 5
_LATEST = f"@{LATEST}"


class Catalog:
    def __init__(self, models: ModelStore, settings: ServiceSettings, prediction_log: PredictionLog) -> None:
        self._models = models
        self._prediction_log = prediction_log
        self._settings = settings
        self._routes: dict[str, Route] = {}
        #: For each route, the number of the read that it came from. A log's numbers repeat after a restore.
        self._route_reads: dict[str, int] = {}
        self._reads = count()
        #: For each reference that is not served as the store has it, the cause.
        self._stale: dict[str, str] = {}
        self._feed_failure: str | None = None
        self._damaged: dict[tuple[str, int, str], str] = {}
        self._readers = ThreadPoolExecutor(16, "store")
        self._loaders = ThreadPoolExecutor(4, "load")
        self._reading: SingleFlight[tuple[int, ModelState]] = SingleFlight()
        self._loading: SingleFlight[LoadedVersion] = SingleFlight()
        self._following: set[asyncio.Task[None]] = set()
        self._watcher: asyncio.Task[None] | None = None

    def __contains__(self, ref: str) -> bool:
        return ref in self._routes

    def versions(self) -> set[LoadedVersion]:
        """The versions in memory. Any thread may ask."""
        return {route.version for route in self._routes.copy().values()}

    def stale_references(self) -> list[str]:
        """The references that are not served as the store has them. Any thread may ask."""
        return list(self._routes if self._feed_failure else self._stale)

    def holding(self, model: str, content_hash: str, preferred: str) -> Route | None:
        """A route to a loaded version that has these files. The `preferred` reference is tried first."""
        for route in self._routes_from(preferred):
            if (route.version.model, route.version.content_hash) == (model, content_hash):
                return route
        return None

    def known_route(self, ref: str) -> Route | None:
        """The route in use. `name@latest` has none, since its caller may have just seen a job finish."""
        return None if ref.endswith(_LATEST) else self._routes.get(ref)

    async def route(self, ref: str) -> Route:
        return self.known_route(ref) or await self.fresh_route(ref)

    async def fresh_route(self, ref: str) -> Route:
        """The route by what the store says now or, if it does not answer, the one in use."""
        return await self._refresh(ref, for_a_call=True)

    async def changed(self, model: str) -> None:
        """Bring a model's routes up to date."""
        await asyncio.gather(*map(self._follow, self._references_to({model})))

    async def read(self, work: Callable[[ModelStore], T]) -> T:
        """Use the store, in a thread."""
        return await asyncio.get_running_loop().run_in_executor(self._readers, work, self._models)

    async def evaluation(self, model: str, number: int, name: str) -> Front:
        return await self.read(lambda models: front_named(name, partial(models.evaluation, model, number)))

    async def _refresh(self, ref: str, *, for_a_call: bool) -> Route:
        model, selector = Ref.parse(ref)
        try:
            async with asyncio.timeout(_PATIENCE_SECONDS if for_a_call and ref in self._routes else None):
                read, state = await self._reading.join_next(model, partial(self._read_state, model))
            numbers = _versions_to_try(state, selector)
        except NotFound:
            self._drop(ref)
            raise
        except TimeoutError:
            return self._keep(ref, Unavailable("the file store is slow to answer; try again"))
        except YotoError as error:
            return self._keep(ref, error)
        if not for_a_call and ref not in self._routes:
            raise NotFound(f"{ref} was unloaded in the meantime")

        try:
            version, damage = await self._first_sound(ref, [state.versions[number] for number in numbers])
        except YotoError as error:
            held = self._routes.get(ref)
            if held and not _is_among(held.version, state):
                self._drop(ref)
            version, damage = self._keep(ref, error).version, error
        # A slow load may end after a later change has been followed.
        if read >= self._route_reads.get(ref, read):
            self._switch(ref, version, state, read)
            self._note_stale(ref, damage)
        return self._routes[ref]

    async def _read_state(self, model: str) -> tuple[int, ModelState]:
        return next(self._reads), await self.read(lambda models: models.state(model))

    async def _first_sound(self, ref: str, versions: list[Version]) -> tuple[LoadedVersion, YotoError | None]:
        """The first of the versions that is not damaged, and the first one's damage if it was passed over."""
        damage: list[Unreadable] = []
        for version in versions:
            try:
                return await self._loaded(ref, version), damage[0] if damage else None
            except Unreadable as error:
                damage.append(error)
        raise damage[0]

    async def _loaded(self, ref: str, version: Version) -> LoadedVersion:
        key = version.files.model, version.version, version.files.checksum

        def in_memory() -> LoadedVersion | None:
            held = (route.version for route in self._routes_from(ref))
            return next((each for each in held if (each.model, each.number, each.checksum) == key), None)

        if loaded := in_memory():
            return loaded
        loaded = await self._loading.join(key, partial(self._load, *key))
        return in_memory() or loaded

    async def _load(self, model: str, number: int, checksum: str) -> LoadedVersion:
        loop, key = asyncio.get_running_loop(), (model, number, checksum)
        if damage := self._damaged.get(key):
            raise Unreadable(damage)
        try:
            predictor = await loop.run_in_executor(
                self._loaders, load_predictor, self._models, model, number, self._settings
            )
        except Unreadable as error:
            if str(error) not in self._stale.values():
                log.error("damaged version", model=model, version=number, exc_info=error)
            self._damaged[key] = str(error)
            loop.call_later(_RETRY_SECONDS, self._damaged.pop, key)
            raise
        log.info("loaded", model=model, version=number, runtime=predictor.runtime)
        return LoadedVersion(
            model, number, checksum, predictor, self._settings.max_batch_rows, self._prediction_log
        )

    def _keep(self, ref: str, error: YotoError) -> Route:
        """Go on with the route in use despite an error, or raise the error if there is none."""
        if (route := self._routes.get(ref)) is None:
            raise error
        self._note_stale(ref, error)
        return route

    def _note_stale(self, ref: str, cause: YotoError | None) -> None:
        """Each cause is logged once, however many references it holds back."""
        if cause is None:
            self._stale.pop(ref, None)
            return
        if str(cause) not in self._stale.values():
            version = self._routes[ref].version.number
            log.warning("serving an earlier state", ref=ref, version=version, cause=str(cause))
        self._stale[ref] = str(cause)

    def _routes_from(self, ref: str) -> Iterator[Route]:
        """Every route, the caller's own first, since a search mostly ends there."""
        if ref in self._routes:
            yield self._routes[ref]
        yield from self._routes.values()

    def _references_to(self, models: set[str]) -> list[str]:
        return [ref for ref, route in self._routes.items() if route.state.name in models]

    def _switch(self, ref: str, version: LoadedVersion, state: ModelState, read: int) -> None:
        self._route_reads[ref] = read
        held = self._routes.get(ref)
        if held and held.state is state and held.version is version:
            return
        self._routes[ref] = Route(version, state, partial(self.evaluation, version.model, version.number))
        self._keep_to_budget(version)
        if self._watcher is None or self._watcher.done():
            self._watcher = asyncio.create_task(self._watch(), context=Context())

    def _keep_to_budget(self, newcomer: LoadedVersion) -> None:
        """Unload the versions that were called longest ago, until the rest fit."""
        others = sorted(self.versions() - {newcomer}, key=lambda version: version.last_called, reverse=True)
        while sum(each.usage.memory for each in (newcomer, *others)) > self._settings.max_loaded_bytes:
            oldest = others.pop()
            log.info("unloaded to stay within the memory budget", model=oldest.model, version=oldest.number)
            for ref in [ref for ref, route in self._routes.items() if route.version is oldest]:
                self._drop(ref)

    def _drop(self, ref: str) -> None:
        for by_reference in (self._routes, self._route_reads, self._stale):
            by_reference.pop(ref, None)

    async def _watch(self) -> None:
        """Follow the store's change feed, whose cost does not grow with the number of models."""
        loop, feed = asyncio.get_running_loop(), self._models.feed()
        next_retry = loop.time()
        while self._routes:
            await asyncio.sleep(POLL_SECONDS)
            held = [route.state for route in self._routes.values()]
            try:
                due = self._references_to(await loop.run_in_executor(self._readers, feed.poll, held))
            except YotoError as error:
                if str(error) != self._feed_failure:
                    log.warning(
                        "cannot follow the file store; loaded versions keep serving", cause=str(error)
                    )
                self._feed_failure = str(error)
                continue
            if self._feed_failure:
                log.info("following the file store again")
                self._feed_failure = None
            if loop.time() >= next_retry:
                due += self._stale
                next_retry = loop.time() + _RETRY_SECONDS
            # A slow load must not delay other changes, not even a later one to the same model.
            for ref in set(due):
                self._following.add(task := asyncio.create_task(self._follow(ref)))
                task.add_done_callback(self._following.discard)

    async def _follow(self, ref: str) -> None:
        with suppress(YotoError):  # the route is gone, and its next caller is told why
            await self._refresh(ref, for_a_call=False)


def _versions_to_try(state: ModelState, selector: int | str) -> list[int]:
    """The version that a selector names, then those that it named before, newest first.

    If the first is damaged, every replica falls back on the same one, whenever it was started.
    """
    named = state.version(selector)
    if isinstance(selector, int):
        return [named]
    earlier = (
        state.versions if selector == LATEST else [each.version for each in state.changes("alias", selector)]
    )
    return [number for number in dict.fromkeys([named, *reversed(earlier)]) if number in state.versions]


def _is_among(version: LoadedVersion, state: ModelState) -> bool:
    record = state.versions.get(version.number)
    return record is not None and record.files.checksum == version.checksum
