"""Where a number's embedding may bend, and the numbers that a date stands for."""

import numpy as np
import torch
from torch import Tensor

from yoto_engine.formats.ports import Array

#: How many numbers `calendar` makes of a date.
CALENDAR_FIELDS = 5

_MOST_EXACT = 256
_ROWS_PER_EXACT_KNOT = 20
_ROWS_PER_QUANTILE = 100
_MOST_QUANTILES = 96


def choose_knots(values: Array, fewest_quantiles: int) -> list[float]:
    """A knot at every value of a column with few, and otherwise at its quantiles. There are at least two."""
    values = values[~np.isnan(values)]
    knots = np.unique(values)
    quantiles = int(np.clip(len(values) / _ROWS_PER_QUANTILE, fewest_quantiles, _MOST_QUANTILES))
    if len(knots) > max(min(len(values) / _ROWS_PER_EXACT_KNOT, _MOST_EXACT), 2 * quantiles):
        knots = np.unique(np.quantile(values, np.linspace(0, 1, quantiles + 1), method="nearest"))
    start = float(knots[0]) if len(knots) else 0.0
    return knots.tolist() if len(knots) > 1 else [start, start + max(abs(start), 1)]


def robust_scale(values: Array) -> tuple[float, float]:
    """The median, and the distance between the quartiles or, if they are equal, half of the range."""
    values = values[~np.isnan(values)]
    if not len(values):
        return 0, 1
    lowest, lower, median, upper, highest = np.quantile(values, [0, 0.25, 0.5, 0.75, 1]).tolist()
    return median, upper - lower or (highest - lowest) / 2 or 1


def calendar(days: Tensor) -> Tensor:
    """Five columns for each column of days since 1970: itself, the hour, weekday, day of month and month."""
    whole = days.floor()
    # Years that start in March put the leap day last (Hinnant's civil_from_days).
    of_era = _modulo(whole + 719_468, 146_097)
    year = (
        (of_era - (of_era / 1460).floor() + (of_era / 36_524).floor() - (of_era / 146_096).floor()) / 365
    ).floor()
    of_year = of_era - 365 * year - (year / 4).floor() + (year / 100).floor()
    from_march = ((5 * of_year + 2) / 153).floor()
    of_month = of_year - ((153 * from_march + 2) / 5).floor() + 1
    hour = ((days - whole) * 24 + 2**-16).floor()
    return torch.stack(
        [days, hour, _modulo(whole + 3, 7), of_month, _modulo(from_march + 2, 12) + 1], -1
    ).flatten(1)


def _modulo(values: Tensor, period: int) -> Tensor:
    return values - period * (values / period).floor()
