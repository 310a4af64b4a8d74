"""A host for a run that nothing else looks after."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from yoto_spec.job.progress import Report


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
