"""What callers get, over gRPC and REST, beside the predictor on its own."""

import asyncio
import base64
import json
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest

from tests.support.bundles import SHOP_INPUTS, churn_bundle, demand_bundle, digit_pixels, vae_bundle
from tests.support.serving import FAIR, ROW, assert_same
from yoto.v1 import inference_pb2 as pb
from yoto.v1.inference_pb2_grpc import InferenceStub
from yoto_client import Request
from yoto_client.requests import predict_message
from yoto_engine.formats.images import encode_png
from yoto_engine.inference.predictor import Predictor
from yoto_spec import errors
from yoto_spec.api.inference import ModelInfo, PredictReply, ResolveReply, SweepReply
from yoto_spec.api.problems import Problem
from yoto_spec.model.goals import Goal, resolve

NAN, INF = float("nan"), float("inf")


def test_both_interfaces_give_the_predictors_answer(served):
    expected = Predictor(churn_bundle()).predict(SHOP_INPUTS, {"parity": 0.3})
    body = {"inputs": SHOP_INPUTS, "weights": {"parity": 0.3}}
    over_rest = PredictReply.model_validate(served.http.post("/v1/models/churn/predict", json=body).json())
    for reply in (served.client.predict("churn", **body), over_rest):
        assert_same(reply.outputs, expected)
        assert (reply.model, reply.version, reply.weights) == ("churn", 1, {"error": 1, "parity": 0.3})
        assert (reply.blanks, reply.unseen) == ({"price": 1}, {"region": 1})


def test_concurrent_callers_each_get_their_own_answer(served):
    weights = np.geomspace(0.1, 10, 64).tolist()
    bodies = [
        {"inputs": ROW | {"price": [1 + i / 9]}, "weights": {"under": w}} for i, w in enumerate(weights)
    ]
    alone = [served.client.predict("demand", **body).outputs for body in bodies]
    assert len({outputs["demand"][0] for outputs in alone}) == 64
    batches = served.metric('yoto_batch_rows_count{model="demand"')

    async def together():
        async with grpc.aio.insecure_channel(served.address) as channel:
            call = InferenceStub(channel).Predict
            return await asyncio.gather(
                *(call(predict_message(Request("demand", **body))) for body in bodies)
            )

    for reply, expected, weight in zip(served.run(together()), alone, weights, strict=True):
        assert_same({"demand": np.frombuffer(reply.outputs[0].data, "<f8")}, expected)
        assert reply.weights["under"] == weight
    assert served.metric('yoto_batch_rows_count{model="demand"') - batches < 64

    with ThreadPoolExecutor(64) as pool:
        replies = pool.map(
            lambda body: served.http.post("/v1/models/demand/predict", json=body).json(), bodies
        )
    for reply, expected in zip(replies, alone, strict=True):
        assert_same(reply["outputs"], expected)


def test_each_row_may_have_its_own_weight(served):
    weights = {"under": [0.1, 1.0, 10.0]}
    reply = served.client.predict("demand", SHOP_INPUTS, weights=weights)
    assert_same(reply.outputs, Predictor(demand_bundle()).predict(SHOP_INPUTS, weights))
    assert reply.weights == weights | {"over": 1}


@pytest.mark.parametrize(
    ("model", "body", "kind", "words"),
    [
        ("demnd", {}, errors.NotFound, "did you mean 'demand'"),
        ("demand@9", {}, errors.NotFound, "no version 9"),
        ("demand@canary", {}, errors.NotFound, "no alias 'canary'"),
        ("dem and", {}, errors.InvalidInput, "model is 'dem and'"),
        ("demand", {"inputs": {"price": [1], "stock": [1]}}, errors.InvalidInput, "inputs.region is missing"),
        ("demand", {"inputs": ROW | {"price": [INF]}}, errors.InvalidInput, "inputs.price[0]"),
        ("demand", {"inputs": ROW | {"price": 3}}, errors.InvalidInput, "inputs.price is 3"),
        (
            "demand",
            {"weights": {"under": 11}},
            errors.InvalidInput,
            "weights.under is 11, outside the trained",
        ),
        ("demand", {"weights": {"under": -1}}, errors.InvalidInput, "weights.under is -1"),
        ("demand", {"weights": {"under": NAN}}, errors.InvalidInput, "weights.under is nan"),
        ("demand", {"weights": {"under": [1, 2]}}, errors.InvalidInput, "weights.under is [1"),
        ("demand", {"weights": {"under": "much"}}, errors.InvalidInput, "weights.under is 'much'"),
        ("demand", {"weights": {"undr": 1}}, errors.InvalidInput, "did you mean 'under'"),
        ("demand", {"weights": {"over": 2}}, errors.InvalidInput, "fixed at 1"),
        ("demand", {"weights": 3}, errors.InvalidInput, "weights is 3"),
        ("demand", {"weights": {"under": 1}, "preset": "p"}, errors.InvalidInput, "at most one"),
        ("demand", {"preset": "lean"}, errors.NotFound, "no preset 'lean'"),
        ("demand", {"operation": "encode"}, errors.InvalidInput, "operation"),
        ("demand", {"goal": {"minimize": "rsme"}}, errors.InvalidInput, "did you mean 'rmse'"),
        ("demand", {"goal": {}}, errors.InvalidInput, "exactly one of maximize and minimize"),
        ("demand", {"goal": {"minimize": "rmse", "evaluation": "may"}}, errors.NotFound, "no evaluation"),
        (
            "churn",
            {"goal": FAIR | {"subject_to": {"recall": {"min": NAN}}}},
            errors.InvalidInput,
            "recall.min",
        ),
        ("churn", {"goal": FAIR | {"subject_to": {"accuracy": {"min": 1}}}}, errors.InvalidInput, "closest"),
    ],
)
def test_a_wrong_request_is_told_the_field_and_the_fix(served, model, body, kind, words):
    body = {"inputs": ROW} | body
    with pytest.raises(kind) as over_grpc:
        served.client.predict(model, **body)
    assert words in str(over_grpc.value)

    reply = served.http.post(f"/v1/models/{model}/predict", content=json.dumps(body))
    assert reply.status_code == (404 if kind is errors.NotFound else 422)
    assert reply.headers["content-type"] == "application/problem+json"
    error = Problem.model_validate(reply.json()).error()
    assert type(error) is kind
    assert words in str(error)


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"json_inputs": "{"}, "json_inputs is not valid JSON"),
        ({"json_inputs": "[" * 40 + "]" * 40}, "YOTO_MAX_NESTING"),
        ({"json_inputs": "[]", "inputs": [pb.Tensor(name="a", numbers=[1])]}, "object of columns"),
        (
            {"json_inputs": '{"a": [1]}', "inputs": [pb.Tensor(name="a", numbers=[1])]},
            "inputs.a is given twice",
        ),
        ({"weights": {"under": 1}, "row_weights": {"under": pb.Numbers(values=[1])}}, "keep one"),
    ],
)
def test_a_malformed_message_is_an_invalid_argument(served, fields, words):
    with grpc.insecure_channel(served.address) as channel, pytest.raises(grpc.RpcError) as refused:
        InferenceStub(channel).Predict(pb.PredictRequest(model="demand", **fields))
    assert refused.value.code() == grpc.StatusCode.INVALID_ARGUMENT
    assert words in refused.value.details()


def test_a_goal_gives_the_weights_that_the_front_vouches_for(served):
    expected = resolve(Goal.model_validate(FAIR), churn_bundle().manifest.front)
    over_rest = served.http.post("/v1/models/churn/resolve", json={"goal": FAIR}).json()
    for found in (served.client.resolve("churn", FAIR), ResolveReply.model_validate(over_rest)):
        assert found == ResolveReply(model="churn", version=1, **dict(expected))
    reply = served.client.predict("churn", SHOP_INPUTS, goal=FAIR)
    assert reply.weights == expected.weights
    assert_same(reply.outputs, Predictor(churn_bundle()).predict(SHOP_INPUTS, expected.weights))


def test_a_repeated_goal_is_resolved_once(served, monkeypatch):
    goals = []
    monkeypatch.setattr(
        "yoto_service.inference.routes.resolve", lambda *args: goals.append(args) or resolve(*args)
    )
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda _: served.client.predict("demand", ROW, goal={"minimize": "mae"}), range(24)))
    assert len(goals) == 1


def test_a_sweep_gives_what_separate_calls_would(served):
    points = served.client.sweep("demand", SHOP_INPUTS, steps=3)
    assert [point.weights["under"] for point in points] == [0.1, 1, 10]
    body = {"inputs": SHOP_INPUTS, "weights": [{"under": 0.1}, {}, {"under": 10}]}
    over_rest = SweepReply.model_validate(served.http.post("/v1/models/demand/sweep", json=body).json())
    assert over_rest.blanks == points[0].blanks == {"price": 1}
    for point in (*points, *over_rest.points, *served.client.sweep("demand", **body)):
        assert_same(point.outputs, Predictor(demand_bundle()).predict(SHOP_INPUTS, point.weights))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"steps": 1}, "steps is 1"),
        ({"term": "over"}, "no range called 'over'"),
        ({"weights": [{}] * 257}, "1 to 256"),
        ({"weights": [{}], "steps": 3}, "leave out"),
        ({"weights": [{}, {"under": 99}]}, "weights.under is 99"),
        ({"inputs": {name: values * 1000 for name, values in ROW.items()}, "steps": 101}, "YOTO_MAX_ROWS"),
    ],
)
def test_a_wrong_sweep_is_refused(served, options, words):
    with pytest.raises(errors.InvalidInput, match=words):
        served.client.sweep("demand", **{"inputs": ROW} | options)


def test_images_are_answered_in_kind(served):
    pixels = digit_pixels()[0][:3]
    files = [encode_png(each) for each in pixels]
    predictor, weights = Predictor(vae_bundle()), {"kl": 0.5}
    for image in (pixels, list(pixels)):
        reply = served.client.predict("vae", {"image": image}, weights=weights)
        assert reply.outputs["image"].dtype == np.uint8
        assert_same(reply.outputs, predictor.predict({"image": pixels}, weights))
    expected = predictor.predict({"image": files}, weights)
    assert_same(served.client.predict("vae", {"image": files}, weights=weights).outputs, expected)

    body = {"inputs": {"image": [base64.b64encode(file).decode() for file in files]}, "weights": weights}
    over_rest = served.http.post("/v1/models/vae/predict", json=body).json()["outputs"]["image"]
    assert [base64.b64decode(text) for text in over_rest] == expected["image"]

    latent = served.client.predict("vae", {"image": files}, weights=weights, operation="encode").outputs
    assert_same(served.client.predict("vae", latent, weights=weights, operation="decode").outputs, expected)


def test_a_model_describes_itself_alike_on_both_interfaces(served):
    for name in ("vae", "demand", "churn"):
        info = served.client.model(name)
        assert info == ModelInfo.model_validate(served.http.get(f"/v1/models/{name}").json())
    assert info.job == served.models.state("churn").versions[1].job
    assert info.package == "yoto-serve"
    assert info.spec == churn_bundle().manifest.spec
    assert (info.terms["parity"].low, info.terms["parity"].high, info.terms["error"].scale) == (0.01, 1, None)
    assert info.operations[info.default_operation].inputs[2].label_count == 3
    assert served.http.get("/v1/models/churn/front").json() == churn_bundle().manifest.front.model_dump(
        mode="json"
    )


def test_a_description_cuts_an_inputs_labels_short(served, monkeypatch):
    monkeypatch.setattr("yoto_service.inference.descriptions.MOST_LABELS", 1)
    operation = served.client.model("churn").operations["predict"]
    assert (len(operation.inputs[2].labels), operation.inputs[2].label_count) == (1, 3)
    assert operation.outputs[1].labels == ["no", "yes"]
