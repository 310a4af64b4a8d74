"""A submitted job as the service sees it: its state, its events, and the workers that could take it."""

from datetime import datetime
from typing import Annotated, Literal

from pydantic import Field

from yoto_spec.job.progress import Progress, RateSearch, Report
from yoto_spec.job.spec import Device, JobSpec
from yoto_spec.schema import Record, Stored

Status = Literal["queued", "running", "succeeded", "failed", "cancelled"]

FINISHED: tuple[Status, ...] = ("succeeded", "failed", "cancelled")


class Job(Stored):
    id: str
    status: Status = "queued"
    step: int = 0
    #: The length of the run; unless the spec gives it, null until training starts.
    steps: int | None = None
    model: str
    #: The version that the job published.
    version: int | None = None
    #: For a fixed-λ job of an audit, the audited version, as `income@3`. Such a job publishes nothing.
    audits: str | None = None
    #: The step of the checkpoint that the latest attempt went on from.
    resumed_from: int | None = None
    error: str | None = None
    #: A queued job's place, from 1, among the jobs that wait for the same workers.
    position: int | None = None
    #: Why a queued job has not started, unless a free worker is about to take it.
    waiting: str | None = None
    #: The job as submitted, with its datasets and `init_from` pinned.
    spec: JobSpec
    created_at: datetime
    started_at: datetime | None = None
    finished_at: datetime | None = None
    #: How many times a worker has taken the job.
    attempts: int = 0
    #: The worker, the device and the batch size of the latest attempt.
    worker: str | None = None
    device: str | None = None
    batch_size: int | None = None
    notes: list[str] = []
    progress: Progress | None = None
    rate_search: RateSearch | None = None

    @property
    def finished(self) -> bool:
        return self.status in FINISHED


class StatusChanged(Record):
    type: Literal["status"] = "status"
    status: Status
    version: int | None = None
    error: str | None = None


EventData = Annotated[Report | StatusChanged, Field(discriminator="type")]


class Event(Record):
    #: Rises along a job's events, so it serves as a cursor and as `Last-Event-ID`.
    id: str
    data: EventData


class WorkerInfo(Record):
    name: str
    host: str
    pid: int
    #: `cpu`, and `cuda` if it has a GPU.
    devices: list[str]
    gpu: str | None = None
    #: The job that it is running.
    job: str | None = None
    #: False until it has loaded the engine, and has checked its GPU, the file store and Redis.
    ready: bool = True
    #: How long it may stay silent before it counts as dead.
    lease_seconds: float = 10
    started_at: datetime

    def can_run(self, device: Device) -> bool:
        return device == "auto" or device in self.devices


class QueueStats(Record):
    #: Queued jobs, by the device that they ask for.
    queued: dict[str, int]
    running: int
    #: How often a job has `succeeded`, `failed`, been `cancelled` or been `requeued`. These only rise.
    outcomes: dict[str, int]
    #: The sum over the running jobs.
    steps_per_second: float
    #: The workers that are ready.
    workers: int
