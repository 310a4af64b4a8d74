"""A saved model on a replica that cannot import torch, transformers or the model's class."""

import json
import shutil
import subprocess

import httpx
import numpy as np
import pytest
import torch

from tests.support.saved import TEXTS, measured, tagger, tokenize
from tests.support.serving import models_at, publish, replica
from yoto_client import InferenceClient
from yoto_engine import Text
from yoto_engine.inference.trial import read_pushed
from yoto_spec.config.limits import Limits

SIZES = [0.1, 10, 1, 3]
MISSING = ("torch", "transformers", "onnx", "pyarrow", "tests")


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    (home / "sitecustomize.py").write_text(f"import sys; sys.modules.update(dict.fromkeys({MISSING}))")
    publish(models_at(home), "tagger", read_pushed(tagger()[1], Limits()))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(home))
        with replica(home, device="auto") as process:
            patch.undo()
            process.home = home
            yield process


def notebook(text, size):
    with torch.no_grad():
        outputs = tagger()[0].network(**tokenize([text]), weights={"size": size})
    return {name: output[0] for name, output in outputs.items()}


def test_grpc_and_json_give_the_notebooks_answers(server):
    with InferenceClient(server.address, token="") as client:
        over_grpc = client.predict("tagger", {"text": TEXTS}, weights={"size": SIZES}).outputs
    body = {"inputs": {"text": TEXTS}, "weights": {"size": SIZES}}
    over_json = httpx.post(f"{server.url}/v1/models/tagger/predict", json=body, trust_env=False).json()[
        "outputs"
    ]
    for row, (text, size) in enumerate(zip(TEXTS, SIZES, strict=True)):
        for name, expected in notebook(text, size).items():
            np.testing.assert_allclose(
                [over_grpc[name][row], over_json[name][row]], [expected] * 2, atol=1e-4
            )


@pytest.mark.skipif(not shutil.which("grpcurl"), reason="grpcurl is not on PATH")
def test_grpcurl_sends_raw_text(server):
    inputs = [{"name": "text", "strings": TEXTS[1:2]}]
    request = {"model": "tagger", "inputs": inputs, "weights": {"size": 3}, "readable": True}
    command = [
        "grpcurl",
        "-plaintext",
        "-d",
        json.dumps(request),
        server.address,
        "yoto.v1.Inference/Predict",
    ]
    found = {
        each["name"]: each["numbers"] for each in json.loads(subprocess.check_output(command))["outputs"]
    }
    for name, expected in notebook(TEXTS[1], 3).items():
        np.testing.assert_allclose(found[name], expected.ravel(), atol=1e-4)


@pytest.mark.soak
def test_minilm_answers_as_in_the_notebook(server, tmp_path):
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    name = "sentence-transformers/all-MiniLM-L6-v2"
    tokenizer = AutoTokenizer.from_pretrained(name)

    def encode(texts):
        batch = tokenizer(texts, padding=True, truncation=True, max_length=64, return_tensors="pt")
        return {**batch, "labels": torch.zeros(len(texts), dtype=torch.int64)}

    module = AutoModelForSequenceClassification.from_pretrained(name, num_labels=3)
    model = measured(
        module, lambda network, batch: network(**batch).logits, [encode(TEXTS), encode(TEXTS[:3])]
    )
    model.save(tmp_path / "tone.zip", inputs={"text": Text(tokenizer)})
    publish(models_at(server.home), "tone", read_pushed(tmp_path / "tone.zip", Limits()))
    texts = ["Ça va très bien 😀", "", "very " * 500, TEXTS[1]]
    with InferenceClient(server.address, token="") as client:
        served = client.predict("tone", {"text": texts}, weights={"size": SIZES}).outputs
    with torch.no_grad():
        expected = model.network(**encode(texts), weights={"size": SIZES}).logits
    assert list(served) == ["logits"]
    np.testing.assert_allclose(served["logits"], expected, atol=1e-4)
