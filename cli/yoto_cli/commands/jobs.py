"""`yoto submit` and `yoto jobs`."""

from itertools import islice
from typing import Annotated

from typer import Argument, Option

from yoto_cli.output.terminal import moment, remark, say, show_json, show_records
from yoto_cli.output.watching import follow, published
from yoto_cli.parsing.options import Home, JobFile, Json, Read, Url, group
from yoto_cli.stack.connection import connect
from yoto_client.http.client import Client
from yoto_spec.errors import NotFound
from yoto_spec.job.spec import JobSpec
from yoto_spec.job.status import Job, Status
from yoto_spec.schema import parse

JobId = Annotated[str, Argument(metavar="JOB", help="A job's id.")]


def submit(
    job_file: JobFile,
    wait: Annotated[bool, Option(help="Show progress until the job finishes.")] = True,
    key: Annotated[str | None, Option(help="Submitting again with the same key gives the same job.")] = None,
    priority: Annotated[int | None, Option(help="Higher starts first. Overrides the job file's.")] = None,
    read: Read = None,
    url: Url = None,
    home: Home = None,
    json: Json = False,
) -> None:
    """Send a job to the server and follow it. Datasets and parameters that are paths are uploaded first."""
    from yoto_cli.commands.datasets import uploader
    from yoto_cli.parsing.documents import read_job, with_uploads
    from yoto_cli.parsing.flags import read_options

    spec, options = read_job(job_file), read_options(read)
    if priority is not None:
        spec = parse(JobSpec, spec.model_dump(exclude_unset=True) | {"priority": priority})
    with connect(url, home, needs_queue=True) as client:
        upload = uploader(client, options)
        spec = with_uploads(spec, job_file.parent, upload, lambda path: client.upload_parameters(path).id)
        job = client.submit(spec, idempotency_key=key)
        if wait:
            remark(f"submitted {job.id}")
            _follow(client, job, json)
        elif json:
            show_json(job)
        else:
            say(job.id)


def list_jobs(
    status: Status | None = None,
    model: str | None = None,
    limit: Annotated[int, Option(min=1)] = 50,
    url: Url = None,
    home: Home = None,
    json: Json = False,
) -> None:
    """List jobs, newest first."""
    with connect(url, home, needs_queue=True) as client:
        found = list(islice(client.jobs(status=status, model=model), limit + 1))
    show_records(found[:limit], _summary, json, "jobs")
    if found[limit:]:
        remark(f"these are the newest {limit}; raise --limit for more")


app = group("List, follow, cancel and resume jobs.", list_jobs)


@app.command()
def show(job: JobId, url: Url = None, home: Home = None, json: Json = False) -> None:
    """Show one job, with its notes and why it failed."""
    with connect(url, home, needs_queue=True) as client:
        found = client.job(job)
    if json:
        return show_json(found)
    details = _summary(found) | {
        "position": found.position,
        "priority": found.spec.priority,
        "dataset": found.spec.dataset,
        "device": found.device,
        "worker": found.worker,
    }
    say(*(f"{name}: {value}" for name, value in details.items() if value))
    return say(*(f"note: {note}" for note in found.notes))


@app.command()
def watch(job: JobId, url: Url = None, home: Home = None, json: Json = False) -> None:
    """Show a job's progress until it finishes."""
    with connect(url, home, needs_queue=True) as client:
        _follow(client, client.job(job), json)


@app.command()
def cancel(job: JobId, url: Url = None, home: Home = None) -> None:
    """Stop a job. It can be resumed."""
    with connect(url, home, needs_queue=True) as client:
        say(f"{job} is {client.cancel(job).status}")


@app.command()
def resume(job: JobId, url: Url = None, home: Home = None) -> None:
    """Queue a failed or cancelled job again, from its last checkpoint."""
    with connect(url, home, needs_queue=True) as client:
        say(f"{job} is {client.resume(job).status}")


@app.command()
def delete(job: JobId, url: Url = None, home: Home = None) -> None:
    """Forget a finished job. The version that it made stays."""
    with connect(url, home, needs_queue=True) as client:
        client.delete_job(job)
    say(f"deleted {job}")


@app.command()
def workers(url: Url = None, home: Home = None, json: Json = False) -> None:
    """List the live workers and their devices."""
    with connect(url, home, needs_queue=True) as client:
        show_records(
            list(client.workers()),
            lambda each: {
                "name": each.name,
                "devices": " ".join(each.devices),
                "gpu": each.gpu,
                "job": each.job if each.ready else "(starting)",
            },
            json,
            "live workers",
        )


def _follow(client: Client, job: Job, json: bool) -> None:
    job = follow(client, job)
    if json:
        show_json(job)
    elif job.audits:
        say(f"{job.id} has succeeded; `yoto models audits {job.audits}` shows its gap")
    else:
        say(published(job.model, job.version, _live_version(client, job.model)))


def _live_version(client: Client, model: str) -> int | None:
    try:
        return client.model(model).version
    except NotFound:  # the model was deleted while the job ran
        return None


def _summary(job: Job) -> dict[str, object]:
    return {
        "id": job.id,
        "status": job.status,
        "model": f"{job.model}@{job.version}" if job.version else job.model,
        "step": f"{job.step}/{job.steps}" if job.steps else None,
        "submitted": moment(job.created_at),
        "remark": job.error or job.waiting or (job.audits and f"audits {job.audits}"),
    }
