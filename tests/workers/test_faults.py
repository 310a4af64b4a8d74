"""Each test harms real processes at an exact moment, and compares the result with an unharmed run's."""

import json
import shutil
import signal
import struct
import sys
from pathlib import Path

import psutil
import pytest
from tensorboardX.proto.event_pb2 import Event

from tests.support.bundles import DEMAND
from tests.support.cluster import DECIDED, PUBLISHED, STAGING, Cluster, family, saved, saving
from tests.support.stack import is_alive
from tests.support.waiting import wait_for
from yoto_spec.errors import Conflict
from yoto_store.jobs.attempts import MOST_CRASHES

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's limits on other processes")

UNLIMITED = (-1, -1)


@pytest.fixture(scope="module")
def shared_cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster")) as cluster:
        cluster.start_worker()
        yield cluster


@pytest.fixture(scope="module")
def unharmed(shared_cluster):
    return shared_cluster.finished(shared_cluster.submit())


@pytest.fixture
def cluster(shared_cluster, unharmed):
    """With one idle worker, which is kept from test to test because it takes seconds to start."""
    yield shared_cluster
    shared_cluster.release()
    for job in shared_cluster.jobs.list().items:
        if not job.finished:
            shared_cluster.jobs.cancel(job.id)
    for spare in shared_cluster.workers[1:]:
        shared_cluster.kill(spare)
    if not shared_cluster.workers:
        shared_cluster.start_worker()


@pytest.fixture
def expected(cluster, unharmed):
    return cluster.weights(unharmed.id)


def held_at(cluster, moment):
    """A new job, and its process when it has reached the moment."""
    cluster.trap(moment)
    return cluster.submit(), cluster.caught()


def starts(cluster, job_id):
    return [event.data.resumed_from for event in cluster.jobs.events(job_id) if event.data.type == "started"]


def statuses(cluster, job_id):
    return [event.data.status for event in cluster.jobs.events(job_id) if event.data.type == "status"]


def is_tidy(cluster, job_id):
    attempts = cluster.files.folders(f"models/{cluster.jobs.get(job_id).model}/files/{job_id}")
    return len(attempts) == 1 and not cluster.files.keys(f"checkpoints/{job_id}")


def test_a_job_trains_reports_and_cleans_up(cluster, unharmed):
    assert (unharmed.status, unharmed.step, unharmed.steps, unharmed.attempts) == ("succeeded", 100, 100, 1)
    assert statuses(cluster, unharmed.id) == ["queued", "running", "succeeded"]
    assert cluster.models.manifest(unharmed.model, 1).runtime == "onnx"
    wait_for(lambda: is_tidy(cluster, unharmed.id))
    lines = [json.loads(line) for line in cluster.log.read_text().splitlines() if unharmed.id in line]
    assert [(line["event"], line["job"]) for line in lines[:1]] == [("attempt started", unharmed.id)]


def test_a_job_leaves_its_curves_for_tensorboard(cluster, unharmed):
    data, curve = b"".join(map(cluster.files.get, cluster.files.keys(f"tensorboard/{unharmed.id}"))), {}
    while data:
        (length,) = struct.unpack_from("<Q", data)
        event, data = Event.FromString(data[12 : 12 + length]), data[16 + length :]
        for value in event.summary.value:
            if value.tag == "training/under":
                curve[event.step] = value.simple_value
    reports = [event.data for event in cluster.jobs.events(unharmed.id) if event.data.type == "progress"]
    assert curve == pytest.approx({report.step: report.losses["under"] for report in reports})
    assert 100 in curve


def test_the_worker_is_listed_and_loads_neither_torch_nor_grpc(cluster):
    (worker,) = cluster.workers
    assert (
        "cpu" in wait_for(lambda: {each.pid: each for each in cluster.jobs.workers()}.get(worker.pid)).devices
    )
    libraries = " ".join(each.path for each in family(worker)[0].memory_maps())
    assert "libtorch" not in libraries
    assert "cygrpc" not in libraries


def test_compiled_kernels_go_to_a_private_folder_under_the_workers_home(cluster):
    fork_server = wait_for(lambda: family(*cluster.workers)[1:])[0]
    variables = wait_for(fork_server.environ)
    folder = Path(variables["TORCHINDUCTOR_CACHE_DIR"])
    assert (folder.parent, folder.stat().st_mode & 0o777) == (Path(variables["YOTO_HOME"]), 0o700)


def test_killing_the_child_while_it_trains_saves_or_stages_changes_nothing(cluster, expected):
    job_id, child = held_at(cluster, saved(20))
    for moment in (saving(60), STAGING):
        cluster.trap(moment)
        child.kill()
        child = cluster.caught()
    child.kill()
    assert cluster.weights(job_id) == expected
    assert starts(cluster, job_id) == [None, 20, 40, 100]
    wait_for(lambda: is_tidy(cluster, job_id))


def test_killing_everything_and_then_the_worker_as_it_publishes_changes_nothing(cluster, expected):
    job_id, _ = held_at(cluster, saved(40))
    cluster.redis.kill()
    cluster.kill(*cluster.workers)
    cluster.trap(DECIDED)
    worker = cluster.start_worker()
    cluster.redis.start()

    assert cluster.caught().pid == worker.pid
    with pytest.raises(Conflict, match="being published"):
        cluster.jobs.cancel(job_id)
    cluster.kill(worker)
    cluster.trap(PUBLISHED)
    worker = cluster.start_worker()

    assert cluster.caught().pid == worker.pid
    cluster.kill(worker)
    cluster.start_worker()
    assert cluster.weights(job_id) == expected
    assert starts(cluster, job_id)[-1] == 40


def test_training_goes_on_while_redis_is_down(cluster, expected):
    job_id, child = held_at(cluster, saved(20))
    cluster.redis.kill()
    cluster.release()
    wait_for(lambda: not is_alive(child))
    wait_for(lambda: '"event": "The job is waiting because Redis' in cluster.log.read_text())
    cluster.redis.start()
    assert cluster.weights(job_id) == expected
    assert statuses(cluster, job_id) == ["queued", "running", "succeeded"]
    assert cluster.jobs.get(job_id).step == 100


def test_restoring_an_older_redis_leaves_a_published_version_whole(cluster, expected, tmp_path):
    job_id, _ = held_at(cluster, saved(20))
    shutil.copytree(cluster.folder / "redis", tmp_path / "backup")
    cluster.release()
    assert cluster.weights(job_id) == expected
    wait_for(lambda: is_tidy(cluster, job_id))

    cluster.redis.kill()
    shutil.rmtree(cluster.folder / "redis")
    shutil.move(tmp_path / "backup", cluster.folder / "redis")
    cluster.redis.start()
    assert cluster.finished(job_id).attempts == 2
    wait_for(lambda: [each.job for each in cluster.jobs.workers()] == [None])
    assert cluster.weights(job_id) == expected


def test_a_frozen_worker_that_wakes_makes_nothing_visible(cluster, expected):
    job_id, _ = held_at(cluster, STAGING)
    frozen = family(*cluster.workers)
    for process in frozen:
        process.suspend()
    cluster.release()
    cluster.start_worker()
    assert cluster.weights(job_id) == expected

    def visible():
        return (job := cluster.jobs.get(job_id)), cluster.jobs.events(job_id), cluster.models.state(job.model)

    before = visible()
    for process in frozen:
        process.resume()
    wait_for(
        lambda: any(job_id in line and "superseded" in line for line in cluster.log.read_text().splitlines())
    )
    assert visible() == before
    assert cluster.weights(job_id) == expected
    wait_for(lambda: is_tidy(cluster, job_id))


def test_a_frozen_child_loses_its_job(cluster):
    job_id, child = held_at(cluster, saved(20))
    child.suspend()
    cluster.trap(saved(40))
    cluster.caught()
    assert not is_alive(child)
    assert cluster.jobs.get(job_id).attempts == 2


def test_sigterm_checkpoints_and_requeues(cluster, expected):
    job_id, _ = held_at(cluster, saved(20))
    (worker,) = cluster.workers
    processes = family(worker)
    worker.terminate()
    assert worker.wait() == 0
    wait_for(lambda: not any(map(is_alive, processes)))
    job = cluster.jobs.records.get(job_id)
    assert (job.status, job.crashes) == ("queued", 0)
    assert worker.pid not in [each.pid for each in cluster.jobs.workers()]
    cluster.start_worker()
    assert cluster.weights(job_id) == expected
    assert starts(cluster, job_id) == [None, job.step]


def test_stopping_saves_a_checkpoint_between_the_regular_ones(cluster):
    job_id = cluster.submit(steps=10**8, checkpoint_every=10**8, validate_every=10**8)
    reached = wait_for(lambda: cluster.jobs.get(job_id).step)
    child = family(*cluster.workers)[2]
    assert cluster.jobs.cancel(job_id).status == "cancelled"
    wait_for(lambda: not is_alive(child))
    cluster.jobs.resume(job_id)
    assert wait_for(lambda: cluster.jobs.get(job_id).resumed_from) >= reached


def test_a_cancelled_job_resumes_past_a_broken_checkpoint(cluster, expected):
    job_id, child = held_at(cluster, saved(60))
    cluster.jobs.cancel(job_id)
    wait_for(lambda: not is_alive(child))
    _, newest = cluster.files.keys(f"checkpoints/{job_id}")
    cluster.files.put(newest, cluster.files.get(newest)[:-1] + b"?")
    cluster.jobs.resume(job_id)
    assert cluster.weights(job_id) == expected
    assert starts(cluster, job_id) == [None, 40]
    assert "A damaged checkpoint was passed over" in cluster.jobs.get(job_id).notes


def test_a_full_disk_costs_neither_the_job_nor_its_last_checkpoint(cluster, expected):
    job_id, child = held_at(cluster, saved(20))
    last_good = cluster.files.keys(f"checkpoints/{job_id}")
    # From here on the kernel cuts each of the child's writes short, as a disk does when it fills.
    child.rlimit(psutil.RLIMIT_FSIZE, (100, -1))
    cluster.release()
    wait_for(lambda: any("is waiting" in note for note in cluster.jobs.get(job_id).notes))
    assert cluster.files.keys(f"checkpoints/{job_id}") == last_good
    child.rlimit(psutil.RLIMIT_FSIZE, UNLIMITED)
    assert cluster.weights(job_id) == expected
    assert starts(cluster, job_id) == [None]


def test_a_job_that_keeps_crashing_fails_with_the_cause_and_can_be_resumed(cluster):
    cluster.trap(saving(20))
    job_id = cluster.submit()
    for _ in range(MOST_CRASHES):
        child = cluster.caught()
        cluster.trap(saving(20))
        child.rlimit(psutil.RLIMIT_CORE, (0, 0))
        child.send_signal(signal.SIGSEGV)
    job = cluster.finished(job_id)
    assert (job.status, job.attempts) == ("failed", MOST_CRASHES)
    assert "Segmentation fault" in job.error
    cluster.jobs.resume(job_id)
    assert is_alive(cluster.caught())


def test_running_out_of_memory_suggests_a_batch_size(cluster):
    fork_server = family(*cluster.workers)[1]
    fork_server.rlimit(psutil.RLIMIT_AS, (fork_server.memory_info().vms + 2**30, -1))
    job = cluster.finished(cluster.submit(task=DEMAND | {"hidden": [20_000, 20_000]}, batch_size=128))
    fork_server.rlimit(psutil.RLIMIT_AS, UNLIMITED)
    assert job.status == "failed"
    assert "ran out of memory; submit it again with batch_size: 64" in job.error


def test_the_queue_goes_by_priority_and_says_where_each_job_stands(cluster):
    first, _ = held_at(cluster, saved(20))
    # They fail at once, which is enough to show their order.
    usual, urgent = cluster.submit(dataset="gone"), cluster.submit(dataset="gone", device="cpu", priority=5)
    assert [cluster.jobs.get(job_id).position for job_id in (first, urgent, usual)] == [None, 1, 2]
    assert "number 2 in the queue" in cluster.jobs.get(usual).waiting
    cluster.jobs.cancel(first)
    assert cluster.finished(urgent).finished_at <= cluster.finished(usual).started_at


def test_a_job_whose_model_log_is_unwritable_fails_and_publishes_when_resumed(cluster, expected):
    job_id, _ = held_at(cluster, STAGING)
    worker = family(*cluster.workers)[0]
    worker.rlimit(psutil.RLIMIT_FSIZE, (0, -1))  # unlike permissions, this stops root too
    cluster.release()
    job = cluster.finished(job_id)
    worker.rlimit(psutil.RLIMIT_FSIZE, UNLIMITED)
    assert job.status == "failed"
    assert "trained, but not published: the file store failed" in job.error
    cluster.jobs.resume(job_id)
    assert cluster.weights(job_id) == expected
    assert starts(cluster, job_id) == [None]


def test_a_job_that_hangs_or_runs_too_long_fails_with_the_cause(cluster):
    cluster.kill(*cluster.workers)
    worker = cluster.start_worker(max_stall_seconds=5, max_job_seconds=8)
    hung, _ = held_at(cluster, saved(20))
    endless = cluster.submit(steps=10**9, checkpoint_every=10**9, validate_every=10**9)

    assert "no progress for 5 s" in cluster.finished(hung).error
    assert "in save_checkpoint" in cluster.log.read_text()
    assert "more than 8 s, the limit that YOTO_MAX_JOB_SECONDS sets" in cluster.finished(endless).error
    reached = cluster.jobs.resume(endless).step
    assert wait_for(lambda: cluster.jobs.get(endless).resumed_from) == reached
    cluster.kill(worker)


def test_a_job_that_cannot_succeed_fails_at_once_and_says_why(cluster):
    job = cluster.finished(cluster.submit(dataset="gone"))
    assert (job.status, job.attempts) == ("failed", 1)
    assert "no dataset is called 'gone'" in job.error
