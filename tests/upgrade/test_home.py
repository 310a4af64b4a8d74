"""A whole home that release 0.1.0 wrote, with the answers that it gave. The archive is never regenerated.

It has the dataset `shop` (uploaded again as `shop-copy`) and `june`; two versions of `demand` and one of
`churn`, with presets and an evaluation; a cancelled job; and a job that was running when the stack stopped.
"""

import json
import tarfile
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

from tests.support.bundles import DEMAND, SHOP_INPUTS
from tests.support.stack import Up


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("format-1")
    with tarfile.open(Path(__file__).with_name("home-format-1.tar.xz")) as archive:
        archive.extractall(folder, filter="data")
    return folder


@pytest.fixture(scope="module")
def released(folder):
    return json.loads((folder / "answers.json").read_text())


@pytest.fixture(scope="module")
def client(folder):
    # The cancelled job's checkpoint would otherwise have expired by now.
    with Up(folder / "home", YOTO_RETENTION_SECONDS="1000000000") as up:
        yield up.client


def test_datasets_open_by_name_and_by_id(client, released):
    assert sorted(each.name for each in client.datasets()) == ["june", "shop", "shop-copy"]
    assert client.dataset(released["datasets"]["shop"]).rows == client.dataset("shop-copy").rows == 600
    assert len(client.sample(released["datasets"]["june"], limit=3).columns["price"]) == 3


def test_aliases_and_presets_give_the_same_answers(client, released):
    for call in released["calls"]:
        reply = client.predict(call["ref"], SHOP_INPUTS, **call["choice"])
        assert reply.version == call["version"]
        for name, expected in call["outputs"].items():
            if isinstance(expected[0], str):
                assert list(reply.outputs[name]) == expected
            else:
                np.testing.assert_allclose(reply.outputs[name], expected, rtol=1e-4)


def test_evaluating_again_gives_the_same_figures(client, released):
    expected = released["evaluation"]
    for evaluation in (client.evaluation("churn", "june"), client.evaluate("churn", "june", name="again")):
        (point,) = (each for each in evaluation.front.points if each.weights == expected["weights"])
        assert evaluation.front.rows == expected["rows"]
        assert point.metrics["accuracy"].value == pytest.approx(expected["accuracy"])


def test_an_export_gives_the_same_answers(client, released):
    call = released["calls"][0]
    session = onnxruntime.InferenceSession(client.export(call["ref"], **call["choice"]))
    inputs = {name: np.array(SHOP_INPUTS[name], dtype=np.float64) for name in ("price", "stock")}
    (demand,) = session.run(None, inputs | {"region": np.array(SHOP_INPUTS["region"], dtype=object)})
    np.testing.assert_allclose(demand, call["outputs"]["demand"], rtol=1e-4)


def test_interrupted_and_cancelled_jobs_go_on_from_their_checkpoints(client, released):
    client.resume(released["cancelled"])
    for name, step in (("interrupted", 111), ("cancelled", 100)):
        job = client.wait(released[name])
        assert job.resumed_from == step
        assert_follows_the_price(client, f"{job.model}@{job.version}")


def test_a_job_starts_from_an_old_version(client):
    task = DEMAND | {"hidden": [8]}
    spec = {"model": "demand", "dataset": "shop", "task": task, "init_from": "demand@2", "steps": 10}
    assert client.wait(client.submit(spec).id).version == 3
    assert_follows_the_price(client, "demand@3")


def assert_follows_the_price(client, ref):
    """The median demand is `50 - 3·price + 10·[north]`, which ten steps from scratch are far from."""
    medians = client.predict(ref, SHOP_INPUTS, weights={"under": 1}).outputs["demand"]
    assert list(medians[:2]) == pytest.approx([52.5, 29], abs=5)
