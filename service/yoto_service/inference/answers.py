"""What a request resolves to before the model runs, and what it gets back."""

from collections.abc import Callable
from dataclasses import dataclass

from yoto_engine.formats.calls import Outputs
from yoto_spec.api.requests import Counts, Positions
from yoto_spec.datasets import unseen_notes
from yoto_spec.job.weights import Resolved
from yoto_spec.model.monitoring import Logging


@dataclass(frozen=True, slots=True, eq=False)
class Choice:
    """How a request chose λ, and the weights of the terms that it did not give itself."""

    #: As metrics name it: `weights`, `goal`, `default`, `data` or `preset:<name>`.
    label: str
    defaults: dict[str, float] | None
    #: Set if the model logs its predictions.
    logging: Logging | None = None


@dataclass(frozen=True, slots=True, eq=False)
class Source:
    """The operation of a version that answers come from."""

    model: str
    version: int
    #: For each output of probabilities, the classes that it runs over.
    classes: dict[str, list[str]]


@dataclass(slots=True)
class Answer:
    source: Source
    weights: Resolved
    outputs: Outputs
    counts: Counts
    #: This request's rows, in a call that other requests may have shared.
    rows: slice
    #: Finds the counted values in that call.
    locate: Callable[[], Positions]

    def notes(self) -> list[str]:
        """Warnings about the inputs, for a person to read."""
        if not (unseen := self.counts["unseen"]):
            return []
        return unseen_notes(self.rows.stop - self.rows.start, self.counts["blanks"], unseen)

    def positions(self) -> Positions:
        """The rows that the counted values are in."""
        if not any(self.counts.values()):
            return {}
        start, stop = self.rows.start, self.rows.stop
        return {
            kind: {
                name: [row - start for row in inputs[name] if start <= row < stop]
                for name in self.counts[kind]
            }
            for kind, inputs in self.locate().items()
        }
