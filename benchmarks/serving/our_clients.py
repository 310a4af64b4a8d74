"""Each of our interfaces.

Except in `python`, requests are bytes before the clock starts, and replies are read after it has stopped.
"""

import asyncio
import base64
import io
import json
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import asynccontextmanager
from typing import Any

import numpy as np
import orjson
from PIL import Image
from tritonclient import grpc as triton_grpc
from tritonclient import http as triton_http
from tritonclient.grpc.service_pb2 import ModelInferRequest, ModelInferResponse
from tritonclient.utils import np_to_triton_dtype, serialize_byte_tensor

from benchmarks.serving import http1, http2
from benchmarks.serving.load import Client, Read, Send
from benchmarks.serving.servers import Running
from benchmarks.serving.workloads import MODEL, ROWS, Workload
from yoto.v1 import inference_pb2 as pb
from yoto_client import AsyncInferenceClient, Request
from yoto_client.replies import prediction
from yoto_client.requests import predict_message
from yoto_engine.formats.images import encode_png

Connected = AsyncIterator[tuple[Send, Read]]

PREDICT = "/yoto.v1.Inference/Predict"
OIP_GRPC = "/inference.GRPCInferenceService/ModelInfer"
OIP_REST = f"/v2/models/{MODEL}/infer"
JSON = {"content-type": "application/json"}
_SCRAPE_SECONDS = 0.5
_LARGE_BYTES = 10_000_000


def messages(work: Workload) -> list[pb.PredictRequest]:
    return [predict_message(Request(MODEL, work.inputs(row), **work.trade_off(row))) for row in range(ROWS)]


def json_row(work: Workload, row: int) -> dict[str, Any]:
    return {
        name: base64.b64encode(encode_png(value)).decode() if name == "image" else value
        for name, (value,) in work.inputs(row).items()
    }


def from_json(outputs: Mapping[str, Any]) -> Mapping[str, Any]:
    if "image" not in outputs:
        return outputs
    return {"image": np.asarray(Image.open(io.BytesIO(base64.b64decode(np.ravel(outputs["image"])[0]))))}


@asynccontextmanager
async def unary(server: Running, work: Workload, _callers: int) -> Connected:
    requests = [message.SerializeToString() for message in messages(work)]
    async with http2.calls(server.grpc, PREDICT, requests, server.headers) as send:
        yield send, lambda _, reply: prediction(pb.PredictResponse.FromString(reply)).outputs


@asynccontextmanager
async def stream(server: Running, work: Workload, _callers: int, shared: bool = False) -> Connected:
    def split(message: bytes) -> Iterator[tuple[int, pb.PredictResponse]]:
        return ((each.id, each.response) for each in pb.PredictStreamResponse.FromString(message).replies)

    requests = [
        pb.PredictStreamRequest(requests=[pb.NumberedRequest(id=row, request=message)]).SerializeToString()
        for row, message in enumerate(messages(work))
    ]
    async with http2.calls(server.grpc, f"{PREDICT}Stream", requests, server.headers, split, shared) as send:
        yield send, lambda _, reply: prediction(reply).outputs


@asynccontextmanager
async def json_rest(server: Running, work: Workload, callers: int) -> Connected:
    bodies = (orjson.dumps({"inputs": [json_row(work, row)], **work.trade_off(row)}) for row in range(ROWS))
    requests = [http1.request(f"/v1/models/{MODEL}/predict", body, JSON | server.headers) for body in bodies]
    async with http1.calls(server.http, callers, requests) as send:
        yield send, lambda _, reply: from_json(orjson.loads(reply)["outputs"])


@asynccontextmanager
async def binary_rest(server: Running, work: Workload, callers: int) -> Connected:
    def request(row: int) -> bytes:
        tensors = _tensors(work, row)
        inputs = [tensor | {"parameters": {"binary_data_size": len(raw)}} for tensor, raw in tensors]
        parameters = {f"weights.{work.term}": work.weights[row], "binary_data_output": True}
        header = orjson.dumps({"inputs": inputs, "parameters": parameters})
        body = header + b"".join(raw for _, raw in tensors)
        return http1.request(
            OIP_REST, body, {"inference-header-content-length": len(header)} | server.headers
        )

    def read(_row: int, reply: bytes) -> Mapping[str, Any]:
        _, length = json.JSONDecoder().raw_decode(reply.decode("latin-1"))
        result = triton_http.InferResult.from_response_body(reply, header_length=length)
        return {name: result.as_numpy(name) for name in work.expected}

    async with http1.calls(server.http, callers, list(map(request, range(ROWS)))) as send:
        yield send, read


@asynccontextmanager
async def oip_grpc(server: Running, work: Workload, _callers: int) -> Connected:
    def request(row: int) -> bytes:
        inputs, raws = zip(*_tensors(work, row), strict=True)
        message = ModelInferRequest(model_name=MODEL, inputs=inputs, raw_input_contents=raws)
        message.parameters[f"weights.{work.term}"].double_param = work.weights[row]
        return bytes(message.SerializeToString())

    def read(_row: int, reply: bytes) -> Mapping[str, Any]:
        result = triton_grpc.InferResult(ModelInferResponse.FromString(reply))
        return {name: result.as_numpy(name) for name in work.expected}

    async with http2.calls(server.grpc, OIP_GRPC, list(map(request, range(ROWS))), server.headers) as send:
        yield send, read


@asynccontextmanager
async def python(server: Running, work: Workload, _callers: int) -> Connected:
    rows = [(work.inputs(row), work.trade_off(row)) for row in range(ROWS)]
    async with AsyncInferenceClient(f"127.0.0.1:{server.grpc}", token="") as client:
        yield lambda row: client.predict(MODEL, rows[row][0], **rows[row][1]), lambda _, reply: reply.outputs


def scraped(client: Client) -> Client:
    """The same, while `/metrics` is read thirty times as often as is usual."""
    return _beside(client, lambda server, _: http1.request("/metrics", None, server.headers), _SCRAPE_SECONDS)


def beside_large_calls(client: Client) -> Client:
    """The same, while another caller sends one large JSON request after another."""

    def request(server: Running, work: Workload) -> bytes:
        rows = [json_row(work, row) for row in range(ROWS)]
        body = orjson.dumps({"inputs": rows * (_LARGE_BYTES // len(orjson.dumps(rows)))})
        return http1.request(f"/v1/models/{MODEL}/predict", body, JSON | server.headers)

    return _beside(client, request, 0)


def _beside(client: Client, request: Callable[[Running, Workload], bytes], seconds: float) -> Client:
    """A client, and beside it a caller who repeats an HTTP request at most once in so many seconds."""

    async def repeat(send: Send) -> None:
        while True:
            await asyncio.gather(send(0), asyncio.sleep(seconds))

    @asynccontextmanager
    async def both(server: Running, work: Workload, callers: int) -> Connected:
        async with (
            client(server, work, callers) as connected,
            http1.calls(server.http, 1, [request(server, work)]) as send,
            asyncio.TaskGroup() as tasks,
        ):
            repeating = tasks.create_task(repeat(send))
            yield connected
            repeating.cancel()

    return both


def _tensors(work: Workload, row: int) -> list[tuple[dict[str, Any], bytes]]:
    """Each input as the Open Inference Protocol describes it, and its raw bytes."""
    tensors = []
    for name, values in work.inputs(row).items():
        array = (
            np.array([values[0] or ""], object) if isinstance(values[0], str | None) else np.asarray(values)
        )
        raw = serialize_byte_tensor(array).item() if array.dtype == object else array.tobytes()
        tensors.append(
            ({"name": name, "datatype": np_to_triton_dtype(array.dtype), "shape": array.shape}, raw)
        )
    return tensors
