"""A version gives the answers that it was trained to give, whatever happens to its task's package."""

import sys

import numpy as np
import onnxruntime
import pytest
import torch

from tests.support.bundles import demand_bundle, job
from tests.support.codec import codec_bundle
from yoto_engine.export.bundle import assemble
from yoto_engine.export.standalone import export_onnx
from yoto_engine.inference import runtimes
from yoto_engine.inference.predictor import Predictor
from yoto_engine.inference.trial import ServingTrial
from yoto_engine.nn import devices
from yoto_engine.task import registry
from yoto_spec.config.limits import Limits
from yoto_spec.errors import InvalidInput, Unavailable, Unreadable
from yoto_spec.job.weights import Range, Term, WeightSpace
from yoto_spec.model.fronts import Front
from yoto_spec.model.manifest import Bundle

SOURCE = """
import torch
from yoto_engine import COLUMNS, Operation, Port, Record, Task

SCALE = 2


class Wave(Task):
    blueprint_type = Record
    draft = defaults = examples = losses = None
    operations = {
        "predict": Operation(inputs=[Port(name="x", type="number")], outputs=[Port(name="y", type="number")])
    }

    def __init__(self, blueprint, space):
        super().__init__(blueprint, space)
        self.rate = torch.nn.Parameter(torch.tensor([3.0]))

    def run(self, operation, inputs, weights):
        return {"y": self.curve(inputs[COLUMNS][:, 0].float()) * weights["gain"]}

    def curve(self, x):
        return SCALE * torch.sin(self.rate * x)


class Slope(Wave):
    def curve(self, x):
        (slope,) = torch.autograd.grad(super().curve(x.requires_grad_()).sum(), x, create_graph=True)
        return slope
"""
SPACE = WeightSpace(terms={"gain": Term(weight=Range(low=1, high=4))})
X = np.array([0.0, 0.4, 1.5])


@pytest.fixture
def train(tmp_path, monkeypatch):
    """Installs the package `waves`, and gives the bundle of one of its tasks."""
    (tmp_path / "waves.py").write_text(SOURCE)
    (info := tmp_path / "waves-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: waves\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[yoto.tasks]\nwave = waves:Wave\nslope = waves:Slope\n")
    monkeypatch.syspath_prepend(tmp_path)
    registry._installed.cache_clear()

    def train(kind):
        task = registry.find_task(kind).load()
        front = Front(points=[], rows=0)
        return assemble(
            task(task.blueprint_type(), SPACE), job({"kind": kind}), front, {"columns": X[:, None]}, []
        )

    yield train
    sys.modules.pop("waves", None)
    registry._installed.cache_clear()


def test_a_version_exports_from_its_stored_graph(train):
    bundle = train("wave")
    sys.modules["waves"].SCALE = 5
    (exported,) = onnxruntime.InferenceSession(export_onnx(bundle, None, {"gain": 4})).run(None, {"x": X})
    served = Predictor(bundle).predict({"x": X}, {"gain": 4})["y"]
    np.testing.assert_allclose([exported, served], [8 * np.sin(3 * X)] * 2, atol=1e-5)


def test_on_a_gpu_the_stored_graph_stands_in_for_changed_code(train, monkeypatch):
    bundle = train("wave")
    sys.modules["waves"].SCALE = 5
    monkeypatch.setattr(runtimes, "choose_device", lambda _: "cuda")
    predictor = Predictor(bundle, device="cuda")
    assert predictor.runtime == "onnx"
    np.testing.assert_allclose(predictor.predict({"x": X}, {"gain": 1})["y"], 2 * np.sin(3 * X), atol=1e-5)


def test_a_network_that_differentiates_its_output_is_served_by_torch(train):
    bundle = train("slope")
    assert "torch.autograd.grad has no ONNX form (waves.py" in bundle.manifest.notes[0]
    np.testing.assert_allclose(
        Predictor(bundle).predict({"x": X}, {"gain": 1})["y"], 6 * np.cos(3 * X), atol=1e-5
    )
    with ServingTrial(Limits()) as trial:
        trial.check(bundle)


def test_a_version_on_torch_is_refused_once_its_package_gives_other_answers(train):
    bundle = train("slope")
    sys.modules["waves"].SCALE = 2.01
    with pytest.raises(Unreadable, match=r"the package waves has changed .* another y"):
        Predictor(bundle)


def test_the_number_of_threads_reaches_torch_only_if_it_is_given(train):
    bundle, before = train("slope"), torch.get_num_threads()
    try:
        Predictor(bundle, threads=3)
        Predictor(bundle)
        assert torch.get_num_threads() == 3
    finally:
        torch.set_num_threads(before)


def test_running_out_of_gpu_memory_says_so(train, monkeypatch):
    def full(*_):
        raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 MiB")

    bundle = train("slope")
    monkeypatch.setattr(torch.nn.Module, "to", full)
    with pytest.raises(Unavailable, match=r"not enough free memory.*YOTO_DEVICE=cpu"):
        Predictor(bundle)


def test_without_torch_a_graph_is_served_and_other_versions_name_the_full_image(monkeypatch):
    bundle, codec = demand_bundle(), codec_bundle()
    on_torch = Bundle(bundle.manifest.model_copy(update={"runtime": "torch"}), bundle.files)
    monkeypatch.setitem(sys.modules, "torch", None)
    monkeypatch.setattr(devices, "_GPU_DRIVERS", [devices.Path()])
    monkeypatch.setattr(runtimes, "_is_light", lambda _: False)
    assert Predictor(bundle, device="auto").runtime == "onnx"
    with pytest.raises(InvalidInput, match="install onnxruntime-gpu"):
        Predictor(bundle, device="cuda")
    for each in (on_torch, codec):
        with pytest.raises(Unavailable, match=r"needs torch.*the full image, yoto-serve"):
            Predictor(each, device="auto")


def test_the_codec_is_refused_where_its_entropy_coder_is_missing(monkeypatch):
    bundle = codec_bundle()
    monkeypatch.setitem(sys.modules, "constriction", None)
    with pytest.raises(InvalidInput, match="needs the package constriction"):
        Predictor(bundle)
