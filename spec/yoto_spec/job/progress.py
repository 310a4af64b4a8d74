"""What a training run reports, and what it needs from whoever runs it."""

from collections.abc import Iterator
from typing import Literal, Protocol

from yoto_spec.schema import Record


class Started(Record):
    type: Literal["started"] = "started"
    steps: int
    device: str
    batch_size: int | None = None
    #: The step of the checkpoint that the run goes on from.
    resumed_from: int | None = None


class Progress(Record):
    type: Literal["progress"] = "progress"
    step: int
    steps: int
    #: Each term's mean training loss since the last report, before weighting.
    losses: dict[str, float]
    lr: float
    steps_per_second: float
    eta_seconds: float


class Validated(Record):
    type: Literal["validation"] = "validation"
    step: int
    #: The weighted loss on the validation rows, averaged over the range of λ.
    loss: float
    losses: dict[str, float]


class Note(Record):
    """Something the user should know, such as a column that was left out."""

    type: Literal["note"] = "note"
    message: str


class Trial(Record):
    lr: float
    #: Training loss along the trial.
    curve: list[float]
    #: Validation loss at its end, or null if it diverged.
    loss: float | None


class RateSearch(Record):
    type: Literal["rate_search"] = "rate_search"
    trials: list[Trial]
    chosen: float


Report = Started | Progress | Validated | Note | RateSearch


class Interrupted(Exception):
    """The run stopped because `should_stop` asked it to, after saving a checkpoint."""


class TrainingCallbacks(Protocol):
    """Whoever runs the training loop: a worker, the command line or a notebook."""

    def report(self, report: Report) -> None: ...

    def should_stop(self) -> bool:
        """Asked between steps, so it must be cheap."""

    def save_checkpoint(self, step: int, checkpoint: bytes) -> None: ...

    def checkpoints(self) -> Iterator[bytes]:
        """The saved checkpoints, newest first. The run takes the first that is whole."""
