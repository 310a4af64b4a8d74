"""Calls to the other servers, in the forms that `peers.model` takes."""

import struct
from collections.abc import Mapping
from contextlib import asynccontextmanager
from typing import Any

import aiohttp
import numpy as np
import orjson
from tritonclient.grpc.service_pb2 import ModelInferRequest, ModelInferResponse

from benchmarks.serving import http1, http2
from benchmarks.serving.load import Read
from benchmarks.serving.our_clients import (
    JSON,
    OIP_GRPC,
    OIP_REST,
    PREDICT,
    Connected,
    from_json,
    json_row,
    messages,
)
from benchmarks.serving.servers import Running
from benchmarks.serving.workloads import MODEL, Workload

_TENSOR = {"name": "request", "datatype": "BYTES", "shape": [1, 1]}


@asynccontextmanager
async def echo(server: Running, work: Workload, _callers: int) -> Connected:
    requests = [message.SerializeToString() for message in messages(work)]

    def read(row: int, reply: bytes) -> Mapping[str, Any]:
        """The right answer of an echo is the request."""
        assert reply == requests[row]
        return {name: values[row] for name, values in work.expected.items()}

    async with http2.calls(server.grpc, PREDICT, requests, {}) as send:
        yield send, read


@asynccontextmanager
async def mosec(server: Running, work: Workload, callers: int) -> Connected:
    bodies, read = _compact(work)
    async with http1.calls(
        server.http, callers, [http1.request("/inference", body, {}) for body in bodies]
    ) as send:
        yield send, read


@asynccontextmanager
async def mosec_by_aiohttp(server: Running, work: Workload, callers: int) -> Connected:
    objects, url = _objects(work), f"http://127.0.0.1:{server.http}/inference"

    async def send(row: int) -> Any:
        async with session.post(url, data=orjson.dumps(objects[row])) as reply:
            return orjson.loads(await reply.read())

    async with aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=callers),
        cookie_jar=aiohttp.DummyCookieJar(),
        skip_auto_headers=["user-agent", "accept", "accept-encoding"],
    ) as session:
        yield send, lambda _, reply: reply


@asynccontextmanager
async def mlserver_grpc(server: Running, work: Workload, _callers: int) -> Connected:
    bodies, read = _compact(work)
    tensors = (_TENSOR | {"contents": {"bytes_contents": [body]}} for body in bodies)
    requests = [ModelInferRequest(model_name=MODEL, inputs=[each]).SerializeToString() for each in tensors]
    parse = ModelInferResponse.FromString
    async with http2.calls(server.grpc, OIP_GRPC, requests, {}) as send:
        yield send, lambda row, reply: read(row, parse(reply).outputs[0].contents.bytes_contents[0])


@asynccontextmanager
async def mlserver_rest(server: Running, work: Workload, callers: int) -> Connected:
    tensors = (_TENSOR | {"data": [orjson.dumps(each).decode()]} for each in _objects(work))
    requests = [http1.request(OIP_REST, orjson.dumps({"inputs": [each]}), JSON) for each in tensors]
    async with http1.calls(server.http, callers, requests) as send:
        yield send, lambda _, reply: from_json(orjson.loads(orjson.loads(reply)["outputs"][0]["data"][0]))


@asynccontextmanager
async def litserve(server: Running, work: Workload, callers: int) -> Connected:
    requests = [http1.request("/predict", orjson.dumps(each), JSON) for each in _objects(work)]
    async with http1.calls(server.http, callers, requests) as send:
        yield send, lambda _, reply: from_json(orjson.loads(reply))


def _objects(work: Workload) -> list[dict[str, Any]]:
    return [{"row": json_row(work, row), "weight": weight} for row, weight in enumerate(work.weights)]


def _compact(work: Workload) -> tuple[list[bytes], Read]:
    """The cheapest bodies for a peer to take apart, and how to read its answers to them."""
    if "image" not in work.columns:
        return list(map(orjson.dumps, _objects(work))), lambda _, reply: orjson.loads(reply)
    pairs = zip(work.weights, work.columns["image"], strict=True)
    bodies = [struct.pack("<f", weight) + pixels.tobytes() for weight, pixels in pairs]
    return bodies, lambda _, reply: {"image": np.frombuffer(reply, np.uint8)}
