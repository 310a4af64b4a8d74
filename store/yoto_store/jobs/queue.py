"""The queue of waiting jobs. This is the only module that uses RQ.

    yoto:queue:<device>        the waiting jobs, sorted by priority and then by arrival
    yoto:arrivals              a counter, which orders arrivals whatever the clocks say
    rq:queue:yoto-<device>     one RQ delivery for each waiting job

A delivery wakes one worker, which then takes the first waiting job that it can run. RQ's lists alone
cannot give an order across priorities and devices.
"""

import os
import socket
import time
from collections.abc import Callable, Iterable
from typing import Any, cast, get_args

import structlog
from redis import Redis
from redis.client import Pipeline
from rq import Queue
from rq.exceptions import StopRequested
from rq.job import Job as Delivery
from rq.serializers import JSONSerializer
from rq.worker import BaseWorker, WorkerStatus

from yoto_spec.errors import Unavailable
from yoto_spec.job.spec import Device
from yoto_spec.job.status import Job
from yoto_store.jobs.connection import reachable

log = structlog.get_logger()

DEVICES: tuple[Device, ...] = get_args(Device)

_ARRIVALS = "yoto:arrivals"
# More than any count of arrivals, and small enough for scores to be exact as doubles.
_SCORE_PER_PRIORITY = 2**40
# Other workers may claim the first few jobs while this one tries.
_CANDIDATES = 32


class JobQueue:
    """Methods that take a pipeline are part of the transaction that changes the job's record."""

    def __init__(self, redis: Redis) -> None:
        self._redis = redis
        self.deliveries = {
            device: Queue(_rq_name(device), connection=redis, serializer=JSONSerializer) for device in DEVICES
        }

    def add(self, pipe: Pipeline, job: Job, at_front: bool) -> None:
        """Put a job last or first among those of its priority. If it is waiting, it keeps its place."""
        arrival = self._redis.incr(_ARRIVALS)
        score = (-arrival if at_front else arrival) - job.spec.priority * _SCORE_PER_PRIORITY
        pipe.zadd(_order_key(job.spec.device), {job.id: score}, nx=True)
        deliveries = self.deliveries[job.spec.device]
        pipe.lrem(deliveries.key, 0, job.id)
        # The function that is named here is never imported.
        deliveries.enqueue_call("yoto.train", job_id=job.id, timeout=-1, at_front=at_front, pipeline=pipe)

    def remove(self, pipe: Pipeline, job: Job) -> None:
        pipe.zrem(_order_key(job.spec.device), job.id)
        pipe.lrem(self.deliveries[job.spec.device].key, 0, job.id)
        pipe.delete(Delivery.key_for(job.id))

    def first(self, devices: Iterable[Device]) -> list[str]:
        """List the first few jobs that ask for one of these devices, in order."""
        with reachable(self._redis), self._redis.pipeline() as pipe:
            for device in devices:
                pipe.zrange(_order_key(device), 0, _CANDIDATES - 1, withscores=True)
            scores = {job_id.decode(): score for found in pipe.execute() for job_id, score in found}
        return sorted(scores, key=scores.__getitem__)

    def position(self, job: Job, devices: Iterable[Device]) -> int | None:
        """Give a job's place, from 1, among the jobs that ask for one of these devices."""
        with reachable(self._redis), self._redis.pipeline() as pipe:
            score = self._redis.zscore(_order_key(job.spec.device), job.id)
            if score is None:
                return None
            for device in devices:
                pipe.zcount(_order_key(device), "-inf", f"({score}")
            return 1 + sum(cast(list[int], pipe.execute()))

    def counts(self) -> dict[str, int]:
        with reachable(self._redis):
            return {device: queue.count for device, queue in self.deliveries.items()}

    def missing(self, index: str) -> set[str]:
        """Find the jobs in a sorted set that lack a place or a delivery."""
        with reachable(self._redis), self._redis.pipeline() as pipe:
            pipe.zrange(index, 0, -1)
            for device, deliveries in self.deliveries.items():
                pipe.zrange(_order_key(device), 0, -1)
                pipe.lrange(deliveries.key, 0, -1)
            expected, *lists = pipe.execute()
        placed, delivered = set().union(*lists[0::2]), set().union(*lists[1::2])
        return {job_id.decode() for job_id in set(expected) - (placed & delivered)}


class QueueListener(BaseWorker):
    """An RQ worker that passes each delivered id to `run`, so that no name in Redis is ever imported.

    RQ changes the timeouts of its Redis client, so give it one of its own.
    """

    max_connection_wait_time = 1.0

    def __init__(
        self,
        name: str,
        devices: Iterable[Device],
        redis: Redis,
        run: Callable[[str], None],
        stop: Callable[[], None],
        stopping: Callable[[], bool],
    ) -> None:
        queues = [_rq_name(device) for device in devices]
        # RQ waits for a job for 15 s less than `worker_ttl`. Preparing would need Redis to be up already.
        super().__init__(
            queues, name, connection=redis, serializer=JSONSerializer, worker_ttl=16, prepare_for_work=False
        )
        self.hostname, self.pid = socket.gethostname(), os.getpid()
        self._run = run
        self._stop = stop
        self._stopping = stopping

    def listen(self) -> None:
        """Work until asked to stop. RQ gives up on some Redis errors, so it is started again."""
        while not self._stopping():
            try:
                with reachable(self.connection):
                    self.connection.delete(self.key)
                    self.work()
            except Unavailable as error:
                log.warning("waiting for Redis", cause=str(error))
            if not self._stopping():
                time.sleep(1)

    def execute_job(self, job: Delivery, queue: Queue) -> None:
        self.set_state(WorkerStatus.BUSY)
        self._run(job.id)

    def heartbeat(self, *args: Any, **kwargs: Any) -> None:
        """Stop if asked to. RQ calls this every second while it waits for a job or for Redis."""
        if self._stopping():
            raise StopRequested
        super().heartbeat(*args, **kwargs)

    def request_stop(self, signum: object, frame: object) -> None:
        """Handle SIGTERM and SIGINT. RQ's own handler would wait for the job to finish."""
        self._stop()

    def subscribe(self) -> None:
        """Ignore RQ's commands, which can only kill. A job is cancelled through its record."""


def _rq_name(device: Device) -> str:
    return f"yoto-{device}"


def _order_key(device: Device) -> str:
    return f"yoto:queue:{device}"
