"""What training saw, in the form that a server compares its requests with."""

from yoto_spec.datasets import Label
from yoto_spec.schema import Record


class Distribution(Record):
    """A histogram of one input, over the numbers that the network takes: a category is its label's index."""

    #: In ascending order. A value that equals an edge belongs to the bin above it.
    edges: list[float]
    #: The rows in each bin, from the one below the first edge to the one above the last; then the blanks.
    counts: list[int]


class Decision(Record):
    """The output, and the label of it, whose share the front gives as `positive_rate`."""

    output: str
    positive: Label


class Baseline(Record):
    #: Dates, and other inputs that are expected to move, have none.
    inputs: dict[str, Distribution] = {}
    decision: Decision | None = None
