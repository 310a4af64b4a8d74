"""Logging a model's predictions, and what their outcomes say about its presets."""

from datetime import datetime
from typing import Literal

from pydantic import Field

from yoto_spec.model.fronts import Measurement
from yoto_spec.schema import Record, Spec, Stored

#: With fewer outcomes than this, presets are neither judged nor moved.
FEWEST_OUTCOMES = 100
DEFAULT_RETENTION_DAYS = 30

#: - `holds`: the preset's λ meets its limits on the recent rows.
#: - `unclear`: it misses one, by no more than chance explains.
#: - `fails`: it clearly misses one.
#: - `unreachable`: it fails, and so does every other λ in the trained range.
#: - `unknown`: the outcomes cannot tell. The note says why.
PresetStatus = Literal["holds", "unclear", "fails", "unreachable", "unknown"]


class Logging(Spec):
    """A model's choice to log its predictions, so that outcomes can be joined to them later."""

    #: The column of a request's `inputs` that holds the caller's id for each row.
    id_column: str = Field(default="id", min_length=1, max_length=200)
    retention_days: int = Field(default=DEFAULT_RETENTION_DAYS, ge=1, le=3650)
    #: Presets are measured on this many of the newest predictions that have an outcome.
    window: int = Field(default=1000, ge=FEWEST_OUTCOMES, le=100_000)


class Followed(Record):
    """Where outcomes have moved a preset. Other versions resolve its goal as usual."""

    version: int
    weights: dict[str, float]
    #: When the newest outcome behind the move was posted. The same outcomes never move it twice.
    outcomes_until: datetime


class OutcomeCounts(Record):
    """What became of all the outcomes that were posted."""

    joined: int = 0
    #: Their predictions were older than the window by then.
    late: int = 0
    #: An outcome with the same id had been posted before. The last one counts.
    repeated: int = 0
    #: No logged prediction had their id. They are joined if one turns up.
    unknown: int = 0


class PresetReport(Record):
    status: PresetStatus
    note: str = ""
    #: The λ that was measured, and the goal's aim and limited metrics there.
    weights: dict[str, float] = {}
    metrics: dict[str, Measurement] = {}
    #: The λ that the preset was then moved to, if it was.
    moved_to: dict[str, float] | None = None


class Monitoring(Stored):
    """How the live version's goal presets did on the newest predictions that have outcomes."""

    model: str
    version: int
    measured_at: datetime
    #: How many rows the window held.
    rows: int
    #: When the newest outcome was posted.
    outcomes_until: datetime | None = None
    outcomes: OutcomeCounts = OutcomeCounts()
    presets: dict[str, PresetReport] = {}


def row_id(value: object) -> str | None:
    """A caller's id as text, or None if the value is none. 7, 7.0 and "7" are the same id."""
    if isinstance(value, float):
        return str(int(value)) if value.is_integer() else None
    if isinstance(value, bytes):
        value = value.decode(errors="replace")
    return (str(value) or None) if isinstance(value, str | int) else None
