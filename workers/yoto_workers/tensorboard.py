"""A job's curves as TensorBoard event files, under `tensorboard/<job>/`.

A bucket's files cannot grow, so the events go out in a series of files, which TensorBoard reads as one run.
"""

import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from tensorboardX.event_file_writer import EventsWriter
from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.proto.summary_pb2 import Summary

from yoto_spec.errors import Unavailable
from yoto_spec.job.progress import Progress, Report, Started, Validated
from yoto_store.blob.files import Files

_SECONDS_PER_FILE = 30


class TensorBoardLog:
    """Collects one attempt's reports, and writes them to the file store from time to time."""

    def __init__(self, files: Files, job: str, attempt: int) -> None:
        self._files = files
        self._job = job
        self._attempt = attempt
        self._events: list[Event] = []
        self._flushed = time.monotonic()

    def add(self, report: Report) -> None:
        match report:
            case Started(resumed_from=step):
                # This makes TensorBoard drop what an earlier attempt logged past its checkpoint.
                self._append(step=(step or 0) + 1, session_log=SessionLog(status="START"))
            case Progress():
                rates = {"lr": report.lr, "steps_per_second": report.steps_per_second}
                self._scalars(report.step, "training", report.losses, rates)
            case Validated():
                self._scalars(report.step, "validation", report.losses, {"validation_loss": report.loss})
        if time.monotonic() - self._flushed > _SECONDS_PER_FILE:
            self.flush()

    def flush(self) -> None:
        """Write the collected events as one file. If that fails, they wait for the next time."""
        self._flushed = time.monotonic()
        if not self._events:
            return
        key = f"tensorboard/{self._job}/events.out.tfevents.{self._attempt:06}.{time.time_ns()}"
        with suppress(Unavailable, OSError), TemporaryDirectory(prefix="yoto-") as folder:
            writer = EventsWriter(f"{folder}/events")
            for event in self._events:
                writer.write_event(event)
            writer.close()
            (path,) = Path(folder).iterdir()
            self._files.put(key, path)
            self._events.clear()

    def _scalars(self, step: int, group: str, losses: dict[str, float], others: dict[str, float]) -> None:
        scalars = {f"{group}/{term}": loss for term, loss in losses.items()} | others
        values = [Summary.Value(tag=tag, simple_value=value) for tag, value in scalars.items()]
        self._append(step=step, summary=Summary(value=values))

    def _append(self, **fields: object) -> None:
        self._events.append(Event(wall_time=time.time(), **fields))
