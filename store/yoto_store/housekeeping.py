"""Deleting what jobs leave behind: checkpoints, and staged files that never became a version."""

from contextlib import suppress
from datetime import UTC, datetime, timedelta

from yoto_spec.errors import Unreadable
from yoto_store.blob.files import Files
from yoto_store.blob.model_log import ModelLog
from yoto_store.jobs.records import JobRecords
from yoto_store.paging import members


def tidy(files: Files, records: JobRecords, job_id: str) -> None:
    """Once a job has succeeded, it needs nothing but the files that it published."""
    if (job := records.find(job_id)) is None or job.status != "succeeded":
        return
    files.delete_folder(f"checkpoints/{job_id}")
    if job.staged:
        folder = job.staged.prefix.rpartition("/")[0]
        for attempt in files.folders(folder):
            if f"{folder}/{attempt}" != job.staged.prefix:
                files.delete_folder(f"{folder}/{attempt}")


def collect_garbage(files: Files, records: JobRecords) -> None:
    """Delete what nobody has needed for the retention time.

    Age matters even for a job that Redis does not know, because `yoto train` writes here without it.
    """
    retention = records.settings.retention_seconds
    cutoff = datetime.now(UTC) - timedelta(seconds=retention)

    def abandoned(job_id: str, folder: str) -> bool:
        try:
            job = records.find(job_id)
        except Unreadable:
            return False
        if job and (job.finished_at is None or job.finished_at > cutoff or (job.staged and not job.version)):
            return False
        return all(written < cutoff for written in files.keys(folder).values())

    files.delete_unfinished(older_than=min(retention, 3600))
    for job_id in files.folders("checkpoints"):
        with suppress(Unreadable):
            tidy(files, records, job_id)
        if abandoned(job_id, f"checkpoints/{job_id}"):
            files.delete_folder(f"checkpoints/{job_id}")

    log = ModelLog(files)
    for model, state in members(files.folders("models"), log.read):
        # With an entry of the log lost, later versions would look abandoned.
        if not log.is_whole(state):
            continue
        published = {version.files.prefix for version in state.versions.values()}
        staged = {"/".join(key.split("/")[:5]) for key in files.keys(f"models/{model}/files")}
        for folder in staged - published:
            if abandoned(folder.split("/")[3], folder):
                files.delete_folder(folder)
