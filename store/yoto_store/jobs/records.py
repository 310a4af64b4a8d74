"""Job records in Redis, and the one transaction through which every one of them changes.

    yoto:job:<id>                   the record, which is the truth about the job
    yoto:job:<id>:events            a stream of its events
    yoto:job:<id>:lease             exists while the worker of the running attempt is alive
    yoto:jobs:<model>:<status>      sorted ids, for each filter of a listing
    yoto:needed:<what>              the unfinished jobs that need a dataset, a version or parameters
    yoto:key:<hash>                 the job that an idempotency key made
    yoto:outcomes                   counters

Indexes, counters, status events and the queue all follow from the record, in the same transaction.
"""

from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from typing import Any, Self, cast

from pydantic import AliasChoices, AliasPath, Field
from redis import ReadOnlyError, Redis
from redis.client import Pipeline

from yoto_spec.errors import NotFound, quote
from yoto_spec.job.progress import Report
from yoto_spec.job.spec import JobSpec
from yoto_spec.job.status import Job, Status, StatusChanged
from yoto_spec.model.state import Staged
from yoto_spec.names import check_name
from yoto_store.jobs.connection import reachable, reconnect
from yoto_store.jobs.queue import JobQueue
from yoto_store.paging import members
from yoto_store.settings import StoreSettings

OUTCOMES = "yoto:outcomes"


class JobRecord(Job):
    """A job, with what only the store and the workers need to know."""

    #: Attempts in a row that died before a new checkpoint.
    crashes: int = 0
    #: How long its attempts have run since it was submitted or resumed.
    running_seconds: float = 0
    #: The files that the job has committed to publish. From then on it never trains again.
    staged: Staged | None = None
    #: The datasets, versions and uploaded parameters that it reads.
    needs: list[str] = []
    #: The Redis key that holds its idempotency key. Release 0.1 stored it first in a pair.
    key: str = Field(validation_alias=AliasChoices("key", AliasPath("idempotency", 0)))
    #: The label or fingerprint of the token that submitted it, for the model's history.
    submitted_by: str = ""
    #: The spec that came with the idempotency key, before its names were pinned.
    written: JobSpec | None = None

    def but(self, **changes: object) -> Self:
        """Copy the record with some fields changed."""
        return self.model_copy(update=changes)


def job_key(job_id: str, part: str = "") -> str:
    return f"yoto:job:{check_name(job_id, 'job')}" + (part and f":{part}")


def index_key(model: str | None = None, status: Status | None = None) -> str:
    return f"yoto:jobs:{model or ''}:{status or ''}"


def users_key(needed: str) -> str:
    return f"yoto:needed:{needed}"


def _load(job_id: str, data: bytes | None) -> JobRecord | None:
    return None if data is None else JobRecord.load(data, f"the record of {job_id}")


def _indexes(job: JobRecord | None) -> set[str]:
    if job is None:
        return set()
    listings = {index_key(model, status) for model in (None, job.model) for status in (None, job.status)}
    held = set() if job.finished else {users_key(needed) for needed in job.needs}
    return listings | held


class JobRecords:
    def __init__(self, redis: Redis, settings: StoreSettings) -> None:
        self.redis = redis
        self.settings = settings
        self.queue = JobQueue(redis)

    def find(self, job_id: str, through: Redis | None = None) -> JobRecord | None:
        with reachable(self.redis):
            return _load(job_id, cast(bytes | None, (through or self.redis).get(job_key(job_id))))

    def finder(self, job_ids: Sequence[str]) -> Callable[[str], JobRecord | None]:
        """Fetch these jobs in one call, and give a `find` for them."""
        with reachable(self.redis):
            found = cast(list[bytes | None], self.redis.mget(map(job_key, job_ids))) if job_ids else []
        by_id = dict(zip(job_ids, found, strict=True))
        return lambda job_id: _load(job_id, by_id[job_id])

    def get(self, job_id: str, through: Redis | None = None) -> JobRecord:
        if (job := self.find(job_id, through)) is None:
            raise NotFound(f"no job has the id {quote(job_id)}; list the jobs to find it")
        return job

    def ids(self, index: str, before: str | None = None, most: int = -1) -> list[str]:
        """List the jobs in an index, newest first."""
        with reachable(self.redis):
            found = self.redis.zrevrangebylex(index, f"({before}" if before else "+", "-", start=0, num=most)
        return [job_id.decode() for job_id in cast(list[bytes], found)]

    def with_status(self, status: Status) -> list[JobRecord]:
        job_ids = self.ids(index_key(status=status))
        return [job for _, job in members(job_ids, self.finder(job_ids))]

    def transaction(self, body: Callable[[Pipeline], Any], *keys: str) -> Any:
        """Run `body` until none of `keys` changes under it. What it does after `multi()` is atomic."""
        with reachable(self.redis):
            try:
                return self.redis.transaction(body, *keys, value_from_callable=True)
            except ReadOnlyError:  # Redis failed over, and nothing was written
                reconnect(self.redis)
                return self.redis.transaction(body, *keys, value_from_callable=True)

    def change(
        self, job_id: str, decide: Callable[[JobRecord], JobRecord], reports: Sequence[Report] = ()
    ) -> JobRecord:
        """Replace a record with the result of `decide`. If that is the same object, nothing is written."""

        def body(pipe: Pipeline) -> JobRecord:
            old = self.get(job_id, pipe)
            new = decide(old)
            pipe.multi()
            return old if new is old else self.write(pipe, old, new, reports)

        return cast(JobRecord, self.transaction(body, job_key(job_id)))

    def write(
        self, pipe: Pipeline, old: JobRecord | None, new: JobRecord, reports: Sequence[Report] = ()
    ) -> JobRecord:
        events: list[Report | StatusChanged] = [*reports]
        moved = old is None or old.status != new.status
        if moved:
            new = new.but(finished_at=datetime.now(UTC) if new.finished else None)
            events.append(StatusChanged(status=new.status, version=new.version, error=new.error))
        pipe.set(job_key(new.id), new.model_dump_json())
        for event in events:
            fields: Any = {"data": event.model_dump_json()}
            pipe.xadd(job_key(new.id, "events"), fields, maxlen=self.settings.max_events, approximate=False)
        if moved:
            self._move(pipe, old, new)
        return new

    def remove(self, pipe: Pipeline, job: JobRecord) -> None:
        pipe.delete(job_key(job.id), job_key(job.id, "events"), job.key)
        for index in _indexes(job):
            pipe.zrem(index, job.id)

    def renew(self, through: Redis, job_id: str) -> None:
        """Extend a job's lease. Its value is its length in seconds."""
        seconds = self.settings.lease_seconds
        through.set(job_key(job_id, "lease"), seconds, px=round(seconds * 1000))

    def _move(self, pipe: Pipeline, old: JobRecord | None, new: JobRecord) -> None:
        for index in _indexes(old) - _indexes(new):
            pipe.zrem(index, new.id)
        for index in _indexes(new) - _indexes(old):
            pipe.zadd(index, {new.id: 0})

        if new.status == "queued":
            self.queue.add(pipe, new, at_front=old is not None and old.status == "running")
        elif old is not None and old.status == "queued":
            self.queue.remove(pipe, new)

        if new.status == "running":
            self.renew(pipe, new.id)
        elif new.finished:
            pipe.hincrby(OUTCOMES, new.status)
            pipe.expire(job_key(new.id, "events"), self.settings.retention_seconds)
        elif old is not None:
            pipe.hincrby(OUTCOMES, "requeued")
            pipe.persist(job_key(new.id, "events"))
