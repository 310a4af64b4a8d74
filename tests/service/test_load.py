"""Queues, batches, deadlines and streams, with one model held up on purpose."""

import json
import socket
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest

from tests.support.bundles import churn_bundle, demand_bundle
from tests.support.serving import ROW, Hold, Server
from tests.support.waiting import wait_for
from yoto.v1 import inference_pb2 as pb
from yoto.v1.inference_pb2_grpc import InferenceStub
from yoto_client import Request
from yoto_client.requests import predict_message
from yoto_engine.inference.predictor import Predictor
from yoto_service.grpc import streams
from yoto_spec.errors import Overloaded, Unavailable, YotoError

SLOW = predict_message(Request("slow", ROW))


@pytest.fixture
def hold(monkeypatch):
    return Hold(monkeypatch, demand_bundle())


@pytest.fixture
def server(tmp_path, hold):
    """The model `slow` is busy with one call, and has room for nine more."""
    bundles = {"slow": demand_bundle(), "fast": churn_bundle()}
    with (
        Server(tmp_path, bundles, max_queued_calls=10, max_queued_bytes=100_000, max_batch_rows=4) as server,
        grpc.insecure_channel(server.address) as channel,
    ):
        server.stub = InferenceStub(channel)
        server.first = server.stub.Predict.future(SLOW)
        assert hold.entered.wait(60)
        yield server
        hold.release()


def wait_for_queue(server, calls):
    wait_for(lambda: server.waiting("slow") == calls)


def test_a_full_queue_refuses_at_once_and_holds_up_no_other_model(server, hold):
    waiting = [server.stub.Predict.future(SLOW) for _ in range(9)]
    wait_for_queue(server, 10)
    with pytest.raises(Overloaded):
        server.client.predict("slow", ROW)
    assert server.stub.Predict.future(SLOW).code() == grpc.StatusCode.RESOURCE_EXHAUSTED
    refused = server.http.post("/v1/models/slow/predict", json={"inputs": ROW})
    assert (refused.status_code, refused.headers["retry-after"]) == (429, "1")
    assert server.client.predict("fast", ROW).version == 1

    hold.release()
    assert all(call.result().version == 1 for call in waiting)
    assert hold.batches == [1, 4, 4, 1]


def test_the_queue_is_bounded_in_bytes_too(server):
    with pytest.raises(Overloaded):
        server.client.predict("slow", ROW | {"note": ["x" * 100_000]})


def test_expired_cancelled_and_abandoned_calls_never_run(server, hold):
    with pytest.raises(Unavailable, match="in time"):
        server.client.predict("slow", ROW, timeout=0.2)
    wait_for_queue(server, 1)

    cancelled = server.stub.Predict.future(SLOW)
    body = json.dumps({"inputs": ROW})
    with socket.create_connection(server.http_address.split(":")) as connection:
        head = (
            f"POST /v1/models/slow/predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n\r\n"
        )
        connection.sendall((head + body).encode())
        wait_for_queue(server, 3)
    cancelled.cancel()
    wait_for_queue(server, 1)

    hold.release()
    server.first.result()
    server.client.predict("slow", ROW)
    assert hold.batches == [1, 1]


def test_a_call_that_breaks_the_model_fails_alone(tmp_path, monkeypatch):
    run = Predictor.run

    def fragile(predictor, calls):
        if any(7 in np.ravel(call.weights["under"]) for call in calls):
            raise RuntimeError("a secret")
        return run(predictor, calls)

    monkeypatch.setattr(Predictor, "run", fragile)
    hold = Hold(monkeypatch, demand_bundle())
    with Server(tmp_path, {"slow": demand_bundle()}) as server, ThreadPoolExecutor(4) as pool:
        calls = []
        for weight in (1, 6, 7, 8):
            calls.append(pool.submit(server.client.predict, "slow", ROW, weights={"under": weight}))
            assert hold.entered.wait(60)
        wait_for_queue(server, 4)
        hold.release()
        error = calls.pop(2).exception()
        assert [call.result().weights["under"] for call in calls] == [1, 6, 8]
    assert hold.batches[:2] == [1, 3]
    assert type(error) is YotoError
    assert "request id" in str(error)
    assert "secret" not in str(error)


def test_a_stream_answers_a_fast_model_ahead_of_a_slow_one(server, hold):
    messages = [SLOW, predict_message(Request("fast", ROW)), predict_message(Request("none", ROW))]
    numbered = [pb.NumberedRequest(id=i, request=message) for i, message in enumerate(messages)]
    call = server.stub.PredictStream(iter([pb.PredictStreamRequest(requests=numbered)]))
    replies = (reply for message in call for reply in message.replies)
    early = {reply.id: reply for reply in (next(replies), next(replies))}
    assert early[1].response.model == "fast"
    assert (early[2].error.code, early[2].error.kind) == (5, "NotFound")
    hold.release()
    assert [reply.id for reply in replies] == [0]


def test_replies_share_a_message_only_while_it_stays_small(server, monkeypatch):
    def lengths(rows):
        request = predict_message(Request("fast", {name: values * rows for name, values in ROW.items()}))
        message = pb.PredictStreamRequest(
            requests=[pb.NumberedRequest(id=i, request=request) for i in range(8)]
        )
        replies = list(server.stub.PredictStream(iter([message])))
        assert sorted(reply.id for each in replies for reply in each.replies if reply.response.version) == [
            *range(8)
        ]
        return [len(each.replies) for each in replies]

    monkeypatch.setattr(streams, "_SHARED_BYTES", 1000)
    wait_for(lambda: max(lengths(1)) > 1)
    assert lengths(100) == [1] * 8


@pytest.mark.parametrize("gather", [list, iter])
def test_a_stream_is_slowed_down_and_not_refused(tmp_path, hold, gather):
    with (
        Server(tmp_path, {"slow": demand_bundle()}, max_queued_calls=10) as server,
        ThreadPoolExecutor(1) as pool,
    ):
        results = pool.submit(list, server.client.stream(gather([Request("slow", ROW)] * 100)))
        wait_for_queue(server, 10)
        hold.release()
        assert [result.version for result in results.result()] == [1] * 100
