import io
from itertools import pairwise

import numpy as np
import pytest
import torch
from huggingface_hub import hf_hub_download
from PIL import Image
from sklearn.datasets import load_sample_images

from tests.support.bundles import job, read, shop, train
from tests.support.graphs import check_step
from yoto_engine.dataset.rows import Rows
from yoto_engine.evaluation.front import measure_front
from yoto_engine.export.bundle import restore
from yoto_engine.inference.predictor import Predictor
from yoto_engine.jobs.evaluate import evaluate
from yoto_engine.jobs.train import prepare
from yoto_engine.nn.convolutions import to_unit
from yoto_engine.nn.weights import Weights
from yoto_engine.tasks.style import features
from yoto_engine.tasks.style.perceptual_loss import PerceptualLoss
from yoto_spec.config.limits import Limits
from yoto_spec.errors import InvalidInput, Unreadable

SMALL = "timm/resnet18.a1_in1k"
TASK = {
    "kind": "style",
    "styles": {"stripes": "red-stripes", "checks": "blue-checks"},
    "features": SMALL,
    "width": 8,
    "image_size": 24,
    "style_size": 48,
}
DOWN, ACROSS = np.indices((48, 48, 1))[:2]
PAINTINGS = {
    "stripes": np.where(DOWN // 3 % 2, (230, 40, 20), (250, 200, 60)).astype(np.uint8),
    "checks": np.where((DOWN // 6 + ACROSS // 6) % 2, (10, 20, 120), (60, 150, 250)).astype(np.uint8),
}


def crops(count, seed):
    random, photos = np.random.default_rng(seed), load_sample_images().images
    corners = random.integers(0, 330, (count, 2))
    return np.stack([photos[at % 2][y : y + 96 : 4, x : x + 96 : 4] for at, (y, x) in enumerate(corners)])


def pictures(folder, pixels):
    np.savez(path := folder.mktemp("photos") / "photos.npz", images=pixels)
    return read(path)


@pytest.fixture(scope="module")
def pretrained():
    try:
        return hf_hub_download(SMALL, "model.safetensors", revision=features.NETWORKS[SMALL].revision)
    except OSError:
        pytest.skip(f"{SMALL} is not cached, and the Hugging Face hub is out of reach")


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return pictures(tmp_path_factory, crops(80, seed=0))


@pytest.fixture(scope="module")
def new_photos(tmp_path_factory):
    return pictures(tmp_path_factory, crops(20, seed=1))


@pytest.fixture(scope="module")
def paintings(tmp_path_factory):
    folder = tmp_path_factory.mktemp("paintings")
    for name, pixels in PAINTINGS.items():
        Image.fromarray(pixels).save(folder / f"{name}.png")
    return {f"task.styles.{name}": read(folder / f"{name}.png") for name in PAINTINGS}


@pytest.fixture(scope="module")
def bundle(pretrained, photos, paintings):
    return train(photos, TASK, paintings, steps=150, batch_size=4, validate_every=150)


@pytest.fixture(scope="module")
def predictor(bundle):
    return Predictor(bundle)


@pytest.fixture
def folder(monkeypatch, tmp_path):
    """The operator's folder of pretrained networks, still empty."""
    monkeypatch.setenv("YOTO_PRETRAINED_DIR", str(tmp_path))
    features._LOADED.clear()
    (tmp_path / SMALL).mkdir(parents=True)
    yield tmp_path / SMALL
    features._LOADED.clear()


def in_torch(bundle, pixels, weights):
    task = restore(bundle)
    at = Weights.repeat(task.space, task.space.middle | weights, len(pixels), task.device)
    with torch.no_grad():
        return task.run("stylize", {"image": torch.tensor(pixels)}, at)["image"].numpy() * 255


@pytest.mark.parametrize("term", ["content", "stripes", "checks", "smoothness"])
def test_a_loss_falls_as_its_weight_rises(bundle, new_photos, term):
    task, space = restore(bundle), bundle.manifest.space
    grid = [space.middle | {term: space.ranges[term].at(share)} for share in (0, 0.5, 1)]
    front = measure_front(task, task.examples(Rows.all(new_photos)), np.arange(20), grid)
    assert all(more.losses[term] < less.losses[term] for less, more in pairwise(front.points))


def test_each_row_gets_its_own_blend(predictor):
    photo = crops(1, seed=2)
    weights = {"stripes": [0.03, 30, 30, 0.03], "checks": [0.03, 0.03, 30, 30], "smoothness": 0.003}
    plain, *styled = predictor.predict({"image": photo.repeat(4, 0)}, weights)["image"].astype(float)
    red, blend, blue = ((picture[..., 0] - picture[..., 2]).mean() for picture in styled)
    assert np.abs(plain - photo[0]).mean() < 10
    assert red > blend > blue
    assert red - blue > 50


def test_naming_a_style_turns_the_others_down(predictor):
    photo = {"image": crops(1, seed=2)}
    alone = predictor.predict(photo, {"stripes": 10})["image"]
    np.testing.assert_array_equal(alone, predictor.predict(photo, {"stripes": 10, "checks": 0.03})["image"])
    assert predictor.manifest.space.resolve({"content": 2})["checks"] == pytest.approx(0.95, abs=0.01)


@pytest.mark.parametrize(("edition", "side", "steps"), [(2, 64, 800), (1, 256, 8000)])
def test_a_cpu_gets_a_short_run_in_new_jobs(pretrained, photos, paintings, edition, side, steps):
    config = {key: value for key, value in TASK.items() if not key.endswith("_size")}
    task, _ = prepare(job(config, device="cpu", edition=edition), photos, paintings, Limits())
    assert (task.blueprint.image_size, task.defaults(80).steps) == (side, steps)


@pytest.mark.parametrize("size", [(1, 1), (1, 9), (2, 3), (5, 1), (37, 50), (6, 531), (9, 4100)])
def test_onnx_paints_any_size_as_torch_does(bundle, predictor, size):
    pixels = np.random.default_rng(0).integers(0, 256, (1, *size, 3), dtype=np.uint8)
    assert predictor.runtime == "onnx"
    painted = predictor.predict({"image": pixels}, {"checks": 10})["image"]
    assert painted.shape == pixels.shape
    assert np.abs(painted - in_torch(bundle, pixels, {"checks": 10, "stripes": 0.03})).max() < 1


def test_a_grey_file_comes_back_in_colour_at_its_own_size(predictor):
    Image.new("L", (31, 18), 128).save(file := io.BytesIO(), "JPEG")
    (answer,) = predictor.predict({"image": [file.getvalue()]})["image"]
    with Image.open(io.BytesIO(answer)) as painted:
        assert (painted.size, painted.mode) == ((31, 18), "RGB")


def test_a_restored_model_is_evaluated_without_its_paintings(bundle, photos, paintings, new_photos):
    attached, _ = prepare(job(TASK), photos, paintings, Limits())
    torch.testing.assert_close(restore(bundle).critic.state_dict(), attached.critic.state_dict())
    assert not evaluate(bundle, new_photos, None)[""].single_point


def test_serving_needs_no_feature_network(bundle, folder):
    pixels = crops(1, seed=4)
    assert in_torch(bundle, pixels, {}).shape == pixels.shape
    assert not list(restore(bundle).critic.parameters())


@pytest.mark.parametrize("painting", [*PAINTINGS.values(), np.zeros((48, 48, 3), np.uint8)])
def test_a_style_runs_from_one_for_the_photo_to_zero_for_the_painting(pretrained, painting):
    critic, painting = PerceptualLoss(SMALL, ["style"]), to_unit(torch.tensor(painting[None]))
    photo = to_unit(torch.tensor(load_sample_images().images[0][None, 100:292:4, 100:292:4]))
    critic.set_style("style", painting)
    unchanged = critic(photo, critic.reference(photo))
    assert unchanged["content"] == 0
    assert unchanged["style"].item() == pytest.approx(1, abs=0.05)
    assert critic(painting, critic.reference(photo))["style"].item() == pytest.approx(0, abs=1e-6)
    critic(painted := painting.clone().requires_grad_(), critic.reference(painting))["style"].backward()
    assert painted.grad.isfinite().all()


def test_a_step_never_waits_for_the_host_and_compiles_whole(pretrained, photos, paintings):
    check_step(job(TASK), photos, paintings)


def test_the_operators_folder_stands_in_for_the_hub(pretrained, folder, monkeypatch):
    photo, path = to_unit(torch.tensor(crops(1, seed=5))), folder / "model.safetensors"
    with pytest.raises(Unreadable, match=f"YOTO_PRETRAINED_DIR holds no valid {SMALL}"):
        features.feature_maps(SMALL, photo)
    path.write_text("<html>")
    with pytest.raises(Unreadable, match="download it there"):
        features.feature_maps(SMALL, photo)
    path.unlink()
    path.symlink_to(pretrained)
    from_folder = features.feature_maps(SMALL, photo)
    monkeypatch.delenv("YOTO_PRETRAINED_DIR")
    features._LOADED.clear()
    torch.testing.assert_close(from_folder, features.feature_maps(SMALL, photo))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"features": "someone/else"}, "task.features: should be 'timm/vgg16.tv_in1k' or"),
        ({"features": "../weights"}, "task.features: should be"),
        ({"styles": {}}, "task.styles: .* at least 1"),
        ({"styles": {"content": "wave"}}, "task.styles: 'content' is already a term"),
    ],
)
def test_a_bad_config_is_refused(change, message):
    with pytest.raises(InvalidInput, match=message):
        job(TASK | change)


def test_the_config_names_its_datasets():
    assert job(TASK).task.datasets == {"styles.stripes": "red-stripes", "styles.checks": "blue-checks"}


def test_a_style_is_one_picture(photos, paintings):
    for table, count in ((photos, 80), (shop(), "no")):
        with pytest.raises(InvalidInput, match=f"task.styles.checks: .*'blue-checks' holds {count} pictures"):
            prepare(job(TASK), photos, paintings | {"task.styles.checks": table}, Limits())
