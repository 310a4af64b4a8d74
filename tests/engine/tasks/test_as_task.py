import json
import re
import zipfile
from importlib.metadata import EntryPoint
from pathlib import Path

import numpy as np
import pytest
import torch
from tokenizers import Tokenizer, models, pre_tokenizers
from torch import nn

from tests.support import bundles, runs
from yoto_engine import ModuleConfig, Predictor, Rows, Text, as_task
from yoto_engine.export import graphs
from yoto_engine.export.bundle import restore
from yoto_engine.formats.images import encode_png
from yoto_engine.task import registry
from yoto_engine.training.callbacks import NullCallbacks
from yoto_spec.errors import InvalidInput
from yoto_spec.model.manifest import Bundle, Manifest

PINBALL = {"under": lambda out, y: (y - out).relu().sum(1), "over": lambda out, y: (out - y).relu().sum(1)}


class Config(ModuleConfig):
    hidden: int = 32


def dense(config, inputs, outputs):
    return nn.Sequential(nn.Linear(*inputs, config.hidden), nn.ReLU(), nn.Linear(config.hidden, *outputs))


@pytest.fixture
def install(monkeypatch):
    """Lists a task as `own`. Unless it is `exported`, its models run on torch, which saves some seconds."""

    export = graphs.export

    def refuse(*_):
        raise graphs.NotExportable("not wanted")

    def install(task, exported=False):
        monkeypatch.setattr(registry, "_installed", lambda: {"own": EntryPoint("own", "own:task", "")})
        monkeypatch.setattr(registry.InstalledTask, "load", lambda _: task)
        monkeypatch.setattr(graphs, "export", export if exported else refuse)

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


FAST = {"optimizer": {"kind": "adam", "lr": 0.05}, "validate_every": 1000}
CLASSES = {"error": lambda out, y: nn.functional.cross_entropy(out["logits"], y, reduction="none")}


class Words(nn.Module):
    def __init__(self, classes):
        super().__init__()
        self.embed, self.head = nn.Embedding(5, 4), nn.Linear(4, classes)

    def forward(self, input_ids, attention_mask):
        tokens = self.head(self.embed(input_ids)) * attention_mask[..., None]
        return {"logits": tokens.sum(1), "tokens": tokens, "length": attention_mask.sum(1), "unused": tokens}


def test_text_is_served_with_its_tokenizer_and_further_outputs(install):
    tokenizer = Tokenizer(models.WordLevel({"?": 0, "good": 1, "bad": 2, "very": 3, "so": 4}, "?"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    losses = CLASSES | {"size": lambda out, y: out["logits"].square().mean(1)}
    settings = {"input": Text(tokenizer), "outputs": ["tokens", "length"]}
    install(as_task(lambda _, __, out: Words(*out), losses, {"size": (0.001, 1)}, **settings), exported=True)
    random = np.random.default_rng(0)
    moods = random.choice(["good", "bad"], 300)
    reviews = [" ".join([*random.choice(["very", "so", "film"], random.integers(5)), mood]) for mood in moods]
    table = bundles.table_of({"review": reviews, "mood": moods})
    bundle = bundles.train(table, {"kind": "own", "input": "review", "target": "mood"}, steps=100, **FAST)

    predictor = Predictor(bundle)
    assert predictor.runtime == "onnx", bundle.manifest.notes
    outputs = predictor.predict({"review": ["bad", "so very odd good"]}, {"size": [0.001, 1]})
    assert (list(outputs["mood"]), list(outputs["length"])) == (["bad", "good"], [1, 4])
    network, ids = restore(bundle).network, torch.tensor([[2]])
    expected = network(ids, torch.ones_like(ids), weights={"size": 0.001})["tokens"][0].detach()
    np.testing.assert_allclose(outputs["tokens"][0], expected, atol=1e-5)
    assert outputs["tokens"][1].shape == (4, 2)


class Counter(nn.Module):
    """Its answer depends on the number of steps, zeros included."""

    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(1, 1)

    def forward(self, values, mask):
        steps = values.float().flatten(2).sum(2) if values.dim() == 3 else values.float()
        return (self.layer(steps[..., None]) * mask[..., None]).sum(1)


@pytest.mark.parametrize(("kind", "step"), [("integer sequence", ()), ("sequence", ()), ("sequence", (2,))])
def test_sequences_of_any_length_share_a_batch(install, kind, step):
    install(as_task(lambda *_: Counter(), {"error": lambda out, y: (out - y).square().sum(1)}, input=kind))
    random = np.random.default_rng(0)
    lists = [random.integers(-1, 2, (random.integers(1, 6), *step)) for _ in range(300)]
    columns = {
        "events": [json.dumps(x.tolist()) for x in lists],
        "total": [2 * x.sum() + len(x) for x in lists],
    }
    task = {"kind": "own", "input": "events", "target": "total"}
    predictor = Predictor(bundles.train(bundles.table_of(columns), task, steps=200, **FAST))
    events = [np.zeros((7, *step), int), np.ones((1, *step), int)]
    assert predictor.shares_batches("predict")
    assert predictor.predict({"events": events})["total"] == pytest.approx(
        [7, 2 * events[1].sum() + 1], abs=0.1
    )
    columns["events"][4] = "[1, oops]"
    with pytest.raises(InvalidInput, match=r"data row 5, 'events' is .*oops.* give a JSON list"):
        bundles.train(bundles.table_of(columns), task, steps=1)


def test_integers_reach_the_module_exactly(install):
    class Parity(nn.Embedding):
        def forward(self, ids):
            return {"logits": super().forward(ids.sum(1) % 2)}

    install(as_task(lambda *_: Parity(2, 2), CLASSES, input="integers"))
    a, b = np.random.default_rng(0).integers(2**40, size=(2, 200))
    task = {"kind": "own", "input": ["a", "b"], "target": "odd", "classes": True}
    table = bundles.table_of({"a": a, "b": b, "odd": (a + b) % 2})
    predictor = Predictor(bundles.train(table, task, steps=100, **FAST))
    assert list(predictor.predict({"input": [[2**40, 1], [2**40, 2]]})["odd"]) == [1, 0]
    with pytest.raises(InvalidInput, match="'a' is blank or not a whole number"):
        bundles.train(bundles.table_of({"a": a % 9 / 2, "b": b, "odd": b % 2}), task, steps=1)


@pytest.mark.parametrize("colours", [[[0], [7]], [[0, 0, 9], [0, 200, 0], [128, 0, 0]]])
def test_masks_are_never_interpolated(install, tmp_path, colours):
    classes = np.random.default_rng(0).integers(len(colours), size=(60, 4, 4)).repeat(5, 1).repeat(5, 2)
    masks = np.array(colours, np.uint8)[classes]
    np.savez(tmp_path / "pairs.npz", picture=(classes * 120).astype(np.uint8), mask=masks)
    table = bundles.read(tmp_path / "pairs.npz")
    task = {"kind": "own", "input": "picture", "target": "mask", "image_size": 14}

    def build(_, inputs, outputs):
        return nn.Sequential(nn.Conv2d(1, 8, 1), nn.Tanh(), nn.Conv2d(8, outputs[0], 1))

    install(as_task(build, {"error": lambda out, y: (out - y).square().mean((1, 2, 3))}))
    plain = runs.fit(table, task, steps=1).task
    assert np.unique(plain.examples(Rows.all(table)).target.flatten(0, 2), axis=0).tolist() == colours
    assert "classes: true" in plain.notes()[0]

    loss = nn.CrossEntropyLoss(reduction="none")
    install(as_task(build, {"error": lambda out, y: loss(out, y).mean((1, 2))}))
    bundle = bundles.train(table, task | {"classes": True}, steps=150, **FAST)
    wanted = classes[:3, :14, :14]
    outputs = Predictor(bundle).predict({"picture": (wanted * 120).astype(np.uint8)})
    np.testing.assert_array_equal(outputs["mask"], np.array(colours)[wanted])
    np.testing.assert_array_equal(outputs["mask_probability"].argmax(3), wanted)


DEMAND = {"kind": "own", "input": "price", "target": "demand"}


def test_a_loss_with_parameters_trains_and_is_stored(install):
    class Gaussian(nn.Module):
        def __init__(self):
            super().__init__()
            self.log_deviation = nn.Parameter(torch.zeros(()))

        def forward(self, output, target):
            return ((output - target) / self.log_deviation.exp()).square().sum(1) / 2 + self.log_deviation

    loss = Gaussian()
    install(as_task(lambda *_: nn.Linear(1, 1), {"error": loss}))
    x, noise = np.random.default_rng(0).normal(size=(2, 2000))
    bundle = bundles.train(bundles.table_of({"price": x, "demand": x + 3 * noise}), DEMAND, steps=200, **FAST)
    assert restore(bundle).objective.trained[0].log_deviation.exp().item() == pytest.approx(3, rel=0.1)
    assert loss.log_deviation == 0


def test_a_loss_of_the_whole_batch_follows_its_weight_once_it_is_declared(install):
    """Under (output − x)² + w·var(output), the best output is x / (1 + w)."""
    losses = {"error": lambda out, y: (out - y).square().sum(1), "spread": lambda out, y: out.var()}
    x = np.random.default_rng(0).normal(size=2000)
    table = bundles.table_of({"price": x, "demand": x})
    for spread in (losses["spread"], lambda out, y: out.var().expand(len(y))):
        install(as_task(lambda *_: nn.Linear(1, 1), losses | {"spread": spread}))
        with pytest.raises(InvalidInput, match="spread is one value for the whole batch"):
            bundles.train(table, DEMAND, steps=1)
    install(as_task(lambda *_: nn.Linear(1, 1), losses, {"spread": (0.25, 4)}, batch_losses=True))
    predictor = Predictor(bundles.train(table, DEMAND, steps=400, optimizer={"kind": "adam", "lr": 0.02}))
    assert predictor.predict({"price": [1, 1]}, {"spread": [0.25, 4]})["demand"] == pytest.approx(
        [0.8, 0.2], abs=0.06
    )


class Scaled(nn.Module):
    """A loss whose parameter the first release never trained or stored."""

    def __init__(self):
        super().__init__()
        self.scale = nn.Parameter(torch.ones(()))

    def forward(self, output, target):
        return self.scale * (output - target).relu().sum(1)


def on_a_frozen_backbone(*_):
    return nn.Sequential(nn.Linear(1, 4).requires_grad_(False), nn.Tanh(), nn.Linear(4, 1))


def test_a_version_and_a_checkpoint_of_the_first_release_keep_their_film_on_frozen_layers(install):
    install(as_task(on_a_frozen_backbone, PINBALL | {"over": Scaled()}, {"under": (0.1, 10)}))
    with zipfile.ZipFile(Path(__file__).with_name("own-module-format-1.zip")) as archive:
        stored = {name: archive.read(name) for name in archive.namelist()}
    manifest = Manifest.load(stored["manifest"], "the sample")
    old = Bundle(manifest, {name: stored[name] for name in manifest.files})

    class Resuming(NullCallbacks):
        def checkpoints(self):
            return iter([stored["checkpoint"]])

    resumed = bundles.train(bundles.shop(), DEMAND, None, Resuming(), steps=60, checkpoint_every=40, **FAST)
    for bundle in (old, resumed):
        assert restore(bundle).network.module[0].film.coefficients.any()
        answers = Predictor(bundle).predict({"price": [2, 7]}, {"under": [0.1, 10]})["demand"]
        assert answers == pytest.approx(json.loads(stored["answers"]), rel=1e-4)


def manual():
    page = (Path(__file__).parents[3] / "docs/writing-a-task.md").read_text()
    scope = {"__name__": __name__}
    for block in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
        assert not re.search(r"(from|import) yoto_(?!engine )", block)
        exec(block, scope)
    return scope


def test_the_manuals_tasks_train_and_serve(install):
    tasks = manual()
    install(tasks["Stock"])
    predictor = Predictor(bundles.train(bundles.shop(), DEMAND | {"hidden": 8}, steps=300, **FAST))
    low, high = predictor.predict({"price": [4, 4]}, {"under": [0.1, 10]})["demand"]
    assert low < 50 - 3 * 4 < high

    install(tasks["Autoencoder"], exported=True)
    bundle = bundles.train(bundles.shop(), {"kind": "own", "inputs": ["price", "stock", "demand"]}, steps=300)
    dense, *_, sparse = bundle.manifest.front.points
    assert dense.losses["error"] < sparse.losses["error"] / 3
    assert dense.metrics["active"].value > sparse.metrics["active"].value
    predictor, row = Predictor(bundle), {"price": [4.0], "stock": [20], "demand": [40.0]}
    code = predictor.predict(row, {"sparsity": 0.01}, operation="encode")["code"]
    restored = predictor.predict({"code": code}, {"sparsity": 0.01}, operation="decode")
    assert predictor.runtime == "onnx"
    assert [restored[name][0] for name in row] == pytest.approx([4, 20, 40], rel=0.15)
