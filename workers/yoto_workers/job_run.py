"""Running a job, from the file store through the engine and back. Workers and `yoto train` both use this."""

import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import TypeVar

from yoto_engine.inference.trial import ServingTrial
from yoto_engine.jobs.train import measure, train
from yoto_engine.jobs.validate import open_tables
from yoto_engine.jobs.warm_start.origins import Origin
from yoto_spec.config.limits import Limits
from yoto_spec.errors import NotFound, Unavailable
from yoto_spec.job.progress import Interrupted, Note, Report, Started
from yoto_spec.job.status import Job
from yoto_spec.model.state import Staged
from yoto_store.audits import Audits
from yoto_store.blob.checkpoints import Checkpoints
from yoto_store.blob.files import Files
from yoto_store.blob.models import ModelStore
from yoto_store.job_inputs import JobInputs
from yoto_workers.messages import Advanced, AttemptResult, Message, Stepped
from yoto_workers.retries import patiently

T = TypeVar("T")

_MOST_NOTES = 10
_STEPPED_SECONDS = 0.5


class JobRun:
    """One attempt at a job, and the `TrainingCallbacks` of its run. It waits out faults of the file store."""

    def __init__(
        self, job: Job, files: Files, checkpoints: Checkpoints, send: Callable[[Message], None]
    ) -> None:
        self._job = job
        self._files = files
        self._models = ModelStore(files)
        self._checkpoints = checkpoints
        self._send = send
        self._first_step = 0
        self._stepped_at = time.monotonic()
        self._notes: set[str] = set()
        self._stopping = False

    def run(self) -> AttemptResult:
        """Train the job, try its model and stage it, for the caller to publish. A failure is raised."""
        try:
            return self._train()
        except (Interrupted, Unavailable):
            if not self._stopping:
                raise
            return AttemptResult()

    def stop(self) -> None:
        """Ask the run to save a checkpoint and return. A signal handler may call this."""
        self._stopping = True

    def should_stop(self) -> bool:
        # The engine asks between steps, so the call itself shows that the run is not stuck.
        now = time.monotonic()
        if now > self._stepped_at + _STEPPED_SECONDS:
            self._stepped_at = now
            self._send(Stepped())
        return self._stopping

    def report(self, report: Report) -> None:
        if isinstance(report, Started):
            self._first_step = report.resumed_from or 0
        self._send(report)

    def save_checkpoint(self, step: int, checkpoint: bytes) -> None:
        try:
            self._checkpoints.save(step, checkpoint)
        except Unavailable as error:
            self._note(f"Training goes on without new checkpoints while {error}")
        else:
            if step > self._first_step:
                self._send(Advanced())

    def checkpoints(self) -> Iterator[bytes]:
        for key in self._patiently(self._checkpoints.newest_first):
            yield self._patiently(partial(self._checkpoints.load, key))
            self._note("A damaged checkpoint was passed over")  # or the run would not ask for another

    def _train(self) -> AttemptResult:
        job, spec, limits = self._job, self._job.spec, Limits()
        if published := self._patiently(self._published):
            return AttemptResult(staged=published)
        with JobInputs(self._files) as inputs:
            data, held_out = self._patiently(lambda: open_tables(spec, inputs))
            origin = self._patiently(lambda: Origin.of(spec, inputs))
            if (audited := job.audits) is not None:
                front = measure(spec, data, held_out, self, limits, origin)
                self._patiently(lambda: Audits(self._files, self._models, audited).keep(job.id, front))
                return AttemptResult(measured=True)
            with ServingTrial(limits) as trial:
                bundle = train(spec, data, held_out, self, limits, origin)
                trial.check(bundle)
        staged = self._patiently(lambda: self._models.stage(job.model, bundle, job.id, job.attempts))
        return AttemptResult(staged=staged)

    def _published(self) -> Staged | None:
        """Find what the job has published already, if Redis was restored or failed over to an earlier time.

        Training again would overwrite those files, or have them deleted as another attempt's.
        """
        job = self._job
        if self._files.folders(f"models/{job.model}/files/{job.id}"):  # one listing spares reading the log
            with suppress(NotFound):
                staged = (version.files for version in self._models.state(job.model).versions.values())
                return next((files for files in staged if files.job == job.id), None)
        return None

    def _patiently(self, action: Callable[[], T]) -> T:
        return patiently(
            action, lambda: self._stopping, lambda cause: self._note(f"The job is waiting because {cause}")
        )

    def _note(self, message: str) -> None:
        if message not in self._notes and len(self._notes) < _MOST_NOTES:
            self._notes.add(message)
            self._send(Note(message=message))
