"""Measuring what each λ achieves, and how sure that is."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import chain
from statistics import NormalDist

import numpy as np
import torch
from torch import Tensor

from yoto_engine.evaluation.scoring import score
from yoto_engine.formats.ports import Array
from yoto_engine.task.metrics import Statistic
from yoto_engine.task.trainable import Batched, Examples, Trainable, count_rows
from yoto_spec.errors import InvalidInput
from yoto_spec.model.fronts import INTERVAL, Front, Measurement, Point, bounds

_RESAMPLES = 1000
# The sums of this many λ are in memory at a time.
_POINTS_AT_ONCE = 64
_MOST_HYPERVOLUME_TERMS = 6
_NORMAL = NormalDist()


@dataclass(frozen=True)
class _Estimate:
    measurement: Measurement
    #: How far each resample of the rows overstates it, in standard errors.
    bootstrap_z: Tensor


def measure_front(
    task: Trainable,
    examples: Examples | Batched,
    blocks: Array,
    grid: list[dict[str, float]] | None = None,
    whole: bool = True,
) -> Front:
    """Measure every loss and metric at each λ of `grid`, with errors from resampling the `blocks` of rows.

    A term that has no value on these rows is refused if they are a `whole` dataset, and otherwise left out.
    """
    rows = count_rows(examples)
    grid = grid or task.front_points(rows)
    bootstrap, chunk = _Bootstrap(int(blocks.max()) + 1), task.defaults(rows).chunk
    slices = (grid[start : start + _POINTS_AT_ONCE] for start in range(0, len(grid), _POINTS_AT_ONCE))
    losses, metrics = [], []
    for scores in chain.from_iterable(
        score(task, examples, each, chunk, torch.from_numpy(blocks)) for each in slices
    ):
        losses.append(bootstrap.estimates({term: scores.losses[term] for term in task.space.terms}, "loss"))
        metrics.append(bootstrap.estimates(scores.metrics, "metric"))
        if whole and (missing := [term for term in task.space.terms if term not in losses[-1]]):
            raise InvalidInput(
                f"dataset: the held-out rows give no value for the term {missing[0]}; "
                "they need its target and, for a gap, two groups"
            )

    table = np.array([[each.measurement.value for each in point.values()] for point in losses])
    # Different levels ask different questions, so none of them is better than another.
    comparable = not any(task.space.terms[term].level for term in task.space.ranges)
    points = [
        Point(
            weights=weights,
            losses={term: each.measurement.value for term, each in own.items()},
            loss_errors={term: each.measurement.standard_error for term, each in own.items()},
            metrics={name: each.measurement for name, each in measured.items()},
            dominated=comparable and bool(((table <= row).all(1) & (table < row).any(1)).any()),
        )
        for weights, own, measured, row in zip(grid, losses, metrics, table, strict=True)
    ]
    merged = [own | measured for own, measured in zip(losses, metrics, strict=True)]
    curves = {name: [point[name] for point in merged if name in point] for each in merged for name in each}
    # Rows that leave a metric without a value, as those with no positives do recall, may hide a trade-off.
    is_measured = curves.keys() >= {*scores.losses, *scores.metrics}
    return Front(
        points=points,
        rows=rows,
        hypervolume=_hypervolume(table) if comparable else None,
        single_point=is_measured and all(map(_is_flat, curves.values())),
        chances={name: _chances(curve) for name, curve in curves.items()},
        shares=[name for name, each in {**scores.losses, **scores.metrics}.items() if each.bounds == (0, 1)],
    )


class _Bootstrap:
    """Estimates statistics from the same resamples at every λ, since every λ sees the same rows."""

    def __init__(self, blocks: int):
        draws = np.random.default_rng(0).multinomial(blocks, [1 / blocks] * blocks, _RESAMPLES)
        self._resamples = torch.from_numpy(draws).double()
        self._latest: dict[tuple[str, str], tuple[Tensor, _Estimate | None]] = {}

    def estimates(self, statistics: Mapping[str, Statistic], kind: str) -> dict[str, _Estimate]:
        """The estimates that have a value. A statistic that λ has not changed keeps the one that it had."""
        changed = {
            name: statistic
            for name, statistic in statistics.items()
            if (kind, name) not in self._latest or not self._latest[kind, name][0].equal(statistic.parts)
        }
        # One product resamples them all, and a statistic with several names only once.
        distinct = {id(statistic): statistic for statistic in changed.values()}
        if distinct:
            parts = [statistic.parts for statistic in distinct.values()]
            resampled = (self._resamples @ torch.cat(parts, dim=1)).split(
                [each.shape[1] for each in parts], dim=1
            )
            estimates = dict(zip(distinct, map(_estimate, distinct.values(), resampled), strict=True))
            self._latest |= {
                (kind, name): (each.parts, estimates[id(each)]) for name, each in changed.items()
            }
        return {
            name: estimate for name in statistics if (estimate := self._latest[kind, name][1]) is not None
        }


def _estimate(statistic: Statistic, resampled: Tensor) -> _Estimate | None:
    """`resampled` has the statistic's sums in each resample."""
    sums = statistic.parts.sum(0)
    candidates = statistic.candidates(sums)
    value = float(candidates.max())
    if not math.isfinite(value):
        return None
    # Any candidate may be the true largest, so the error is that of whichever strays furthest.
    errors = (statistic.candidates(resampled) - candidates).amax(-1)
    errors = errors.nan_to_num(0, 0, 0)
    blocks = len(statistic.parts)
    error = float(errors.square().mean().sqrt()) * math.sqrt(blocks / max(blocks - 1, 1))
    trials = None
    if statistic.is_share:
        value = min(max(value, 0.0), 1.0)
        trials = value * (1 - value) / error**2 if error > 1e-9 else float(sums[-1])
    low, high = bounds(value, error, trials, _NORMAL.inv_cdf((1 + INTERVAL) / 2))
    interval = max(low, statistic.bounds[0]), min(high, statistic.bounds[1])
    measurement = Measurement(value=value, interval=interval, standard_error=error, trials=trials)
    return _Estimate(measurement, errors / max(error, 1e-9))


def _chances(curve: list[_Estimate]) -> float:
    """The effective number of independent tests along a curve.

    That many independent normal errors have a maximum as large as the curve's, at its 90th percentile.
    """
    bootstrap_z = torch.stack([estimate.bootstrap_z for estimate in curve])
    luckiest = max(float(side.amax(0).quantile(0.9)) for side in (bootstrap_z, -bootstrap_z))
    return round(max(math.log(0.9) / math.log(min(_NORMAL.cdf(luckiest), 1 - 1e-6)), 1.0), 2)


def _is_flat(curve: list[_Estimate]) -> bool:
    """Whether a curve moves by no more than its noise, and by no more than a tenth of its size."""
    values = [estimate.measurement.value for estimate in curve]
    size = max(map(abs, values))
    noise = max(estimate.measurement.standard_error for estimate in curve)
    return max(values) - min(values) <= min(max(2 * noise, 0.01 * size), 0.1 * size)


def _hypervolume(losses: Array) -> float | None:
    import moocore

    spread = np.ptp(losses, axis=0)
    if not 2 <= np.count_nonzero(spread) <= _MOST_HYPERVOLUME_TERMS:
        return None
    scaled = (losses - losses.min(0))[:, spread > 0] / (1.1 * spread[spread > 0])
    return float(moocore.hypervolume(scaled, ref=np.ones(scaled.shape[1])))
