"""What the fork server's children do: try the GPU, or run one attempt at a job."""

import os
import signal
from collections.abc import Callable
from pathlib import Path

import structlog
import torch

from yoto_spec.errors import Unavailable, YotoError
from yoto_spec.job.progress import Note, Report, Started
from yoto_spec.job.status import Job
from yoto_store.blob.checkpoints import Checkpoints
from yoto_store.blob.files import Files
from yoto_store.jobs.attempts import smaller_batches
from yoto_workers.job_run import JobRun
from yoto_workers.messages import Alive, Assignment, AttemptResult, Message, Ready
from yoto_workers.tensorboard import TensorBoardLog

log = structlog.get_logger()

NVIDIA_DRIVER = Path("/dev/nvidiactl")


def try_gpu() -> Ready:
    """Run kernels on the GPU, if there is one. With an old driver, torch would quietly use the CPU."""
    is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    is_expected = torch.version.cuda is not None and NVIDIA_DRIVER.exists() and not is_hidden
    if not is_expected and not torch.cuda.is_available():
        return Ready()
    try:
        ones = torch.ones(8, 8, device="cuda")
        (ones @ ones).sum().item()
        return Ready(gpu=torch.cuda.get_device_name())
    except Exception as error:  # torch raises several unrelated types here
        cause = str(error).partition("\n")[0]
        architectures = " ".join(torch.cuda.get_arch_list())
        needs = f"a driver for CUDA {torch.version.cuda}"
        if architectures:
            needs += f" and a GPU of one of these architectures: {architectures}"
        return Ready(
            error=f"the GPU cannot be used ({cause}). torch {torch.__version__} needs {needs}. Update the "
            "driver, install a build of torch that suits it, or set CUDA_VISIBLE_DEVICES=-1 to use the CPU"
        )


def run(assignment: Assignment, send: Callable[[Message], None]) -> None:
    """Train a job, and send its reports and its result to the worker."""
    job = assignment.job
    structlog.contextvars.bind_contextvars(job=job.id, attempt=job.attempts)
    files = Files.open(assignment.settings)
    curves = TensorBoardLog(files, job.id, job.attempts)

    def forward(message: Message) -> None:
        nonlocal job
        send(message)
        if isinstance(message, Report):
            curves.add(message)
        if isinstance(message, Note):
            log.info("note", note=message.message)
        if isinstance(message, Started):
            job = job.model_copy(update={"batch_size": message.batch_size})

    job_run = JobRun(job, files, Checkpoints(files, job.id, job.attempts), forward)
    signal.signal(signal.SIGTERM, lambda *_: job_run.stop())
    send(Alive(pid=os.getpid()))
    try:
        result = job_run.run()
    except Unavailable:
        result = AttemptResult()  # the job goes back to the queue
    except YotoError as error:
        result = AttemptResult(error=str(error))
    except Exception as error:
        log.exception("training raised")
        result = AttemptResult(error=_explain(error, job))
    curves.flush()
    send(result)


def _explain(error: Exception, job: Job) -> str:
    # torch's CPU allocator raises a plain RuntimeError.
    if isinstance(error, MemoryError | torch.OutOfMemoryError) or "can't allocate memory" in str(error):
        return f"training ran out of memory; {smaller_batches(job)}"
    return f"training raised {type(error).__name__}: {str(error)[:500]}; the worker's log has the traceback"
