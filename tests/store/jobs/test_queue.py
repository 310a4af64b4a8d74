import json
import random
from datetime import UTC, datetime

import pytest

from tests.support.records import job_spec
from yoto_spec.errors import Conflict
from yoto_spec.job.status import WorkerInfo
from yoto_store.jobs import worker_registry
from yoto_store.jobs.attempts import Attempt, reconcile
from yoto_store.jobs.queue import DEVICES
from yoto_store.jobs.records import job_key


def announce_busy_worker(jobs, *devices):
    worker = WorkerInfo(name="w", host="h", pid=1, devices=devices, job="job-1", started_at=datetime.now(UTC))
    worker_registry.announce(jobs.records, worker)


def test_order_and_positions_follow_a_plain_list(jobs):
    announce_busy_worker(jobs, "cpu", "cuda")
    chance, waiting, cancelled = random.Random(0), [], []
    for _ in range(60):
        action = chance.choice(["submit", "submit", "cancel", "resume", "interrupt"])
        if action == "submit":
            spec = job_spec(priority=chance.choice([-1000, 0, 0, 1, 1000]), device=chance.choice(DEVICES))
            waiting.append(jobs.submit(spec))
        elif action == "cancel" and waiting:
            cancelled.append(jobs.cancel(waiting.pop(chance.randrange(len(waiting))).id))
        elif action == "resume" and cancelled:
            waiting.append(jobs.resume(cancelled.pop().id))
        elif action == "interrupt" and waiting:
            waiting.insert(0, waiting.pop())
            Attempt.claim(jobs.records, waiting[0].id, "w").release()
        reconcile(jobs.records)
        expected = [job.id for job in sorted(waiting, key=lambda job: -job.spec.priority)]
        assert jobs.records.queue.first(DEVICES) == expected
    assert [jobs.get(job_id).position for job_id in expected] == list(range(1, len(expected) + 1))


def test_a_job_does_not_wait_behind_one_that_no_worker_can_run(jobs):
    announce_busy_worker(jobs, "cpu")
    jobs.submit(job_spec(device="cuda"))
    job = jobs.submit(job_spec())
    assert job.position == 1
    assert job.waiting == "it is number 1 in the queue, and every worker that can run it is busy"


def test_jobs_that_the_first_release_queued_keep_their_order_and_their_keys(jobs):
    redis = jobs.records.redis
    old = [jobs.submit(job_spec(dataset="pinned"), key, written=job_spec()).id for key in "abc"]
    redis.delete("yoto:queue:auto", "yoto:arrivals")
    for job_id in old:
        record = json.loads(redis.get(job_key(job_id)))
        del record["written"], record["running_seconds"], record["position"]
        record["idempotency"] = [record.pop("key"), "a hash of the spec"]
        redis.set(job_key(job_id), json.dumps(record))

    new = jobs.submit(job_spec()).id
    reconcile(jobs.records)
    assert jobs.records.queue.first(DEVICES) == [*old, new]
    assert jobs.submit(job_spec(), "b").id == old[1]
    with pytest.raises(Conflict, match="different job"):
        jobs.submit(job_spec(seed=1), "b")
