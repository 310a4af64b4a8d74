"""Taking job ids from RQ. Everything else about a job is in our own record."""

import os
import socket
import time
from collections.abc import Callable
from typing import Any

import structlog
from redis import Redis, RedisError
from rq import Queue
from rq.exceptions import StopRequested
from rq.job import Job as Delivery
from rq.serializers import JSONSerializer
from rq.worker import BaseWorker, DequeueStrategy, WorkerStatus

log = structlog.get_logger()


class QueueListener(BaseWorker):
    """An RQ worker that hands each id to `run`, so nothing that is named in Redis is ever imported."""

    max_connection_wait_time = 1.0

    def __init__(
        self,
        name: str,
        queues: list[str],
        redis: Redis,
        run: Callable[[str], None],
        stopping: Callable[[], bool],
    ) -> None:
        # RQ waits for a job for 15 s less than `worker_ttl`. Preparing would need Redis to be up already.
        super().__init__(
            queues, name, connection=redis, serializer=JSONSerializer, worker_ttl=16, prepare_for_work=False
        )
        self.hostname, self.pid = socket.gethostname(), os.getpid()
        self._run = run
        self._stopping = stopping

    def listen(self) -> None:
        """Work until asked to stop. RQ gives up on some Redis errors, so it is started again."""
        while not self._stopping():
            try:
                self.connection.delete(self.key)
                self.work(dequeue_strategy=DequeueStrategy.ROUND_ROBIN)
            except RedisError as error:
                log.warning("waiting for Redis", cause=str(error))
            if not self._stopping():
                time.sleep(1)

    def execute_job(self, job: Delivery, queue: Queue) -> None:
        self.set_state(WorkerStatus.BUSY)
        self._run(job.id)

    def heartbeat(self, *args: Any, **kwargs: Any) -> None:
        """RQ calls this every second while it waits for a job or for Redis, so it is the place to stop."""
        if self._stopping():
            raise StopRequested
        super().heartbeat(*args, **kwargs)

    def _install_signal_handlers(self) -> None:
        """RQ's would wait for the job to finish."""

    def subscribe(self) -> None:
        """RQ's commands can only kill; a job is cancelled through its record."""
