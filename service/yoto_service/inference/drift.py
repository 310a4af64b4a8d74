"""How far a version's recent inputs and decisions are from those of its training.

Rows are counted into the training histograms and then dropped. Old counts fade as new rows come, so each
score describes about the last thousand rows.
"""

import math
import threading
from collections import deque
from collections.abc import Sequence
from time import monotonic
from typing import NamedTuple

import numpy as np

from yoto_engine.formats.calls import Call, Outputs
from yoto_engine.formats.onnx_sessions import WEIGHTS
from yoto_engine.formats.ports import COLUMNS, Array, is_column
from yoto_service.base.metrics import DriftScores
from yoto_spec.model.baseline import Baseline, Distribution
from yoto_spec.model.manifest import Manifest

#: A count loses a factor of e with each this many further rows.
_MEMORY_ROWS = 500
#: Until this many have been counted, there are no scores.
_FEWEST_ROWS = 200
#: Counting has a fixed cost, so rows wait until there are this many.
_ROWS_AT_ONCE = 128
#: Counting takes at most this share of the time. When rows come faster, only the newest ones wait for it.
_SHARE_OF_TIME = 0.02
_MOST_WAITING_ROWS = 1000
#: A score leaves out what chance could explain, up to this many standard deviations.
_DEVIATIONS = 3
_POSITIVE_RATE = "positive_rate"


class _Rows(NamedTuple):
    columns: Array
    weights: Array
    decisions: Sequence[object] | Array


class DriftMonitor:
    """Watches the default operation of one version. Any thread may use it."""

    def __init__(self, manifest: Manifest, baseline: Baseline) -> None:
        self.operation, operation = next(iter(manifest.operations.items()))
        names = [port.name for port in operation.inputs if is_column(port)]
        self._watched = [index for index, name in enumerate(names) if name in baseline.inputs]
        self._inputs = _InputCounts({names[index]: baseline.inputs[names[index]] for index in self._watched})
        has_rates = any(_POSITIVE_RATE in point.metrics for point in manifest.front.points)
        self._decision = baseline.decision if has_rates else None
        self._decisions = _DecisionCounts(manifest) if self._decision else None
        self._lock = threading.Lock()
        self._waiting: deque[_Rows] = deque()
        self._waiting_rows = 0
        self._resting_until = 0.0
        self._faded_rows = 0.0

    def observe(self, call: Call, outputs: Outputs) -> None:
        """Take in a call's rows, or an even sample of a large call's."""
        decisions = outputs[self._decision.output] if self._decision else ()
        rows = _Rows(call.arrays[COLUMNS], call.arrays[WEIGHTS], decisions)
        if call.rows > _MOST_WAITING_ROWS:
            step = math.ceil(call.rows / _MOST_WAITING_ROWS)
            rows = _Rows(rows.columns[::step].copy(), rows.weights[::step].copy(), list(decisions[::step]))
        with self._lock:
            self._waiting.append(rows)
            self._waiting_rows += len(rows.columns)
            while self._waiting_rows > _MOST_WAITING_ROWS:
                self._waiting_rows -= len(self._waiting.popleft().columns)
            if self._waiting_rows >= _ROWS_AT_ONCE and monotonic() >= self._resting_until:
                start = monotonic()
                self._count()
                self._resting_until = start + (monotonic() - start) / _SHARE_OF_TIME

    def scores(self) -> DriftScores:
        with self._lock:
            self._count()
            if self._faded_rows < _FEWEST_ROWS:
                return DriftScores({}, {})
            decisions = {}
            if self._decision and self._decisions:
                decisions[self._decision.output] = self._decisions.score(self._faded_rows)
            return DriftScores(self._inputs.scores(self._faded_rows), decisions)

    def _count(self) -> None:
        if not self._waiting:
            return
        waiting, self._waiting, self._waiting_rows = self._waiting, deque(), 0
        columns = np.concatenate([rows.columns for rows in waiting])
        kept = np.exp(-len(columns) / _MEMORY_ROWS)
        self._faded_rows = kept * self._faded_rows + len(columns)
        self._inputs.add(columns[:, self._watched], kept)
        if self._decision and self._decisions:
            positives = sum(list(rows.decisions).count(self._decision.positive) for rows in waiting)
            self._decisions.add(positives, np.concatenate([rows.weights for rows in waiting]), kept)


class _InputCounts:
    """The faded histogram of each input, beside that of training."""

    def __init__(self, distributions: dict[str, Distribution]) -> None:
        self._names = list(distributions)
        self._edges = [np.array(each.edges) for each in distributions.values()]
        self._expected = [np.array(each.counts, float) for each in distributions.values()]
        self._observed = [np.zeros(len(each)) for each in self._expected]

    def add(self, columns: Array, kept: float) -> None:
        for values, edges, observed in zip(columns.T, self._edges, self._observed, strict=True):
            bins = np.searchsorted(edges, values, side="right")
            bins[np.isnan(values)] = len(observed) - 1
            observed *= kept
            observed += np.bincount(bins, minlength=len(observed))

    def scores(self, rows: float) -> dict[str, float]:
        return {
            name: _stability_index(observed, expected, rows)
            for name, observed, expected in zip(self._names, self._observed, self._expected, strict=True)
        }


def _stability_index(observed: Array, expected: Array, rows: float) -> float:
    """The population stability index, Σ (p − q) ln(p / q), less what chance could give it.

    Without drift, the index of samples of n and m rows is about (1/n + 1/m) times a χ² variable with one
    degree of freedom fewer than there are bins (Yurdakul, 2018).
    """
    # Half a row in each bin keeps the logarithm finite.
    p, q = ((counts + 0.5) / (counts + 0.5).sum() for counts in (observed, expected))
    freedom = len(p) - 1
    chance = (1 / rows + 1 / expected.sum()) * (freedom + _DEVIATIONS * np.sqrt(2 * freedom))
    return max(float(((p - q) * np.log(p / q)).sum() - chance), 0.0)


class _DecisionCounts:
    """The faded count of positive decisions, and the lowest and highest count that the front predicts.

    The share depends on λ, and the front has it only at some λ. So each row is expected to have a rate
    between those of the points around its own λ.
    """

    def __init__(self, manifest: Manifest) -> None:
        points = [point for point in manifest.front.points if _POSITIVE_RATE in point.metrics]
        terms = manifest.space.terms
        weights = np.array([[point.weights[term] for term in terms] for point in points], np.float32)
        # A weight's place on each axis is its rank among the front's weights, so no scale is assumed.
        self._axes = [np.unique(column) for column in weights.T]
        self._places = self._place(weights)
        self._neighbours = min(2 ** len(manifest.space.ranges), 8, len(points))
        self._rates = np.array([point.metrics[_POSITIVE_RATE].value for point in points])
        self._front_rows = manifest.front.rows
        self._counts = np.zeros(3)

    def add(self, positives: int, weights: Array, kept: float) -> None:
        distances = np.abs(self._place(weights)[:, None] - self._places).sum(axis=2)
        nearest = np.argsort(distances, axis=1)[:, : self._neighbours]
        # A λ that is a point of the front needs no neighbours.
        is_point = distances.min(axis=1, keepdims=True) < 1e-3
        rates = self._rates[np.where(is_point, nearest[:, :1], nearest)]
        self._counts *= kept
        self._counts += (positives, rates.min(axis=1).sum(), rates.max(axis=1).sum())

    def score(self, rows: float) -> float:
        """How far the share of positive decisions is above or below the expected one, beyond chance."""
        share, low, high = self._counts / rows
        chance = _DEVIATIONS * np.sqrt(share * (1 - share) / rows + high * (1 - low) / self._front_rows)
        return float(share - np.clip(share, low - chance, high + chance))

    def _place(self, weights: Array) -> Array:
        ranks = [
            np.interp(column, axis, range(len(axis)))
            for column, axis in zip(weights.T, self._axes, strict=True)
        ]
        return np.stack(ranks, axis=1)
