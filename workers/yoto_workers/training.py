"""One attempt at a job, as the child runs it: from the file store, through the engine, and back."""

import os
import signal
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import TypeVar

import structlog
import torch

from yoto_engine.jobs.train import measure, train
from yoto_engine.jobs.validate import open_tables
from yoto_engine.jobs.warm_start.origins import Origin
from yoto_spec.config.limits import Limits
from yoto_spec.errors import NotFound, Unavailable, YotoError
from yoto_spec.job.progress import Interrupted, Note, Report, Started
from yoto_spec.job.status import Job
from yoto_spec.model.state import Staged
from yoto_store.audits import Audits
from yoto_store.blob.checkpoints import Checkpoints
from yoto_store.blob.files import Files
from yoto_store.blob.models import ModelStore
from yoto_store.job_inputs import JobInputs
from yoto_store.jobs.attempts import smaller_batches
from yoto_workers.messages import Advanced, Alive, Assignment, AttemptResult, Message
from yoto_workers.retries import patiently
from yoto_workers.tensorboard import Curves

T = TypeVar("T")

log = structlog.get_logger()


def gpu_name() -> str | None:
    return torch.cuda.get_device_name() if torch.cuda.is_available() else None


def run(assignment: Assignment, send: Callable[[Message], None]) -> None:
    job = assignment.job
    structlog.contextvars.bind_contextvars(job=job.id, attempt=job.attempts)
    host = _Host(job, Files.open(assignment.settings), send)
    signal.signal(signal.SIGTERM, lambda *_: host.stop())
    send(Alive(pid=os.getpid()))
    try:
        outcome = host.train()
    except (Interrupted, Unavailable):
        outcome = AttemptResult()
    except YotoError as error:
        outcome = AttemptResult(error=str(error))
    except Exception as error:
        log.exception("training raised")
        outcome = AttemptResult(error=_explain(error, host.job))
    send(outcome)


def _explain(error: Exception, job: Job) -> str:
    # torch's CPU allocator raises a plain RuntimeError.
    if isinstance(error, MemoryError | torch.OutOfMemoryError) or "can't allocate memory" in str(error):
        return f"training ran out of memory; {smaller_batches(job)}"
    return f"training raised {type(error).__name__}: {str(error)[:500]}; the worker's log has the traceback"


class _Host:
    """What the training loop needs from whoever runs it. Trouble with the file store never fails the job."""

    def __init__(self, job: Job, files: Files, send: Callable[[Message], None]) -> None:
        self.job = job
        self._files = files
        self._send = send
        self._checkpoints = Checkpoints(files, job.id, job.attempts)
        self._curves = Curves(files, job.id, job.attempts)
        self._began_at = 0
        self._stopping = False
        self._told: set[str] = set()

    def train(self) -> AttemptResult:
        job, spec, models = self.job, self.job.spec, ModelStore(self._files)
        if published := self._patiently(lambda: self._published(models)):
            return AttemptResult(staged=published)
        with JobInputs(self._files) as loans:
            loans.callback(self._curves.flush)
            data, held_out = self._patiently(lambda: open_tables(spec, loans))
            origin = self._patiently(lambda: Origin.of(spec, loans))
            if (audited := job.audits) is not None:
                front = measure(spec, data, held_out, self, Limits(), origin)
                self._patiently(lambda: Audits(self._files, models, audited).keep(job.id, front))
                return AttemptResult(measured=True)
            bundle = train(spec, data, held_out, self, Limits(), origin)
        return AttemptResult(
            staged=self._patiently(lambda: models.stage(job.model, bundle, job.id, job.attempts))
        )

    def _published(self, models: ModelStore) -> Staged | None:
        """What the job has published already, if Redis was restored or failed over to a time before that.

        Training again would overwrite those files, or have them deleted as another attempt's.
        """
        job = self.job
        if self._files.folders(f"models/{job.model}/files/{job.id}"):  # one listing spares reading the log
            with suppress(NotFound):
                staged = (version.files for version in models.state(job.model).versions.values())
                return next((files for files in staged if files.job == job.id), None)
        return None

    def stop(self) -> None:
        self._stopping = True

    def should_stop(self) -> bool:
        return self._stopping

    def report(self, report: Report) -> None:
        if isinstance(report, Started):
            self._began_at = report.resumed_from or 0
            self.job = self.job.model_copy(update={"batch_size": report.batch_size})
        self._send(report)
        self._curves.add(report)

    def save_checkpoint(self, step: int, checkpoint: bytes) -> None:
        try:
            self._checkpoints.save(step, checkpoint)
        except Unavailable as error:
            self._tell(f"Training goes on without new checkpoints while {error}")
        else:
            if step > self._began_at:
                self._send(Advanced())

    def checkpoints(self) -> Iterator[bytes]:
        for key in self._patiently(self._checkpoints.newest_first):
            yield self._patiently(partial(self._checkpoints.load, key))
            self._tell("A damaged checkpoint was passed over")  # or the run would not ask for another

    def _patiently(self, action: Callable[[], T]) -> T:
        return patiently(action, self.should_stop, self._tell)

    def _tell(self, message: str) -> None:
        if message not in self._told and len(self._told) < 10:
            self._told.add(message)
            log.warning(message)
            self._send(Note(message=message))
