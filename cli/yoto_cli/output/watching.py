"""A training run as the terminal shows it, whether it is here or on a worker."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from yoto_cli.output.terminal import pairs, plain, progress_bar, remark, remarks
from yoto_client.http.client import Client
from yoto_client.http.jobs import succeeded
from yoto_spec.job.progress import Note, Progress, RateSearch, Report, Started
from yoto_spec.job.status import Job, StatusChanged


@contextmanager
def training_display() -> Iterator[Callable[[Report | StatusChanged], None]]:
    """Give a function that shows reports: as a bar on a terminal, and elsewhere as a line for each tenth."""
    tenths = set()
    with progress_bar() as bar:
        task = bar.add_task("starting", total=None, detail="")

        def show(report: Report | StatusChanged) -> None:
            match report:
                case Started(steps=steps, device=device, resumed_from=step):
                    resumed = f", from step {step}" if step else ""
                    remark(f"training for {steps:,} steps on {device}{resumed}")
                    bar.update(task, description="training", total=steps, completed=step or 0)
                case Progress(step=step, steps=steps):
                    detail = f"eta {timedelta(seconds=round(report.eta_seconds))}  {pairs(report.losses)}"
                    bar.update(task, total=steps, completed=step, detail=plain(detail))
                    if not remarks.is_terminal and (tenth := 10 * step // steps) not in tenths:
                        tenths.add(tenth)
                        remark(f"step {step}/{steps}  {detail}")
                case RateSearch(chosen=rate):
                    remark(f"chose the learning rate {rate:.3g}")
                case Note(message=message):
                    remark(f"note: {message}")
                case StatusChanged(status=status):
                    bar.update(task, description=status)

        yield show


def follow(client: Client, job: Job) -> Job:
    """Show a job until it finishes. Raises `TrainingFailed` unless it succeeds."""
    if job.waiting:
        remark(f"waiting: {job.waiting}", "yellow")
    try:
        with training_display() as show:
            for event in client.events(job.id):
                show(event.data)
    except KeyboardInterrupt:
        remark(f"stopped watching {job.id}; `yoto jobs watch` follows it, and `yoto jobs cancel` ends it")
        raise
    return succeeded(client.job(job.id))


def published(model: str, version: int | None, live: int | None) -> str:
    """Say whether a new version is live, and if not, how to promote it."""
    if version == live:
        return f"{model}@{version} is live"
    meanwhile = f"version {live} stays live" if live else "no version is live"
    return f"{model}@{version} is ready; {meanwhile} until `yoto models promote {model}@{version}`"
