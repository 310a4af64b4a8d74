"""The worker's side of one attempt: keep its lease, pass on its news, stop it when asked, and publish."""

import math
import signal
import time
from collections.abc import Callable

from yoto_spec.errors import Unavailable, Unreadable
from yoto_spec.job.progress import Report
from yoto_spec.model.state import Staged
from yoto_store.blob.models import ModelStore
from yoto_store.jobs.attempts import Attempt, Superseded
from yoto_store.settings import StoreSettings
from yoto_workers.messages import Advanced, Alive, Assignment, AttemptResult, Exited, Ready
from yoto_workers.retries import patiently
from yoto_workers.trainer import Trainer

#: Seconds that a child gets to save a checkpoint, when the worker is stopping and when the job was cancelled.
SHUTDOWN_GRACE = 7.0
CANCEL_GRACE = 1.5
_TICK = 0.2


class Supervision:
    def __init__(
        self, attempt: Attempt, trainer: Trainer, settings: StoreSettings, stopping: Callable[[], bool]
    ) -> None:
        self._attempt = attempt
        self._trainer = trainer
        self._settings = settings
        self._stopping = stopping
        self._news: list[Report] = []
        self._advanced = False
        self._frozen = False
        self._renewed_at = time.monotonic()
        self._kill_at = math.inf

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
        elif outcome and (error := outcome.error):
            self._patiently(lambda: attempt.fail(error))
        elif outcome or self._stopping():
            self._patiently(attempt.release)
        else:
            self._patiently(lambda: attempt.crash(_cause(code), killed=code == -signal.SIGKILL))

    def _train(self) -> tuple[AttemptResult | None, int]:
        """Watch a child until it exits: what it said of its end, if anything, and its exit code."""
        self._trainer.start(Assignment(job=self._attempt.job, settings=self._settings))
        outcome = None
        while True:
            for message in self._trainer.messages(_TICK):
                match message:
                    case Exited(code=code):
                        return outcome, code
                    case AttemptResult():
                        outcome = message
                    case Alive(frozen=frozen):
                        self._frozen = frozen
                    case Advanced():
                        self._advanced = True
                    case Ready():
                        pass
                    case _:
                        self._news.append(message)
            if outcome or self._stopping():
                self._stop_within(SHUTDOWN_GRACE)
            try:
                self._keep_up()
            except Superseded:
                self._stop_within(CANCEL_GRACE)
            except Unavailable:
                del self._news[: -self._settings.max_events]  # training does not wait for Redis

    def _keep_up(self) -> None:
        if self._news or self._advanced:
            self._attempt.report(self._news, self._advanced)
            self._news, self._advanced = [], False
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
            self._trainer.kill_all()  # the nursery does not answer either
        else:
            self._trainer.send_signal(signal.SIGKILL if overdue > 0 else signal.SIGTERM)

    def _publish(self, staged: Staged, models: ModelStore) -> None:
        def publish() -> None:
            self._attempt.renew()
            try:
                self._attempt.succeed(models.publish(staged))
            except Unreadable as error:
                self._attempt.fail(f"{error}, and then resume the job")

        self._patiently(publish)

    def _patiently(self, action: Callable[[], None]) -> None:
        patiently(action, self._stopping)


def _cause(code: int) -> str:
    if code >= 0:
        return f"its process exited with code {code}"
    return f"its process was ended by signal {-code} ({signal.strsignal(-code)})"
