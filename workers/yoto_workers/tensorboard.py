"""A job's curves as TensorBoard event files, under `tensorboard/<job>/`.

A bucket's files cannot grow, so the events go out in a series of files, which TensorBoard reads as one run.
"""

import struct
import time
from contextlib import suppress

from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.proto.summary_pb2 import Summary
from tensorboardX.record_writer import masked_crc32c

from yoto_spec.errors import Unavailable
from yoto_spec.job.progress import Progress, Report, Started, Validated
from yoto_store.blob.files import Files

_SECONDS_PER_FILE = 30


class Curves:
    def __init__(self, files: Files, job: str, attempt: int) -> None:
        self._files = files
        self._job = job
        self._attempt = attempt
        self._records: list[bytes] = []
        self._flushed = time.monotonic()

    def add(self, report: Report) -> None:
        match report:
            case Started(resumed_from=step):
                # This makes TensorBoard drop what an earlier attempt logged past its checkpoint.
                self._records.append(_framed(step=(step or 0) + 1, session_log=SessionLog(status="START")))
            case Progress():
                rates = {"lr": report.lr, "steps_per_second": report.steps_per_second}
                self._scalars(report.step, "training", report.losses, rates)
            case Validated():
                self._scalars(report.step, "validation", report.losses, {"validation_loss": report.loss})
        if time.monotonic() - self._flushed > _SECONDS_PER_FILE:
            self.flush()

    def flush(self) -> None:
        """If the store cannot take them now, the events wait for the next time."""
        self._flushed = time.monotonic()
        if self._records:
            key = f"tensorboard/{self._job}/events.out.tfevents.{self._attempt:06}.{time.time_ns()}"
            with suppress(Unavailable):
                self._files.put(key, b"".join([_framed(file_version="brain.Event:2"), *self._records]))
                self._records.clear()

    def _scalars(self, step: int, group: str, losses: dict[str, float], others: dict[str, float]) -> None:
        scalars = {f"{group}/{term}": loss for term, loss in losses.items()} | others
        values = [Summary.Value(tag=tag, simple_value=value) for tag, value in scalars.items()]
        self._records.append(_framed(step=step, summary=Summary(value=values)))


def _framed(**fields: object) -> bytes:
    """An event as a TFRecord: its length and then its bytes, each followed by a checksum."""
    data = Event(wall_time=time.time(), **fields).SerializeToString()
    return b"".join(
        part + struct.pack("<I", masked_crc32c(part)) for part in (struct.pack("<Q", len(data)), data)
    )
