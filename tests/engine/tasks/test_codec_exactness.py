"""What makes a file decode anywhere: integer entropy parameters, stored tables, and a fixed format."""

import os
import subprocess
import sys
import zlib
from hashlib import sha256
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tests.support.codec import codec_bundle, photo
from yoto_engine.export.bundle import restore
from yoto_engine.formats.onnx_sessions import onnx_functions
from yoto_engine.inference.torch_runtime import torch_functions
from yoto_engine.nn.weights import Weights
from yoto_engine.tasks.codec.canvases import random_crops
from yoto_engine.tasks.codec.coder import Coder
from yoto_engine.tasks.codec.entropy import LOG_SCALES, Reader, Tables, Writer, logistic_tables
from yoto_engine.tasks.codec.hyperprior import bits
from yoto_engine.tasks.codec.integers import KNOTS, IntegerPrior, whole_kernels
from yoto_engine.tasks.codec.targets import psnr
from yoto_spec.compressed import TOP_LEVEL, Compressed
from yoto_spec.errors import InvalidInput
from yoto_spec.model.manifest import Bundle, Manifest

SAMPLE = Path(__file__).parents[1] / "samples/codec-format-1"
TABLES = Tables(logistic_tables())

READ_ELSEWHERE = """
import hashlib, pathlib, sys
from yoto_engine.formats.onnx_sessions import onnx_functions
from yoto_engine.tasks.codec.coder import Coder
from yoto_spec.compressed import Compressed
from yoto_spec.model.manifest import Bundle, Manifest

files = {path.name: path.read_bytes() for path in pathlib.Path(sys.argv[1]).iterdir()}
bundle = Bundle(Manifest.load(files["manifest.json"], "it"), files)
coder = Coder(bundle, onnx_functions(bundle, 2), 1)
print(hashlib.sha256(coder.latents(Compressed.read(files["picture.yoto"]))).hexdigest())
"""


def coder_of(bundle, device=None):
    return Coder(bundle, torch_functions(bundle, device) if device else onnx_functions(bundle, 1), 1)


def test_another_process_with_two_threads_and_other_vector_units_reads_the_same_latents(tmp_path):
    bundle = codec_bundle()
    coder = coder_of(bundle)
    file = coder.compress(photo(600, 1100), 3001)
    extras = {"manifest.json": bundle.manifest.model_dump_json().encode(), "picture.yoto": file.to_bytes()}
    for name, data in {**bundle.files, **extras}.items():
        (tmp_path / name).write_bytes(data)
    settings = {"OMP_NUM_THREADS": "2", "OPENBLAS_NUM_THREADS": "2", "OPENBLAS_CORETYPE": "Nehalem"}
    found = subprocess.check_output(
        [sys.executable, "-c", READ_ELSEWHERE, tmp_path], env=os.environ | settings
    )
    assert found.decode().strip() == sha256(coder.latents(file)).hexdigest()


@pytest.mark.parametrize(
    "device",
    ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU"))],
)
def test_files_pass_between_torch_and_onnx_runtime(device):
    coders, picture = (coder_of(codec_bundle()), coder_of(codec_bundle(), device)), photo(200, 300)
    for maker in coders:
        file = maker.compress(picture, 1234)
        np.testing.assert_array_equal(*(coder.latents(file) for coder in coders))
        one, other = (coder.decompress(file) for coder in coders)
        assert np.abs(one.astype(int) - other).max() <= 1
        assert psnr(picture, one) > 28


def test_the_widest_prior_does_not_depend_on_the_order_of_its_sums():
    random, width = np.random.default_rng(0), 384
    shapes = [(4 * width, 2, 1, 1), (width, width, 3, 3), (width, width, 1, 1), (6, width, 1, 1)]
    kernels = whole_kernels([random.uniform(-0.05, 0.05, shape) for shape in shapes])
    dials = np.zeros((KNOTS, 2, 6 * width + 8), np.int32)
    dials[:, 0] = 4096
    summary = random.integers(-300, 300, (3, 3, 2))
    order = random.permutation(width)
    shuffled = [
        kernels[0].reshape(width, 4, 2, 1, 1)[order].reshape(shapes[0]),
        *(kernel[order][:, order] for kernel in kernels[1:3]),
        kernels[3][:, order],
    ]
    (mean, tables), again = (IntegerPrior(each, dials, 77).predict(summary) for each in (kernels, shuffled))
    assert len(np.unique(mean)) > 100
    np.testing.assert_array_equal(mean, again[0])
    np.testing.assert_array_equal(tables, again[1])


@pytest.mark.parametrize("level", [0, 1000, TOP_LEVEL])
@torch.no_grad()
def test_the_integer_prior_is_the_trained_one(level):
    task = restore(codec_bundle())
    weights = Weights.at(task.space, torch.tensor([[2 * level / TOP_LEVEL - 1]]))
    summary = np.random.default_rng(0).integers(-3, 4, (5, 7, 4))
    setting = task.transforms.setting(weights, task.conditioner(weights))
    mean, log_scale, _ = task.prior(torch.tensor(summary).float().permute(2, 0, 1)[None], setting)
    kernels = whole_kernels([kernel.numpy() for kernel in task.prior.kernels])
    found, tables = IntegerPrior(kernels, task.prior.dials.numpy(), level).predict(summary)
    np.testing.assert_allclose(found, mean[0].permute(1, 2, 0), rtol=0.01, atol=0.05)
    expected = log_scale[0].permute(1, 2, 0).clamp(LOG_SCALES[0], LOG_SCALES[-1])
    np.testing.assert_allclose(np.take(LOG_SCALES, tables), expected, atol=0.07)


@given(
    st.lists(st.tuples(st.integers(-514, 514) | st.integers(-65_536, 65_536), st.integers(0, 63)), min_size=1)
)
def test_any_symbol_comes_back_under_any_table(pairs):
    symbols, choices = np.array(pairs).T
    writer = Writer(TABLES)
    writer.push(symbols, choices)
    reader = Reader(TABLES, writer.finish())
    np.testing.assert_array_equal(reader.pop(choices), symbols)
    reader.finish()


def test_a_stored_model_and_its_file_of_format_1_still_open():
    files = {path.name: path.read_bytes() for path in SAMPLE.iterdir()}
    bundle = Bundle(Manifest.load(files["manifest.json"], "the sample"), files).verified("the sample")
    file = Compressed.read(files["picture.yoto"])
    assert sha256(coder_of(bundle).latents(file)).hexdigest()[:16] == "823e2cfe7e2e61f1"
    for device in (None, "cpu"):
        copy = coder_of(bundle, device).decompress(file)
        assert psnr(photo(40, 1050), copy) == pytest.approx(28.089, abs=0.01)


def test_a_file_of_a_later_format_asks_for_an_upgrade():
    body = bytearray((SAMPLE / "picture.yoto").read_bytes()[:-4])
    body[4] = 2
    with pytest.raises(InvalidInput, match=r"format 2.*upgrade"):
        Compressed.read(bytes(body) + zlib.crc32(body).to_bytes(4, "little"))


def test_a_scale_below_the_tables_can_rise_but_falls_no_further():
    log_scale = torch.full((2,), LOG_SCALES[0] - 1, requires_grad=True)
    bits(torch.tensor([0.0, 3.0]), log_scale).sum().backward()
    assert log_scale.grad[0] == 0
    assert log_scale.grad[1] < 0


def test_crops_are_whole_windows_from_everywhere_and_half_are_mirrored():
    torch.manual_seed(0)
    canvas = torch.arange(6 * 9).view(1, 6, 9, 1)
    windows = [canvas[0, top : top + 4, left : left + 4] for top in range(3) for left in range(6)]
    expected = {tuple(each.flatten().tolist()) for window in windows for each in (window, window.flip(1))}
    assert set(map(tuple, random_crops(canvas.expand(1000, -1, -1, -1), 4).flatten(1).tolist())) == expected
