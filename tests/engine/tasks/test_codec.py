"""The codec as its users meet it: through the predictor."""

import base64
import math
import tracemalloc
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tests.support.bundles import job, train
from tests.support.codec import TINY, codec_bundle, photo, photos
from yoto_engine.export.bundle import restore
from yoto_engine.export.standalone import export_onnx
from yoto_engine.formats.images import decode, encode_png
from yoto_engine.inference.predictor import Predictor
from yoto_engine.jobs.train import prepare
from yoto_engine.nn.weights import Weights
from yoto_spec.compressed import Compressed
from yoto_spec.config.limits import Limits
from yoto_spec.errors import InvalidInput, TooLarge

PICTURE = photo(256, 320, seed=100)


@cache
def predictor():
    return Predictor(codec_bundle())


def compress(picture=PICTURE, weights=None, using=None, **targets):
    """The file, and the λ that the reply names."""
    using = using or predictor()
    call = using.prepare(
        {"image": picture[None]} | {key: [value] for key, value in targets.items()}, weights or {}
    )
    (answer,) = using.run([call])
    if isinstance(answer, Exception):
        raise answer
    return answer["data"][0], call.weights


def decompress(data, using=None):
    (file,) = (using or predictor()).predict({"data": [data]}, operation="decompress")["image"]
    return decode(file, None, Limits())


def psnr(picture, copy):
    return 10 * math.log10(255**2 / max(np.square(picture - copy.astype(float)).mean(), 1e-9))


@cache
def small_file():
    return compress(photo(40, 50))[0]


def test_size_and_quality_rise_with_the_weight_on_distortion():
    assert predictor().runtime == "onnx"
    points = codec_bundle().manifest.front.points
    files = [compress(weights=point.weights)[0] for point in points]
    assert (np.diff([len(file) for file in files]) > 0).all()
    assert (np.diff([psnr(PICTURE, decompress(file)) for file in files]) > 0).all()
    for metric in ("bpp", "psnr"):
        assert (np.diff([point.metrics[metric].value for point in points]) > 0).all()


@pytest.mark.parametrize(("weight", "sky"), [(0.0018, 0), (0.0123, 0), (0.18, 0), (0.1, 250)])
def test_a_file_has_the_size_and_the_error_that_training_counts(weight, sky):
    task, picture, point = (
        restore(codec_bundle()),
        photo(512, 512, seed=101),
        {"rate": 1, "distortion": weight},
    )
    picture[:sky] = 255  # far from any prediction, so its symbols are large
    with torch.no_grad():
        losses = task.losses(
            {"image": torch.tensor(picture)[None]}, Weights.repeat(task.space, point, 1, task.device)
        )
    data, _ = compress(picture, point)
    assert len(data) == pytest.approx(float(losses["rate"]) * 512 * 512 / 8, rel=0.02)
    assert np.square(picture - decompress(data).astype(float)).mean() == pytest.approx(
        float(losses["distortion"]), rel=0.02
    )


@pytest.mark.parametrize("shape", [(1, 1, 3), (1, 1, 1), (1, 70, 3), (33, 31, 1), (97, 1100, 3)])
def test_a_picture_keeps_its_size_and_its_channels(shape):
    picture = photo(128, 1100, shape[2])[: shape[0], : shape[1]]
    copy = decompress(compress(picture, {"distortion": 0.18})[0])
    assert copy.shape == shape
    assert psnr(picture, copy) > 30


def test_24_megapixels_take_little_more_memory_than_their_pixels_and_show_no_seams():
    picture = np.pad(photo(250, 250), [(0, 3750), (0, 5750), (0, 0)], mode="symmetric")
    using = predictor()
    tracemalloc.start()
    try:
        (file,) = using.predict({"data": [compress(picture)[0]]}, operation="decompress")["image"]
        assert tracemalloc.get_traced_memory()[1] < 3 * picture.nbytes
    finally:
        tracemalloc.stop()
    copy = decode(file, None, Limits())
    assert copy.shape == picture.shape
    inside, across = (psnr(picture[:, at - 8 : at + 8], copy[:, at - 8 : at + 8]) for at in (528, 1024))
    assert across == pytest.approx(inside, abs=0.5)
    assert psnr(picture[-500:, -500:], copy[-500:, -500:]) > 28


def test_each_row_has_its_own_size_and_its_own_weight_or_target():
    pictures = [base64.b64encode(encode_png(each)).decode() for each in (photo(20, 90), PICTURE)]
    call = predictor().prepare(
        [{"image": pictures[0]}, {"image": pictures[1], "max_bytes": 3000}], {"distortion": [0.1, 0.1]}
    )
    (answer,) = predictor().run([call])
    assert (call.weights["rate"], call.blanks) == (1, {})
    assert call.weights["distortion"][0] == pytest.approx(0.1, rel=1e-3)
    back = predictor().prepare(
        {"data": [base64.b64encode(each).decode() for each in answer["data"]]}, {}, "decompress"
    )
    (copies,) = predictor().run([back])
    assert back.weights == call.weights
    assert [decode(each, None, Limits()).shape for each in copies["image"]] == [(20, 90, 3), PICTURE.shape]


@pytest.mark.parametrize("share", [0, 0.1, 0.37, 0.8, 1])
def test_a_size_or_a_quality_is_met_closely_at_the_weight_that_the_reply_names(share):
    ends = [compress(weights={"distortion": end})[0] for end in (0.0018, 0.18)]
    size = round(np.interp(share, (0, 1), list(map(len, ends))))
    data, used = compress(max_bytes=size)
    assert 0.97 * size <= len(data) <= size
    assert compress(weights=used)[0] == data
    quality = np.interp(share, (0, 1), [psnr(PICTURE, decompress(end)) for end in ends]) - 1e-6
    assert quality <= psnr(PICTURE, decompress(compress(min_psnr=quality)[0])) <= quality + 0.1


def test_a_generous_target_gets_the_end_of_the_range():
    assert compress(max_bytes=10**9)[1]["distortion"] == 0.18
    assert compress(min_psnr=1)[1]["distortion"] == 0.0018


def test_an_impossible_target_is_refused_with_what_is_possible():
    least = len(compress(weights={"distortion": 0.0018})[0])
    best = psnr(PICTURE, decompress(compress(weights={"distortion": 0.18})[0]))
    for size in (least - 1, 0, -5):
        with pytest.raises(InvalidInput, match=rf"inputs\.max_bytes\[0\]: this model needs {least:,} bytes"):
            compress(max_bytes=size)
    with pytest.raises(
        InvalidInput, match=rf"inputs\.min_psnr\[0\]: this model reaches {int(best * 100) / 100} dB"
    ):
        compress(min_psnr=70)


@pytest.mark.parametrize(
    ("targets", "message"),
    [
        ({"max_bytes": 3000, "min_psnr": 30}, "at most one"),
        ({"maxbytes": 3000}, "did you mean 'max_bytes'"),
        ({"max_bytes": "small"}, r"inputs\.max_bytes\[0\]"),
    ],
)
def test_an_unclear_target_is_refused(targets, message):
    with pytest.raises(InvalidInput, match=message):
        compress(**targets)


def test_any_flipped_bit_and_any_cut_is_refused():
    data = small_file()
    flipped = [(int.from_bytes(data) ^ 1 << bit).to_bytes(len(data)) for bit in range(8 * len(data))]
    for damaged in (*flipped, *(data[:end] for end in range(len(data))), data + b"\0"):
        with pytest.raises(
            InvalidInput, match=r"inputs\.data\[0\]: (the file is damaged|this is not a compressed)"
        ):
            decompress(damaged)


@given(
    st.fixed_dictionaries({"payload": st.lists(st.binary(min_size=4, max_size=4)).map(b"".join)})
    | st.fixed_dictionaries({"height": st.integers(65, 100_000)})
    | st.fixed_dictionaries({"level": st.integers(0, 1500) | st.integers(2500, 2**16 - 1)})
    | st.fixed_dictionaries({"channels": st.sampled_from([0, 2, 255])})
)
def test_a_wrong_file_with_a_right_checksum_gives_no_picture(change):
    with pytest.raises(InvalidInput, match="the file is damaged"):
        decompress(replace(Compressed.read(small_file()), **change).to_bytes())


@pytest.mark.parametrize(
    ("height", "width", "rows"), [(2**32 - 1, 2**32 - 1, 1), (1, 60_000_000, 1), (5000, 5000, 3)]
)
def test_absurd_sizes_are_refused_by_the_limits(height, width, rows):
    data = replace(Compressed.read(small_file()), height=height, width=width).to_bytes()
    with pytest.raises(TooLarge, match="YOTO_MAX_PIXELS"):
        predictor().predict({"data": [data] * rows}, operation="decompress")


def test_a_bad_file_fails_only_its_own_call():
    calls = [
        predictor().prepare({"data": [data]}, {}, "decompress") for data in (small_file()[:-1], small_file())
    ]
    bad, good = predictor().run(calls)
    assert isinstance(bad, InvalidInput)
    np.testing.assert_array_equal(decode(good["image"][0], None, Limits()), decompress(small_file()))


@pytest.mark.parametrize(
    "weights", [{"distortion": 0.01}, {"distortion": 0.01, "rate": {"low": 0.2, "high": 5}}]
)
def test_other_weights_make_a_codec_too_which_refuses_this_ones_files(weights, monkeypatch):
    monkeypatch.setattr(torch.onnx, "export", None)  # it then serves on torch
    bundle = train(photos(), TINY, steps=20, weights=weights)
    other = Predictor(bundle)
    size = len(compress(using=other)[0])
    data, _ = compress(using=other, max_bytes=size)
    assert 0.97 * size <= len(data) <= size
    assert psnr(PICTURE, decompress(data, other)) > 28
    assert Compressed.read(data).model == bundle.manifest.content_hash
    with pytest.raises(
        InvalidInput, match=f"made by the model with the content hash {bundle.manifest.content_hash}"
    ):
        decompress(data)


@pytest.mark.parametrize(
    ("weights", "message"),
    [({"rate": {"low": 1, "high": 2}}, "fix one of them"), ({"rate": 0}, "rate reaches 0")],
)
def test_weights_that_make_no_codec_are_refused(weights, message):
    with pytest.raises(InvalidInput, match=message):
        prepare(job(TINY, weights=weights), photos(), {}, Limits())


def test_export_says_why_a_codec_has_no_onnx_form():
    with pytest.raises(InvalidInput, match="more than a network"):
        export_onnx(codec_bundle(), None, None)
