"""The gRPC clients against a real server."""

import asyncio
import datetime
import subprocess
import sys
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

import yoto_client
from tests.support.bundles import SHOP_INPUTS, churn_bundle, demand_bundle, digit_pixels, vae_bundle
from tests.support.serving import FAIR, ROW, Hold, Server, assert_same, free_ports
from tests.support.waiting import wait_for
from yoto_client import AsyncInferenceClient, InferenceClient, Request
from yoto_client.requests import predict_message
from yoto_engine.formats.images import encode_png
from yoto_engine.inference.predictor import Predictor
from yoto_spec.errors import InvalidInput, NotFound, Unavailable

MANY = {name: values * 10 for name, values in SHOP_INPUTS.items()}
ROWS = [dict(zip(MANY, row, strict=True)) for row in zip(*MANY.values(), strict=True)]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    bundles = {"demand": demand_bundle(), "churn": churn_bundle(), "vae": vae_bundle()}
    with Server(tmp_path_factory.mktemp("home"), bundles) as server:
        yield server


def with_client(server, work):
    async def run():
        async with AsyncInferenceClient(server.address) as client:
            return await work(client)

    return server.run(run())


def together(server, calls):
    """The result or error of each `(model, inputs, options)`, all sent at once."""

    def work(client):
        sent = (client.predict(model, inputs, **options) for model, inputs, options in calls)
        return asyncio.gather(*sent, return_exceptions=True)

    return with_client(server, work)


def test_the_public_names():
    assert yoto_client.__all__ == [
        "AsyncInferenceClient",
        "Client",
        "InferenceClient",
        "InputWarning",
        "Prediction",
        "Predictions",
        "Request",
    ]
    assert all(getattr(yoto_client, name).__name__ == name for name in yoto_client.__all__)
    subprocess.run(
        [sys.executable, "-c", "import sys, yoto_client; assert 'grpc' not in sys.modules"], check=True
    )


@pytest.mark.parametrize(
    "inputs",
    [
        ROWS,
        [row | {f"extra{index}": index} for index, row in enumerate(ROWS)],
        pa.table(MANY),
        {name: tuple(values) for name, values in MANY.items()},
        {
            "price": np.array(MANY["price"], ">f4"),
            "stock": np.c_[MANY["stock"]],
            "region": np.array(MANY["region"]),
        },
        MANY | {"price": np.ma.masked_equal([2.5, 7, -1] * 10, -1), "region": np.c_[MANY["region"]]},
        MANY
        | {"price": [Decimal("2.5"), "7", np.float32("nan")] * 10, "stock": [np.int8(10), 40.0, "25"] * 10},
    ],
)
def test_inputs_may_come_in_any_usual_form(server, inputs):
    reply = server.client.predict("demand", inputs, weights={"under": np.float32(2)})
    assert_same(reply.outputs, Predictor(demand_bundle()).predict(MANY, {"under": 2}))
    assert (reply.blanks, reply.unseen) == ({"price": 10}, {"region": 10})
    assert reply.outputs["demand"].flags.writeable


def test_dates_travel_as_iso_text():
    inputs = {
        "a": np.array(["2024-01-31T12", "NaT"], "datetime64[ns]"),
        "b": [datetime.date(2024, 2, 1), None],
    }
    assert (
        predict_message(Request("m", inputs)).json_inputs
        == '{"a":["2024-01-31T12:00:00",null],"b":["2024-02-01",null]}'
    )


@pytest.mark.parametrize(
    ("inputs", "words"),
    [
        (ROW | {"price": [object()]}, "inputs.price: <object"),
        (ROW | {"region": [b"north", "south"]}, "inputs.region: b'north'"),
        (np.zeros((2, 3)), "inputs is a ndarray"),
    ],
)
def test_what_cannot_be_sent_is_named(server, inputs, words):
    with pytest.raises(InvalidInput, match=words):
        server.client.predict("demand", inputs)


def test_messages_past_grpcs_default_limit_pass_both_ways(server):
    pixels = np.zeros((70_000, 8, 8, 1), np.uint8)
    assert server.client.predict("vae", {"image": pixels}).outputs["image"].nbytes > 4 * 2**20


def test_an_unreachable_server_is_unavailable():
    with (
        InferenceClient(f"127.0.0.1:{free_ports(1)[0]}") as client,
        pytest.raises(Unavailable, match="cannot reach"),
    ):
        client.model("m")


def test_a_stream_keeps_the_order_and_outlives_bad_requests(server):
    weights = np.geomspace(0.1, 10, 200).tolist()
    requests = [Request("demand", ROW, weights={"under": weight}) for weight in weights]
    requests[1:1] = [Request("none", ROW), Request("demand", ROW, weights={"under": "much"})]

    async def streamed(client):
        return [result async for result in client.stream(requests)]

    for results in (list(server.client.stream(requests)), with_client(server, streamed)):
        assert isinstance(results.pop(1), NotFound)
        assert "weights.under is 'much'" in str(results.pop(1))
        assert [result.weights["under"] for result in results] == weights


def test_a_stream_raises_what_its_source_raised(server):
    results = server.client.stream(Request("demand", ROW, weights={"under": 1 / each}) for each in (1, 0))
    assert next(results).version == 1
    with pytest.raises(ZeroDivisionError):
        next(results)


def test_merged_calls_get_what_they_would_get_alone(server):
    random = np.random.default_rng(0)
    calls = []
    for index in range(300):
        start = random.integers(3)
        rows = ROWS[start : start + random.integers(1, 4)]
        options = [{"weights": {"parity": random.uniform(0.01, 1)}}, {"goal": FAIR}, {}][index % 3]
        calls.append(("churn", rows, options))
    before = server.metric("yoto_requests_total")
    merged = together(server, calls)
    assert server.metric("yoto_requests_total") - before <= 6

    for reply, (model, inputs, options) in zip(merged, calls, strict=True):
        alone = server.client.predict(model, inputs, **options)
        assert_same(reply.outputs, alone.outputs)
        assert (reply.weights, reply.blanks, reply.unseen) == (alone.weights, alone.blanks, alone.unseen)


def test_pictures_merge_too_up_to_a_size(server):
    pixels = digit_pixels()[0][:20]
    calls = [("vae", {"image": each[None]}, {"weights": {"kl": 1 + i}}) for i, each in enumerate(pixels)]
    large = [("vae", {"image": np.zeros((1, 1024, 1024), np.uint8)}, {})] * 3
    before = server.metric("yoto_requests_total")
    merged = together(server, calls + large)
    assert server.metric("yoto_requests_total") - before == 1 + 3

    mixed = [*calls[:2], ("vae", {"image": [encode_png(pixels[2])]}, calls[2][2])]
    for reply, (model, inputs, options) in zip(
        merged + together(server, mixed), calls + large + mixed, strict=True
    ):
        assert_same(reply.outputs, server.client.predict(model, inputs, **options).outputs)


def test_a_bad_call_among_merged_ones_fails_alone(server):
    calls = [("demand", ROW, {"weights": {"under": 1}})] * 20
    calls[3] = ("demand", ROW | {"price": ["cheap"]}, {"weights": {"under": 1}})
    calls[11] = ("demand", ROW, {"weights": {"under": 99}})
    calls[12] = ("demand", ROW | {"price": [1, 2]}, {"weights": {"under": 1}})
    results = together(server, [*calls, ("none", ROW, {}), ("none", ROW, {})])
    failed = {index: str(result) for index, result in enumerate(results) if isinstance(result, Exception)}
    assert list(failed) == [3, 11, 12, 20, 21]
    assert failed[3].startswith("inputs.price[0]")
    assert failed[11].startswith("weights.under is 99")


def test_a_merged_message_is_cancelled_with_the_last_of_its_calls(tmp_path, monkeypatch):
    hold = Hold(monkeypatch, demand_bundle())

    async def work(client):
        calls = [asyncio.create_task(client.predict(model, ROW)) for model in ("m", "m", "m@1", "m@1")]
        await asyncio.to_thread(wait_for, lambda: server.waiting("m") == server.waiting("m@1") == 1)
        for call in calls[1:]:
            call.cancel()
        await asyncio.to_thread(wait_for, lambda: not server.waiting("m@1"))
        with pytest.raises(Unavailable, match="in time"):
            await client.predict("m", ROW, timeout=0.05)
        hold.release()
        return await calls[0]

    with Server(tmp_path, {"m": demand_bundle()}) as server:
        assert with_client(server, work).version == 1


def test_the_async_client_has_the_other_calls_too(server):
    def work(client):
        return asyncio.gather(
            client.model("churn"), client.resolve("churn", FAIR), client.sweep("churn", ROW, steps=2)
        )

    info, resolution, points = with_client(server, work)
    assert (info, resolution) == (server.client.model("churn"), server.client.resolve("churn", FAIR))
    assert [point.weights["parity"] for point in points] == [0.01, 1]
