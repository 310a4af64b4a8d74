"""A checked request to a model, and its answer."""

from collections.abc import Callable
from dataclasses import dataclass, field

from yoto_engine.formats.ports import Array, Output
from yoto_spec.job.weights import Resolved

Outputs = dict[str, Output]


@dataclass(slots=True)
class Call:
    """A request that has passed every check, so that it cannot fail the batch that it joins."""

    operation: str
    rows: int
    weights: Resolved
    #: What the network takes, by key. λ is there too, as a matrix.
    arrays: dict[str, Array]
    #: For each input that had any, how many values were blank, and how many were labels new to the model.
    blanks: dict[str, int]
    unseen: dict[str, int]
    #: Answer pictures as one uint8 array, and not as PNG files.
    as_pixels: bool
    #: For each input that had any, how many numbers lay outside the range of the training data.
    outside: dict[str, int] = field(default_factory=dict)


#: An operation as Python code. It answers one call or raises `InvalidInput`, and where it settles on another
#: λ than the call's, it puts that in the call's `weights`.
Procedure = Callable[[Call], Outputs]
