"""The tests of `yoto-client`, for an environment that has nothing else. `test_dependencies.py` runs them.

The server at `YOTO_URL` and `INFERENCE_ADDRESS` has the dataset `shop`.
"""

import asyncio
import os
from importlib.util import find_spec

import pytest

from yoto_client import AsyncInferenceClient, Client, InferenceClient, Request
from yoto_spec.errors import InvalidInput, NotFound

ADDRESS = os.environ["INFERENCE_ADDRESS"]
ROW = {"price": 2.5, "stock": 10, "region": "north"}
MEDIAN = pytest.approx(52.5, abs=4)


@pytest.fixture(scope="module")
def model():
    objectives = {kind: {"kind": kind, "column": "demand"} for kind in ("under", "over")}
    task = {"kind": "supervised", "inputs": list(ROW), "objectives": objectives}
    with Client() as api:
        job = api.wait(api.submit({"model": "alone", "dataset": "shop", "task": task, "steps": 300}).id)
        api.set_preset(job.model, "median", weights={"under": 1})
    return job.model


def test_the_rest_of_the_product_is_absent():
    assert not any(map(find_spec, ["torch", "yoto_engine", "pyarrow", "fastapi"]))


def test_uploading_and_predicting_over_http(model, tmp_path):
    (path := tmp_path / "few.csv").write_text("a,b\n1,x\n2,y\n")
    with Client() as api:
        assert api.upload(path).rows == 2
        assert api.predict(model, [ROW], preset="median").outputs["demand"][0] == MEDIAN
        assert api.front(model).points
        with pytest.raises(NotFound):
            api.model("absent")


def test_the_blocking_grpc_client(model):
    with InferenceClient(ADDRESS) as client:
        assert client.predict(model, [ROW], preset="median").outputs["demand"][0] == MEDIAN
        low, high = client.sweep(model, [ROW], term="under", steps=2)
        assert low.outputs["demand"][0] < high.outputs["demand"][0]
        (streamed,) = client.stream([Request(model, [ROW], preset="median")])
        assert streamed.outputs["demand"][0] == MEDIAN
        with pytest.raises(InvalidInput, match="range"):
            client.predict(model, [ROW], weights={"under": 1e9})


def test_the_asynchronous_grpc_client(model):
    async def predict_together():
        async with AsyncInferenceClient(ADDRESS) as client:
            return await asyncio.gather(*(client.predict(model, [ROW], preset="median") for _ in range(20)))

    assert [each.outputs["demand"][0] for each in asyncio.run(predict_together())] == [MEDIAN] * 20
