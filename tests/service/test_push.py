"""A version that was trained elsewhere and pushed as a file."""

import numpy as np
import onnxruntime
import pytest
import torch
from torch import nn

from tests.support.bundles import DEMAND
from tests.support.stack import shared_stack, yoto
from yoto_client import InferenceClient
from yoto_engine import condition, fit
from yoto_spec.errors import Conflict, InvalidInput, NotFound

ROWS = torch.randn(400, 3, generator=torch.Generator().manual_seed(0))
INPUTS = {"input": ROWS[:4].numpy()}


def step(network, batch):
    output = network(batch)[:, 0]
    return {"fit": (output - batch.sum(1)) ** 2, "size": output**2}


@pytest.fixture(scope="module")
def model():
    torch.manual_seed(0)
    network = condition(nn.Sequential(nn.Linear(3, 16), nn.ReLU(), nn.Linear(16, 1)), {"size": (0.01, 10)})
    return fit(network, step, list(ROWS.split(20)), steps=200)


@pytest.fixture(scope="module")
def saved(model, tmp_path_factory):
    path = tmp_path_factory.mktemp("push") / "sum.zip"
    model.save(path)
    return path


@pytest.fixture(scope="module")
def client(saved):
    """The model `pushed` has one version, from the command."""
    result = yoto("models", "push", "pushed", saved, "--url", shared_stack().url)
    assert result.stdout == "pushed pushed@1, which is live\n", result.stderr
    return shared_stack().client


def test_it_answers_as_the_network_does(client, model):
    with torch.no_grad(), model.network.eval().at({"size": 2}):
        expected = model.network(ROWS[:4]).numpy()
    with InferenceClient(shared_stack().grpc) as replica:
        served = replica.predict("pushed", INPUTS, weights={"size": 2}).outputs["output"]
    np.testing.assert_allclose(served, expected, atol=1e-4)
    exported = onnxruntime.InferenceSession(client.export("pushed", weights={"size": 2}))
    np.testing.assert_allclose(exported.run(None, INPUTS)[0], expected, atol=1e-4)
    assert len(client.sweep("pushed", INPUTS, term="size", steps=3).points) == 3


def test_it_has_goals_presets_and_promotion(client, saved):
    front = client.front("pushed")
    assert front.supplied
    limit = float(np.median([point.losses["fit"] for point in front.points]))
    client.set_preset("pushed", "small", goal={"minimize": "size", "subject_to": {"fit": {"max": limit}}})
    assert client.push("pushed", saved).version == 2
    assert client.model("pushed").version == 1
    assert "pushed version comes without its losses" in client.promote("pushed", 2).notes[0]
    assert client.predict("pushed", INPUTS, preset="small").version == 2
    assert all(change.by for change in client.history("pushed"))
    with pytest.raises(Conflict, match="is in production"):
        client.delete_model("pushed")


def test_what_needs_its_losses_is_refused_with_that_reason(client):
    job = {"model": "heir", "dataset": "shop", "task": DEMAND, "init_from": "pushed"}
    for call in (
        lambda: client.evaluate("pushed", "shop"),
        lambda: client.compare("pushed", "pushed@1"),
        lambda: client.tune("pushed"),
        lambda: client.start_audit("pushed"),
        lambda: client.submit(job),
    ):
        with pytest.raises(InvalidInput, match="pushed without its losses"):
            call()


def test_a_damaged_file_is_refused_and_leaves_nothing(client, saved, tmp_path):
    (cut := tmp_path / "cut.zip").write_bytes(saved.read_bytes()[:-100])
    with pytest.raises(InvalidInput, match="zip"):
        client.push("damaged", cut)
    with pytest.raises(NotFound):
        client.model("damaged")
    assert not (shared_stack().home / "store/models/damaged").exists()
