import pytest

from tests.support.records import bundle_of
from tests.support.s3_proxy import S3Proxy
from yoto_spec.errors import NotFound, Unavailable, Unreadable
from yoto_spec.model.state import Change
from yoto_store.blob.change_feed import POLL_SECONDS
from yoto_store.blob.files import S3Files
from yoto_store.blob.models import ModelStore

POLLS_IN_A_MINUTE = round(60 / POLL_SECONDS)


class Replica:
    """Follows some models as the catalog does."""

    def __init__(self, files, names):
        self.models = ModelStore(files)
        self.feed = self.models.feed()
        self.held = {name: self.models.state(name) for name in names}
        self.poll()

    def poll(self, times=1):
        for _ in range(times):
            for name in self.feed.poll(self.held.values()):
                self.held[name] = self.models.state(name)


@pytest.fixture
def writer(files):
    """Models `a` and `b`, with two versions each."""
    models = ModelStore(files)
    for name in "ab":
        for job in "xy":
            models.publish(models.stage(name, bundle_of(), job))
    return models


def test_the_next_poll_reports_a_change_and_only_that(files, writer):
    replica = Replica(files, "ab")
    writer.set_alias("b", "live", 2)
    assert replica.feed.poll(replica.held.values()) == {"b"}
    assert replica.feed.poll(replica.held.values()) == set()


def test_a_change_to_a_model_that_is_still_loading_is_not_missed(files, writer):
    replica = Replica(files, "a")
    loading = replica.models.state("b")
    writer.set_alias("b", "live", 2)
    replica.poll()
    replica.held["b"] = loading
    replica.poll()
    assert replica.held["b"].version() == 2


def test_a_change_that_nobody_announced_is_found_by_the_scan(files, writer):
    """The first release wrote only the entry, and so does a writer that dies right after it."""
    replica = Replica(files, "ab")
    entry = Change(subject="alias", name="live", version=2).model_dump_json(exclude={"by"})
    files.create("models/a/log/00000003.json", entry.encode())
    replica.poll(round(11 / POLL_SECONDS))
    assert replica.held["a"].version() == 2


def test_the_scan_finds_a_lost_entry(files, writer):
    replica = Replica(files, "ab")
    files.delete("models/a/log/00000001.json")
    with pytest.raises(Unreadable, match="model a has a gap"):
        replica.poll(POLLS_IN_A_MINUTE)


def test_an_outage_loses_no_change(files, writer, monkeypatch):
    def fail(_):
        raise Unavailable("down")

    replica = Replica(files, "ab")
    writer.set_alias("a", "live", 2)
    with monkeypatch.context() as outage:
        outage.setattr(files, "walk", fail)
        with pytest.raises(Unavailable):
            replica.poll()
    replica.poll()
    assert replica.held["a"].version() == 2


def test_200_idle_models_cost_under_three_requests_a_second(s3, bucket, monkeypatch):
    files, names = S3Files(bucket), [f"model-{number}" for number in range(200)]
    staged = ModelStore(files).stage("model-0", bundle_of(), "a")
    entry = Change(subject="version", version=1, name="live", files=staged).model_dump_json().encode()
    for name in names:
        files.put(f"models/{name}/log/00000001.json", entry)
    with S3Proxy(s3, monkeypatch) as proxy:
        replica = Replica(S3Files(bucket), names)
        proxy.requests.clear()
        replica.poll(POLLS_IN_A_MINUTE)
        assert POLLS_IN_A_MINUTE < len(proxy.requests) <= 2.5 * 60

        proxy.requests.clear()
        with pytest.raises(NotFound, match="did you mean 'model-199'"):
            replica.models.state("model-199x")
        assert len(proxy.requests) == 3


def test_a_scan_of_many_pages_is_spread_over_polls(folder, tmp_path, monkeypatch):
    models = ModelStore(folder)
    models.publish(models.stage("m", bundle_of(), "a"))
    for number in range(2500):
        (tmp_path / f"store/models/m/files/a/1/{number}").touch()
    replica, listed, walk = Replica(folder, "m"), [], folder.walk

    def counting(prefix):
        for file in walk(prefix):
            listed.extend([file] if prefix == "models" else [])
            yield file

    monkeypatch.setattr(folder, "walk", counting)
    steps = []
    for _ in range(30):
        listed.clear()
        assert replica.feed.poll(replica.held.values()) == set()
        steps.append(len(listed))
    assert steps[19:28] == [1000, 0, 0, 0, 1000, 0, 0, 0, 503]
