"""`yoto worker`: train jobs one at a time until SIGTERM or SIGINT."""

import os
import secrets
import signal
import socket
import threading
from collections.abc import Callable
from contextlib import closing, suppress
from datetime import UTC, datetime
from functools import partial

import structlog

from yoto_spec.config.logs import configure_logging
from yoto_spec.errors import InvalidInput, Unavailable, YotoError
from yoto_spec.job.spec import Device
from yoto_spec.job.status import WorkerInfo
from yoto_store import housekeeping
from yoto_store.blob.files import Files
from yoto_store.blob.models import ModelStore
from yoto_store.jobs import attempts, worker_registry
from yoto_store.jobs.attempts import Attempt, Superseded
from yoto_store.jobs.connection import connect, eviction_problem
from yoto_store.jobs.queue import DEVICES, QueueListener
from yoto_store.jobs.records import JobRecords
from yoto_store.settings import StoreSettings
from yoto_workers.environment import set_training_environment
from yoto_workers.retries import patiently
from yoto_workers.supervision import Supervision
from yoto_workers.trainer import Trainer

log = structlog.get_logger()

_SWEEP_SECONDS = 3600


def work(settings: StoreSettings) -> None:
    """Run a worker in the main thread. On a signal, its job saves a checkpoint and goes back to the queue."""
    configure_logging()
    set_training_environment(settings.home)
    worker = Worker(settings)
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: worker.stop())
    worker.run()


class Worker:
    """Takes jobs from the queue, and does the deployment's periodic chores in background threads."""

    def __init__(self, settings: StoreSettings) -> None:
        self._settings = settings
        self._files = Files.open(settings)
        self._models = ModelStore(self._files)
        self._records = JobRecords(connect(settings), settings)
        self._trainer = Trainer()
        self._stop_asked = False
        self._failure: Unavailable | None = None
        self._ended = threading.Event()
        self._announcing = threading.Lock()
        host = socket.gethostname()
        self._info = WorkerInfo(
            name=f"{host}-{secrets.token_hex(4)}",
            host=host,
            pid=os.getpid(),
            devices=["cpu"],
            ready=False,
            lease_seconds=settings.lease_seconds,
            started_at=datetime.now(UTC),
        )

    def stop(self) -> None:
        """Ask the worker to stop. This takes no lock, so a signal handler may call it."""
        self._stop_asked = True

    def stopping(self) -> bool:
        return self._stop_asked

    def run(self) -> None:
        structlog.contextvars.bind_contextvars(worker=self._info.name)
        beat = self._settings.lease_seconds / 5
        self._every(beat, self._announce)
        self._every(beat, lambda: attempts.reconcile(self._records), turn="reconcile")
        self._every(
            _SWEEP_SECONDS, lambda: housekeeping.collect_garbage(self._files, self._records), turn="sweep"
        )
        try:
            with closing(self._trainer):
                if self._check_stores() and self._warm():
                    self._listen()
        finally:
            self._ended.set()
            with self._announcing, suppress(Unavailable):
                worker_registry.retire(self._records, self._info.name)
            log.info("worker stopped")
        if self._failure:
            raise self._failure

    def _warm(self) -> bool:
        """Have the engine ready. If it or the GPU fails, the worker ends, so as not to pass for healthy."""
        try:
            return self._trainer.warm(self.stopping)
        except Unavailable as error:
            self._failure = error
            self.stop()
            return False

    def _check_stores(self) -> bool:
        """Wait for Redis and the file store, and refuse either if it is unfit. False if stopped first."""

        def check() -> None:
            if problem := eviction_problem(self._records.redis):
                raise InvalidInput(problem)
            self._files.initialise()

        try:
            patiently(check, self.stopping, lambda why: log.warning("worker not ready", cause=why))
        except Unavailable:
            return False
        return True

    def _listen(self) -> None:
        gpu = self._trainer.gpu
        self._announce(ready=True, gpu=gpu, devices=["cpu", "cuda"] if gpu else ["cpu"])
        log.info("worker ready", devices=self._info.devices, gpu=gpu)
        redis = connect(self._settings)
        QueueListener(self._info.name, self._devices(), redis, self._take, self.stop, self.stopping).listen()

    def _devices(self) -> list[Device]:
        return [device for device in DEVICES if self._info.can_run(device)]

    def _take(self, delivered: str) -> None:
        """Run the first job in the queue, which need not be the one whose delivery woke this worker."""
        try:
            if self._warm() and (attempt := self._claim_first(delivered)):
                job_id = attempt.job.id
                self._announce(job=job_id)
                if job_id != delivered:
                    with suppress(YotoError):  # `reconcile` would do it, only later
                        attempts.redeliver(self._records, delivered)
                with structlog.contextvars.bound_contextvars(job=job_id):
                    self._attempt(attempt)
                    housekeeping.tidy(self._files, self._records, job_id)
        except YotoError as error:
            log.error("job left for later", job=self._info.job or delivered, cause=str(error))
        except Exception:
            log.exception("job left for later", job=self._info.job or delivered)
            self._trainer.close()
        finally:
            self._announce(job=None)

    def _claim_first(self, delivered: str) -> Attempt | None:
        waiting = patiently(lambda: self._records.queue.first(self._devices()), self.stopping)
        for job_id in [*waiting, delivered]:
            claim = partial(Attempt.claim, self._records, job_id, self._info.name)
            if attempt := patiently(claim, self.stopping):
                return attempt
        return None

    def _attempt(self, attempt: Attempt) -> None:
        log.info("attempt started", attempt=attempt.job.attempts, model=attempt.job.model)
        try:
            Supervision(attempt, self._trainer, self._settings, self.stopping).run(self._models)
        except Superseded as status:
            log.info("attempt superseded", status=str(status))
        else:
            log.info(
                "attempt ended",
                status=attempt.job.status,
                version=attempt.job.version,
                error=attempt.job.error,
            )

    def _announce(self, **changes: object) -> None:
        with self._announcing, suppress(Unavailable):
            self._info = self._info.model_copy(update=changes)
            if not self._ended.is_set():
                worker_registry.announce(self._records, self._info)

    def _every(self, seconds: float, chore: Callable[[], None], turn: str | None = None) -> None:
        """Repeat a chore in the background. With `turn`, the workers share it."""

        def repeat() -> None:
            while True:
                try:
                    if turn is None or attempts.take_turn(self._records, turn, seconds * 0.9):
                        chore()
                except YotoError as error:
                    log.warning("chore put off", chore=turn, cause=str(error))
                if self._ended.wait(seconds):
                    return

        threading.Thread(target=repeat, daemon=True).start()
