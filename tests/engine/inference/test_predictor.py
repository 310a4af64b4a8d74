import base64
import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import Image

from tests.support.bundles import (
    DEMAND,
    SHOP_INPUTS,
    churn_bundle,
    demand_bundle,
    digit_pixels,
    shop,
    train,
    vae_bundle,
)
from yoto_engine.formats.tensor_files import pack, unpack
from yoto_engine.inference.predictor import Predictor
from yoto_spec.config.limits import Limits
from yoto_spec.errors import InvalidInput, TooLarge
from yoto_spec.model.manifest import Bundle


@pytest.fixture(scope="module")
def demand():
    return Predictor(demand_bundle())


@pytest.fixture(scope="module")
def vae():
    return Predictor(vae_bundle())


def on_torch(bundle):
    return Predictor(Bundle(bundle.manifest.model_copy(update={"runtime": "torch"}), bundle.files))


def test_both_runtimes_give_the_same_answers():
    onnx, torch = Predictor(churn_bundle()), on_torch(churn_bundle())
    assert (onnx.runtime, torch.runtime) == ("onnx", "torch")
    first, second = (each.predict(SHOP_INPUTS, {"parity": [0.01, 0.1, 1]}) for each in (onnx, torch))
    assert first["churn"] == second["churn"]
    np.testing.assert_allclose(first["churn_probability"], second["churn_probability"], atol=1e-6)


def test_a_model_that_does_not_export_is_served_by_torch_and_says_so(monkeypatch):
    def fail(*arguments, **options):
        raise RuntimeError("unsupported operator")

    monkeypatch.setattr("torch.onnx.export", fail)
    bundle = train(shop(), DEMAND | {"hidden": [8]}, steps=200, validate_every=200)
    assert any(
        note.startswith("The model runs on torch, because its ONNX export failed: unsupported operator")
        for note in bundle.manifest.notes
    )
    assert Predictor(bundle).predict(SHOP_INPUTS)["demand"][:2] == pytest.approx([52.5, 29], abs=4)


def test_a_call_gets_the_same_answer_in_any_batch(demand, vae):
    pixels, _ = digit_pixels()
    cases = [
        (
            demand,
            "demand",
            [demand.prepare(SHOP_INPUTS, {"under": weight}) for weight in np.geomspace(0.1, 10, 64)],
        ),
        (
            vae,
            "image",
            [vae.prepare({"image": pixels[n : n + 1]}, {"kl": 0.125 * 1.1**n}) for n in range(64)],
        ),
    ]
    for predictor, name, calls in cases:
        for call, together in zip(calls, predictor.run(calls), strict=True):
            np.testing.assert_allclose(together[name], predictor.run([call])[0][name], rtol=1e-6)


@pytest.mark.parametrize(
    "inputs",
    [
        [dict(zip(SHOP_INPUTS, row, strict=True)) for row in zip(*SHOP_INPUTS.values(), strict=True)],
        {
            "REGION": [" North", "SOUTH ", "mars"],
            "Stock": ["10", "4e1", 25.0],
            "price": ["2.50", "$7", "NA"],
            "demand": 0,
        },
        {
            "price": np.array([2.5, 7, np.nan]),
            "stock": np.array([[10], [40], [25]]),
            "region": np.array(["north", "south", "x"]),
        },
    ],
)
def test_however_the_rows_are_spelt_the_answer_is_the_same(demand, inputs):
    call = demand.prepare(inputs)
    assert (call.blanks, call.unseen) == ({"price": 1}, {"region": 1})
    assert demand.run([call])[0]["demand"].tolist() == demand.predict(SHOP_INPUTS)["demand"].tolist()


def test_a_long_call_is_answered_like_its_rows_alone(demand):
    many = {name: values * 20_000 for name, values in SHOP_INPUTS.items()} | {
        "stock": np.tile([10, 40, 25], 20_000)
    }
    np.testing.assert_allclose(
        demand.predict(many)["demand"], np.tile(demand.predict(SHOP_INPUTS)["demand"], 20_000), rtol=1e-6
    )


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"price": [1], "stock": [1]}, "inputs.region is missing"),
        (
            [{"price": 1, "stock": 1, "region": "x"}, {"price": 1, "region": "x"}],
            "inputs[1].stock is missing",
        ),
        (SHOP_INPUTS | {"stock": [1]}, "inputs.stock has 1 values and inputs.price has 3"),
        (SHOP_INPUTS | {"stock": 3}, "inputs.stock is 3; give a list"),
        (SHOP_INPUTS | {"stock": [1, "many", 3]}, "inputs.stock[1]: 'many' is not a number"),
        (SHOP_INPUTS | {"price": np.array([1, np.inf, 3])}, "inputs.price[1]: inf is infinite"),
        (SHOP_INPUTS | {"price": [1, 10**400, -(10**400)]}, "inputs.price[1]: the number is out of range"),
        (SHOP_INPUTS | {"region": ["a", "b", ["c"]]}, "inputs.region[2]: ['c'] is not a category"),
        ([], "inputs has no rows"),
        ("rows", "give an object of columns"),
    ],
)
def test_bad_inputs_are_named(demand, inputs, message):
    with pytest.raises(InvalidInput) as caught:
        demand.prepare(inputs)
    assert message in str(caught.value)


@given(
    st.lists(st.floats(allow_infinity=False) | st.integers(-(10**30), 10**30), min_size=1, max_size=20),
    st.sampled_from(["north", "south", "moon", None]),
)
def test_a_column_is_read_the_same_whole_as_cell_by_cell(demand, prices, region):
    rows = [{"price": price, "stock": 1, "region": region} for price in prices]
    whole = demand.prepare(rows)
    # A cell that needs reading makes every cell of its column be read.
    by_cell = demand.prepare([*rows, {"price": "1", "stock": "1", "region": " north "}])
    np.testing.assert_array_equal(whole.arrays["columns"], by_cell.arrays["columns"][:-1])
    assert (whole.blanks, whole.unseen) == (by_cell.blanks, by_cell.unseen)
    assert whole.blanks.get("price", 0) == sum(price != price for price in prices)


def test_inputs_that_another_operation_takes_are_refused_with_its_name(vae):
    with pytest.raises(
        InvalidInput, match=r"reconstruct takes image; to send latent, set operation to decode$"
    ):
        vae.prepare({"latent": np.zeros((1, 8))})
    with pytest.raises(InvalidInput, match=r"set operation to reconstruct or encode$"):
        vae.prepare([{"image": b""}], operation="decode")
    with pytest.raises(InvalidInput, match="send every input"):
        vae.prepare({"picture": [b""]})


def test_too_many_rows():
    with pytest.raises(TooLarge, match="YOTO_MAX_ROWS"):
        Predictor(demand_bundle(), limits=Limits(max_rows=2)).prepare(SHOP_INPUTS)


def test_pictures_are_answered_in_kind_and_the_operations_compose(vae):
    pixels = digit_pixels()[0][:1]
    Image.fromarray(pixels[0]).save(file := io.BytesIO(), "PNG")
    direct = vae.predict({"image": pixels}, {"kl": 0.5})["image"]
    (png,) = vae.predict({"image": [base64.b64encode(file.getvalue()).decode()]}, {"kl": 0.5})["image"]
    (again,) = vae.predict(vae.predict({"image": pixels}, {"kl": 0.5}, "encode"), {"kl": 0.5}, "decode")[
        "image"
    ]
    assert png == again
    assert np.array_equal(Image.open(io.BytesIO(png)), direct[0, :, :, 0])


def test_the_vae_trades_sharpness_for_a_smaller_kl(vae):
    first, *_, last = points = vae.manifest.front.points
    assert (first.weights["kl"], last.weights["kl"]) == (0.125, 128)
    assert (np.diff([point.losses["kl"] for point in points]) < 0).all()
    pixels = digit_pixels()[0][:200]
    sharp, blurred = (
        np.abs(vae.predict({"image": pixels}, {"kl": kl})["image"][..., 0] - pixels.astype(int)).mean()
        for kl in (0.125, 128)
    )
    assert sharp < 0.7 * blurred


@given(
    arrays(
        np.float32,
        st.tuples(st.integers(0, 40), st.integers(1, 40)),
        elements=st.floats(-1, 1, width=32),
        fill=st.just(0),
    )
)
def test_parameters_survive_packing(array):
    assert np.array_equal(unpack(pack({"a": array}))["a"], array)


def test_nine_zeros_in_ten_take_a_seventh_of_the_bytes():
    dense = np.random.default_rng(0).random((200, 200), dtype=np.float32)
    assert len(pack({"a": dense * (dense > 0.9)})) < len(pack({"a": dense})) / 7
