"""Whether a server should be sent calls."""

from collections.abc import Sequence

import structlog

from yoto_service.inference.catalog import Catalog
from yoto_service.inference.single_flight import SingleFlight
from yoto_spec.errors import NotFound, Unavailable, YotoError
from yoto_spec.names import LATEST
from yoto_store.blob.models import ModelStore

log = structlog.get_logger()


class Readiness:
    """A server is ready if it has a version loaded, which then outlasts an outage of the store.

    Otherwise its store must be initialised and, if the store has models, one of them must load.
    """

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._checking: SingleFlight[str | None] = SingleFlight()
        self._last_cause: str | None = None
        #: The API turns this off, since it is the way to repair or replace a damaged model.
        self.needs_a_model = True

    async def is_ready(self) -> bool:
        return await self._problem() is None

    async def check(self) -> None:
        """Raise `Unavailable` unless the server is ready."""
        if problem := await self._problem():
            raise Unavailable(f"{problem}; the server's log has the cause")

    async def _problem(self) -> str | None:
        return None if self._catalog.versions() else await self._checking.join(None, self._find_problem)

    async def _find_problem(self) -> str | None:
        """Anyone may ask, so names and paths go only to the log."""
        try:
            if not await self._catalog.read(ModelStore.is_initialised):
                return self._logged(
                    "the file store is not initialised",
                    "check that its volume is mounted, or start `yoto api` or a worker on it",
                )
            names = await self._catalog.read(ModelStore.names) if self.needs_a_model else []
        except YotoError as error:
            return self._logged("the file store cannot be read", str(error))
        if cause := await self._load_any(names):
            return self._logged("no model in the file store can be loaded", cause)
        self._last_cause = None
        return None

    async def _load_any(self, names: Sequence[str]) -> str | None:
        """Load one of the models. If there are some and none loads, give the first one's error."""
        cause = None
        for name in names:
            for ref in (name, f"{name}@{LATEST}"):
                try:
                    await self._catalog.route(ref)
                except NotFound:  # it was deleted, or it has no live version
                    continue
                except YotoError as error:
                    cause = cause or str(error)
                    break
                return None
        return cause

    def _logged(self, problem: str, cause: str) -> str:
        if cause != self._last_cause:
            self._last_cause = cause
            log.warning("not ready", problem=problem, cause=cause)
        return problem
