"""The examples of users' own networks, at a small size."""

import csv
import lzma
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml

from tests.support.bundles import write_csv
from tests.support.stack import Up
from yoto_client import InferenceClient

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture(scope="module")
def up(tmp_path_factory):
    """A whole stack with the two example tasks installed."""
    folder = tmp_path_factory.mktemp("examples")
    offline = ["--no-index", "--no-deps", "--no-build-isolation", "--target", folder / "site"]
    packages = [EXAMPLES / "segmentation", EXAMPLES / "oscillator"]
    subprocess.run([sys.executable, "-m", "pip", "install", *packages, *offline], check=True)
    with Up(folder / "home", PYTHONPATH=str(folder / "site")) as stack:
        yield stack


def run_job(up, example, dataset, task=None, **settings):
    job = yaml.safe_load((EXAMPLES / example / "job.yaml").read_text())
    job |= {"dataset": up.client.upload(dataset).id, "task": job["task"] | (task or {}), **settings}
    finished = up.client.wait(up.client.submit(job).id)
    assert finished.status == "succeeded", finished.error
    points = up.client.front(job["model"]).points
    return points[0], points[-1]


def scans(rows, side):
    """A bright half of the class 7, and a faint spot of the class 200, under noise."""
    random, mask = np.random.default_rng(rows), np.zeros((rows, side, side), np.uint8)
    for each in mask:
        each[:, random.integers(3, side - 3) :] = 7
        top, left = random.integers(side - 2, size=2)
        each[top : top + 2, left : left + 2] = 200
    shades = np.select([mask == 7, mask == 200], [190, 125], 60)
    return {
        "picture": (shades + random.normal(0, 30, mask.shape)).clip(0, 255).astype(np.uint8),
        "mask": mask,
    }


def test_segmentation_trades_dice_against_cross_entropy(up, tmp_path):
    np.savez(tmp_path / "scans.npz", **scans(400, 12))
    low, high = run_job(
        up, "segmentation", tmp_path / "scans.npz", {"width": 4}, steps=250, validate_every=250
    )
    assert high.losses["dice"] < low.losses["dice"]
    assert high.losses["cross_entropy"] > low.losses["cross_entropy"]

    pictures, masks = scans(20, 15).values()
    with InferenceClient(up.grpc) as grpc:
        outputs = grpc.predict("segmenter", {"picture": pictures}, weights={"dice": 30}).outputs
    found = outputs["mask"][..., 0]
    assert set(np.unique(found)) == {0, 7, 200}
    assert (found == masks).mean() > 0.9
    np.testing.assert_array_equal(np.array([0, 7, 200])[outputs["mask_probability"].argmax(3)], found)


def test_the_oscillator_trades_its_equation_against_the_data(up, tmp_path):
    """The sensor reads 0.5 too high, which the equation does not allow."""
    time = np.random.default_rng(0).uniform(-1.6, 1.6, 600).round(4)
    path = write_csv(tmp_path / "measurements.csv", {"time": time, "position": np.sin(2 * time) + 0.5})
    low, high = run_job(up, "oscillator", path, steps=500, validate_every=250)
    assert high.losses["physics"] < low.losses["physics"] / 10
    assert low.losses["data"] < high.losses["data"] / 10

    step = 0.05
    with InferenceClient(up.grpc) as grpc:
        outputs = grpc.predict("spring", {"time": [-step, 0, step]}, weights={"physics": 0.01}).outputs
    before, now, after = outputs["position"]
    assert now == pytest.approx(0.5, abs=0.1)
    assert outputs["residual"][1] == pytest.approx(
        (before - 2 * now + after) / (2 * step) ** 2 + now, abs=0.02
    )


@pytest.mark.soak
@pytest.mark.filterwarnings("ignore")
def test_minilm_trades_its_task_against_drift(shared_data, tmp_path):
    transformers = pytest.importorskip("transformers")
    from yoto_engine import load

    example = runpy.run_path(str(EXAMPLES / "tweets/sentiment.py"))
    with lzma.open(shared_data / "tables/tweets.csv.xz", "rt", newline="") as file:
        rows = list(csv.DictReader(file))[::12]
    torch.manual_seed(0)
    model = example["train"](rows, tmp_path / "sentiment.zip", steps=100, layers=1)
    free, held = model.front.points[0], model.front.points[-1]
    assert held.losses["drift"] < free.losses["drift"] / 3
    assert free.losses["task"] < held.losses["task"]

    texts = ["Thank you, a lovely crew!", "You lost my bag again, and nobody answers the phone."]
    served = load(tmp_path / "sentiment.zip").predict({"text": texts}, {"drift": [0.03, 30]})
    tokenizer = transformers.AutoTokenizer.from_pretrained(example["PRETRAINED"])
    tokens = tokenizer(texts, padding=True, return_tensors="pt", return_token_type_ids=False)
    expected = model.network(**tokens, weights={"drift": [0.03, 30]})["logits"].detach()
    np.testing.assert_allclose(served["logits"], expected, atol=1e-4)
