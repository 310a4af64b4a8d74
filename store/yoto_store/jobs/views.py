"""Reading jobs, their events and the state of the queue."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cache
from typing import Any, cast

from redis import Redis

from yoto_spec.errors import InvalidInput, Unavailable, quote
from yoto_spec.job.status import FINISHED, Event, Job, QueueStats, Status, WorkerInfo
from yoto_spec.schema import Page
from yoto_store.jobs import attempts, worker_registry
from yoto_store.jobs.connection import check_primary, eviction_problem, reachable
from yoto_store.jobs.queue import DEVICES
from yoto_store.jobs.records import OUTCOMES, JobRecord, JobRecords, index_key, job_key, users_key
from yoto_store.paging import page
from yoto_store.settings import StoreSettings

_EVENT_ID = re.compile(r"[0-9]{1,18}(-[0-9]{1,18})?")
# Below the client's socket timeout.
_LONGEST_BLOCK = 4.0


class JobViews:
    """The methods of `JobStore` that only read."""

    def __init__(self, redis: Redis, settings: StoreSettings) -> None:
        self.records = JobRecords(redis, settings)
        self._redis = redis

    def close(self) -> None:
        self._redis.close()

    def ping(self) -> None:
        """Raise `Unavailable` unless Redis can take jobs."""
        check_primary(self._redis)

    def check(self) -> None:
        """Refuse, at start, a Redis that could lose jobs. One that is down is checked at each submission."""
        with suppress(Unavailable):
            if problem := eviction_problem(self._redis):
                raise InvalidInput(problem)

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
        """List jobs, newest first."""
        workers = cache(self.workers)
        # The spare ids stand in for jobs that are deleted meanwhile.
        ids = self.records.ids(index_key(model, status), before=cursor, most=2 * limit + 1)
        find = self.records.finder(ids)
        return page(ids, limit, lambda each: self._shown(job, workers) if (job := find(each)) else None)

    def events(self, job_id: str, after: str | None = None, block: float = 0) -> Sequence[Event]:
        """List the events after the id `after`, waiting up to `block` seconds (at most 4) for one.

        A job's last event is the status that it finished with. To follow a job, read it and then its
        events, until it had finished and none are left.
        """
        if after and not _EVENT_ID.fullmatch(after):
            raise InvalidInput(f"Last-Event-ID is {quote(after)}; send the id of an event, or leave it out")
        wait = round(min(block, _LONGEST_BLOCK) * 1000) or None
        with reachable(self._redis):
            streams: Any = self._redis.xread({job_key(job_id, "events"): after or "0"}, block=wait)
        if not streams:
            self.records.get(job_id)
        return [
            Event(id=event_id.decode(), data=json.loads(fields[b"data"]))
            for _, entries in streams or []
            for event_id, fields in entries
        ]

    def with_news(self, cursors: Mapping[str, str]) -> set[str]:
        """Find, in one call, which jobs have events after the given ids."""
        job_ids = {job_key(job_id, "events"): job_id for job_id in cursors}
        after: Any = {key: cursors[job_id] for key, job_id in job_ids.items()}
        with reachable(self._redis):
            streams: Any = self._redis.xread(after, count=1)
        return {job_ids[key.decode()] for key, _ in streams or []}

    def using(self, needed: str) -> Sequence[str]:
        """List the unfinished jobs that need a dataset or parameters, by id, or a version, as `income@3`."""
        return self.records.ids(users_key(needed))

    def resumable(self, needed: str) -> Sequence[str]:
        """List the failed and cancelled jobs that would need something to be resumed."""
        stopped = [*self.records.with_status("cancelled"), *self.records.with_status("failed")]
        return [job.id for job in stopped if needed in job.needs]

    def workers(self) -> Sequence[WorkerInfo]:
        return worker_registry.live(self.records)

    def stats(self) -> QueueStats:
        self.ping()
        running = self.records.with_status("running")
        with reachable(self._redis):
            counted = cast(dict[bytes, bytes], self._redis.hgetall(OUTCOMES))
        return QueueStats(
            queued=self.records.queue.counts(),
            running=len(running),
            outcomes={name: int(counted.get(name.encode(), 0)) for name in (*FINISHED, "requeued")},
            steps_per_second=sum(job.progress.steps_per_second for job in running if job.progress),
            workers=sum(worker.ready for worker in self.workers()),
        )

    def _shown(self, job: JobRecord, workers: Callable[[], Sequence[WorkerInfo]]) -> Job:
        if job.status == "running" and all(worker.name != job.worker for worker in workers()):
            # With no worker left to notice, the job would read as running for ever.
            attempts.recover(self.records, job.id)
            job = self.records.get(job.id)
        if job.status == "queued":
            job = self._with_position(job, workers())
        return Job.model_construct(**{field: getattr(job, field) for field in Job.model_fields})

    def _with_position(self, job: JobRecord, workers: Sequence[WorkerInfo]) -> JobRecord:
        able = [worker for worker in workers if worker.can_run(job.spec.device)]
        # A job waits behind whatever else those workers can run.
        rivals = {device for device in DEVICES for worker in able if worker.can_run(device)}
        position = self.records.queue.position(job, rivals or {job.spec.device, "auto"})
        return job.but(position=position, waiting=_why_waiting(job, position, able, workers))


def _why_waiting(
    job: Job, position: int | None, able: Sequence[WorkerInfo], workers: Sequence[WorkerInfo]
) -> str | None:
    if not any(worker.ready for worker in able):
        if not all(worker.ready for worker in workers):
            return "a worker is starting"
        if job.spec.device == "cuda":
            return "no live worker has a GPU; start one that does, or submit the job with device: auto"
        return "no worker is running; start one with `yoto worker`"
    if position is None or position <= sum(worker.job is None for worker in able):
        return None
    return f"it is number {position} in the queue, and every worker that can run it is busy"
