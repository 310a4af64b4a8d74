"""Jobs as their owners see them: submitting, following, cancelling, resuming and deleting."""

import json
import re
import secrets
import time
from collections.abc import Callable, Iterable, Sequence
from datetime import UTC, datetime
from functools import cache
from hashlib import sha256
from typing import Any, Self, cast

from redis import Redis
from redis.client import Pipeline

from yoto_spec.errors import Conflict, InvalidInput, quote
from yoto_spec.jobs import JobSpec
from yoto_spec.runs import FINISHED, Event, Job, QueueStats, Status, WorkerInfo
from yoto_spec.schema import Page
from yoto_store import attempts, roster
from yoto_store.files import Files
from yoto_store.job_records import (
    OUTCOMES,
    JobRecord,
    JobRecords,
    connect,
    index_key,
    job_key,
    reachable,
    users_key,
)
from yoto_store.paging import page
from yoto_store.settings import StoreSettings

_EVENT_ID = re.compile(r"[0-9]{1,18}(-[0-9]{1,18})?")
# Below the client's socket timeout.
_LONGEST_BLOCK = 4.0


def new_job_id() -> str:
    """Ids sort by the time when they were made."""
    return f"job-{time.time_ns() // 1000:013x}{secrets.token_hex(3)}"


class JobStore:
    """Safe to share between threads. It connects on first use, so it can be made while Redis is down."""

    def __init__(self, redis: Redis, files: Files, settings: StoreSettings) -> None:
        self.records = JobRecords(redis, settings)
        self._redis = redis
        self._files = files

    @classmethod
    def open(cls, settings: StoreSettings) -> Self:
        return cls(connect(settings), Files.open(settings), settings)

    def close(self) -> None:
        self._redis.close()

    def ping(self) -> None:
        with reachable():
            self._redis.ping()

    def submit(
        self,
        spec: JobSpec,
        idempotency_key: str | None = None,
        *,
        written: JobSpec | None = None,
        needs: Iterable[str] = (),
        audits: str | None = None,
    ) -> Job:
        """Queue a job whose datasets are pinned by id. A key that was used before gives that job back.

        `written` is the spec before pinning, so that a repeat matches even if the dataset's name has moved.
        `needs` is what must outlast the job besides its own datasets.
        """
        job_id = new_job_id()
        content = _hash(json.dumps((written or spec).model_dump(mode="json"), sort_keys=True))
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
            idempotency=(key, content),
        )

        def body(pipe: Pipeline) -> JobRecord:
            if (earlier := cast(bytes | None, pipe.get(key))) is None:
                pipe.multi()
                pipe.set(key, job.id)
                return self.records.write(pipe, None, job)
            first = self.records.get(earlier.decode(), pipe)
            if first.idempotency != job.idempotency:
                raise Conflict(
                    f"Idempotency-Key {quote(idempotency_key)} was used for a different job ({first.id}); "
                    "send a new key"
                )
            return first

        return self._shown(self.records.transaction(body, key), self.workers)

    def was_used(self, idempotency_key: str) -> bool:
        with reachable():
            return bool(self._redis.exists(_remembered_at(idempotency_key)))

    def get(self, job_id: str) -> Job:
        return self._shown(self.records.get(job_id), self.workers)

    def list(
        self,
        cursor: str | None = None,
        limit: int = 100,
        *,
        status: Status | None = None,
        model: str | None = None,
    ) -> Page[Job]:
        """Newest first."""
        workers = cache(self.workers)
        # The spare ids stand in for jobs that are deleted meanwhile.
        ids = self.records.ids(index_key(model, status), before=cursor, most=2 * limit + 1)
        return page(
            ids, limit, lambda each: self._shown(job, workers) if (job := self.records.find(each)) else None
        )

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
            return job.but(status="queued", error=None, crashes=0) if job.finished else job

        return self._shown(self.records.change(job_id, decide), self.workers)

    def delete(self, job_id: str) -> None:
        """Forget a finished job, with its events, checkpoints and curves. The version that it made stays."""

        def body(pipe: Pipeline) -> None:
            if not (job := self.records.get(job_id, pipe)).finished:
                raise Conflict(f"{job.id} is {job.status}; cancel it first")
            pipe.multi()
            self.records.remove(pipe, job)

        self.records.transaction(body, job_key(job_id))
        for folder in ("checkpoints", "tensorboard"):
            self._files.delete_folder(f"{folder}/{job_id}")

    def events(self, job_id: str, after: str | None = None, block: float = 0) -> Sequence[Event]:
        """The events after the one with the id `after`, waiting up to `block` seconds (at most 4) for one.

        A job's last event is the status that it finished with. To follow a job, read it and then its
        events, until it had finished and none are left.
        """
        if after and not _EVENT_ID.fullmatch(after):
            raise InvalidInput(f"Last-Event-ID is {quote(after)}; send the id of an event, or leave it out")
        wait = round(min(block, _LONGEST_BLOCK) * 1000) or None
        with reachable():
            streams: Any = self._redis.xread({job_key(job_id, "events"): after or "0"}, block=wait)
        if not streams:
            self.records.get(job_id)
        return [
            Event(id=event_id.decode(), data=json.loads(fields[b"data"]))
            for _, entries in streams or []
            for event_id, fields in entries
        ]

    def using(self, needed: str) -> Sequence[str]:
        """The unfinished jobs that need a dataset or parameters, by id, or a version, as `income@3`."""
        return self.records.ids(users_key(needed))

    def workers(self) -> Sequence[WorkerInfo]:
        return roster.live(self.records)

    def stats(self) -> QueueStats:
        running = self.records.running()
        with reachable():
            queued: dict[str, int] = {device: queue.count for device, queue in self.records.queues.items()}
            counted = cast(dict[bytes, bytes], self._redis.hgetall(OUTCOMES))
        return QueueStats(
            queued=queued,
            running=len(running),
            outcomes={name: int(counted.get(name.encode(), 0)) for name in (*FINISHED, "requeued")},
            steps_per_second=sum(job.progress.steps_per_second for job in running if job.progress),
            workers=len(self.workers()),
        )

    def _shown(self, job: JobRecord, workers: Callable[[], Sequence[WorkerInfo]]) -> Job:
        if job.status == "running" and all(worker.name != job.worker for worker in workers()):
            # With no worker left to notice, the job would read as running for ever.
            attempts.recover(self.records, job.id)
            job = self.records.get(job.id)
        if job.status == "queued":
            job = job.but(waiting=_obstacle(job.spec, workers()))
        return Job.model_construct(**{field: getattr(job, field) for field in Job.model_fields})


def _obstacle(spec: JobSpec, workers: Sequence[WorkerInfo]) -> str | None:
    if spec.device == "cuda" and not any("cuda" in worker.devices for worker in workers):
        return "no live worker has a GPU; start one that does, or submit the job with device: auto"
    return None if workers else "no worker is running; start one with `yoto worker`"


def _remembered_at(idempotency_key: str) -> str:
    return f"yoto:key:{_hash(idempotency_key)}"


def _hash(text: str) -> str:
    return sha256(text.encode(errors="backslashreplace")).hexdigest()
