"""Parts with a home each, which share only Redis and a bucket."""

import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import numpy as np
import pytest

from tests.support.bundles import SHOP_INPUTS, shop_columns, write_csv
from tests.support.cluster import Cluster
from tests.support.s3 import LocalS3
from tests.support.serving import free_ports, replica
from tests.support.stack import YOTO, environment
from tests.support.waiting import wait_for
from yoto_cli.stack.connection import is_listening
from yoto_client import Client, InferenceClient

pytestmark = pytest.mark.soak


@pytest.fixture(scope="module")
def s3():
    with LocalS3() as server:
        yield server


@pytest.fixture
def cluster(s3, tmp_path, monkeypatch):
    with Cluster(tmp_path, s3.new_bucket(monkeypatch), lease_seconds=10) as cluster:
        yield cluster


@contextmanager
def api_of(cluster):
    (port,) = free_ports(1)
    shared = {"YOTO_STORE_URL": cluster.settings.store_url, "YOTO_REDIS_URL": cluster.settings.redis_url}
    command = [*YOTO, "api", "--home", cluster.folder / "home-api", "--http-port", str(port)]
    with subprocess.Popen(command, env=environment(**shared)) as process, ExitStack() as stack:
        stack.callback(process.terminate)
        wait_for(lambda: is_listening("127.0.0.1", port))
        yield stack.enter_context(Client(f"http://127.0.0.1:{port}"))


@contextmanager
def replica_of(cluster, name):
    (home := cluster.folder / f"home-{name}").mkdir()
    with (
        replica(home, store_url=cluster.settings.store_url) as process,
        InferenceClient(process.address) as client,
    ):
        yield client


def test_of_many_who_create_one_file_at_once_one_wins(cluster):
    with ThreadPoolExecutor(4) as pool:
        for key in (f"races/{number}" for number in range(6)):
            won = list(pool.map(cluster.files.create, [key] * 4, [bytes([each]) for each in range(4)]))
            assert sum(won) == 1
            assert cluster.files.get(key) == bytes([won.index(True)])


def test_workers_hand_over_a_job_and_drain_twenty_and_replicas_follow_a_promotion(cluster):
    with api_of(cluster) as api:
        api.upload(write_csv(cluster.folder / "sales.csv", shop_columns(300)))
        long = {"dataset": "sales", "steps": 2000, "checkpoint_every": 200, "validate_every": 1000}
        moved, unharmed = (api.submit(cluster.spec(**long)) for _ in range(2))
        on_gpu = api.submit(cluster.spec(dataset="sales", device="cuda"))
        assert "no worker is running" in moved.waiting

        first = cluster.start_worker()
        wait_for(lambda: cluster.files.keys(f"checkpoints/{moved.id}"))
        began_on = api.job(moved.id).worker
        cluster.kill(first)
        for _ in range(3):
            cluster.start_worker()
        assert cluster.weights(moved.id) == cluster.weights(unharmed.id)
        moved = api.job(moved.id)
        assert 200 <= moved.resumed_from < 2000
        assert moved.worker != began_on

        specs = [cluster.spec(model="one", dataset="sales", device="cpu", seed=seed) for seed in range(20)]
        drained = [api.wait(job.id) for job in list(map(api.submit, specs))]
        assert sorted(job.version for job in drained) == list(range(1, 21))
        assert cluster.models.state("one").published == {job.id: job.version for job in drained}
        workers = list(api.workers())
        assert {job.worker for job in drained} == {worker.name for worker in workers}
        assert len(workers) == 3
        if all(worker.devices == ["cpu"] for worker in workers):
            assert "no live worker has a GPU" in api.job(on_gpu.id).waiting

        with replica_of(cluster, "east") as east, replica_of(cluster, "west") as west:
            for version in (1, 20, 7):
                api.promote("one", version)
                expected = api.predict(f"one@{version}", SHOP_INPUTS).outputs
                for client in (east, west):
                    reply = answered_by(client, version)
                    for name, values in expected.items():
                        np.testing.assert_allclose(reply.outputs[name], values, rtol=1e-5)
    assert not list(cluster.folder.glob("home-*/store"))


def answered_by(client, version):
    """Calls go on while the replica switches, and any that fails ends the test."""
    return wait_for(lambda: (reply := client.predict("one", SHOP_INPUTS)).version == version and reply)
