"""Prometheus metrics.

A version's figures are kept with the loaded version and end with it, which bounds the labels. They are plain
counts that only the event loop changes, and take Prometheus's form when they are scraped.
"""

import asyncio
from bisect import bisect_left
from collections import Counter as Counts
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

from prometheus_client import CollectorRegistry, Counter, Metric, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.registry import Collector

from yoto_service.base.siblings import Siblings
from yoto_spec.job.weights import Resolved, WeightSpace

ERRORS = Counter("yoto_errors", "Refused and failed calls.", ["interface", "error"], registry=None)

_SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)
_ROWS = (1, 2, 4, 8, 16, 32, 64, 128, 256, 1024)


class DriftScores(NamedTuple):
    """By the name of an input, and of an output that is a decision."""

    inputs: dict[str, float]
    decisions: dict[str, float]


class Histogram:
    def __init__(self, bounds: Sequence[float]) -> None:
        self._bounds = bounds
        self._counts = [0] * (len(bounds) + 1)
        self._sum = 0.0

    def observe(self, value: float) -> None:
        self._counts[bisect_left(self._bounds, value)] += 1
        self._sum += value

    def add_to(self, family: HistogramMetricFamily, labels: Sequence[str]) -> None:
        edges = [*map(str, self._bounds), "+Inf"]
        family.add_metric(labels, list(zip(edges, accumulate(self._counts), strict=True)), self._sum)


class Usage:
    """How one loaded version is being called."""

    def __init__(
        self,
        model: str,
        version: int,
        space: WeightSpace,
        memory: int,
        drift: Callable[[], DriftScores] | None,
    ) -> None:
        self.labels = [model, str(version)]
        self.memory = memory
        self.drift = drift
        self.seconds = Histogram(_SECONDS)
        self.batch_rows = Histogram(_ROWS)
        self.weights = {
            name: Histogram([span.at(tenth / 10) for tenth in range(11)])
            for name, span in space.ranges.items()
        }
        #: Calls by how they chose λ: `weights`, `goal`, `default`, `sweep`, `data` or `preset:<name>`.
        self.choices: Counts[str] = Counts()

    def record(self, choice: str, weights: Resolved, seconds: float) -> None:
        """Count an answered call."""
        self.seconds.observe(seconds)
        self.choices[choice] += 1
        for name, histogram in self.weights.items():
            weight = weights.get(name, [])
            for each in weight if isinstance(weight, list) else (weight,):
                histogram.observe(each)


class Metrics:
    """What `/metrics` shows: this process's figures, and those of the processes that share its ports."""

    def __init__(
        self, usages: Callable[[], Iterable[Usage]], stale_references: Callable[[], Iterable[str]]
    ) -> None:
        self._usages = usages
        self._stale_references = stale_references
        self._registry = CollectorRegistry()
        self._registry.register(ERRORS)
        ProcessCollector(registry=self._registry)
        self.siblings: Siblings | None = None
        #: Labels that tell this process's series from its siblings'.
        self.labels: dict[str, str] = {}

    def add(self, collector: Collector) -> None:
        """Add more metrics. The collector is asked in a thread, so it may wait for another server."""
        self._registry.register(collector)

    async def text(self) -> bytes:
        """The page for a scrape. A thread writes it, since hundreds of versions would hold up the loop."""
        families = await asyncio.to_thread(self.families)
        if self.siblings:
            families = await self.siblings.with_theirs(families)
        return await asyncio.to_thread(generate_latest, _Collected(families))

    def families(self) -> list[Metric]:
        """This process's metrics."""
        families = [*self._version_families(), *self._drift_families(), *self._registry.collect()]
        if self.labels:
            for family in families:
                family.samples = [each._replace(labels=each.labels | self.labels) for each in family.samples]
        return families

    def _version_families(self) -> Iterable[Metric]:
        version = ["model", "version"]
        seconds = HistogramMetricFamily(
            "yoto_request_seconds", "Time from arrival to outputs.", labels=version
        )
        rows = HistogramMetricFamily("yoto_batch_rows", "Rows in each batch.", labels=version)
        weights = HistogramMetricFamily("yoto_weight", "Weights that were used.", labels=[*version, "term"])
        calls = CounterMetricFamily(
            "yoto_requests", "Answered calls, by how λ was chosen.", labels=[*version, "choice"]
        )
        memory = GaugeMetricFamily(
            "yoto_loaded_bytes", "Estimated memory of a loaded version.", labels=version
        )
        stale = GaugeMetricFamily(
            "yoto_stale_reference", "1 while a reference is not served as the store has it.", labels=["ref"]
        )
        for usage in self._usages():
            usage.seconds.add_to(seconds, usage.labels)
            usage.batch_rows.add_to(rows, usage.labels)
            memory.add_metric(usage.labels, usage.memory)
            for term, histogram in usage.weights.items():
                histogram.add_to(weights, [*usage.labels, term])
            for choice, count in usage.choices.copy().items():
                calls.add_metric([*usage.labels, choice], count)
        for ref in self._stale_references():
            stale.add_metric([ref], 1)
        return seconds, rows, weights, calls, memory, stale

    def _drift_families(self) -> Iterable[Metric]:
        inputs = GaugeMetricFamily(
            "yoto_input_drift",
            "Population stability index of an input's recent values against training, beyond chance.",
            labels=["model", "version", "input"],
        )
        decisions = GaugeMetricFamily(
            "yoto_decision_drift",
            "Recent share of positive decisions less the share on held-out rows, beyond chance.",
            labels=["model", "version", "output"],
        )
        for usage in self._usages():
            if usage.drift:
                for family, scores in zip((inputs, decisions), usage.drift(), strict=True):
                    for name, score in scores.items():
                        family.add_metric([*usage.labels, name], score)
        return inputs, decisions


class _Collected(Collector):
    def __init__(self, families: list[Metric]) -> None:
        self._families = families

    def collect(self) -> Iterator[Metric]:
        return iter(self._families)
