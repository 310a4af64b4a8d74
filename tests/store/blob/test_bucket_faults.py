"""S3 servers that are slow, refuse us, or ignore what we ask of them."""

import os
import time
from datetime import timedelta

import pytest

from tests.support.records import bundle_of
from tests.support.s3_proxy import S3Proxy
from tests.support.stack import yoto
from yoto_spec.errors import InvalidInput, Unavailable
from yoto_store.blob import files as files_module
from yoto_store.blob.files import S3Files
from yoto_store.blob.models import ModelStore


@pytest.fixture
def proxy(s3, bucket, monkeypatch):
    with S3Proxy(s3, monkeypatch) as proxy:
        yield proxy


@pytest.fixture
def careless(s3, bucket, monkeypatch):
    """A store on which a conditional write replaces the file that is there."""
    direct = S3Files(bucket)

    def make_room(request):
        if request.headers["If-None-Match"]:
            direct.delete(request.path.split("/", 3)[3])

    with S3Proxy(s3, monkeypatch) as proxy:
        proxy.intercept = make_room
        yield


def test_nothing_is_published_to_a_store_that_ignores_conditions(bucket, careless):
    models = ModelStore(files := S3Files(bucket))
    with pytest.raises(InvalidInput, match="ignores `If-None-Match"):
        models.publish(models.stage("m", bundle_of(), "a"))
    assert files.keys("models/m/log") == {}


def test_the_api_does_not_start_on_such_a_store(bucket, careless, tmp_path):
    result = yoto("api", "--home", tmp_path, "--http-port", 0, YOTO_STORE_URL=bucket)
    assert result.returncode == 2
    assert "ignores `If-None-Match" in result.stderr


def test_a_large_upload_may_take_longer_than_a_reply_may(bucket, proxy, monkeypatch):
    monkeypatch.setattr(files_module, "REPLY_TIMEOUT", timedelta(seconds=0.2))
    impatient = S3Files(bucket)
    proxy.intercept = lambda request: None if request.path.endswith("/yoto-store") else time.sleep(0.4)
    impatient.put("large", content := os.urandom(6 * 2**20))
    with pytest.raises(Unavailable):
        impatient.create("small", b"x")
    monkeypatch.setattr(files_module, "REPLY_TIMEOUT", timedelta(seconds=30))
    assert S3Files(bucket).get("large") == content


def test_a_refusal_gives_its_code_in_the_same_words_every_time(bucket, proxy):
    proxy.intercept = lambda _: "ExpiredToken"
    files, messages = S3Files(bucket), set()
    for call in (files.get, files.keys, files.folders, lambda key: files.put(key, b"")):
        for key in ("a", "b"):
            with pytest.raises(Unavailable, match=r"\(ExpiredToken: Not you\)") as caught:
                call(key)
            messages.add(str(caught.value))
    assert len(messages) == 1
