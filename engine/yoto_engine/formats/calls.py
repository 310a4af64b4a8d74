"""A checked request to a model, and its answer."""

from collections.abc import Callable
from dataclasses import dataclass

from yoto_engine.formats.ports import Array, Output
from yoto_spec.job.weights import Resolved

Outputs = dict[str, Output]


@dataclass(slots=True)
class Call:
    """A request that has passed every check, so that it cannot fail the batch that it joins."""

    operation: str
    rows: int
    weights: Resolved
    arrays: dict[str, Array]
    blanks: dict[str, int]
    unseen: dict[str, int]
    #: Answer pictures as one uint8 array, and not as PNG files.
    as_pixels: bool


#: An operation as Python code. It answers one call or raises `InvalidInput`, and where it settles on another
#: λ than the call's, it puts that in the call's `weights`.
Procedure = Callable[[Call], Outputs]
