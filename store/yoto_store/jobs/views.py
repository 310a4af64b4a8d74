"""Reading jobs as their owners see them: one, a listing, its events, and the state of the queue."""

import json
import re
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, cast

from redis import Redis

from yoto_spec.errors import InvalidInput, quote
from yoto_spec.job.spec import JobSpec
from yoto_spec.job.status import FINISHED, Event, Job, QueueStats, Status, WorkerInfo
from yoto_spec.schema import Page
from yoto_store.jobs import attempts, worker_registry
from yoto_store.jobs.records import OUTCOMES, JobRecord, JobRecords, index_key, job_key, reachable, users_key
from yoto_store.paging import page
from yoto_store.settings import StoreSettings

_EVENT_ID = re.compile(r"[0-9]{1,18}(-[0-9]{1,18})?")
# Below the client's socket timeout.
_LONGEST_BLOCK = 4.0


class JobViews:
    def __init__(self, redis: Redis, settings: StoreSettings) -> None:
        self.records = JobRecords(redis, settings)
        self._redis = redis

    def close(self) -> None:
        self._redis.close()

    def ping(self) -> None:
        with reachable():
            self._redis.ping()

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
        find = self.records.finder(ids)
        return page(ids, limit, lambda each: self._shown(job, workers) if (job := find(each)) else None)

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
        return worker_registry.live(self.records)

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
