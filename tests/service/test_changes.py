"""A server follows the store: new versions, aliases, presets, damage, outages and its memory budget."""

import gc
import shutil
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
from structlog.testing import capture_logs

from tests.support.bundles import churn_bundle, demand_bundle
from tests.support.serving import ROW, Server, assert_same, models_at, publish, replica
from tests.support.waiting import wait_for
from yoto_client import InferenceClient
from yoto_engine.inference.predictor import Predictor
from yoto_service.inference import catalog
from yoto_service.inference.versions import footprint
from yoto_spec.errors import InvalidInput, NotFound, Unavailable, Unreadable
from yoto_spec.model.goals import Goal
from yoto_spec.model.manifest import Bundle
from yoto_store.blob.change_feed import ChangeFeed


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setattr(catalog, "POLL_SECONDS", 0.02)
    with Server(tmp_path, {"m": demand_bundle()}) as server:
        assert server.client.predict("m", ROW).version == 1
        yield server


def front_of(*indices):
    front = demand_bundle().manifest.front
    return front.model_copy(update={"points": [front.points[index] for index in indices]})


def error_of(call):
    try:
        call()
    except Exception as error:
        return error
    return None


def test_what_is_new_can_be_called_at_once(tmp_path, monkeypatch):
    monkeypatch.setattr(catalog, "POLL_SECONDS", 3600)
    with Server(tmp_path) as server:
        predict = server.client.predict
        with pytest.raises(NotFound):
            predict("m", ROW)
        for number in (1, 2, 3):
            publish(server.models, "m", demand_bundle())
            assert predict("m@latest", ROW).version == predict(f"m@{number}", ROW).version == number
            assert predict("m", ROW).version == 1
        server.models.set_preset("m", "lean", weights={"under": 0.2})
        assert predict("m", ROW, preset="lean").weights["under"] == 0.2

        server.models.set_alias("m", "live", 3)
        assert predict("m", ROW).version == 1
        server.run(server.service.changed("m"))
        assert predict("m", ROW).version == 3


def test_changes_under_load_fail_no_request_and_replies_tell_the_truth(server):
    models, done, replies = server.models, threading.Event(), []
    publish(models, "m", demand_bundle(1))
    models.set_preset("m", "p", weights={"under": 0.5})

    def load(_):
        while not done.is_set():
            replies.append(server.client.predict("m", ROW, preset="p"))

    def arrives(version, weight):
        def seen():
            replies.append(reply := server.client.predict("m", ROW, preset="p"))
            return (reply.version, reply.weights["under"]) == (version, weight)

        wait_for(seen)

    with ThreadPoolExecutor(4) as pool:
        loads = pool.map(load, range(4))
        try:
            for _ in range(3):
                models.set_alias("m", "live", 2)
                arrives(2, 0.5)
                models.set_preset("m", "p", weights={"under": 5})
                arrives(2, 5)
                models.rollback_alias("m", "live")
                arrives(1, 5)
                models.rollback_preset("m", "p")
                arrives(1, 0.5)
        finally:
            done.set()
    list(loads)  # raises what any request raised
    assert len({(reply.version, reply.weights["under"]) for reply in replies}) == 4
    predictors = {1: Predictor(demand_bundle()), 2: Predictor(demand_bundle(1))}
    for reply in replies:
        assert_same(reply.outputs, predictors[reply.version].predict(ROW, reply.weights))


def test_the_old_version_serves_until_the_new_one_is_loaded_and_is_then_freed(server, monkeypatch):
    old = weakref.ref(server.run(server.service.load("m")))
    loading, may_load, load = threading.Event(), threading.Event(), catalog.load_predictor
    monkeypatch.setattr(
        catalog, "load_predictor", lambda *args: loading.set() or (may_load.wait(60) and load(*args))
    )
    server.models.set_alias("m", "live", publish(server.models, "m", demand_bundle()))
    assert loading.wait(60)
    assert server.client.predict("m", ROW).version == 1
    gc.disable()  # memory must come back without waiting for a full collection
    try:
        may_load.set()
        wait_for(lambda: server.client.predict("m", ROW).version == 2)
        wait_for(lambda: old() is None, 10)
    finally:
        gc.enable()


def test_omitted_terms_come_from_the_default_preset(server):
    server.models.set_preset("m", "default", weights={"under": 3})
    server.models.set_preset("m", "vague", weights={"over": 1})
    assert server.client.predict("m", ROW, preset="vague").weights["under"] == 3
    assert server.client.predict("m", ROW).weights["under"] == 3
    assert server.client.predict("m", ROW, weights={"under": 2}).weights["under"] == 2

    server.models.set_preset("m", "default", weights={"under": 99})
    server.run(server.service.changed("m"))
    with pytest.raises(InvalidInput, match=r"preset default does not fit m@1: weights\.under is 99"):
        server.client.predict("m", ROW)
    assert server.client.predict("m", ROW, weights={"under": 2}).weights["under"] == 2


def test_a_goal_preset_is_resolved_afresh_for_each_version(server):
    bundle = demand_bundle()
    publish(
        server.models, "m", Bundle(bundle.manifest.model_copy(update={"front": front_of(0)}), bundle.files)
    )
    server.models.set_preset("m", "safe", goal=Goal(maximize="coverage"))
    first, second = (server.client.predict(ref, ROW, preset="safe").weights for ref in ("m@1", "m@2"))
    assert second == front_of(0).points[0].weights
    assert first["under"] > 1 > second["under"]


def test_a_goal_may_rest_on_an_evaluation_and_follows_it(server):
    goal = {"minimize": "rmse", "evaluation": "may"}
    for index in (0, -1):
        front = front_of(index)
        server.models.save_evaluation("m", 1, "may", {"": front})
        wait_for(lambda front=front: server.client.resolve("m", goal).weights == front.points[0].weights)
        assert server.http.get("/v1/models/m/front?evaluation=may").json() == front.model_dump(mode="json")


@pytest.mark.parametrize("file", ["parameters.safetensors", "predict.onnx", "manifest.json"])
def test_a_damaged_version_is_never_served_or_ready(server, tmp_path, file):
    publish(server.models, "m", demand_bundle())
    path = tmp_path / "store" / server.models.state("m").versions[2].files.prefix / file
    path.write_bytes(path.read_bytes()[:-9])
    server.models.set_alias("m", "live", 2)
    server.models.set_preset("m", "p", weights={"under": 4})

    reply = server.client.predict("m", ROW, preset="p")
    assert (reply.version, reply.weights["under"]) == (1, 4)
    with pytest.raises(Unreadable, match=f"m@2 is damaged: {file}"):
        server.client.predict("m@2", ROW)
    assert server.http.get("/v2/models/m/versions/2/ready").status_code == 409
    assert server.http.get("/v2/models/m/ready").status_code == 200


def test_old_and_new_replicas_agree_on_a_damaged_version_until_it_is_repaired(tmp_path, monkeypatch):
    monkeypatch.setattr(catalog, "_RETRY_SECONDS", 0.05)
    monkeypatch.setattr(catalog, "POLL_SECONDS", 0.02)
    with Server(tmp_path, {"m": demand_bundle()}) as old:
        assert old.client.predict("m", ROW).version == 1
        for _ in range(2):
            publish(old.models, "m", demand_bundle())
        path = tmp_path / "store" / old.models.state("m").versions[3].files.prefix / "predict.onnx"
        sound = path.read_bytes()
        path.write_bytes(sound[:-9])
        old.models.set_alias("m", "live", 2)
        old.models.set_alias("m", "live", 3)

        wait_for(lambda: old.metric('yoto_stale_reference{ref="m"}'))
        with replica(tmp_path) as new, InferenceClient(new.address) as client:
            for ref in ("m", "m@latest"):
                assert client.predict(ref, ROW).version == old.client.predict(ref, ROW).version == 2
        path.write_bytes(sound)
        wait_for(lambda: old.client.predict("m", ROW).version == 3)
        wait_for(lambda: not old.metric("yoto_stale_reference"))


def test_a_restored_store_is_followed_although_its_numbers_repeat(server, tmp_path):
    store, backup = tmp_path / "store", tmp_path / "elsewhere" / "store"
    shutil.copytree(store, backup)
    server.models.set_alias("m", "live", publish(server.models, "m", demand_bundle()))
    wait_for(lambda: server.client.predict("m", ROW).version == 2)

    restored = models_at(backup.parent)
    restored.set_alias("m", "live", publish(restored, "m", churn_bundle()))
    store.rename(tmp_path / "lost")
    backup.rename(store)
    wait_for(lambda: "churn" in server.client.predict("m", ROW).outputs)
    assert server.client.predict("m", ROW).version == 2


def test_polling_and_its_complaints_do_not_grow_with_the_models(tmp_path, monkeypatch):
    monkeypatch.setattr(catalog, "POLL_SECONDS", 0.02)
    store, polls, reads = models_at(tmp_path), [], []
    get, poll = store._files.get, ChangeFeed.poll
    monkeypatch.setattr(store._files, "get", lambda key: reads.append(key) or get(key))
    monkeypatch.setattr(ChangeFeed, "poll", lambda *given: polls.append(None) or poll(*given))

    def wait_for_polls(count):
        start = len(polls)
        wait_for(lambda: len(polls) >= start + count)

    def expired(*_):
        raise Unavailable("the file store failed (ExpiredToken)")

    names = [f"m{number}" for number in range(20)]
    with Server(tmp_path, dict.fromkeys(names, demand_bundle()), store) as server:
        for name in names:
            server.client.predict(name, ROW)
        wait_for_polls(3)
        reads.clear()
        polls.clear()
        wait_for_polls(10)
        assert len(reads) <= len(polls) + 1

        with capture_logs() as logs:
            monkeypatch.setattr(store._files, "get", expired)
            wait_for_polls(10)
        assert [each["cause"] for each in logs] == ["the file store failed (ExpiredToken)"]


def test_a_version_that_the_runtime_refuses_is_not_ready(server):
    files = {**demand_bundle().files, "predict.onnx": b"not a graph"}
    manifest = demand_bundle().manifest.model_copy(update={"files": Bundle.checksums(files)})
    publish(server.models, "m", Bundle(manifest, files))
    with pytest.raises(Unreadable, match="m@2 does not load"):
        server.client.predict("m@2", ROW)


def test_what_is_deleted_stops_being_served(server):
    publish(server.models, "m", demand_bundle())
    assert server.client.predict("m@2", ROW).version == 2
    server.models.delete_version("m", 2)
    wait_for(lambda: isinstance(error_of(lambda: server.client.predict("m@2", ROW)), NotFound))
    server.models.delete("m")
    wait_for(lambda: isinstance(error_of(lambda: server.client.predict("m", ROW)), NotFound))
    assert server.metric("yoto_loaded_bytes") == 0


@pytest.mark.parametrize("hangs", [False, True])
def test_loaded_models_outlast_the_storage(tmp_path, monkeypatch, hangs):
    monkeypatch.setattr(catalog, "POLL_SECONDS", 0.02)
    monkeypatch.setattr(catalog, "_PATIENCE_SECONDS", 0.05)
    store, asked, over = models_at(tmp_path), threading.Event(), threading.Event()

    def down(*_):
        asked.set()
        over.wait(60 * hangs)
        raise Unavailable("the file store failed")

    with Server(tmp_path, {"m": demand_bundle()}, store) as server:
        for ref in ("m", "m@latest"):
            server.client.predict(ref, ROW)
        with monkeypatch.context() as outage:
            outage.setattr(store._files, "get", down)
            assert asked.wait(60)
            for ref in ("m", "m@latest"):
                assert server.client.predict(ref, ROW, goal={"minimize": "rmse"}).version == 1
            assert server.client.model("m").version == 1
            assert server.http.get("/readyz").status_code == 200
            over.set()
            with pytest.raises(Unavailable):
                server.client.predict("other", ROW)
        server.models.set_alias("m", "live", publish(server.models, "m", demand_bundle()))
        wait_for(lambda: server.client.predict("m", ROW).version == 2)


def test_loaded_models_stay_within_the_budget(tmp_path):
    budget = 2 * footprint(demand_bundle().manifest)
    with Server(tmp_path, dict.fromkeys("abc", demand_bundle()), max_loaded_bytes=budget) as server:
        for name in "abac":
            server.client.predict(name, ROW)
        assert [bool(server.metric(f'yoto_loaded_bytes{{model="{name}"')) for name in "abc"] == [
            True,
            False,
            True,
        ]
        assert server.client.predict("b", ROW).version == 1
        assert server.metric("yoto_loaded_bytes") == budget


def test_a_model_larger_than_the_budget_is_refused(tmp_path):
    with Server(tmp_path, {"m": churn_bundle()}, max_loaded_bytes=1000) as server:
        with pytest.raises(Unavailable, match="YOTO_MAX_LOADED_BYTES"):
            server.client.predict("m", ROW)
        assert server.client.model("m").version == 1
