"""Submitting, cancelling, resuming and deleting jobs."""

import secrets
import time
from collections.abc import Iterable
from datetime import UTC, datetime
from hashlib import sha256
from typing import Self, cast

from redis import Redis
from redis.client import Pipeline

from yoto_spec.errors import Conflict, Unavailable, quote
from yoto_spec.job.spec import JobSpec
from yoto_spec.job.status import Job
from yoto_store.blob.files import Files
from yoto_store.jobs.connection import connect, eviction_problem, reachable
from yoto_store.jobs.records import JobRecord, job_key
from yoto_store.jobs.views import JobViews
from yoto_store.settings import StoreSettings


def new_job_id() -> str:
    """Make an id. Ids sort by time of creation."""
    return f"job-{time.time_ns() // 1000:013x}{secrets.token_hex(3)}"


class JobStore(JobViews):
    """All jobs. It is thread-safe, and connects on first use, so it can be made while Redis is down."""

    def __init__(self, redis: Redis, files: Files, settings: StoreSettings) -> None:
        super().__init__(redis, settings)
        self._files = files

    @classmethod
    def open(cls, settings: StoreSettings) -> Self:
        return cls(connect(settings), Files.open(settings), settings)

    def submit(
        self,
        spec: JobSpec,
        idempotency_key: str | None = None,
        *,
        written: JobSpec | None = None,
        needs: Iterable[str] = (),
        audits: str | None = None,
        by: str = "",
    ) -> Job:
        """Queue a job whose datasets are pinned by id. A key that was used before gives that job back.

        `written` is the spec before pinning, so that a repeat matches even if the dataset's name has moved.
        `needs` is what must outlast the job besides its own datasets.
        """
        # Redis may have been down, or set up otherwise, when this process started.
        if problem := eviction_problem(self._redis):
            raise Unavailable(problem)
        job_id, written = new_job_id(), written or spec
        # A job without a key gets its own, so that a transaction that is retried cannot queue it twice.
        key = _remembered_at(idempotency_key or job_id)
        job = JobRecord(
            id=job_id,
            model=spec.model,
            steps=spec.steps,
            spec=spec,
            audits=audits,
            needs=sorted({*spec.datasets.values(), *needs}),
            created_at=datetime.now(UTC),
            submitted_by=by,
            key=key,
            written=written if idempotency_key else None,
        )

        def body(pipe: Pipeline) -> JobRecord:
            if (earlier := cast(bytes | None, pipe.get(key))) is None:
                pipe.multi()
                pipe.set(key, job.id)
                return self.records.write(pipe, None, job)
            first = self.records.get(earlier.decode(), pipe)
            if first.id != job.id and not _is_repeat(written, first):
                raise Conflict(
                    f"Idempotency-Key {quote(idempotency_key)} was used for a different job ({first.id}); "
                    "send a new key"
                )
            return first

        return self._shown(self.records.transaction(body, key), self.workers)

    def was_used(self, idempotency_key: str) -> bool:
        with reachable(self._redis):
            return bool(self._redis.exists(_remembered_at(idempotency_key)))

    def cancel(self, job_id: str) -> Job:
        """End a job at once. Its worker notices, saves a checkpoint to resume from, and moves on."""

        def decide(job: JobRecord) -> JobRecord:
            if job.status == "cancelled":
                return job
            if job.finished:
                raise Conflict(f"{job.id} has already {job.status}; there is nothing to cancel")
            if job.staged:
                raise Conflict(
                    f"{job.id} has finished training and is being published; delete its version instead"
                )
            return job.but(status="cancelled")

        return self._shown(self.records.change(job_id, decide), self.workers)

    def resume(self, job_id: str) -> Job:
        """Queue a failed or cancelled job again, to go on from its last checkpoint."""

        def decide(job: JobRecord) -> JobRecord:
            if job.status == "succeeded":
                raise Conflict(f"{job.id} has succeeded; submit it again to train another version")
            return job.but(status="queued", error=None, crashes=0, running_seconds=0) if job.finished else job

        return self._shown(self.records.change(job_id, decide), self.workers)

    def delete(self, job_id: str) -> None:
        """Forget a finished job, with its events, checkpoints and curves. The version that it made stays."""

        def body(pipe: Pipeline) -> None:
            job = self.records.get(job_id, pipe)
            if not job.finished:
                raise Conflict(f"{job.id} is {job.status}; cancel it first")
            # The files go first, because Redis may share a full disk with them.
            for folder in ("checkpoints", "tensorboard"):
                self._files.delete_folder(f"{folder}/{job_id}")
            pipe.multi()
            self.records.remove(pipe, job)

        self.records.transaction(body, job_key(job_id))


def _is_repeat(written: JobSpec, first: JobRecord) -> bool:
    """Compare specs by value, so that a key still matches after an upgrade has added fields."""
    if first.written is None:  # release 0.1 kept only the pinned spec, so names cannot be compared
        pins = first.spec.datasets | ({"init_from": first.spec.init_from} if first.spec.init_from else {})
        written = written.with_fields(pins)
    return written.model_dump() == (first.written or first.spec).model_dump()


def _remembered_at(idempotency_key: str) -> str:
    return f"yoto:key:{sha256(idempotency_key.encode(errors='backslashreplace')).hexdigest()}"
