"""`yoto worker`: train jobs one at a time until SIGTERM or SIGINT."""

import os
import secrets
import signal
import socket
import threading
from collections.abc import Callable
from contextlib import closing, suppress
from datetime import UTC, datetime

import structlog

from yoto_spec.config.logs import configure_logging
from yoto_spec.errors import Unavailable, YotoError
from yoto_spec.job.status import WorkerInfo
from yoto_store import housekeeping
from yoto_store.blob.files import Files
from yoto_store.blob.models import ModelStore
from yoto_store.jobs import attempts, worker_registry
from yoto_store.jobs.attempts import Attempt, Superseded
from yoto_store.jobs.records import QUEUES, JobRecords, connect
from yoto_store.settings import StoreSettings
from yoto_workers.compile_cache import keep_kernels_private
from yoto_workers.queue_listener import QueueListener
from yoto_workers.retries import patiently
from yoto_workers.supervision import Supervision
from yoto_workers.trainer import Trainer

log = structlog.get_logger()

_SWEEP_SECONDS = 3600


def work(settings: StoreSettings) -> None:
    """Run a worker in the main thread. On a signal, its job saves a checkpoint and goes back to the queue."""
    configure_logging()
    keep_kernels_private(settings.home)
    worker = Worker(settings)
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: worker.stop())
    worker.run()


class Worker:
    def __init__(self, settings: StoreSettings) -> None:
        self._settings = settings
        self._files = Files.open(settings)
        self._models = ModelStore(self._files)
        self._records = JobRecords(connect(settings), settings)
        self._trainer = Trainer()
        self._stop_asked = False
        self._ended = threading.Event()
        self._announcing = threading.Lock()
        host = socket.gethostname()
        self._info = WorkerInfo(
            name=f"{host}-{secrets.token_hex(4)}",
            host=host,
            pid=os.getpid(),
            devices=["cpu"],
            started_at=datetime.now(UTC),
        )

    def stop(self) -> None:
        """Safe in a signal handler, because it takes no lock."""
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
                if self._trainer.warm(self.stopping):
                    self._listen()
        finally:
            self._ended.set()
            with self._announcing, suppress(Unavailable):
                worker_registry.retire(self._records, self._info.name)
            log.info("worker stopped")

    def _listen(self) -> None:
        gpu = self._trainer.gpu
        self._announce(gpu=gpu, devices=["cpu", "cuda"] if gpu else ["cpu"])
        log.info("worker ready", devices=self._info.devices, gpu=gpu)
        queues = [name for device, name in QUEUES.items() if device in ("auto", *self._info.devices)]
        # RQ changes its client's timeouts, so it gets one of its own.
        QueueListener(self._info.name, queues, connect(self._settings), self._take, self.stopping).listen()

    def _take(self, job_id: str) -> None:
        with structlog.contextvars.bound_contextvars(job=job_id):
            try:
                if self._trainer.warm(self.stopping) and (attempt := self._claim(job_id)):
                    self._announce(job=job_id)
                    self._attempt(attempt)
                    housekeeping.tidy(self._files, self._records, job_id)
            except YotoError as error:
                log.error("job left for later", cause=str(error))
            except Exception:
                log.exception("job left for later")
                self._trainer.close()
            finally:
                self._announce(job=None)

    def _claim(self, job_id: str) -> Attempt | None:
        return patiently(lambda: Attempt.claim(self._records, job_id, self._info.name), self.stopping)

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
