import os
import time

import pytest

from tests.support.records import bundle_of, job_spec
from yoto_store.blob.models import ModelStore
from yoto_store.housekeeping import collect_garbage
from yoto_store.jobs.attempts import Attempt
from yoto_store.jobs.records import job_key

MONTH = 30 * 86_400


@pytest.fixture
def age(tmp_path):
    def age():
        for path in (tmp_path / "store").rglob("*"):
            os.utime(path, (time.time() - MONTH,) * 2)

    return age


def leave_files(folder, job_id):
    folder.put(f"checkpoints/{job_id}/1", b"")
    return ModelStore(folder).stage("m", bundle_of(), job_id)


def owners(folder):
    return set(folder.folders("checkpoints")), {key.split("/")[3] for key in folder.keys("models/m/files")}


def test_only_what_has_long_been_abandoned_goes(jobs, folder, age):
    queued, just_cancelled, long_cancelled = (jobs.submit(job_spec()).id for _ in range(3))
    for job_id in (queued, just_cancelled, long_cancelled, "unknown"):
        leave_files(folder, job_id)
    jobs.cancel(just_cancelled)
    jobs.cancel(long_cancelled)
    record = jobs.records.get(long_cancelled)
    long_ago = record.finished_at.replace(year=2000)
    jobs.records.redis.set(job_key(record.id), record.but(finished_at=long_ago).model_dump_json())
    ModelStore(folder).publish(ModelStore(folder).stage("m", bundle_of(), "published"))
    folder.put("unfinished/draft", b"")
    age()

    collect_garbage(folder, jobs.records)
    kept = {queued, just_cancelled, "unknown"}
    assert owners(folder) == (kept, kept | {"published"})
    assert folder.keys("unfinished") == {}


def test_a_succeeded_job_keeps_only_what_it_published(jobs, folder):
    job_id, models = jobs.submit(job_spec()).id, ModelStore(folder)
    leave_files(folder, job_id)
    attempt = Attempt.claim(jobs.records, job_id, "w")
    attempt.decide(staged := models.stage("m", bundle_of(), job_id, attempt=2))
    attempt.succeed(models.publish(staged))
    collect_garbage(folder, jobs.records)
    assert folder.folders("checkpoints") == []
    assert folder.folders(f"models/m/files/{job_id}") == ["2"]


def test_a_lost_log_entry_costs_no_files(jobs, folder, age):
    models = ModelStore(folder)
    for job_id in "abc":
        models.publish(models.stage("m", bundle_of(), job_id))
    folder.delete("models/m/log/00000002.json")
    age()
    collect_garbage(folder, jobs.records)
    assert folder.folders("models/m/files") == ["a", "b", "c"]


def test_nothing_goes_when_the_whole_log_and_redis_are_lost(jobs, folder, age):
    ModelStore(folder).publish(leave_files(folder, "a"))
    folder.delete_folder("models/m/log")
    folder.delete("heads/m")
    age()
    collect_garbage(folder, jobs.records)
    assert owners(folder) == ({"a"}, {"a"})


def test_a_succeeded_job_keeps_its_files_when_the_log_is_lost(jobs, folder, age):
    job_id, models = jobs.submit(job_spec()).id, ModelStore(folder)
    attempt = Attempt.claim(jobs.records, job_id, "w")
    attempt.decide(staged := models.stage("m", bundle_of(), job_id))
    attempt.succeed(models.publish(staged))
    long_ago = jobs.records.get(job_id).finished_at.replace(year=2000)
    jobs.records.redis.set(
        job_key(job_id), jobs.records.get(job_id).but(finished_at=long_ago).model_dump_json()
    )
    folder.delete("models/m/log/00000001.json", "heads/m")
    age()
    collect_garbage(folder, jobs.records)
    assert folder.folders("models/m/files") == [job_id]


def test_an_interrupted_deletion_is_finished(jobs, folder, monkeypatch):
    models = ModelStore(folder)
    for job_id in "ab":
        models.publish(models.stage("m", bundle_of(), job_id))
    with monkeypatch.context() as killed:
        killed.setattr(folder, "delete_folder", lambda _: None)
        models.delete_version("m", 2)
    collect_garbage(folder, jobs.records)
    assert owners(folder) == (set(), {"a"})
