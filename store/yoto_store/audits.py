"""A version's audits. They are kept in its folder, so they outlast their jobs and are deleted with it.

audits/<id>.json        an audit: its λ, and the job for each
fixed/<job>.json        the front that such a job measured
"""

from collections.abc import Callable
from datetime import UTC, datetime
from hashlib import sha256
from pathlib import PurePosixPath
from statistics import fmean

from yoto_spec.errors import NotFound, quote, suggest
from yoto_spec.job.spec import JobSpec
from yoto_spec.model.audits import Audit, AuditPoint, AuditSpec, fixed_jobs, gap
from yoto_spec.model.fronts import Front
from yoto_spec.model.manifest import Manifest
from yoto_spec.names import check_name
from yoto_spec.schema import Stored
from yoto_store.blob.files import Files
from yoto_store.blob.models import ModelStore
from yoto_store.jobs.store import JobStore


class _Record(Stored):
    settings: AuditSpec
    created_at: datetime
    #: The λ of each job, by its id.
    jobs: dict[str, dict[str, float]]


class _Result(Stored):
    front: Front


class Audits:
    """Starts and reads the audits of one version."""

    def __init__(self, files: Files, models: ModelStore, ref: str) -> None:
        self._files = files
        self._models = models
        self.model, self.version = models.resolve(ref)
        self._folder = models.folder(self.model, self.version)

    def start(self, settings: AuditSpec, jobs: JobStore, check: Callable[[JobSpec], list[str]]) -> Audit:
        """Queue an audit's jobs that have no result yet. `check` gives what a job needs, or refuses it."""
        audit = "audit-" + sha256(settings.model_dump_json(exclude_none=True).encode()).hexdigest()[:12]
        ref, earlier = f"{self.model}@{self.version}", self._record(audit)
        done = [
            (job, weights) for job, weights in (earlier.jobs if earlier else {}).items() if self._result(job)
        ]

        def job_for(spec: JobSpec) -> str:
            for job_id, weights in done:
                if weights == spec.weights:
                    return job_id
            # With this idempotency key, audits share the job for a λ, and a repeated call adds no job.
            key = f"{self._folder}/{spec.model_dump_json()}"
            job = jobs.submit(spec, key, needs=[ref, *check(spec)], audits=ref)
            return (jobs.resume(job.id) if job.status in ("failed", "cancelled") else job).id

        specs = fixed_jobs(self._models.manifest(self.model, self.version), settings)
        record = _Record(
            settings=settings,
            created_at=earlier.created_at if earlier else datetime.now(UTC),
            jobs={job_for(spec): spec.weights for spec in specs},
        )
        self._files.put(f"{self._folder}/audits/{audit}.json", record.model_dump_json().encode())
        return self.get(audit, jobs)

    def keep(self, job: str, front: Front) -> None:
        """Store the front that a fixed-λ job measured."""
        self._files.put(f"{self._folder}/fixed/{job}.json", _Result(front=front).model_dump_json().encode())

    def ids(self) -> list[str]:
        return [PurePosixPath(key).stem for key in self._files.keys(f"{self._folder}/audits")]

    def get(self, audit: str, jobs: JobStore) -> Audit:
        """An audit with its progress. Redis is asked only about jobs that have no result."""
        if (record := self._record(check_name(audit, "audit"))) is None:
            raise NotFound(
                f"model {self.model}@{self.version} has no audit {quote(audit)}; {suggest(audit, self.ids())}"
            )
        manifest = self._models.manifest(self.model, self.version)
        points = [self._point(manifest, job, weights, jobs) for job, weights in record.jobs.items()]
        gaps = [point.gap for point in points if point.gap is not None]
        is_whole = len(gaps) == len(points)
        return Audit(
            id=audit,
            model=self.model,
            version=self.version,
            settings=record.settings,
            created_at=record.created_at,
            points=points,
            mean_gap=fmean(gaps) if is_whole else None,
            worst_gap=max(gaps) if is_whole else None,
        )

    def _point(
        self, manifest: Manifest, job_id: str, weights: dict[str, float], jobs: JobStore
    ) -> AuditPoint:
        if (front := self._result(job_id)) is None:
            try:
                job = jobs.get(job_id)
            except NotFound:
                error = "its job was deleted; start the audit again"
                return AuditPoint(weights=weights, job=job_id, status="cancelled", error=error)
            # A job keeps its result before it succeeds, so it may have done both just now.
            if (front := self._result(job_id)) is None:
                state = job.model_dump(include={"status", "step", "steps"})
                return AuditPoint(weights=weights, job=job_id, error=job.error or job.waiting, **state)
        return AuditPoint(job=job_id, status="succeeded", **dict(gap(manifest, front.points[0])))

    def _record(self, audit: str) -> _Record | None:
        data = self._files.get(f"{self._folder}/audits/{audit}.json")
        return None if data is None else _Record.load(data, f"{audit} of model {self.model}@{self.version}")

    def _result(self, job: str) -> Front | None:
        data = self._files.get(f"{self._folder}/fixed/{job}.json")
        return None if data is None else _Result.load(data, f"the result of {job}").front
