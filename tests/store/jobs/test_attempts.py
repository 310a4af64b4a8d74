from datetime import UTC, datetime

import pytest

from tests.support.records import job_spec
from tests.support.waiting import wait_for
from yoto_spec.errors import Conflict
from yoto_spec.job.progress import Note, Started
from yoto_spec.job.status import WorkerInfo
from yoto_spec.model.state import Staged
from yoto_store.jobs.attempts import (
    MOST_CRASHES,
    MOST_KILLS,
    Attempt,
    Superseded,
    reconcile,
    smaller_batches,
    take_turn,
)
from yoto_store.jobs.records import JobRecords, job_key

STAGED = Staged(model="m", job="j", prefix="p", checksum="c")


@pytest.fixture
def job_id(jobs):
    return jobs.submit(job_spec(batch_size=512)).id


@pytest.fixture
def claim(jobs, job_id):
    return lambda worker="w": Attempt.claim(jobs.records, job_id, worker)


@pytest.fixture
def lapse(jobs, job_id):
    """Let the job's lease run out, and wait until that is noticed."""
    impatient = JobRecords(
        jobs.records.redis, jobs.records.settings.model_copy(update={"lease_seconds": 0.1})
    )

    def lapse():
        jobs.records.redis.delete(job_key(job_id, "lease"))
        wait_for(lambda: reconcile(impatient) or jobs.records.get(job_id).status != "running")

    return lapse


def test_a_job_that_is_delivered_twice_runs_once(claim):
    assert claim("first")
    assert claim("second") is None
    assert claim("first").job.attempts == 1  # the reply to its first claim may have been lost


def test_a_stale_attempt_changes_nothing(jobs, job_id, claim, lapse):
    stale = claim()
    lapse()
    claim()
    before = jobs.get(job_id), jobs.events(job_id)
    for action in (
        stale.renew,
        stale.release,
        lambda: stale.report([Note(message="late")]),
        lambda: stale.decide(STAGED),
        lambda: stale.succeed(1),
        lambda: stale.fail("late"),
        lambda: stale.crash("late", killed=False),
    ):
        with pytest.raises(Superseded):
            action()
    assert (jobs.get(job_id), jobs.events(job_id)) == before


def test_of_cancelling_and_publishing_the_first_wins(jobs, job_id, claim):
    attempt = claim()
    jobs.cancel(job_id)
    with pytest.raises(Superseded, match="cancelled"):
        attempt.decide(STAGED)
    jobs.resume(job_id)
    claim().decide(STAGED)
    with pytest.raises(Conflict, match="being published"):
        jobs.cancel(job_id)


def test_a_decision_to_publish_survives_any_number_of_deaths(claim, lapse):
    claim().decide(STAGED)
    for _ in range(MOST_KILLS + 1):
        lapse()
        assert claim().job.staged == STAGED


@pytest.mark.parametrize(("killed", "tries"), [(False, MOST_CRASHES), (True, MOST_KILLS)])
def test_a_job_that_keeps_dying_fails_with_the_cause(jobs, job_id, claim, killed, tries):
    for _ in range(2):
        for _ in range(tries):
            claim().crash("it fell over", killed)
        job = jobs.get(job_id)
        assert job.status == "failed"
        assert "it fell over" in job.error
        assert ("batch_size: 256" in job.error) == killed
        assert jobs.resume(job_id).error is None


def test_progress_and_clean_stops_are_not_held_against_a_job(jobs, job_id, claim):
    for step in range(3 * MOST_KILLS):
        claim().release()
        attempt = claim()
        attempt.report([Started(steps=99, device="cpu", resumed_from=step)], checkpointed=True)
        attempt.crash("killed", killed=True)
    job = jobs.get(job_id)
    assert (job.status, job.resumed_from) == ("queued", step)


def test_a_live_lease_is_left_alone_and_a_requeued_job_goes_first(jobs, job_id, claim, lapse):
    claim()
    later = jobs.submit(job_spec()).id
    reconcile(jobs.records)
    assert jobs.get(job_id).status == "running"
    lapse()
    assert jobs.records.queue.first(["auto"]) == [job_id, later]


def test_a_delivery_that_was_taken_and_never_claimed_is_made_again(jobs, job_id):
    queue = jobs.records.queue.deliveries["auto"]
    assert queue.pop_job_id() == job_id
    for _ in range(2):
        reconcile(jobs.records)
        assert queue.job_ids == [job_id]


def test_a_dead_worker_is_noticed_after_the_clock_steps_back(jobs, job_id, claim):
    settings = jobs.records.settings.model_copy(update={"lease_seconds": 0.2})
    records = JobRecords(jobs.records.redis, settings)
    worker = WorkerInfo(
        name="w", host="h", pid=1, devices=["cpu"], lease_seconds=0.2, started_at=datetime.now(UTC)
    )
    Attempt.claim(records, job_id, "w")
    # Expiry times are absolute, so this is what Redis holds once its clock has gone back an hour.
    records.redis.set(job_key(job_id, "lease"), 0.2, ex=3600)
    records.redis.set("yoto:worker:w", worker.model_dump_json(), ex=3600)
    records.redis.sadd("yoto:workers", "w")
    records.redis.set("yoto:turn:reconcile", 1, ex=3600)

    wait_for(lambda: take_turn(records, "reconcile", 0.1))
    wait_for(
        lambda: reconcile(records) or (jobs.records.get(job_id).status == "queued" and not jobs.workers())
    )


def test_running_time_adds_up_over_attempts_until_the_job_is_resumed(jobs, job_id, claim):
    first = claim()
    wait_for(lambda: first.running_seconds > 0.05)
    first.release()
    second = claim()
    assert second.job.running_seconds > 0.05
    assert second.running_seconds >= second.job.running_seconds
    second.fail("too long")
    jobs.resume(job_id)
    assert claim().job.running_seconds == 0


def test_an_unreadable_record_holds_up_no_other_job(jobs, job_id, claim, lapse):
    claim()
    broken = jobs.submit(job_spec()).id
    Attempt.claim(jobs.records, broken, "other")
    jobs.records.redis.set(job_key(broken), "{")
    lapse()
    assert [(job.id, job.status) for job in jobs.list().items] == [(job_id, "queued")]


def test_the_fix_for_too_little_memory_halves_the_batch_that_really_ran(jobs):
    attempt = Attempt.claim(jobs.records, jobs.submit(job_spec()).id, "worker")
    assert "batch_size" not in smaller_batches(attempt.job)
    attempt.report([Started(steps=9, device="cpu", batch_size=4096)])
    assert "batch_size: 2048" in smaller_batches(attempt.job)
