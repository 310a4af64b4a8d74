"""What the held-out rows say about a model as a whole, whatever λ is chosen."""

from typing import Literal

from yoto_spec.model.fronts import Measurement
from yoto_spec.schema import Record


class Concern(Record):
    """A reason to distrust a model or its front."""

    #: `constant`: the model is no better than one. `leak`: an input all but gives a target away.
    #: `shift`: the test rows are unlike the training rows.
    kind: Literal["constant", "leak", "shift"]
    columns: list[str]
    message: str


class Findings(Record):
    #: For each target, the share of a constant prediction's loss that the model removes. 1 is perfect.
    skill: dict[str, Measurement]
    #: For each input, how much skill is lost when its values are shuffled. The most important comes first.
    importance: dict[str, float]
    concerns: list[Concern] = []
