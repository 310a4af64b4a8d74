from contextlib import closing

import pytest

from tests.support.redis import LocalRedis
from tests.support.s3 import LocalS3
from yoto_store.blob.files import Files
from yoto_store.jobs.store import JobStore
from yoto_store.settings import StoreSettings


@pytest.fixture(params=["folder", "s3"])
def files(request, tmp_path):
    url = request.getfixturevalue("bucket") if request.param == "s3" else None
    return Files.open(StoreSettings(home=tmp_path, store_url=url))


@pytest.fixture
def folder(tmp_path):
    """Files in `tmp_path / "store"`."""
    return Files.open(StoreSettings(home=tmp_path))


@pytest.fixture(scope="session")
def redis(tmp_path_factory):
    with LocalRedis(tmp_path_factory.mktemp("redis")) as server:
        yield server


@pytest.fixture
def jobs(redis, tmp_path):
    settings = StoreSettings(home=tmp_path, redis_url=redis.url, lease_seconds=30, max_events=20)
    with closing(JobStore.open(settings)) as store:
        store.records.redis.flushall()
        yield store


@pytest.fixture(scope="session")
def s3():
    with LocalS3() as server:
        yield server


@pytest.fixture
def bucket(s3, monkeypatch):
    return s3.new_bucket(monkeypatch)
