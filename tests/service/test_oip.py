"""Unmodified tritonclient and grpcurl beside our own client."""

import json
import shutil
import subprocess
from contextlib import closing

import numpy as np
import pytest
import tritonclient.grpc
import tritonclient.http
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

from tests.support.bundles import digit_pixels
from tests.support.serving import FAIR, assert_same
from yoto_engine.formats.images import encode_png

INPUTS = {"price": [2.5, 7.0], "stock": [10, 40], "region": ["north", "south"]}
ARRAYS = {
    "price": np.array([[2.5], [7.0]], np.float32),
    "stock": np.array([10, 40], np.int16),
    "region": np.array([b"north", b"south"], object),
}
JSON_INPUTS = [
    {"name": "price", "datatype": "FP64", "shape": [2, 1], "data": [[2.5], [7.0]]},
    {"name": "stock", "datatype": "INT64", "shape": [2], "data": [10, 40]},
    {"name": "region", "datatype": "BYTES", "shape": [2], "data": ["north", "south"]},
]


class Triton:
    def __init__(self, client, form):
        self.client, self._form = client, form

    def infer(self, model, arrays, outputs=(), version="", **parameters):
        api = tritonclient.grpc if self._form == "grpc" else tritonclient.http
        options = {"binary_data": False} if self._form == "json" else {}
        inputs = [
            api.InferInput(name, list(array.shape), np_to_triton_dtype(array.dtype)).set_data_from_numpy(
                array, **options
            )
            for name, array in arrays.items()
        ]
        wanted = [api.InferRequestedOutput(name, **options) for name in outputs] or None
        return self.client.infer(
            model, inputs, version, wanted, request_id="7", parameters=parameters or None
        )


@pytest.fixture(params=["grpc", "binary", "json"])
def triton(request, served):
    api, address = (
        (tritonclient.grpc, served.address)
        if request.param == "grpc"
        else (tritonclient.http, served.http_address)
    )
    with closing(api.InferenceServerClient(address)) as client:
        yield Triton(client, request.param)


def outputs_of(result, names):
    arrays = {name: result.as_numpy(name) for name in names}
    return {
        name: [each.decode() if isinstance(each, bytes) else each for each in array]
        if array.dtype == object
        else array
        for name, array in arrays.items()
    }


def test_tritonclient_gets_our_predictions_at_two_weights(served, triton):
    demands = []
    for model, term, weight in [
        ("churn", "parity", 0.3),
        ("demand", "under", 0.1),
        ("demand", "under", 10.0),
    ]:
        ours = served.client.predict(model, INPUTS, weights={term: weight}).outputs
        for wanted in ((), list(ours)):
            theirs = triton.infer(model, ARRAYS, wanted, **{f"weights.{term}": weight})
            assert_same(outputs_of(theirs, ours), ours)
        demands.append(ours.get("demand"))
    assert (demands[1] + 1 < demands[2]).all()


def test_weights_may_be_a_tensor_or_text_or_a_goal(served, triton):
    ours = served.client.predict("demand", INPUTS, weights={"under": [0.1, 10]}).outputs
    result = triton.infer("demand", ARRAYS | {"weights.under": np.array([0.1, 10], np.float32)}, version="1")
    assert_same(outputs_of(result, ours), ours)
    np.testing.assert_allclose(result.as_numpy("weights.under"), [0.1, 10], rtol=1e-6)

    as_text = ARRAYS | {"price": np.array([b"2.5", b"7"], object)}
    ours = served.client.predict("demand", INPUTS, weights={"under": 4}).outputs
    assert_same(outputs_of(triton.infer("demand", as_text, **{"weights.under": "4"}), ours), ours)

    ours = served.client.predict("churn", INPUTS, goal=FAIR).outputs
    assert_same(outputs_of(triton.infer("churn", ARRAYS, goal=json.dumps(FAIR)), ours), ours)


@pytest.mark.parametrize("triton", ["grpc", "binary"], indirect=True)
def test_images_travel_as_pixels_or_as_files(served, triton):
    pixels = digit_pixels()[0][:2]
    ours = served.client.predict("vae", {"image": pixels}).outputs
    assert_same(outputs_of(triton.infer("vae", {"image": pixels}), ours), ours)
    files = [encode_png(each) for each in pixels]
    ours = served.client.predict("vae", {"image": files}, operation="encode").outputs
    assert_same(
        outputs_of(triton.infer("vae", {"image": np.array(files, object)}, operation="encode"), ours), ours
    )


def test_health_and_metadata(triton):
    client = triton.client
    assert client.is_server_live()
    assert client.is_server_ready()
    assert [
        client.is_model_ready(*ref) for ref in [("churn",), ("churn", "1"), ("churn", "2"), ("none",)]
    ] == [*(True, True, False, False)]
    options = {"as_json": True} if isinstance(client, tritonclient.grpc.InferenceServerClient) else {}
    assert client.get_server_metadata(**options)["name"] == "yoto-serve"
    metadata = client.get_model_metadata("churn", **options)
    assert [(each["name"], each["datatype"], [*map(int, each["shape"])]) for each in metadata["outputs"]] == [
        ("churn", "BYTES", [-1]),
        ("churn_probability", "FP32", [-1, 2]),
    ]
    assert [each["datatype"] for each in metadata["inputs"]] == ["FP64", "FP64", "BYTES"]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"weights.under": 99.0}, "weights.under is 99"),
        ({"under": 1.0}, "write it as weights.under"),
        ({"weight.under": 1.0}, "write each weight as weights.<term>"),
        ({"outputs": ["demands"]}, "did you mean 'demand'"),
        ({"goal": "{"}, "goal is not valid JSON"),
        ({"preset": 3}, "parameters.preset is 3"),
    ],
)
def test_tritonclient_shows_our_errors(triton, options, words):
    with pytest.raises(InferenceServerException, match=words):
        triton.infer("demand", ARRAYS, **options)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"data": [1.5, 2]}, "not all INT64"),
        ({"data": ["a", "b"]}, "not all INT64"),
        ({"shape": [3]}, "shape is [3]"),
        ({"datatype": "INT65"}, "did you mean"),
        ({"parameters": {"binary_data_size": 16}}, "0 bytes left"),
        ({"name": "price"}, "given twice"),
    ],
)
def test_a_tensor_at_odds_with_itself_is_refused(served, change, words):
    inputs = [JSON_INPUTS[0], JSON_INPUTS[1] | change, JSON_INPUTS[2]]
    reply = served.http.post("/v2/models/demand/infer", json={"inputs": inputs})
    assert reply.status_code == 422
    assert words in reply.json()["error"]


def test_a_reply_names_its_version_weights_and_blanks(served):
    inputs = [JSON_INPUTS[0], JSON_INPUTS[1] | {"data": [None, 40]}, JSON_INPUTS[2]]
    reply = served.http.post("/v2/models/demand/infer", json={"id": "7", "inputs": inputs}).json()
    assert (reply["id"], reply["model_name"], reply["model_version"]) == ("7", "demand", "1")
    assert reply["parameters"] == {"weights.under": 1, "weights.over": 1, "blanks.stock": 1}


@pytest.mark.skipif(not shutil.which("grpcurl"), reason="grpcurl is not on PATH")
@pytest.mark.parametrize("weight", [0.1, 10])
def test_grpcurl_gets_our_predictions_by_reflection(served, weight):
    def call(method, request):
        command = ["grpcurl", "-plaintext", "-d", json.dumps(request), served.address, method]
        return json.loads(subprocess.check_output(command))

    ours = served.client.predict("demand", INPUTS, weights={"under": weight}).outputs
    inputs = [
        {"name": name, "strings" if name == "region" else "numbers": values}
        for name, values in INPUTS.items()
    ]
    request = {"model": "demand", "inputs": inputs, "weights": {"under": weight}, "readable": True}
    assert_same({"demand": call("yoto.v1.Inference/Predict", request)["outputs"][0]["numbers"]}, ours)

    contents = [
        {"fp64_contents": [2.5, 7]},
        {"int64_contents": [10, 40]},
        {"bytes_contents": ["bm9ydGg=", "c291dGg="]},
    ]
    inputs = [
        {"name": each["name"], "datatype": each["datatype"], "shape": [2], "contents": values}
        for each, values in zip(JSON_INPUTS, contents, strict=True)
    ]
    request = {
        "model_name": "demand",
        "inputs": inputs,
        "parameters": {"weights.under": {"double_param": weight}},
    }
    (output,) = call("inference.GRPCInferenceService/ModelInfer", request)["outputs"]
    assert_same({"demand": output["contents"]["fp64Contents"]}, ours)
    assert call("grpc.health.v1.Health/Check", {}) == {"status": "SERVING"}
