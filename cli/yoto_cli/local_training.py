"""A job from its files to a published version, in this process."""

import signal
from collections.abc import Callable, Iterator
from hashlib import sha256
from pathlib import Path
from typing import Self

from yoto_cli.output.terminal import remark
from yoto_cli.output.watching import training_display
from yoto_cli.parsing.documents import with_uploads
from yoto_engine.jobs.validate import open_tables
from yoto_engine.jobs.warm_start.origins import Origin
from yoto_service.base.settings import ServiceSettings
from yoto_service.management.intake import Intake
from yoto_spec.datasets import ReadOptions
from yoto_spec.errors import Unavailable
from yoto_spec.job.progress import Interrupted, Report
from yoto_spec.job.spec import JobSpec
from yoto_store.blob.checkpoints import Checkpoints
from yoto_store.blob.files import Files, LocalFiles
from yoto_store.blob.models import ModelStore
from yoto_store.job_inputs import JobInputs
from yoto_store.jobs.store import new_job_id
from yoto_workers.compile_cache import keep_kernels_private


def train_here(
    spec: JobSpec, job_file: Path, options: ReadOptions, settings: ServiceSettings
) -> tuple[int, int]:
    """The version that the job published, and the one that is live."""
    keep_kernels_private(settings.home)
    files = Files.open(settings)
    intake = Intake(files, settings.limits)

    def add(path: Path) -> str:
        return intake.add(path, path.resolve().name if path.is_dir() else path.name, options).id

    spec = intake.pin(with_uploads(spec, job_file.parent, add, lambda path: intake.add_parameters(path).id))

    from yoto_engine.jobs.train import train

    # Checkpoints go by the job's content, so the same command again finds them.
    key = sha256(spec.model_dump_json().encode()).hexdigest()[:24]
    scratch = LocalFiles(settings.home / "train")
    with (
        JobInputs(files) as loans,
        training_display() as show,
        _Terminal(Checkpoints(scratch, key, 1), show) as host,
    ):
        try:
            bundle = train(spec, *open_tables(spec, loans), host, settings.limits, Origin.of(spec, loans))
        except Interrupted:
            remark("stopped at a checkpoint; the same command goes on from there", "yellow")
            raise KeyboardInterrupt from None
    models = ModelStore(files)
    version = models.publish(models.stage(spec.model, bundle, new_job_id()))
    scratch.delete_folder(f"checkpoints/{key}")
    return version, models.state(spec.model).version()


class _Terminal:
    """The host of a run in the foreground. Ctrl-C stops it at a checkpoint, and a second one at once."""

    def __init__(self, checkpoints: Checkpoints, show: Callable[[Report], None]) -> None:
        self._checkpoints = checkpoints
        self._show = show
        self._stopping = False

    def __enter__(self) -> Self:
        self._handlers = {
            number: signal.signal(number, self._stop) for number in (signal.SIGINT, signal.SIGTERM)
        }
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, handler)

    def _stop(self, *_: object) -> None:
        if self._stopping:
            raise KeyboardInterrupt
        self._stopping = True

    def should_stop(self) -> bool:
        return self._stopping

    def report(self, report: Report) -> None:
        self._show(report)

    def save_checkpoint(self, step: int, checkpoint: bytes) -> None:
        try:
            self._checkpoints.save(step, checkpoint)
        except Unavailable as error:
            remark(f"no checkpoint at step {step}: {error}", "yellow")

    def checkpoints(self) -> Iterator[bytes]:
        return filter(None, map(self._checkpoints.load, self._checkpoints.newest_first()))
