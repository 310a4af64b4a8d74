import shutil
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import httpx
import psutil
import pytest

from tests.support.bundles import DEMAND, SHOP_INPUTS, demand_bundle, shop_columns, write_csv
from tests.support.records import job_spec
from tests.support.redis import LocalRedis
from tests.support.stack import Up, is_alive, publish
from tests.support.waiting import wait_for
from yoto_spec.errors import Unavailable
from yoto_store.jobs import local_redis
from yoto_store.jobs.store import JobStore
from yoto_store.settings import StoreSettings


def test_the_stack_heals_stops_in_order_and_never_leaves_a_process(tmp_path):
    home = tmp_path / "home"
    publish(home, "ready", demand_bundle())
    with Up(home) as up, ThreadPoolExecutor() as threads:
        client = up.client
        client.upload(write_csv(tmp_path / "shop.csv", shop_columns(200)))
        job = client.submit({"model": "long", "dataset": "shop", "task": DEMAND, "steps": 10**8})

        # A stream of events goes on, without a repeat, through the death of the API.
        events = client.events(job.id)
        seen = [next(events)]
        (api := up.part("api")).kill()
        wait_for(lambda: up.part("api") not in (None, api))
        threads.submit(wait_for, lambda: _answers(up) and client.cancel(job.id))
        seen += events
        assert seen == list(client.events(job.id))
        assert seen[-1].data.status == "cancelled"

        # Without Redis, jobs are refused and predictions are not. `up` is held still, or it would heal.
        psutil.Process(up.process.pid).suspend()
        try:
            (redis := up.part("redis")).kill()
            wait_for(lambda: not is_alive(redis))
            with pytest.raises(Unavailable, match="Redis cannot be used"):
                client.resume(job.id)
            assert client.predict("ready", SHOP_INPUTS).version == 1
            assert "yoto_redis_up 0.0" in httpx.get(f"{up.url}/metrics", trust_env=False).text
        finally:
            psutil.Process(up.process.pid).resume()
        wait_for(lambda: _answers(up))

        before = client.resume(job.id).step
        reached = wait_for(lambda: (step := client.job(job.id).step) > before + 100 and step)
        processes = up.descendants()
        with httpx.stream("GET", f"{up.url}/v1/jobs/{job.id}/events", trust_env=False, timeout=60) as stream:
            assert up.stop(signal.SIGINT) == 0
            stream.read()  # raises if the server had to cut the stream off
        assert not list(filter(is_alive, processes))

    with Up(home) as up:
        wait_for(lambda: (now := up.client.job(job.id)).step > (now.resumed_from or 0) >= reached)
        processes = up.descendants()
        up.stop(signal.SIGKILL)
        wait_for(lambda: not list(filter(is_alive, processes)), timeout=20)


def test_a_damaged_or_open_home_is_mended_and_inference_never_waits_for_redis(tmp_path):
    home = tmp_path / "home"
    publish(home, "ready", demand_bundle())
    with LocalRedis(home), closing(JobStore.open(StoreSettings(home=home))) as jobs:
        job = jobs.cancel(jobs.submit(job_spec()).id)
    (log,) = (home / "redis").rglob("*.incr.aof")
    whole = log.read_bytes()
    log.write_bytes(b"damaged beyond repair\r\n" + whole)
    for folder in (home, home / "store"):
        folder.chmod(0o755)

    with Up(home) as up:
        assert [folder.stat().st_mode & 0o777 for folder in (home, home / "store")] == [0o700, 0o700]
        assert up.client.predict("ready", SHOP_INPUTS).version == 1
        assert not _answers(up)
        ports = {each.laddr.port for each in up.part("serve").net_connections() if each.status == "LISTEN"}
        assert ports == {int(up.grpc.rpartition(":")[2])}

        # As a power cut leaves it: half of a transaction, and then blocks that were never written.
        (tmp_path / "log").write_bytes(whole + b"*1\r\n$5\r\nMULTI\r\n*3\r\n$3\r\nSE" + bytes(5000))
        (tmp_path / "log").replace(log)
        assert wait_for(lambda: _answers(up)) == [job]

        local_redis.socket_path(home).unlink()
        wait_for(local_redis.socket_path(home).exists)
        assert wait_for(lambda: _answers(up)) == [job]


def test_deleting_a_job_frees_a_full_disk(tmp_path):
    home = tmp_path / "home"
    home.mkdir()
    # A small disk at the home, which only the stack's own processes see.
    mount = 'mount -t tmpfs -o size=40m tmpfs "$0" && exec "$@"'
    on_small_disk = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, str(home)]
    if not shutil.which("unshare") or subprocess.run([*on_small_disk, "true"]).returncode:
        pytest.skip("needs Linux's mount namespaces")

    with Up(home, on_small_disk) as up:
        disk = Path(f"/proc/{up.process.pid}/root{home}")
        up.client.upload(write_csv(tmp_path / "shop.csv", shop_columns(200)))
        job = up.client.submit({"model": "m", "dataset": "shop", "task": DEMAND, "device": "cuda"})
        up.client.cancel(job.id)
        (checkpoints := disk / "store" / "checkpoints" / job.id).mkdir(parents=True)

        # `up` is held still until the full disk has ended Redis.
        redis = up.part("redis")
        psutil.Process(up.process.pid).suspend()
        try:
            with pytest.raises(OSError, match="No space left"):
                (checkpoints / "large").write_bytes(bytes(40 * 2**20))
            wait_for(lambda: not is_alive(redis))
        finally:
            psutil.Process(up.process.pid).resume()

        wait_for(lambda: _answers(up))
        up.client.delete_job(job.id)
        assert not checkpoints.exists()
        wait_for((disk / "redis" / "reserve").exists)


def _answers(up):
    try:
        return list(up.client.jobs())
    except Unavailable:
        return False
