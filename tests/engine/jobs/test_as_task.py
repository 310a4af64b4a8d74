from importlib.metadata import EntryPoint

import numpy as np
import pytest
import torch
from torch import nn

from tests.support import bundles, runs
from yoto_engine import ModuleConfig, Predictor, Rows, as_task
from yoto_engine.export import graphs
from yoto_engine.formats.images import encode_png
from yoto_engine.task import registry
from yoto_spec.errors import InvalidInput

PINBALL = {"under": lambda out, y: (y - out).relu().sum(1), "over": lambda out, y: (out - y).relu().sum(1)}


class Config(ModuleConfig):
    hidden: int = 32


def dense(config, inputs, outputs):
    return nn.Sequential(nn.Linear(*inputs, config.hidden), nn.ReLU(), nn.Linear(config.hidden, *outputs))


@pytest.fixture
def install(monkeypatch):
    """Lists a task as `own`. Its models run on torch, which saves the seconds of an export."""

    def install(task):
        monkeypatch.setattr(registry, "_installed", lambda: {"own": EntryPoint("own", "own:task", "")})
        monkeypatch.setattr(registry.InstalledTask, "load", lambda _: task)
        monkeypatch.setattr(graphs, "export", None)

    return install


def test_a_task_trains_on_columns_of_numbers(install):
    install(as_task(dense, PINBALL, {"under": (0.1, 10)}, config=Config))
    task = {"kind": "own", "input": ["price"], "target": "demand", "hidden": 16}
    bundle = bundles.train(bundles.shop(), task, steps=300, optimizer={"kind": "adam", "lr": 0.05})
    low, high = (
        Predictor(bundle).predict({"price": [2, 7, None]}, {"under": under})["demand"] for under in (0.1, 10)
    )
    assert low[1] < 50 - 3 * 7 < high[1]
    assert low[1] < low[2] < low[0] < 50 - 3 * 2 < high[0]


def test_a_task_with_pictures_and_classes(install):
    def build(_, inputs, outputs):
        return nn.Sequential(nn.Flatten(), nn.Linear(np.prod(inputs), *outputs))

    install(as_task(build, {"error": nn.CrossEntropyLoss(reduction="none")}))
    task = {"kind": "own", "input": "image", "target": "label"}
    bundle = bundles.train(bundles.digits(), task, steps=100, optimizer={"kind": "adam", "lr": 0.05})
    pixels, labels = bundles.digit_pixels()
    outputs = Predictor(bundle).predict({"image": pixels})
    assert np.mean(outputs["label"] == labels.astype(str)) > 0.9
    assert outputs["label_probability"].sum(1) == pytest.approx(1, abs=1e-5)


def test_pictures_of_any_size_are_cropped_in_pairs_and_never_scaled(install, tmp_path):
    random = np.random.default_rng(0)
    for folder in "ab":
        (tmp_path / folder).mkdir()
    for row in range(24):
        pixels = random.integers(0, 2, (6 + 2 * row, 50), np.uint8) * 255
        (tmp_path / f"a/{row}.png").write_bytes(encode_png(pixels))
        (tmp_path / f"b/{row}.png").write_bytes(encode_png(255 - pixels))
    install(
        as_task(lambda *_: nn.Conv2d(1, 1, 1), {"e": lambda o, t: (o - t).mean((1, 2, 3))}, any_size=True)
    )
    config = {"kind": "own", "input": "a", "target": "b", "image_size": 8}
    table = bundles.read(tmp_path, types={"a": "image", "b": "image"})
    task = runs.fit(table, config, steps=1).task.train()
    (inputs, target), (again, _) = (task.pair(task.examples(Rows.all(table))) for _ in range(2))
    assert (inputs.shape, inputs.unique().tolist()) == ((24, 1, 8, 8), [0, 1])
    assert torch.equal(inputs, 1 - target)
    assert not torch.equal(inputs, again)
    (tmp_path / "b/0.png").write_bytes(encode_png(pixels))
    with pytest.raises(InvalidInput, match="data row 1, 'a' and 'b' differ in size"):
        runs.fit(
            bundles.read(tmp_path, types={"a": "image", "b": "image"}), config, steps=1, split={"test": 0.1}
        )


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"input": "region"}, "task.input: 'region' has the type category"),
        ({"input": "prize"}, "did you mean 'price'"),
        ({"input": "price", "target": ["demand", "churn"]}, "task.target: 'churn' has the type category"),
        ({"input": "price", "target": ["demand", "stock"]}, "output of shape \\[2\\] .* gives \\[1\\]"),
        ({"input": "price", "module": "os"}, "unknown key 'module'"),
    ],
)
def test_a_job_that_does_not_suit_the_task_is_refused(install, config, message):
    install(as_task(lambda *_: nn.Linear(1, 1), PINBALL))
    with pytest.raises(InvalidInput, match=message):
        bundles.train(bundles.shop(), {"kind": "own", **config})
