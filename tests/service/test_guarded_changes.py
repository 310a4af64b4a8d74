"""Changes to models from several API processes at once, and the rule for deletions."""

import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import httpx
import pytest

from tests.support.bundles import SHOP_INPUTS, demand_bundle, shop_columns, write_csv
from tests.support.model_changes import Imitation, bundle_up_to, race, send
from tests.support.serving import models_at
from tests.support.stack import publish, shared_stack
from yoto_cli.stack.in_process import InProcess
from yoto_client import Client
from yoto_spec.errors import Conflict, NotFound, Unreadable
from yoto_spec.model.manifest import Bundle

#: A job that stays in the queue, since no worker has a GPU.
WAITING = {"model": "waiting", "device": "cuda"}


@pytest.fixture
def clients(tmp_path):
    """Three APIs on one home, each with its own caches."""
    with ExitStack() as stack:
        yield [stack.enter_context(Client("localhost", transport=InProcess(tmp_path))) for _ in range(3)]


@pytest.mark.parametrize("seed", range(3))
def test_concurrent_changes_act_as_if_they_came_one_at_a_time(clients, tmp_path, seed):
    draws, candidates = random.Random(seed), [Imitation()]
    for _ in range(50):
        candidates = race(draws, candidates, clients, models_at(tmp_path))
        model = candidates[0]
        for alias, version in model.aliases.items():
            assert draws.choice(clients).model(f"m@{alias}").version == version
        assert len(list(tmp_path.glob("store/models/m/files/*/1"))) == len(model.versions)


def test_a_promotion_and_a_preset_that_it_cannot_meet_do_not_both_succeed(clients, tmp_path):
    publish(tmp_path, "m", bundle_up_to(10), bundle_up_to(3))
    models, changes = models_at(tmp_path), [("set", "live", 2), ("set", "p", 5)]
    with ThreadPoolExecutor(2) as pool:
        for _ in range(10):
            accepted = pool.map(lambda client, change: send(client, models, *change), clients, changes)
            assert sorted(accepted) == [False, True]
            models.set_alias("m", "live", 1)
            models.set_preset("m", "p", weights={"under": 1})


def test_the_client_states_what_it_expects_to_replace(clients, tmp_path, monkeypatch):
    first, second, _ = clients
    publish(tmp_path, "m", *[demand_bundle()] * 3)
    for version in (2, 3):
        first.promote("m", version)
    look_up = second._expected_version

    def overtaken(*arguments):
        found = look_up(*arguments)
        first.rollback("m")
        return found

    monkeypatch.setattr(second, "_expected_version", overtaken)
    with pytest.raises(Conflict, match="is at version 2, but you expected version 3"):
        second.rollback("m")

    seen = first.set_preset("m", "p", weights={"under": 1}, expect=0)
    second.set_preset("m", "p", weights={"under": 2}, expect=seen.revision)
    with pytest.raises(Conflict, match=f"you expected revision {seen.revision}"):
        first.set_preset("m", "p", weights={"under": 3}, expect=seen.revision)


def test_a_deletion_that_cannot_check_expect_refuses_it(tmp_path):
    publish(tmp_path, "m", *[demand_bundle()] * 2)
    with httpx.Client(base_url="http://localhost", transport=InProcess(tmp_path)) as http:
        for path in ("m@2", "m/versions/2", "m"):
            reply = http.delete(f"/v1/models/{path}", params={"expect": 99, "force": True})
            assert reply.is_client_error
            assert "expect is only for" in reply.text
    assert list(models_at(tmp_path).state("m").versions) == [1, 2]


def test_a_model_with_a_gap_can_be_repaired_or_deleted(clients, tmp_path):
    client = clients[0]
    for name in ("kept", "dropped"):
        client.promote(publish(tmp_path, name, *[demand_bundle()] * 3), 3)
        (tmp_path / f"store/models/{name}/log/00000002.json").unlink()
        with pytest.raises(Unreadable, match="entry 2 of 4"):
            clients[1].predict(name, SHOP_INPUTS)
        with pytest.raises(Unreadable, match="entry 2 of 4"):
            client.delete_model(name)
    assert client.repair_model("kept").versions == [1, 3, 4]
    assert clients[1].predict("kept", SHOP_INPUTS).version == 3
    client.delete_model("dropped", force=True)
    assert [model.name for model in client.models()] == ["kept"]
    assert not list(tmp_path.glob("store/models/dropped/files/*/*"))


def test_without_redis_a_version_is_deleted_only_by_force(clients, tmp_path):
    publish(tmp_path, "m", *[demand_bundle()] * 3)
    clients[0].delete_model("m@2")  # no job has ever run here
    (tmp_path / "redis").mkdir()
    with pytest.raises(Conflict, match=r"cannot check whether anything depends on model m@3.*force"):
        clients[0].delete_model("m@3")
    clients[0].delete_model("m@3", force=True)
    with pytest.raises(NotFound):
        clients[0].model("m@3")


def test_a_version_that_a_cancelled_job_needs_is_deleted_only_by_force():
    up = shared_stack()
    publish(up.home, "parent", demand_bundle(), demand_bundle())
    spec = demand_bundle().manifest.spec.model_dump(mode="json", include={"task"})
    job = up.client.submit(WAITING | spec | {"dataset": "shop", "init_from": "parent@2"})
    with pytest.raises(Conflict, match=f"in use by {job.id}"):
        up.client.delete_model("parent@2")
    up.client.cancel(job.id)
    with pytest.raises(Conflict, match=f"needed to resume {job.id}"):
        up.client.delete_model("parent@2")
    up.client.delete_model("parent@2", force=True)


def test_the_data_of_a_live_version_is_deleted_only_by_force(clients, tmp_path):
    client, bundle = clients[0], demand_bundle()
    dataset = client.upload(write_csv(tmp_path / "rows.csv", shop_columns(100)))
    spec = bundle.manifest.spec.model_copy(update={"dataset": dataset.id})
    publish(tmp_path, "m", Bundle(bundle.manifest.model_copy(update={"spec": spec}), bundle.files))
    with pytest.raises(Conflict, match="trained or tested m@live"):
        client.delete_dataset("rows")
    client.delete_dataset("rows", force=True)
