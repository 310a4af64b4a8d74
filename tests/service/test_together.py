"""Calls that arrive together are read together, and each gets what it would have got alone."""

import asyncio
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest

from tests.support.bundles import demand_bundle, digit_pixels
from tests.support.serving import FAIR, ROW, Server, assert_same
from yoto.v1 import inference_pb2 as pb
from yoto.v1.inference_pb2_grpc import InferenceStub
from yoto_client import InputWarning
from yoto_client.replies import prediction, swept
from yoto_client.requests import predict_message, sweep_message
from yoto_engine.inference.predictor import Predictor
from yoto_service.base import json_text
from yoto_spec.api.requests import Request
from yoto_spec.errors import InvalidInput

PRICES = [2.5, 7, None, "3.5", 900.0, True]
REGIONS = ["north", "south", "moon", None, " north "]
CHOICES = [{}, {"weights": {"parity": 0.3}}, {"weights": {"parity": 1}}, {"goal": FAIR}]
MISTAKES = [
    {"inputs": ROW | {"price": ["cheap"]}},
    {"inputs": ROW | {"price": [1, 2]}},
    {"inputs": {"price": [], "stock": [], "region": []}},
    {"inputs": [{"price": 1}]},
    {"inputs": [3]},
    {"weights": {"parity": 99.0}},
    {"weights": {"parity": True}},
    {"weights": {"parity": [0.1, 0.2]}},
    {"operation": "encode"},
]


def random_request(random):
    def pick(options):
        return options[random.integers(len(options))]

    if random.random() < 0.1:
        return Request("churn", **{"inputs": ROW} | pick(MISTAKES))
    rows = [
        {"price": pick(PRICES), "stock": int(random.integers(50)), "region": pick(REGIONS)}
        for _ in range(random.integers(1, 4))
    ]
    columns = {name: [row[name] for row in rows] for name in ROW}
    inputs = pick([rows, columns, columns | {"stock": np.array(columns["stock"])}])
    per_row = {"weights": {"parity": random.uniform(0.01, 1, len(rows)).tolist()}}
    return Request("churn", inputs, **pick([*CHOICES, per_row]))


def together(server, requests):
    async def ask():
        calls = [server.service.predict(request, 100, lambda answer: answer) for request in requests]
        return await asyncio.gather(*calls, return_exceptions=True)

    return server.run(ask())


def test_each_call_gets_what_it_would_get_alone(served):
    random = np.random.default_rng(0)
    requests = [random_request(random) for _ in range(300)]
    alone = [together(served, [request])[0] for request in requests]
    assert 20 < sum(isinstance(each, InvalidInput) for each in alone) < 150
    for got, expected in zip(together(served, requests), alone, strict=True):
        assert type(got) is type(expected)
        if isinstance(expected, InvalidInput):
            assert (str(got), got.cell) == (str(expected), expected.cell)
        else:
            assert_same(got.outputs, expected.outputs)
            assert (got.weights, got.counts) == (expected.weights, expected.counts)
            assert got.positions() == expected.positions()


@pytest.mark.parametrize("model", ["demand", "vae"])
def test_calls_of_one_form_are_read_once(served, monkeypatch, model):
    pixels = digit_pixels()[0]
    requests = [
        Request(model, ROW | {"price": [index]}, weights={"under": 0.1 + index / 10})
        if model == "demand"
        else Request(model, {"image": pixels[index : index + 1]}, weights={"kl": 1.0 + index})
        for index in range(50)
    ]
    alone = [together(served, [request])[0] for request in requests]
    prepared, prepare = [], Predictor.prepare
    monkeypatch.setattr(Predictor, "prepare", lambda *given: prepared.append(given) or prepare(*given))
    for got, expected in zip(together(served, requests), alone, strict=True):
        assert_same(got.outputs, expected.outputs)
    assert len(prepared) == 1


@pytest.mark.parametrize("stage", ["parsing", "running"])
@pytest.mark.parametrize("interface", ["gRPC", "REST"])
def test_small_calls_pass_a_large_one(tmp_path, monkeypatch, stage, interface):
    entered, released = threading.Event(), threading.Event()
    large = {name: values * 50_000 for name, values in ROW.items()}

    def held(function, is_large):
        def wrapped(*arguments):
            if is_large(*arguments):
                entered.set()
                assert released.wait(30)
            return function(*arguments)

        return wrapped

    def call(inputs):
        if interface == "REST":
            return server.http.post("/v1/models/m/predict", json={"inputs": inputs}).json()["outputs"][
                "demand"
            ]
        with grpc.insecure_channel(server.address) as channel:
            message = pb.PredictRequest(model="m", json_inputs=json.dumps(inputs))
            return prediction(InferenceStub(channel).Predict(message)).outputs["demand"]

    if stage == "parsing":
        monkeypatch.setattr(json_text, "load_in_pieces", held(json_text.load_in_pieces, lambda _: True))
    else:
        monkeypatch.setattr(Predictor, "run", held(Predictor.run, lambda _, calls: calls[0].rows > 1))
    with Server(tmp_path, {"m": demand_bundle()}) as server, ThreadPoolExecutor(1) as pool:
        slow = pool.submit(call, large)
        assert entered.wait(30)
        (small,) = call(ROW)
        released.set()
        np.testing.assert_allclose(slow.result(), [small] * 50_000, rtol=1e-5)


def test_rest_takes_the_grpc_messages(served):
    def post(method, message):
        headers = {"content-type": "application/x-protobuf"}
        return served.http.post(
            f"/v1/models/churn/{method}", content=message.SerializeToString(), headers=headers
        )

    inputs = {"price": np.full(123, 2.5), "stock": np.full(123, ord("[")), "region": ["north"] * 123}
    reply = pb.PredictResponse.FromString(post("predict", predict_message(Request("", inputs))).content)
    assert_same(prediction(reply).outputs, served.client.predict("churn", inputs).outputs)
    assert reply.classes["churn_probability"].labels == ["no", "yes"]
    reply = pb.SweepResponse.FromString(post("sweep", sweep_message("", ROW, None, None, 2, None)).content)
    assert [point.weights["parity"] for point in swept(reply)] == [0.01, 1]
    assert post("predict", pb.PredictRequest(json_inputs="[" * 40)).json()["status"] == 413


def test_every_interface_names_the_cell_at_fault_and_warns_of_an_unknown_column(served):
    inputs = {"price": [1, "cheap"], "stock": [1, 1], "region": ["north"] * 2}
    with pytest.raises(InvalidInput) as unary:
        served.client.predict("demand", inputs)
    (streamed,) = served.client.stream([Request("demand", inputs)])
    over_rest = served.http.post("/v1/models/demand/predict", json={"inputs": inputs}).json()["cell"]
    assert unary.value.cell[:2] == ("price", 1)
    assert unary.value.cell._asdict() == streamed.cell._asdict() == over_rest

    inputs = {"price": [900] * 500, "stock": [1] * 500, "region": ["moon"] * 500}
    over_rest = served.http.post("/v1/models/demand/predict", content=json.dumps({"inputs": inputs})).json()
    with pytest.warns(InputWarning):
        over_grpc = served.client.predict("demand", inputs)
    assert over_rest["notes"] == over_grpc.notes
    assert "all 500 values of 'region' are new" in over_grpc.notes[0]
    assert over_rest["outside"] == over_grpc.outside
