"""Exported files, run by onnxruntime alone."""

import numpy as np
import onnx
import onnxruntime
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.bundles import (
    CHURN,
    DEMAND,
    SHOP_INPUTS,
    churn_bundle,
    digit_pixels,
    shop,
    table_of,
    train,
    vae_bundle,
)
from tests.support.runs import supervised
from yoto_engine.export.standalone import export_onnx
from yoto_engine.formats.ports import port_type
from yoto_engine.inference.predictor import Predictor
from yoto_spec.config.limits import Limits

FEED = {
    "price": np.array(SHOP_INPUTS["price"], dtype=float),
    "stock": np.array(SHOP_INPUTS["stock"], dtype=float),
    "region": np.array(SHOP_INPUTS["region"], dtype=object),
}


def run(file, feed):
    onnx.checker.check_model(file)
    session = onnxruntime.InferenceSession(file)
    return dict(zip((each.name for each in session.get_outputs()), session.run(None, feed), strict=True))


def test_with_weights_as_an_input():
    weights = [0.01, 0.2, 1]
    found = run(export_onnx(churn_bundle(), None, None), FEED | {"weights.parity": np.float32(weights)})
    served = Predictor(churn_bundle()).predict(SHOP_INPUTS, {"parity": weights})
    assert found["churn"].tolist() == served["churn"]
    np.testing.assert_allclose(found["churn_probability"], served["churn_probability"], atol=1e-5)


def test_labels_and_blanks_in_other_cases_are_read_as_in_serving():
    regions = ["North", "SOUTH", "N/A"]
    file = export_onnx(churn_bundle(), None, {"parity": 0.1})
    found = run(file, FEED | {"region": np.array(regions, dtype=object)})
    served = Predictor(churn_bundle()).predict(SHOP_INPUTS | {"region": regions}, {"parity": 0.1})
    np.testing.assert_allclose(found["churn_probability"], served["churn_probability"], atol=1e-5)
    assert onnx.load_from_string(file).graph.output[1].doc_string == 'Classes: ["no", "yes"]'


def test_at_one_point_with_film_folded_into_convolutions():
    pixels = digit_pixels()[0][:20, :, :, None]
    file = export_onnx(vae_bundle(), None, {"kl": 30})
    served = Predictor(vae_bundle()).predict({"image": pixels}, {"kl": 30})["image"]
    assert np.abs(run(file, {"image": pixels})["output.image"].astype(int) - served).max() <= 1
    assert not [tensor for tensor in onnx.load_from_string(file).graph.initializer if "film" in tensor.name]


def test_a_high_size_weight_gives_a_network_a_tenth_the_size():
    task = CHURN | {
        "objectives": {"error": CHURN["objectives"]["error"], "size": {"kind": "size"}},
        "hidden": [256, 128],
    }
    bundle = train(shop(), task, steps=150, validate_every=50)
    files = {weight: export_onnx(bundle, None, {"size": weight}) for weight in (1e-4, 1)}
    for weight, file in files.items():
        served = Predictor(bundle).predict(SHOP_INPUTS, {"size": weight})["churn_probability"]
        np.testing.assert_allclose(run(file, FEED)["churn_probability"], served, atol=1e-5)
    counts = [bundle.manifest.front.points[end].metrics["parameters"].value for end in (0, -1)]
    assert counts[0] > 10 * counts[1]
    assert len(files[1e-4]) - len(files[1]) == pytest.approx(4 * (counts[0] - counts[1]), rel=0.05)


def test_dates_and_large_targets_lose_no_precision_in_either_graph():
    days = np.datetime64("2021-01-01") + np.arange(400)
    table = table_of({"day": days, "total": np.where(np.is_busday(days), 100, 30) + 123_456_789_000.5})
    bundle = train(
        table, supervised("total", "squared_error") | {"hidden": [16]}, steps=150, split={"kind": "random"}
    )
    served = Predictor(bundle).predict({"day": ["2021-06-05", "7 June 2021"]})["total"]
    assert bundle.manifest.runtime == "onnx"
    assert served - 123_456_789_000.5 == pytest.approx([30, 100], abs=4)
    assert run(export_onnx(bundle, None, {}), {"day": np.array([18_783.0, 18_785.0])})[
        "total"
    ] == pytest.approx(served, abs=0.01)


def test_columns_keep_names_that_the_graph_would_use():
    random, names = np.random.default_rng(0), ["weights.under", "/tensors_1", "//tensors_1"]
    feed = {name: random.normal(size=60) for name in names}
    bundle = train(
        table_of(feed | {"demand": sum(feed.values())}),
        DEMAND | {"inputs": names},
        steps=5,
        weights={"under": {"low": 0.1, "high": 10}, "over": 1},
    )
    found = run(export_onnx(bundle, None, None), feed | {"weights.under_": np.full(60, 3, np.float32)})
    assert found["demand"] == pytest.approx(Predictor(bundle).predict(feed, {"under": 3})["demand"], abs=1e-4)


def test_a_table_with_text_takes_the_ids_that_serving_makes():
    notes = [f"the parcel {at} came {'late' if at % 2 else 'early'} on day {at % 7}" for at in range(120)]
    table = table_of({"note": notes, "delay": np.arange(120) % 2 * 5.0}, types={"note": "text"})
    bundle = train(
        table, supervised("delay", "squared_error") | {"inputs": ["note"], "hidden": [8]}, steps=60
    )
    texts, port = (
        ["Late!", "", "it came early again"],
        port_type(bundle.manifest.operations["predict"].inputs[0]),
    )
    served = Predictor(bundle).predict({"note": texts})["delay"]
    found = run(export_onnx(bundle, None, {}), {"note": port.stack(port.read(texts, Limits()))})
    assert found["delay"] == pytest.approx(served, abs=1e-4)
    assert served[0] > served[2]


@pytest.fixture(scope="module")
def churn_session():
    return onnxruntime.InferenceSession(export_onnx(churn_bundle(), None, None))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            {"weights.parity": np.float32([0.1, 5, 0.1])},
            "weights.parity is outside the trained range 0.01 to 1",
        ),
        ({"weights.parity": np.float32([0.1, np.nan, 0.1])}, "outside the trained range"),
        ({"price": np.array([1, np.inf, 1])}, "price is infinite"),
        (
            {"region": np.array(["north", " north ", "east"], object)},
            "region has a label in an unusual spelling",
        ),
    ],
)
def test_what_the_server_would_refuse_or_read_otherwise_gives_no_number(churn_session, change, message):
    with pytest.raises(Exception, match=message):
        churn_session.run(None, FEED | {"weights.parity": np.float32([0.1] * 3)} | change)


@given(
    st.sampled_from(["north", "SOUTH", "eAsT", "ｎorth", "moon", "Mars ", "n/a", "NuLL", "", "north east"]),
    *[st.text(" \t\n.\u00a0\u3000", max_size=2)] * 2,
)
def test_any_spelling_of_a_label_gets_the_servers_answer_or_none(churn_session, word, before, after):
    inputs = {"price": [2.0], "stock": [9.0], "region": [before + word + after]}
    feed = {name: np.array(values, FEED[name].dtype) for name, values in inputs.items()}
    try:
        (found,) = churn_session.run(["churn_probability"], feed | {"weights.parity": np.float32([0.1])})
    except Exception:
        assert word not in ("moon", "Mars ", "north east")
        assert before or after or word not in ("north", "SOUTH", "n/a", "")
        return
    served = Predictor(churn_bundle()).predict(inputs, {"parity": 0.1})
    np.testing.assert_allclose(found, served["churn_probability"], atol=1e-5)
