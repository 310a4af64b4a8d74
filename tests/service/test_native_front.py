"""The native gRPC front gives what grpcio gives."""

from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
import tritonclient.grpc

from tests.support.bundles import SHOP_INPUTS, churn_bundle, demand_bundle
from tests.support.serving import FAIR, ROW, Hold, Server, assert_same
from tests.support.waiting import wait_for
from yoto.v1.inference_pb2_grpc import InferenceStub
from yoto_client import InferenceClient, Request
from yoto_client.requests import predict_message
from yoto_service.base.settings import ServiceSettings
from yoto_service.grpc.server import check_front
from yoto_spec.errors import InvalidInput, Overloaded, TooLarge, Unauthenticated, Unavailable, YotoError

pytest.importorskip("pygrpc_native")

TOKEN = "predict-secret"
BEARER = [("authorization", f"Bearer {TOKEN}")]
NATIVE = {"grpc_front": "native", "predict_tokens": [TOKEN], "token": TOKEN}


@pytest.fixture(scope="module")
def native(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("home"), {"churn": churn_bundle()}, **NATIVE) as server:
        yield server


@pytest.mark.parametrize(
    ("model", "arguments"),
    [
        ("churn", {"weights": {"parity": 0.3}}),
        ("churn", {"goal": FAIR}),
        ("churn", {"inputs": {name: values * 50_000 for name, values in ROW.items()}}),
        ("churn", {"inputs": ROW | {"price": ["dear — ünïcode"]}}),
        ("churn", {"weights": {"parity": 99}}),
        ("churn@7", {}),
    ],
)
def test_answers_and_errors_are_those_of_grpcio(native, served, model, arguments):
    def outcome(server):
        try:
            return server.client.predict(model, **{"inputs": SHOP_INPUTS} | arguments)
        except YotoError as error:
            return type(error), str(error), getattr(error, "cell", None)

    got, expected = outcome(native), outcome(served)
    if not isinstance(expected, tuple):
        assert_same(got.outputs, expected.outputs)
        got.outputs = expected.outputs = None
    assert got == expected


def test_the_other_methods_are_passed_on_and_all_need_a_token(native):
    calls = [
        lambda client: client.predict("churn", ROW),
        lambda client: client.sweep("churn", ROW)[0],
        lambda client: client.model("churn"),
        lambda client: next(client.stream([Request("churn", ROW)])),
    ]
    with InferenceClient(native.address, token="wrong-secret") as stranger:
        for call in calls:
            assert call(native.client).version == 1
            with pytest.raises(Unauthenticated):
                call(stranger)
    with tritonclient.grpc.InferenceServerClient(native.address) as triton:
        assert triton.is_model_ready("churn", headers=dict(BEARER))


def test_each_call_of_a_burst_gets_its_own_answer(native):
    weights = [0.01 + index / 2100 for index in range(2000)]
    messages = [predict_message(Request("churn", ROW, weights={"parity": each})) for each in weights]
    with grpc.insecure_channel(native.address) as channel:
        predict = InferenceStub(channel).Predict
        calls = [predict.future(message, metadata=BEARER) for message in messages]
        assert [call.result().weights["parity"] for call in calls] == weights


def test_limits_deadlines_and_draining(tmp_path, monkeypatch):
    monkeypatch.setenv("YOTO_MAX_REQUEST_BYTES", "1000")
    hold = Hold(monkeypatch, demand_bundle())
    with (
        Server(tmp_path, {"m": demand_bundle()}, max_queued_calls=2, **NATIVE) as server,
        ThreadPoolExecutor(2) as pool,
    ):
        predict = server.client.predict
        with pytest.raises(TooLarge, match="YOTO_MAX_REQUEST_BYTES"):
            predict("m", ROW | {"note": ["x" * 1000]})
        calls = [pool.submit(predict, "m", ROW)]
        assert hold.entered.wait(60)
        with pytest.raises(Unavailable, match="in time"):
            predict("m", ROW, timeout=0.2)
        wait_for(lambda: server.waiting("m") == 1)
        calls.append(pool.submit(predict, "m", ROW))
        wait_for(lambda: server.waiting("m") == 2)
        with pytest.raises(Overloaded):
            predict("m", ROW)

        def is_draining():
            with pytest.raises((Overloaded, Unavailable)) as refused:
                predict("m", ROW)
            return refused.type is Unavailable

        server.stop()
        wait_for(is_draining)
        hold.release()
        assert [call.result().version for call in calls] == [1, 1]
    assert hold.batches == [1, 1]


def test_it_is_refused_where_it_would_let_other_users_in():
    with pytest.raises(InvalidInput, match="YOTO_PREDICT_TOKENS"):
        check_front(ServiceSettings(grpc_front="native"))
