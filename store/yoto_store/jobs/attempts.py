"""A worker's side of a job: claiming it, reporting on it and ending it, and recovering from dead workers.

Each claim raises the job's `attempts`, which serves as a fencing token: a worker's write takes effect only
while the job still runs under that number, however long the worker was frozen or cut off.
"""

import time
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from typing import cast

from redis.client import Pipeline

from yoto_spec.errors import NotFound, Unreadable
from yoto_spec.job.progress import Note, Progress, RateSearch, Report, Started
from yoto_spec.job.status import Job
from yoto_spec.model.state import Staged
from yoto_store.jobs import worker_registry
from yoto_store.jobs.connection import cap_expiry, check_primary, info, reachable
from yoto_store.jobs.records import JobRecord, JobRecords, index_key, job_key
from yoto_store.paging import members

#: How many attempts in a row may die before a new checkpoint. A kill may be no fault of the job's.
MOST_CRASHES = 3
MOST_KILLS = 8

_MOST_NOTES = 50


class Superseded(Exception):
    """The job was cancelled, deleted or given to another attempt."""


class Attempt:
    """One worker's run of one job. Every method may be repeated after `Unavailable`."""

    def __init__(self, records: JobRecords, job: JobRecord) -> None:
        self._records = records
        self.job = job
        self._clock_start = time.monotonic() - job.running_seconds

    @property
    def running_seconds(self) -> float:
        """How long this attempt and the earlier ones have run, since the job was submitted or resumed."""
        return time.monotonic() - self._clock_start

    @classmethod
    def claim(cls, records: JobRecords, job_id: str, worker: str) -> "Attempt | None":
        """Take a job, unless another worker was faster or it is no longer queued."""

        def decide(job: JobRecord) -> JobRecord:
            if job.status != "queued":
                return job
            started_at = job.started_at or datetime.now(UTC)
            return job.but(status="running", attempts=job.attempts + 1, worker=worker, started_at=started_at)

        try:
            job = records.change(job_id, decide)
        except (NotFound, Unreadable):
            return None
        return cls(records, job) if (job.status, job.worker) == ("running", worker) else None

    def check(self) -> None:
        """Raise `Superseded` if the job is no longer this attempt's."""
        self._change(lambda job: job)

    def renew(self) -> None:
        self.check()
        with reachable(self._records.redis):
            self._records.renew(self._records.redis, self.job.id)

    def report(self, reports: Sequence[Report], checkpointed: bool = False) -> None:
        """Record the run's reports. `checkpointed` says that it has saved new work."""
        self._change(
            lambda job: _with_reports(job, reports).but(crashes=0 if checkpointed else job.crashes), reports
        )

    def decide(self, staged: Staged) -> None:
        """Commit the job to publishing these files. Whichever worker holds it from now on does just that."""
        self._change(lambda job: job.but(staged=staged))

    def succeed(self, version: int | None) -> None:
        self._change(lambda job: job.but(status="succeeded", version=version, progress=_done(job.progress)))

    def fail(self, error: str) -> None:
        self._change(lambda job: job.but(status="failed", error=error))

    def release(self) -> None:
        """Return the job to the queue, without counting a crash."""
        self._change(lambda job: job.but(status="queued"))

    def crash(self, cause: str, killed: bool) -> None:
        """Try again after the process died, unless that keeps happening."""
        note = _crash_note(self.job, cause)
        self._change(lambda job: _crashed(_with_reports(job, [note]), cause, killed), [note])

    def _change(self, decide: Callable[[JobRecord], JobRecord], reports: Sequence[Report] = ()) -> None:
        def fenced(job: JobRecord) -> JobRecord:
            if (job.status, job.attempts) != ("running", self.job.attempts):
                raise Superseded(job.status)
            changed = decide(job)
            return job if changed is job else changed.but(running_seconds=self.running_seconds)

        try:
            self.job = self._records.change(self.job.id, fenced, reports)
        except NotFound:
            raise Superseded("deleted") from None


def smaller_batches(job: Job) -> str:
    """Advise on a job that ran out of memory."""
    if half := (job.batch_size or job.spec.batch_size or 0) // 2:
        return f"submit it again with batch_size: {half}, or use a worker with more memory"
    return "use a smaller network, less data or a worker with more memory"


def take_turn(records: JobRecords, chore: str, seconds: float) -> bool:
    """Give True to one caller in each period, so that a chore costs the same with any number of workers."""
    key = f"yoto:turn:{chore}"
    with reachable(records.redis):
        cap_expiry(records.redis, key, seconds)
        return bool(records.redis.set(key, 1, nx=True, px=round(seconds * 1000)))


def reconcile(records: JobRecords) -> None:
    """Requeue the jobs of workers that went silent, and put back the queued jobs that the queue lacks."""
    check_primary(records.redis)
    worker_registry.cap_expiries(records)
    for job in records.with_status("running"):
        recover(records, job.id)
    # Each goes to the front, so the oldest is put back last.
    missing = sorted(records.queue.missing(index_key(status="queued")), reverse=True)
    for job_id, _ in members(missing, records.find):
        redeliver(records, job_id)


def recover(records: JobRecords, job_id: str) -> None:
    """Requeue a running job if its lease has run out."""
    lease, lease_seconds = job_key(job_id, "lease"), records.settings.lease_seconds
    with reachable(records.redis):
        if length := cast(bytes | None, records.redis.get(lease)):
            cap_expiry(records.redis, lease, max(float(length), lease_seconds))
            return
    # No worker could renew while Redis was down, so all get some time after it starts.
    # The uptime is negative if the clock has stepped back.
    if 0 <= info(records.redis, "server")["uptime_in_seconds"] <= lease_seconds / 2:
        return

    def body(pipe: Pipeline) -> None:
        job = records.find(job_id, pipe)
        if job and job.status == "running" and not pipe.exists(lease):
            cause = f"worker {job.worker} stopped answering"
            note = _crash_note(job, cause)
            pipe.multi()
            records.write(pipe, job, _crashed(_with_reports(job, [note]), cause, killed=True), [note])

    records.transaction(body, job_key(job_id), lease)


def redeliver(records: JobRecords, job_id: str) -> None:
    """Make sure that a job is in the queue, if its record says that it is queued."""

    def body(pipe: Pipeline) -> None:
        if (job := records.find(job_id, pipe)) and job.status == "queued":
            pipe.multi()
            records.queue.add(pipe, job, at_front=True)

    records.transaction(body, job_key(job_id))


def _crash_note(job: JobRecord, cause: str) -> Note:
    return Note(message=f"attempt {job.attempts} ended early: {cause}")


def _crashed(job: JobRecord, cause: str, killed: bool) -> JobRecord:
    crashes = job.crashes + 1
    if job.staged or crashes < (MOST_KILLS if killed else MOST_CRASHES):
        return job.but(status="queued", crashes=crashes)
    fix = f"If it ran out of memory, {smaller_batches(job)}; otherwise" if killed else "See its log, then"
    error = f"{crashes} attempts in a row died before a new checkpoint; in the last, {cause}"
    return job.but(status="failed", crashes=crashes, error=f"{error}. {fix} resume the job")


def _with_reports(job: JobRecord, reports: Sequence[Report]) -> JobRecord:
    for report in reports:
        match report:
            case Started(steps=steps, device=device, batch_size=size, resumed_from=step):
                job = job.but(steps=steps, device=device, batch_size=size, resumed_from=step, step=step or 0)
            case Progress():
                job = job.but(progress=report, step=report.step, steps=report.steps)
            case RateSearch():
                job = job.but(rate_search=report)
            case Note(message=message) if message not in job.notes:
                job = job.but(notes=[*job.notes, message][-_MOST_NOTES:])
    return job


def _done(progress: Progress | None) -> Progress | None:
    return progress and progress.model_copy(update={"eta_seconds": 0.0})
