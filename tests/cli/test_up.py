import signal
from concurrent.futures import ThreadPoolExecutor

import httpx
import psutil
import pytest

from tests.support.bundles import DEMAND, SHOP_INPUTS, demand_bundle, shop_columns, write_csv
from tests.support.stack import Up, is_alive, publish
from tests.support.waiting import wait_for
from yoto_spec.errors import Unavailable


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


def _answers(up):
    try:
        return list(up.client.jobs())
    except Unavailable:
        return False
