"""Job records in Redis, and the one transaction through which every one of them changes.

    yoto:job:<id>                   the record, which is the truth about the job
    yoto:job:<id>:events            a stream of its events
    yoto:job:<id>:lease             exists while a worker vouches for the running attempt
    yoto:jobs:<model>:<status>      sorted ids, for each filter of a listing
    yoto:needed:<what>              the unfinished jobs that need a dataset, a version or parameters
    yoto:key:<hash>                 the job that an idempotency key made
    yoto:outcomes                   counters

Indexes, counters, status events and RQ's delivery all follow from the record, in the same transaction.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Any, Self, cast, get_args

from redis import Redis, RedisError
from redis.backoff import NoBackoff
from redis.client import Pipeline
from redis.retry import Retry
from rq import Queue
from rq.job import Job as Delivery
from rq.serializers import JSONSerializer

from yoto_spec.errors import InvalidInput, NotFound, Unavailable, quote
from yoto_spec.job.progress import Report
from yoto_spec.job.spec import Device
from yoto_spec.job.status import Job, Status, StatusChanged
from yoto_spec.model.state import Staged
from yoto_spec.names import check_name
from yoto_store.jobs import local_redis
from yoto_store.paging import members
from yoto_store.settings import StoreSettings

OUTCOMES = "yoto:outcomes"
QUEUES: dict[Device, str] = {device: f"yoto-{device}" for device in get_args(Device)}


class JobRecord(Job):
    """A job, with what only the store and the workers need to know."""

    #: Attempts in a row that died before a new checkpoint.
    crashes: int = 0
    #: The files that the job has decided to publish. From then on it can only succeed.
    staged: Staged | None = None
    #: The datasets, versions and uploaded parameters that must not be deleted until it has finished.
    needs: list[str] = []
    #: Where the job's idempotency key is kept, and a hash of the spec that came with it.
    idempotency: tuple[str, str]

    def but(self, **changes: object) -> Self:
        return self.model_copy(update=changes)


def connect(settings: StoreSettings) -> Redis:
    """A client that fails promptly. Whoever can wait for Redis to come back retries a whole transaction."""
    try:
        return Redis.from_url(
            settings.redis_url or local_redis.url(settings.home),
            protocol=2,
            retry=Retry(NoBackoff(), 0),
            socket_connect_timeout=2,
            socket_timeout=5,
            max_connections=10_000,
        )
    except ValueError:
        raise InvalidInput("YOTO_REDIS_URL is not valid; write it like redis://host:6379/0") from None


@contextmanager
def reachable() -> Iterator[None]:
    try:
        yield
    except RedisError as error:
        raise Unavailable(f"Redis cannot be used ({error}); check that it runs, and try again") from error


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
    return listings | set(map(users_key, [] if job.finished else job.needs))


class JobRecords:
    def __init__(self, redis: Redis, settings: StoreSettings) -> None:
        self.redis = redis
        self.settings = settings
        self.queues = {
            device: Queue(name, connection=redis, serializer=JSONSerializer)
            for device, name in QUEUES.items()
        }

    def find(self, job_id: str, through: Redis | None = None) -> JobRecord | None:
        with reachable():
            return _load(job_id, cast(bytes | None, (through or self.redis).get(job_key(job_id))))

    def finder(self, job_ids: Sequence[str]) -> Callable[[str], JobRecord | None]:
        """`find` for any of these jobs, which are fetched in one call."""
        with reachable():
            found = cast(list[bytes | None], self.redis.mget(map(job_key, job_ids))) if job_ids else []
        by_id = dict(zip(job_ids, found, strict=True))
        return lambda job_id: _load(job_id, by_id[job_id])

    def get(self, job_id: str, through: Redis | None = None) -> JobRecord:
        if (job := self.find(job_id, through)) is None:
            raise NotFound(f"no job has the id {quote(job_id)}; list the jobs to find it")
        return job

    def ids(self, index: str, before: str | None = None, most: int = -1) -> list[str]:
        """The jobs in an index, newest first."""
        with reachable():
            found = self.redis.zrevrangebylex(index, f"({before}" if before else "+", "-", start=0, num=most)
        return [job_id.decode() for job_id in cast(list[bytes], found)]

    def running(self) -> list[JobRecord]:
        return [job for _, job in members(self.ids(index_key(status="running")), self.find)]

    def transaction(self, body: Callable[[Pipeline], Any], *keys: str) -> Any:
        """Run `body` until none of `keys` changes under it. What it does after `multi()` is atomic."""
        with reachable():
            return self.redis.transaction(body, *keys, value_from_callable=True)

    def change(
        self, job_id: str, decide: Callable[[JobRecord], JobRecord], reports: Sequence[Report] = ()
    ) -> JobRecord:
        """Replace a record with what `decide` makes of it. Giving it back as it is changes nothing."""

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
        if moved := old is None or old.status != new.status:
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
        pipe.delete(job_key(job.id), job_key(job.id, "events"), job.idempotency[0])
        for index in _indexes(job):
            pipe.zrem(index, job.id)

    def deliver(self, pipe: Pipeline, job: JobRecord, at_front: bool) -> None:
        """Have RQ hand the job's id to a worker. The function that it names is never imported."""
        self.queues[job.spec.device].enqueue_call(
            "yoto.train", job_id=job.id, timeout=-1, at_front=at_front, pipeline=pipe
        )

    def renew(self, through: Redis, job_id: str) -> None:
        through.set(job_key(job_id, "lease"), 1, px=round(self.settings.lease_seconds * 1000))

    def _move(self, pipe: Pipeline, old: JobRecord | None, new: JobRecord) -> None:
        for index in _indexes(old) - _indexes(new):
            pipe.zrem(index, new.id)
        for index in _indexes(new) - _indexes(old):
            pipe.zadd(index, {new.id: 0})

        if new.status == "queued":
            self.deliver(pipe, new, at_front=old is not None and old.status == "running")
        elif old is not None and old.status == "queued":
            pipe.lrem(self.queues[new.spec.device].key, 0, new.id)
            pipe.delete(Delivery.key_for(new.id))

        if new.status == "running":
            self.renew(pipe, new.id)
        elif new.finished:
            pipe.hincrby(OUTCOMES, new.status)
            pipe.expire(job_key(new.id, "events"), self.settings.retention_seconds)
        elif old is not None:
            pipe.hincrby(OUTCOMES, "requeued")
            pipe.persist(job_key(new.id, "events"))
