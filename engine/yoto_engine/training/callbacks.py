"""Callbacks for runs that no worker looks after."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from yoto_spec.job.progress import Report, TrainingCallbacks


@dataclass
class NullCallbacks:
    """Keeps the reports, saves no checkpoints, and never stops the run."""

    reports: list[Report] = field(default_factory=list)

    def report(self, report: Report) -> None:
        self.reports.append(report)

    def should_stop(self) -> bool:
        return False

    def save_checkpoint(self, step: int, checkpoint: bytes) -> None:
        pass

    def checkpoints(self) -> Iterator[bytes]:
        return iter(())


class TrialCallbacks(NullCallbacks):
    """Keeps a trial run's reports out of the job's, but stops when the job must."""

    def __init__(self, job: TrainingCallbacks):
        super().__init__()
        self._job = job

    def should_stop(self) -> bool:
        return self._job.should_stop()
