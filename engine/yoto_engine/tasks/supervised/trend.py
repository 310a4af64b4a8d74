"""A target's trend over time. The network learns what is left without it, since it cannot extrapolate."""

from typing import Self

import numpy as np
import torch
from torch import Tensor

from yoto_engine.formats.ports import Array
from yoto_spec.schema import Record

# With more days than this, each month is compared with the same month a year before.
_SEASONAL_DAYS = 400
# A shorter history is cut into this many periods, and each is compared with that `_LAG` before it.
_PERIODS, _LAG = 24, 4


class Trend(Record):
    """A straight line from `start` to `end`, in the target or in its logarithm.

    Before `start` it is flat. After `end` it goes on, but levels off within as much time again.
    """

    start: float
    end: float
    slope: float
    is_growth_rate: bool

    @classmethod
    def estimate(cls, times: Array, values: Array, is_date: bool, is_growth_rate: bool) -> Self:
        """The typical change in the later half of the history, or none unless most changes agree in sign."""
        first, last = float(times.min()), float(times.max())
        is_yearly = is_date and last - first > _SEASONAL_DAYS
        if is_yearly:
            months = times.astype(np.int64).astype("datetime64[D]").astype("datetime64[M]").astype(np.int64)
            periods, lag = months - months.min(), 12
        else:
            periods, lag = (
                ((times - first) / ((last - first) or 1) * (_PERIODS - 1e-6)).astype(np.int64),
                _LAG,
            )
        with np.errstate(divide="ignore", invalid="ignore"):  # a period may be empty, or all zeros
            centres, levels = (np.bincount(periods, each) / np.bincount(periods) for each in (times, values))
            levels = np.log(levels) if is_growth_rate else levels
            changes = (levels[lag:] - levels[:-lag]) / (centres[lag:] - centres[:-lag])
        known = np.flatnonzero(np.isfinite(changes))
        # Within one year, the later half alone would take a season for a trend.
        recent = known if is_date and not is_yearly else known[-max(len(known) // 2, lag) :]
        if len(recent) < 2 or np.prod(np.sign(np.quantile(changes[recent], [0.2, 0.8]))) <= 0:
            return cls(start=first, end=last, slope=0, is_growth_rate=is_growth_rate)
        slope = min(changes[recent].mean(), np.median(changes[recent]), key=abs)
        return cls(start=centres[recent[0]], end=last, slope=slope, is_growth_rate=is_growth_rate)

    def at(self, times: Tensor) -> tuple[Tensor, Tensor]:
        """The shift and the factor that turn a value at `end` into one at each time. A blank is `end`."""
        span = max(self.end - self.start, 1e-9)
        # As a tensor, because the exporter would round a Python number to float32.
        spans = ((times - times.new_tensor(self.end)) / span).float()
        spans = torch.where(spans.isnan(), 0, spans)
        change = (torch.where(spans > 0, spans.tanh(), spans.clamp_min(-1)) * (self.slope * span)).double()
        if self.is_growth_rate:
            return torch.zeros_like(change), change.exp()
        return change, torch.ones_like(change)
