"""Prometheus metrics.

A version's figures live and die with the loaded version, which bounds the labels. They are plain counts
that only the event loop changes, and take Prometheus's form when they are scraped.
"""

import asyncio
import os
from bisect import bisect_left
from collections import Counter as Counts
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import accumulate

from prometheus_client import CollectorRegistry, Counter, Metric, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.registry import Collector

from yoto_spec.job.weights import Resolved, WeightSpace

ERRORS = Counter("yoto_errors", "Refused and failed calls.", ["interface", "error"], registry=None)

_SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)
_ROWS = (1, 2, 4, 8, 16, 32, 64, 128, 256, 1024)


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

    def __init__(self, model: str, version: int, space: WeightSpace, memory: int) -> None:
        self.labels = [model, str(version)]
        self.memory = memory
        self.seconds = Histogram(_SECONDS)
        self.batch_rows = Histogram(_ROWS)
        self.weights = {
            name: Histogram([span.at(tenth / 10) for tenth in range(11)])
            for name, span in space.ranges.items()
        }
        #: Calls by how they chose λ: `weights`, `goal`, `default`, `sweep`, `data` or `preset:<name>`.
        self.choices: Counts[str] = Counts()

    def record(self, choice: str, weights: Resolved, seconds: float) -> None:
        self.seconds.observe(seconds)
        self.choices[choice] += 1
        for name, histogram in self.weights.items():
            weight = weights.get(name, [])
            for each in weight if isinstance(weight, list) else (weight,):
                histogram.observe(each)


class Metrics(Collector):
    def __init__(self, usages: Callable[[], Iterable[Usage]], processes: int) -> None:
        self._usages = usages
        # Processes that share a port answer scrapes in turn, so each keeps series of its own.
        self._process = {"process": str(os.getpid())} if processes > 1 else {}
        self._others = CollectorRegistry()
        self._others.register(ERRORS)
        ProcessCollector(registry=self._others)
        self._added: list[Collector] = []

    def add(self, collector: Collector) -> None:
        """It is asked in a thread, so it may wait for another server."""
        self._added.append(collector)

    async def text(self) -> bytes:
        """It is written in a thread, since a few hundred versions would hold up every call on the loop."""
        return await asyncio.to_thread(lambda: b"".join(map(generate_latest, [self, *self._added])))

    def collect(self) -> Iterator[Metric]:
        for family in (*self._families(), *self._others.collect()):
            family.samples = [
                sample._replace(labels=sample.labels | self._process) for sample in family.samples
            ]
            yield family

    def _families(self) -> Iterable[Metric]:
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
        for usage in self._usages():
            usage.seconds.add_to(seconds, usage.labels)
            usage.batch_rows.add_to(rows, usage.labels)
            memory.add_metric(usage.labels, usage.memory)
            for term, histogram in usage.weights.items():
                histogram.add_to(weights, [*usage.labels, term])
            for choice, count in usage.choices.copy().items():
                calls.add_metric([*usage.labels, choice], count)
        return seconds, rows, weights, calls, memory
