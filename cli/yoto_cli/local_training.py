"""`yoto train`: a job from its files to a published version, in this process."""

import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from hashlib import sha256
from pathlib import Path

from yoto_cli.output.terminal import remark
from yoto_cli.output.watching import training_display
from yoto_cli.parsing.documents import with_uploads
from yoto_engine.jobs.validate import datasets_of
from yoto_engine.training.heap import keep_freed_memory
from yoto_service.base.settings import ServiceSettings
from yoto_service.management.intake import Intake
from yoto_spec.datasets import Dataset, ReadOptions, content_of
from yoto_spec.job.progress import Report
from yoto_spec.job.spec import JobSpec
from yoto_spec.job.status import Job
from yoto_spec.names import LIVE
from yoto_store.blob.checkpoints import Checkpoints
from yoto_store.blob.datasets import DatasetStore
from yoto_store.blob.files import Files, LocalFiles
from yoto_store.blob.models import ModelStore
from yoto_store.jobs.store import new_job_id
from yoto_workers.environment import set_training_environment
from yoto_workers.messages import Message


def train_here(
    spec: JobSpec, job_file: Path, options: ReadOptions, settings: ServiceSettings
) -> tuple[int, int | None]:
    """Train and publish a job. Give its version, and the version that is live, if one is."""
    set_training_environment(settings.home)
    files = Files.open(settings)
    files.initialise()
    intake = Intake(files, settings.limits)

    def add(path: Path) -> str:
        return intake.add(path, path.resolve().name if path.is_dir() else path.name, options).id

    spec = intake.pin(with_uploads(spec, job_file.parent, add, lambda path: intake.add_parameters(path).id))
    job = Job(id=new_job_id(), model=spec.model, spec=spec, attempts=1, created_at=datetime.now(UTC))

    from yoto_workers.job_run import JobRun  # loads torch, which reads the environment

    keep_freed_memory()
    scratch = LocalFiles(settings.home / "train")
    key = _checkpoint_key(spec, scratch, DatasetStore(files))
    with training_display() as show:

        def send(message: Message) -> None:
            if isinstance(message, Report):
                show(message)

        job_run = JobRun(job, files, Checkpoints(scratch, key, job.attempts), send)
        with _on_interrupt(job_run.stop):
            staged = job_run.run().staged
    if staged is None:
        remark("stopped at a checkpoint; the same command goes on from there", "yellow")
        raise KeyboardInterrupt
    models = ModelStore(files)
    version = models.publish(staged, submitted_at=job.created_at)
    scratch.delete_folder(f"checkpoints/{key}")
    live = models.state(spec.model).aliases.get(LIVE)
    return version, live.version if live else None


def _checkpoint_key(spec: JobSpec, scratch: Files, datasets: DatasetStore) -> str:
    """Name a job's checkpoints after its content, so that the same command finds them again."""
    contents = {field: content_of(dataset) for field, dataset in datasets_of(spec).items()}
    if interrupted := scratch.folders("checkpoints"):
        # Release 0.1 hashed the ids that it had given to the same tables, and its default for `keep`.
        old_ids = {content_of(each.id): each.id for each in _uploads(datasets) if each.format == 1}
        old = spec.with_fields({field: old_ids.get(content, "") for field, content in contents.items()})
        old_key = _hash(old.model_copy(update={"keep": spec.keep or "best"}))
        if old_key in interrupted:
            return old_key
    return _hash(spec.with_fields(contents))


def _uploads(datasets: DatasetStore) -> Iterator[Dataset]:
    page = datasets.list()
    yield from page.items
    while page.next:
        page = datasets.list(page.next)
        yield from page.items


def _hash(spec: JobSpec) -> str:
    return sha256(spec.model_dump_json().encode()).hexdigest()[:24]


@contextmanager
def _on_interrupt(stop: Callable[[], None]) -> Iterator[None]:
    """Call `stop` on the first Ctrl-C or SIGTERM. A second one interrupts at once."""
    numbers = (signal.SIGINT, signal.SIGTERM)

    def handle(*_: object) -> None:
        stop()
        for number in numbers:
            signal.signal(number, signal.default_int_handler)

    previous = {number: signal.signal(number, handle) for number in numbers}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
