"""The queue's Prometheus metrics. They are read from Redis at each scrape, so every API gives the same."""

from collections.abc import Iterator

from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from yoto_spec.errors import Unavailable
from yoto_store.jobs.store import JobStore


class JobMetrics(Collector):
    """A Prometheus collector for the queue and the workers."""

    def __init__(self, jobs: JobStore) -> None:
        self._jobs = jobs

    def collect(self) -> Iterator[Metric]:
        try:
            stats = self._jobs.stats()
        except Unavailable:
            stats = None
        yield GaugeMetricFamily("yoto_redis_up", "Whether Redis answered as a primary.", stats is not None)
        if stats is None:
            return
        queued = GaugeMetricFamily("yoto_jobs_queued", "Jobs that wait for a worker.", labels=["device"])
        for device, count in stats.queued.items():
            queued.add_metric([device], count)
        outcomes = CounterMetricFamily("yoto_job_outcomes", "How attempts at jobs ended.", labels=["outcome"])
        for outcome, count in stats.outcomes.items():
            outcomes.add_metric([outcome], count)
        yield from (queued, outcomes)
        yield GaugeMetricFamily("yoto_jobs_running", "Jobs that are training.", stats.running)
        yield GaugeMetricFamily("yoto_steps_per_second", "Over all running jobs.", stats.steps_per_second)
        yield GaugeMetricFamily("yoto_workers", "Workers that are ready.", stats.workers)
