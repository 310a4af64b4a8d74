"""The HTTP calls on datasets, parameters, jobs and workers."""

import json
import math
import tarfile
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any
from urllib.parse import quote

from httpx_sse import EventSource

from yoto_client.frames import is_frame
from yoto_client.http.session import PATIENT, Session, route
from yoto_spec.api.management import Parameters, Sample
from yoto_spec.datasets import Dataset, ReadOptions
from yoto_spec.errors import InvalidInput, TrainingFailed, Unavailable
from yoto_spec.job.spec import JobSpec
from yoto_spec.job.status import FINISHED, Event, Job, Status, StatusChanged, WorkerInfo
from yoto_spec.names import check_dataset_name
from yoto_spec.schema import Page

_RECONNECT_SECONDS = 0.5


class JobCalls(Session):
    def upload(self, path: Any, name: str | None = None, options: ReadOptions | None = None) -> Dataset:
        """Add a table, a picture, or an archive or a folder of pictures, by its path; or a data frame."""
        if is_frame(path) and not name:
            raise InvalidInput("name: a data frame needs one; give it like `upload(frame, name='sales')`")
        fields = {"name": name, **(options.model_dump(exclude_defaults=True) if options else {})}
        form = {
            key: each if isinstance(each, str) else json.dumps(each) for key, each in fields.items() if each
        }
        with _as_file(path) as file:
            return self._ask(
                Dataset, "POST", route("datasets"), data=form, files={"file": file}, timeout=PATIENT
            )

    def datasets(self) -> Iterator[Dataset]:
        return self._members(Page[Dataset], route("datasets"))

    def dataset(self, name_or_id: str) -> Dataset:
        return self._ask(Dataset, "GET", _dataset_route(name_or_id))

    def sample(self, name_or_id: str, *, offset: int = 0, limit: int = 10) -> Sample:
        window = {"offset": offset, "limit": limit}
        return self._ask(Sample, "GET", _dataset_route(name_or_id) + "/rows", params=window)

    def settle(self, name_or_id: str, changes: ReadOptions | Mapping[str, object]) -> Dataset:
        """Read a stored dataset again with some options changed, such as `{"date_order": "dmy"}`."""
        return self._ask(Dataset, "POST", _dataset_route(name_or_id) + "/settle", changes, timeout=PATIENT)

    def delete_dataset(self, name_or_id: str, *, force: bool = False) -> None:
        """Delete one upload by its id, or all of a name. What a job or a version needs takes `force`."""
        self._send("DELETE", _dataset_route(name_or_id), params={"force": force})

    def upload_parameters(self, path: str | PathLike[str]) -> Parameters:
        """Add a safetensors file, whose `id` a job can give as `init_from`."""
        with Path(path).open("rb") as file:
            return self._ask(Parameters, "POST", route("parameters"), files={"file": file}, timeout=PATIENT)

    def parameters(self) -> Iterator[Parameters]:
        return self._members(Page[Parameters], route("parameters"))

    def delete_parameters(self, upload_id: str, *, force: bool = False) -> None:
        self._send("DELETE", route("parameters", upload_id), params={"force": force})

    def submit(self, spec: JobSpec | Mapping[str, object], *, idempotency_key: str | None = None) -> Job:
        headers = {"Idempotency-Key": idempotency_key.encode()} if idempotency_key else {}
        return self._ask(Job, "POST", route("jobs"), spec, headers=headers)

    def jobs(self, *, status: Status | None = None, model: str | None = None) -> Iterator[Job]:
        """Newest first."""
        return self._members(Page[Job], route("jobs"), status=status, model=model)

    def job(self, job_id: str) -> Job:
        return self._ask(Job, "GET", route("jobs", job_id))

    def cancel(self, job_id: str) -> Job:
        return self._ask(Job, "POST", route("jobs", job_id, "cancel"))

    def resume(self, job_id: str) -> Job:
        return self._ask(Job, "POST", route("jobs", job_id, "resume"))

    def delete_job(self, job_id: str) -> None:
        self._send("DELETE", route("jobs", job_id))

    def events(self, job_id: str, after: str | None = None, *, patience: float = 120) -> Iterator[Event]:
        """A job's events until it finishes, each once, through outages of up to `patience` seconds."""
        heard_at = -math.inf  # a server that was never there is not waited for
        while True:
            ended, headers = False, {"Last-Event-ID": after} if after else {}
            try:
                with self._open("GET", route("jobs", job_id, "events"), headers=headers) as response:
                    if response.status_code == 204:
                        return
                    for message in EventSource(response).iter_sse():
                        heard_at = time.monotonic()
                        if message.data:
                            event = Event(id=message.id, data=message.json())
                            ended = isinstance(event.data, StatusChanged) and event.data.status in FINISHED
                            after = event.id
                            yield event
            except Unavailable:
                if time.monotonic() > heard_at + patience:
                    raise
            time.sleep(0 if ended else _RECONNECT_SECONDS)

    def wait(self, job_id: str) -> Job:
        """The job once it has succeeded. Raises `TrainingFailed` if it fails or is cancelled."""
        for _ in self.events(job_id):
            pass
        return succeeded(self.job(job_id))

    def workers(self) -> Iterator[WorkerInfo]:
        return self._members(Page[WorkerInfo], route("workers"))


def succeeded(job: Job) -> Job:
    if job.status != "succeeded":
        raise TrainingFailed(f"{job.id} failed: {job.error}" if job.error else f"{job.id} is {job.status}")
    return job


def _dataset_route(name_or_id: str) -> str:
    return f"{route('datasets')}/{quote(check_dataset_name(name_or_id, 'the name'))}"


@contextmanager
def _as_file(source: Any) -> Iterator[tuple[str, IO[bytes]]]:
    """A file, a folder or a frame as one open file, with its name."""
    if is_frame(source):
        from yoto_client.frame_files import write_frame  # with numpy, which a path does not need

        with TemporaryFile() as file:
            write_frame(source, file)
            file.seek(0)
            yield "frame", file
    elif not isinstance(source, str | PathLike):
        raise InvalidInput(f"a {type(source).__name__} cannot be uploaded; give a path or a data frame")
    elif (path := Path(source)).is_dir():
        with TemporaryFile() as file:
            with tarfile.open(fileobj=file, mode="w", dereference=True) as archive:
                for child in sorted(path.iterdir()):
                    archive.add(child, child.name)
            file.seek(0)
            yield f"{path.resolve().name}.tar", file
    else:
        with path.open("rb") as file:
            yield path.name, file
