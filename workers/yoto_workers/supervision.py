"""The worker's side of one attempt: renew its lease, record its reports, enforce limits, and publish."""

import math
import signal
import time
from collections.abc import Callable

from yoto_spec.errors import Unavailable, YotoError
from yoto_spec.job.progress import Note, Report
from yoto_spec.model.state import Staged
from yoto_store.blob.models import ModelStore
from yoto_store.jobs.attempts import Attempt, Superseded
from yoto_store.settings import StoreSettings
from yoto_workers.messages import Advanced, Alive, Assignment, AttemptResult, Exited, Ready, Stepped
from yoto_workers.retries import patiently
from yoto_workers.trainer import Trainer

#: Seconds that a child gets to save a checkpoint, when the worker is stopping and when the job was cancelled.
SHUTDOWN_GRACE = 7.0
CANCEL_GRACE = 1.5
#: For how many leases publishing is retried. The job cannot be cancelled meanwhile, so this is short.
PUBLISH_LEASES = 3
_TICK = 0.2


class Supervision:
    """Runs one attempt in a child process, and records how it ends."""

    def __init__(
        self, attempt: Attempt, trainer: Trainer, settings: StoreSettings, stopping: Callable[[], bool]
    ) -> None:
        self._attempt = attempt
        self._trainer = trainer
        self._settings = settings
        self._stopping = stopping
        self._reports: list[Report] = []
        self._advanced = False
        self._frozen = False
        self._renewed_at = self._heard_at = time.monotonic()
        self._kill_at = math.inf
        self._limit_error: str | None = None

    def run(self, models: ModelStore) -> None:
        """Take the job to its next state. Raises `Superseded` if it is no longer this attempt's."""
        attempt = self._attempt
        if attempt.job.staged:
            self._publish(attempt.job.staged, models)
            return
        outcome, code = self._train()
        self._patiently(self._keep_up)
        if outcome and (staged := outcome.staged):
            self._patiently(lambda: attempt.decide(staged))
            self._publish(staged, models)
        elif outcome and outcome.measured:
            self._patiently(lambda: attempt.succeed(None))
        elif error := (outcome and outcome.error) or self._limit_error:
            self._patiently(lambda: attempt.fail(error))
        elif outcome or self._stopping():
            self._patiently(attempt.release)
        else:
            self._patiently(lambda: attempt.crash(_cause(code), killed=code == -signal.SIGKILL))

    def _train(self) -> tuple[AttemptResult | None, int]:
        """Watch a child until it exits. Give its result, if it sent one, and its exit code."""
        self._trainer.start(Assignment(job=self._attempt.job, settings=self._settings))
        outcome = None
        while True:
            for message in self._trainer.messages(_TICK):
                self._heard_at = time.monotonic()
                match message:
                    case Exited(code=code):
                        return outcome, code
                    case AttemptResult():
                        outcome = message
                    case Alive(frozen=frozen):
                        self._frozen = frozen
                    case Advanced():
                        self._advanced = True
                    case Ready() | Stepped():
                        pass
                    case _:
                        self._reports.append(message)
            self._limit_error = self._limit_error or self._check_limits()
            if outcome or self._limit_error or self._stopping():
                self._stop_within(SHUTDOWN_GRACE)
            try:
                self._keep_up()
            except Superseded:
                self._stop_within(CANCEL_GRACE)
            except Unavailable:
                del self._reports[: -self._settings.max_events]  # training does not wait for Redis

    def _check_limits(self) -> str | None:
        """Give the job's error if it is past a limit on time."""
        longest, stall = self._settings.max_job_seconds, self._settings.max_stall_seconds
        if longest and self._attempt.running_seconds > longest:
            return (
                f"it ran for more than {longest:g} s, the limit that YOTO_MAX_JOB_SECONDS sets; "
                "resume it to go on from its last checkpoint, or submit it with fewer steps"
            )
        if time.monotonic() - self._heard_at > stall:
            self._trainer.send_signal(signal.SIGUSR1)
            return (
                f"it made no progress for {stall:g} s, and the worker's log shows where it was stuck; "
                "fix that or raise YOTO_MAX_STALL_SECONDS, and then resume the job"
            )
        return None

    def _keep_up(self) -> None:
        """Record new reports and renew the lease. Raises `Superseded` if the job has moved on."""
        if self._reports or self._advanced:
            self._attempt.report(self._reports, self._advanced)
            self._reports, self._advanced = [], False
        # A frozen child gets no lease, so that its job moves on just as a frozen worker's does.
        if not self._frozen and time.monotonic() - self._renewed_at > self._settings.lease_seconds / 10:
            self._attempt.renew()
            self._renewed_at = time.monotonic()
        else:
            self._attempt.check()

    def _stop_within(self, grace: float) -> None:
        self._kill_at = min(self._kill_at, time.monotonic() + grace)
        overdue = time.monotonic() - self._kill_at
        if overdue > 1:
            self._trainer.kill_all()  # the fork server does not answer either
        else:
            self._trainer.send_signal(signal.SIGKILL if overdue > 0 else signal.SIGTERM)

    def _publish(self, staged: Staged, models: ModelStore) -> None:
        attempt = self._attempt
        deadline = time.monotonic() + PUBLISH_LEASES * self._settings.lease_seconds

        def publish() -> None:
            attempt.renew()
            try:
                version = models.publish(
                    staged, submitted_at=attempt.job.created_at, by=attempt.job.submitted_by
                )
            except YotoError as error:
                if not isinstance(error, Unavailable) or time.monotonic() > deadline:
                    attempt.fail(f"the model is trained, but not published: {error}, and then resume the job")
                    return
                note = Note(message=f"The job is waiting because {error}")
                if note.message not in attempt.job.notes:
                    attempt.report([note])
                raise
            attempt.succeed(version)

        self._patiently(publish)

    def _patiently(self, action: Callable[[], None]) -> None:
        patiently(action, self._stopping)


def _cause(code: int) -> str:
    if code >= 0:
        return f"its process exited with code {code}"
    return f"its process was ended by signal {-code} ({signal.strsignal(-code)})"
