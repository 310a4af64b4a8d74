import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import yaml

from tests.support.stack import Up
from yoto_client import InferenceClient
from yoto_spec.errors import InvalidInput
from yoto_store.blob.files import Files
from yoto_store.blob.models import ModelStore
from yoto_store.settings import StoreSettings

EXAMPLE = Path(__file__).parents[2] / "examples/restoration"


def pairs(rows, height, width):
    """Two flat shades that meet at an edge, with and without noise."""
    random = np.random.default_rng(rows)
    is_left = np.arange(width) < random.integers(width, size=(rows, 1, 1))
    clean = np.where(is_left, *random.uniform(40, 215, (2, rows, 1, 1))).repeat(height, axis=1)
    noisy = (clean + random.normal(0, 40, clean.shape)).clip(0, 255)
    return {"noisy": noisy.astype(np.uint8), "clean": clean.astype(np.uint8)}


def install(target):
    """By the command in its Dockerfile, with our own dependencies."""
    ((mount, command),) = re.findall(r"RUN --mount=target=(\S+) (.+)", (EXAMPLE / "Dockerfile").read_text())
    arguments = [EXAMPLE if word == mount else word for word in command.split()]
    offline = ["--no-index", "--no-deps", "--no-build-isolation"]
    subprocess.run([sys.executable, "-m", *arguments, *offline, "--target", target], check=True)


def test_the_example_installs_trains_through_the_api_and_serves_over_grpc(tmp_path):
    install(tmp_path / "site")
    job = yaml.safe_load((EXAMPLE / "job.yaml").read_text())
    np.savez(tmp_path / job["dataset"], **pairs(400, 12, 12))
    job |= {"task": job["task"] | {"width": 4}, "steps": 150, "validate_every": 150}

    with Up(tmp_path / "home", PYTHONPATH=str(tmp_path / "site")) as up, InferenceClient(up.grpc) as grpc:
        job["dataset"] = up.client.upload(tmp_path / job["dataset"]).id
        with pytest.raises(InvalidInput, match=r"task\.width"):
            up.client.submit(job | {"task": job["task"] | {"width": 0}})
        finished = up.client.wait(up.client.submit(job).id)
        assert finished.status == "succeeded", finished.error
        model = ModelStore(Files.open(StoreSettings(home=up.home, store_url=None))).manifest("restorer", 1)
        assert (model.package, model.runtime) == ("yoto-restoration", "onnx")
        front = up.client.front("restorer")
        assert all(point.losses["structure"] == -point.metrics["ssim"].value < 0 for point in front.points)

        noisy, clean = pairs(8, 13, 18).values()
        rough, smooth = (
            grpc.predict("restorer", {"noisy": noisy}, weights={"roughness": weight}).outputs["clean"][..., 0]
            for weight in (0.001, 0.3)
        )
        dot = grpc.predict("restorer", {"noisy": noisy[:1, :1, :1]}).outputs["clean"]
    assert dot.shape == (1, 1, 1, 1)
    errors = [np.square(each - clean.astype(float)).mean() for each in (rough, noisy)]
    assert errors[0] < errors[1] / 2
    assert np.abs(np.diff(smooth.astype(float))).mean() < np.abs(np.diff(rough.astype(float))).mean()
