"""Ports that take pictures of any size."""

from types import SimpleNamespace

import numpy as np
import onnxruntime
import pytest
import torch
from torch import nn

from tests.support.bundles import job
from yoto_engine.export import bundle as bundles
from yoto_engine.export.standalone import export_onnx
from yoto_engine.formats.images import decode, encode_png
from yoto_engine.inference.predictor import Predictor
from yoto_engine.nn.convolutions import to_unit
from yoto_engine.task.protocol import Task
from yoto_spec.config.limits import Limits
from yoto_spec.errors import TooLarge
from yoto_spec.job.weights import Range, Term, WeightSpace
from yoto_spec.model.fronts import Front
from yoto_spec.model.manifest import Operation, Port
from yoto_spec.schema import Record

SPACE = WeightSpace(terms={"light": Term(weight=Range(low=0.5, high=1))})


class Dimmer(Task):
    """Halves the picture's size, doubles it again, and multiplies by the weight."""

    blueprint_type = Record
    draft = defaults = examples = losses = None

    def __init__(self, blueprint, space):
        super().__init__(blueprint, space)
        self.down = nn.Conv2d(3, 3, 1, stride=2, bias=False)
        nn.init.dirac_(self.down.weight)
        image = [Port(name="image", type="image", shape=(0, 0, 3))]
        self.operations = {"dim": Operation(inputs=image, outputs=image)}

    def run(self, operation, inputs, weights):
        _, height, width, _ = inputs["image"].shape
        pictures = nn.functional.interpolate(self.down(to_unit(inputs["image"])), scale_factor=2)
        return {
            "image": pictures[:, :, :height, :width].permute(0, 2, 3, 1) * weights["light"].view(-1, 1, 1, 1)
        }


def dimmed(pixels, light):
    height, width, _ = pixels.shape
    return np.broadcast_to(
        pixels[::2, ::2].repeat(2, 0).repeat(2, 1)[:height, :width] * light, (height, width, 3)
    )


def noise(*shape):
    return np.random.default_rng(0).integers(0, 128, shape, dtype=np.uint8) * 2


@pytest.fixture(scope="module")
def bundle():
    with pytest.MonkeyPatch.context() as patch, torch.no_grad():
        patch.setattr(
            bundles, "find_task", lambda *_, **__: SimpleNamespace(package="p", load=lambda: Dimmer)
        )
        front = Front.model_construct(points=[], single_point=False)
        yield bundles.assemble(
            Dimmer(Record(), SPACE), job({"kind": "dimmer"}), front, {"image": noise(2, 32, 32, 3)}, []
        )


def test_pictures_of_different_sizes_share_a_call_and_a_batch(bundle):
    predictor = Predictor(bundle)
    assert predictor.runtime == "onnx"
    pictures, block = [noise(1, 1, 3), noise(7, 90, 1), noise(33, 20, 3)], noise(2, 5, 9, 3)
    files, pixels = predictor.run(
        [
            predictor.prepare({"image": list(map(encode_png, pictures))}, {"light": [1, 0.5, 1]}),
            predictor.prepare({"image": block}, {"light": 0.5}),
        ]
    )
    for file, picture, light in zip(files["image"], pictures, [1, 0.5, 1], strict=True):
        np.testing.assert_array_equal(decode(file, None, Limits()), dimmed(picture, light))
    np.testing.assert_array_equal(pixels["image"], [dimmed(each, 0.5) for each in block])


def test_the_pixels_of_all_rows_count_towards_the_limit(bundle):
    predictor = Predictor(bundle, limits=Limits(max_pixels=150))
    with pytest.raises(TooLarge, match=r"pixels in inputs\.image is 200"):
        predictor.predict({"image": [encode_png(noise(10, 10, 3))] * 3})
    with pytest.raises(TooLarge, match="YOTO_MAX_VALUES"):
        Predictor(bundle, limits=Limits(max_values=500)).predict({"image": [encode_png(noise(10, 10, 3))]})


def test_the_exported_model_takes_any_size(bundle):
    session = onnxruntime.InferenceSession(export_onnx(bundle, None, {"light": 0.5}))
    (output,) = session.run(None, {"image": noise(1, 11, 70, 3)})
    np.testing.assert_array_equal(output[0], dimmed(noise(11, 70, 3), 0.5))
