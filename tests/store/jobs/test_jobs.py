from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime

import pytest

from tests.support.records import job_spec
from tests.support.redis import LocalRedis
from yoto_spec.errors import Conflict, InvalidInput, NotFound, Unavailable
from yoto_spec.job.progress import Note, Progress, Started
from yoto_spec.job.status import WorkerInfo
from yoto_store.jobs import worker_registry
from yoto_store.jobs.attempts import Attempt
from yoto_store.jobs.records import job_key
from yoto_store.jobs.store import JobStore
from yoto_store.settings import StoreSettings


def test_a_job_keeps_its_spec(jobs):
    spec = job_spec(
        weights={"kl": {"low": 1, "high": 2}},
        optimizer={"kind": "adam", "lr": 0.004},
        schedule={"kind": "exponential", "r": 1000},
        task={"kind": "mine", "depth": 3},
    )
    job = jobs.submit(spec)
    assert jobs.get(job.id) == job
    assert (job.status, job.spec) == ("queued", spec)


def test_one_key_makes_one_job_however_many_send_it(jobs):
    assert not jobs.was_used("key")
    with ThreadPoolExecutor(8) as pool:
        (only,) = set(pool.map(lambda _: jobs.submit(job_spec(), "key").id, range(32)))
    assert jobs.records.queue.deliveries["auto"].job_ids == [only]
    assert jobs.was_used("key")
    with pytest.raises(Conflict, match=f"different job \\({only}\\)"):
        jobs.submit(job_spec(seed=1), "key")


def test_a_key_still_matches_after_the_dataset_name_moved(jobs):
    first, again = (
        jobs.submit(job_spec(dataset=pinned), "key", written=job_spec()) for pinned in ("one", "two")
    )
    assert again == first


def test_listing_is_newest_first_and_filters(jobs):
    ids = [jobs.submit(job_spec(model="ab"[n % 2])).id for n in range(7)]
    jobs.cancel(ids[2])
    jobs.cancel(ids[3])

    def listed(**filters):
        pages = [jobs.list(limit=2, **filters)]
        while pages[-1].next:
            pages.append(jobs.list(pages[-1].next, limit=2, **filters))
        return [ids.index(job.id) for page in pages for job in page.items]

    assert listed() == [6, 5, 4, 3, 2, 1, 0]
    assert listed(model="a") == [6, 4, 2, 0]
    assert listed(status="cancelled") == [3, 2]
    assert listed(model="b", status="queued") == [5, 1]


def test_cancel_and_resume_move_the_delivery_and_the_hold_on_datasets(jobs):
    job = jobs.submit(job_spec(device="cpu", split={"test": "held"}))
    queue, events = jobs.records.queue.deliveries["cpu"], job_key(job.id, "events")
    assert jobs.cancel(job.id) == jobs.cancel(job.id)
    assert (queue.job_ids, jobs.using("d"), jobs.using("held")) == ([], [], [])
    assert (jobs.resumable("held"), jobs.resumable("other")) == ([job.id], [])
    assert jobs.records.redis.ttl(events) > 0
    assert jobs.resume(job.id) == jobs.resume(job.id) == job
    assert queue.job_ids == jobs.using("d") == jobs.using("held") == [job.id]
    assert jobs.records.redis.ttl(events) == -1


def test_deleting_a_finished_job_leaves_nothing(jobs, folder):
    job = jobs.submit(job_spec(), "key")
    folder.put(f"checkpoints/{job.id}/1", b"")
    with pytest.raises(Conflict, match="cancel it first"):
        jobs.delete(job.id)
    jobs.cancel(job.id)
    jobs.delete(job.id)
    assert set(jobs.records.redis.keys()) == {b"rq:queues", b"yoto:outcomes", b"yoto:arrivals"}
    assert folder.keys("checkpoints") == {}
    for call in (jobs.get, jobs.cancel, jobs.resume, jobs.delete, jobs.events):
        with pytest.raises(NotFound, match=job.id):
            call(job.id)


def test_events_resume_after_an_id_and_are_bounded(jobs):
    job = jobs.submit(job_spec())
    attempt = Attempt.claim(jobs.records, job.id, "w")
    attempt.report([Started(steps=9, device="cpu")])
    events = jobs.events(job.id)
    assert [event.data.type for event in events] == ["status", "status", "started"]
    assert jobs.events(job.id, after=events[0].id) == events[1:]
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(jobs.events, job.id, events[-1].id, block=60)
        attempt.report([Note(message="news")])
        assert [event.data.message for event in waiting.result()] == ["news"]
    attempt.report([Note(message=str(n)) for n in range(100)])
    attempt.fail("why")
    events = jobs.events(job.id)
    assert len(events) == 20
    assert (events[-1].data.status, events[-1].data.error) == ("failed", "why")
    with pytest.raises(InvalidInput, match="Last-Event-ID"):
        jobs.events(job.id, after="$")


def test_a_job_says_when_no_worker_can_take_it(jobs):
    anywhere, on_gpu = (jobs.submit(job_spec(device=device)).id for device in ("auto", "cuda"))
    assert "no worker is running" in jobs.get(anywhere).waiting
    worker = WorkerInfo(name="w", host="h", pid=1, devices=["cpu"], started_at=datetime.now(UTC))
    worker_registry.announce(jobs.records, worker)
    assert jobs.workers() == [worker]
    assert jobs.get(anywhere).waiting is None
    worker_registry.announce(jobs.records, worker.model_copy(update={"ready": False}))
    assert (jobs.get(anywhere).waiting, jobs.stats().workers) == ("a worker is starting", 0)
    worker_registry.announce(jobs.records, worker)
    assert "no live worker has a GPU" in jobs.get(on_gpu).waiting
    worker_registry.announce(jobs.records, worker.model_copy(update={"devices": ["cpu", "cuda"]}))
    jobs.cancel(anywhere)
    assert jobs.get(on_gpu).waiting is None
    worker_registry.retire(jobs.records, "w")
    assert jobs.workers() == []


def test_stats_count_queues_outcomes_and_steps(jobs):
    ids = [jobs.submit(job_spec(device=device)).id for device in ("auto", "auto", "cuda")]
    jobs.cancel(ids[0])
    progress = Progress(step=1, steps=2, losses={}, lr=1, steps_per_second=7, eta_seconds=1)
    Attempt.claim(jobs.records, ids[1], "w").report([progress])
    stats = jobs.stats()
    assert (stats.queued, stats.running, stats.steps_per_second) == ({"auto": 0, "cpu": 0, "cuda": 1}, 1, 7)
    assert stats.outcomes == {"succeeded": 0, "failed": 0, "cancelled": 1, "requeued": 0}


def test_an_accepted_job_outlives_a_killed_redis(tmp_path):
    home = tmp_path / ("a long name " * 15)
    with LocalRedis(home) as redis, closing(JobStore.open(StoreSettings(home=home))) as jobs:
        job = jobs.submit(job_spec(), "key")
        redis.kill()
        with pytest.raises(Unavailable, match="Redis"):
            jobs.submit(job_spec())
        redis.start()
        assert jobs.list().items == [job] == [jobs.submit(job_spec(), "key")]
        assert jobs.records.queue.deliveries["auto"].job_ids == [job.id]
