"""The rule for deletions: whatever production or a resumable job depends on needs `force`.

So does anything for which that cannot be checked, because Redis is down or a model cannot be read.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from yoto_service.management.intake import Intake
from yoto_spec.errors import Conflict, NotFound, Unavailable, Unreadable
from yoto_spec.model.state import ModelState
from yoto_store.blob.models import ModelStore
from yoto_store.jobs.store import JobStore
from yoto_store.settings import StoreSettings


class Dependents:
    """Each check raises `Conflict` if something depends on what is about to be deleted."""

    def __init__(self, settings: StoreSettings, jobs: JobStore, models: ModelStore, intake: Intake) -> None:
        self._settings = settings
        self._jobs = jobs
        self._models = models
        self._intake = intake

    def check_dataset(self, what: str, dataset_id: str) -> None:
        with _needs_force_if_unknown(what):
            self._check_jobs(what, dataset_id)
            for ref, needs in self._aliased_versions():
                if dataset_id in needs:
                    raise Conflict(
                        f"{what} trained or tested {ref}, which could not be evaluated or audited without "
                        "it; keep it, or delete it with force"
                    )

    def check_parameters(self, upload_id: str) -> None:
        with _needs_force_if_unknown(upload_id):
            self._check_jobs(upload_id, upload_id)

    def check_version(self, name: str, version: int) -> None:
        self._check_versions(name, [version])

    def check_model(self, state: ModelState) -> None:
        self._check_versions(state.name, state.versions)
        if state.aliases:
            aliases = ", ".join(
                f"{alias.name} is version {alias.version}" for alias in state.aliases.values()
            )
            raise Conflict(
                f"model {state.name} is in production ({aliases}), and its callers would get errors; "
                "keep it, or delete it with force"
            )

    def _check_versions(self, name: str, versions: Iterable[int]) -> None:
        with _needs_force_if_unknown(f"model {name}"):
            heirs = {needed: ref for ref, needs in self._aliased_versions() for needed in needs}
        for version in versions:
            ref = f"{name}@{version}"
            what = f"model {ref}"
            with _needs_force_if_unknown(what):
                if self._models.manifest(name, version).compressed_inputs:
                    raise Conflict(
                        f"{what} is a codec, and nothing else can decompress the files that it made; "
                        "keep it, or delete it with force"
                    )
                self._check_jobs(what, ref)
            if ref in heirs:
                raise Conflict(
                    f"{heirs[ref]} started from {what}, and could not be evaluated or audited without it; "
                    "keep it, or delete it with force"
                )

    def _check_jobs(self, what: str, needed: str) -> None:
        if not self._can_have_jobs():
            return
        if jobs := self._jobs.using(needed):
            raise Conflict(f"{what} is in use by {jobs[0]}; wait for that job, or delete it with force")
        if jobs := self._jobs.resumable(needed):
            raise Conflict(f"{what} is needed to resume {jobs[0]}; delete that job first, or use force")

    def _can_have_jobs(self) -> bool:
        """False for a home that only `yoto train` has used: it has no Redis to ask."""
        settings = self._settings
        return bool(settings.redis_url or settings.store_url) or (settings.home / "redis").exists()

    def _aliased_versions(self) -> Iterator[tuple[str, list[str]]]:
        """Each alias of each model, with all that its version was trained from."""
        for name in self._models.names():
            try:
                state = self._models.state(name)
            except NotFound:
                continue
            for alias in state.aliases.values():
                spec = self._models.manifest(name, alias.version).spec
                yield f"{name}@{alias.name}", self._intake.needs(spec) if spec else []


@contextmanager
def _needs_force_if_unknown(what: str) -> Iterator[None]:
    try:
        yield
    except (Unavailable, Unreadable) as error:
        raise Conflict(
            f"cannot check whether anything depends on {what}: {error}. To delete it anyway, use force"
        ) from None
