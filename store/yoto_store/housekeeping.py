"""Deletes what jobs leave behind: checkpoints, and staged files that never became a version.

A file goes only when a job's record or a model's log says that it is no longer needed. Either may have been
lost, so a file that nothing mentions stays.
"""

from contextlib import suppress
from datetime import UTC, datetime, timedelta

from yoto_spec.errors import Unreadable
from yoto_spec.model.state import ModelState
from yoto_store.blob.datasets import DatasetStore
from yoto_store.blob.files import Files
from yoto_store.blob.model_log import ModelLog
from yoto_store.jobs.records import JobRecords
from yoto_store.paging import members


def tidy(files: Files, records: JobRecords, job_id: str) -> None:
    """Delete a succeeded job's checkpoints, and the files of the attempts that it did not publish."""
    job = records.find(job_id)
    if job is None or job.status != "succeeded":
        return
    files.delete_folder(f"checkpoints/{job_id}")
    folder = f"models/{job.model}/files/{job_id}"
    attempts = files.folders(folder)
    if len(attempts) > 1:
        with suppress(Unreadable):
            state = ModelLog(files).verify(job.model)
            for attempt in attempts:
                if _is_superseded(state, f"{folder}/{attempt}"):
                    files.delete_folder(f"{folder}/{attempt}")


def collect_garbage(files: Files, records: JobRecords) -> None:
    """Finish interrupted clean-ups, and delete what failed or cancelled jobs left a retention time ago."""
    retention = records.settings.retention_seconds
    cutoff = datetime.now(UTC) - timedelta(seconds=retention)

    def has_expired(job_id: str, folder: str) -> bool:
        try:
            job = records.find(job_id)
        except Unreadable:
            return False
        # A job that has committed to its staged files publishes them when it is resumed.
        if job is None or job.staged or job.finished_at is None or job.finished_at > cutoff:
            return False
        return all(written < cutoff for written in files.keys(folder).values())

    for store in (files, DatasetStore(files)):
        store.delete_unfinished(older_than=min(retention, 3600))
    for job_id in files.folders("checkpoints"):
        with suppress(Unreadable):
            tidy(files, records, job_id)
        if has_expired(job_id, f"checkpoints/{job_id}"):
            files.delete_folder(f"checkpoints/{job_id}")

    for model, state in members(files.folders("models"), ModelLog(files).verify):
        in_use = {version.files.prefix for version in state.versions.values()}
        staged = {"/".join(key.split("/")[:5]) for key in files.keys(f"models/{model}/files")}
        for folder in staged - in_use:
            if _is_superseded(state, folder) or has_expired(_job_of(folder), folder):
                files.delete_folder(folder)


def _is_superseded(state: ModelState, folder: str) -> bool:
    """Whether the log says that a folder's job published other files, or a version that has been deleted."""
    number = state.published.get(_job_of(folder))
    if number is None:
        return False
    return number not in state.versions or state.versions[number].files.prefix != folder


def _job_of(folder: str) -> str:
    return folder.split("/")[3]
