"""Redis servers that cannot hold jobs: one that evicts, and one that a failover has demoted."""

from contextlib import closing

import pytest
from redis import Redis

from tests.support.records import job_spec
from tests.support.redis import LocalRedis
from tests.support.stack import yoto
from yoto_spec.errors import InvalidInput, Unavailable
from yoto_store.jobs import local_redis
from yoto_store.jobs.store import JobStore
from yoto_store.settings import StoreSettings


def test_a_redis_that_evicts_is_refused(tmp_path):
    with LocalRedis(tmp_path) as redis, closing(JobStore.open(StoreSettings(home=tmp_path))) as jobs:
        jobs.check()
        jobs.records.redis.config_set("maxmemory-policy", "allkeys-lru")
        with pytest.raises(InvalidInput, match="allkeys-lru"):
            jobs.check()
        with pytest.raises(Unavailable, match="set it to noeviction"):
            jobs.submit(job_spec())
        worker = yoto("worker", "--home", tmp_path, YOTO_REDIS_URL=redis.url)
        assert (worker.returncode, "allkeys-lru" in worker.stderr) == (2, True)


def test_submissions_follow_a_failover(tmp_path):
    old, new, address = tmp_path / "old", tmp_path / "new", tmp_path / "primary"
    address.symlink_to(local_redis.socket_path(old))
    settings = StoreSettings(home=tmp_path, redis_url=f"unix://{address}")
    with LocalRedis(old) as demoted, LocalRedis(new), closing(JobStore.open(settings)) as jobs:
        jobs.submit(job_spec())
        with Redis.from_url(demoted.url) as client:
            client.replicaof("127.0.0.1", 0)  # no server can have port 0, so it stays a replica of none
        for call in (jobs.stats, lambda: jobs.submit(job_spec())):
            with pytest.raises(Unavailable, match=r"read.only replica"):
                call()

        jobs.list()  # which leaves a connection open to the old primary
        address.unlink()
        address.symlink_to(local_redis.socket_path(new))
        job = jobs.submit(job_spec())
        assert jobs.list().items == [job]
