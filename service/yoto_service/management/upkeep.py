"""The API's background work on prediction logs: expiring them, and measuring their outcomes."""

import asyncio
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import structlog
from anyio import to_thread
from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from yoto_service.management.context import Context
from yoto_service.management.monitoring import monitor
from yoto_spec.errors import NotFound, YotoError
from yoto_spec.model.monitoring import (
    DEFAULT_RETENTION_DAYS,
    Monitoring,
)

log = structlog.get_logger()

#: How often the API looks at the reports, and how old one may get before it measures again.
_LOOK_SECONDS = 60
_MEASURE_EVERY = timedelta(hours=1)


class Upkeep(Collector):
    """Looks after every model that has logged predictions, and gives their reports to Prometheus."""

    def __init__(self, api: Context) -> None:
        self._api = api
        self._reports: dict[str, Monitoring] = {}
        self._tidied_at: dict[str, datetime] = {}

    async def run(self) -> None:
        while True:
            await asyncio.sleep(_LOOK_SECONDS)
            with suppress(YotoError):  # an outage of the store is logged by those who serve from it
                await self.look()

    async def look(self) -> None:
        """Read each report. Once an hour, also expire old files and measure again."""
        reports = {}
        for name in await to_thread.run_sync(self._api.predictions.models):
            try:
                if report := await self._look_at(name):
                    reports[name] = report
            except Exception as error:  # one model's trouble must not end the upkeep of the others
                log.warning("could not measure outcomes", model=name, cause=str(error))
                if name in self._reports:
                    reports[name] = self._reports[name]
        self._reports = reports

    def collect(self) -> Iterator[Metric]:
        status = GaugeMetricFamily(
            "yoto_preset_status",
            "1 for a goal preset's status on recent outcomes.",
            labels=["model", "preset", "status"],
        )
        outcomes = CounterMetricFamily(
            "yoto_outcomes", "Posted outcomes, by what became of them.", labels=["model", "result"]
        )
        for model, report in self._reports.items():
            for preset, found in report.presets.items():
                status.add_metric([model, preset, found.status], 1)
            for result, count in report.outcomes:
                outcomes.add_metric([model, result], count)
        yield from (status, outcomes)

    async def _look_at(self, name: str) -> Monitoring | None:
        api, now = self._api, datetime.now(UTC)
        is_due = name not in self._tidied_at or now - self._tidied_at[name] >= _MEASURE_EVERY
        if is_due:
            self._tidied_at[name] = now
            await to_thread.run_sync(lambda: api.predictions.tidy(name, self._retention(name)))
        try:
            if (await to_thread.run_sync(api.models.state, name)).logging is None:
                return None
        except NotFound:
            return None
        report = await to_thread.run_sync(api.predictions.report, name)
        # Another API process may have measured already.
        if is_due and (report is None or now - report.measured_at >= _MEASURE_EVERY / 2):
            return await monitor(api, name)
        return report

    def _retention(self, name: str) -> timedelta:
        """The retention that was last chosen, which outlasts logging and the model itself."""
        chosen = [DEFAULT_RETENTION_DAYS]
        with suppress(NotFound):
            chosen += [
                change.logging.retention_days for change in self._api.models.history(name) if change.logging
            ]
        return timedelta(days=chosen[-1])
