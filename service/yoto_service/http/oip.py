"""The Open Inference Protocol over REST, with Triton's binary tensor extension."""

from functools import partial
from typing import Annotated, Any

from fastapi import APIRouter, Request, Response
from pydantic import Field

from yoto.v1.tensors import Values
from yoto_service.base.json_limits import check_json
from yoto_service.base.json_text import dump_json, load_json
from yoto_service.http.bodies import JsonReply
from yoto_service.http.inference import service_of
from yoto_service.http.plain_routes import PlainRoute, Post
from yoto_service.inference.answers import Answer
from yoto_service.inference.executor import parse_request
from yoto_service.inference.service import InferenceService
from yoto_service.oip import calls, tensors
from yoto_spec.api import requests
from yoto_spec.config.limits import Limits
from yoto_spec.errors import Conflict, InvalidInput, Unavailable, Unreadable, quote
from yoto_spec.schema import Record, parse

_TAG = "Open Inference Protocol"
_HEADER_LENGTH = "inference-header-content-length"

router = APIRouter(prefix="/v2", tags=[_TAG])


class _Named(Record):
    name: str
    parameters: dict[str, calls.Parameter | None] | None = None

    def get(self, name: str, default: object = None) -> object:
        return (self.parameters or {}).get(name, default)


class _Input(_Named):
    datatype: str
    shape: Annotated[list[int], Field(max_length=8)]
    data: list[Any] | None = None


class _Request(_Named):
    name: str = ""
    id: str | None = None
    inputs: list[_Input]
    outputs: list[_Named] | None = None


@router.get("")
async def server_metadata() -> Response:
    return JsonReply(calls.SERVER)


@router.get("/health/live")
async def server_live() -> Response:
    return JsonReply({"live": True})


@router.get("/health/ready")
async def server_ready(request: Request) -> Response:
    await service_of(request).readiness.check()
    return JsonReply({"ready": True})


@router.get("/models/{name}")
@router.get("/models/{name}/versions/{version}", include_in_schema=False)
async def model_metadata(request: Request, name: str) -> Response:
    return JsonReply(await calls.metadata(service_of(request), _reference(request, name)))


@router.get("/models/{name}/ready")
@router.get("/models/{name}/versions/{version}/ready", include_in_schema=False)
async def model_ready(request: Request, name: str) -> Response:
    """Loads the model if need be. The protocol wants a 4xx status for one that is not ready."""
    try:
        version = await service_of(request).load(_reference(request, name))
    except (Unavailable, Unreadable) as error:
        raise Conflict(str(error)) from None
    return JsonReply({"name": version.model, "ready": True})


async def model_infer(service: InferenceService, post: Post) -> Response:
    """λ is the parameter `weights.<term>`, `goal` or `preset`, or the per-row input `weights.<term>`."""
    size = len(post.body)
    asked, request = await parse_request(size, partial(_parse, post, service.limits))
    return await service.predict(request, size, partial(_reply, asked))


plain_routes = [
    PlainRoute("/v2/models/{name}/infer", model_infer, _TAG),
    PlainRoute("/v2/models/{name}/versions/{version}/infer", model_infer, _TAG),
]


def _reference(request: Request, name: str) -> str:
    return calls.reference(name, request.path_params.get("version"))


def _parse(post: Post, limits: Limits) -> tuple[_Request, requests.Request]:
    """A request as the protocol has it, and as the service takes it."""
    if post.headers.get(b"content-encoding", b"identity") != b"identity":
        raise InvalidInput("Content-Encoding: a compressed body is not read; send it as it is")
    header = post.body
    if (length := post.headers.get(_HEADER_LENGTH.encode())) is not None:
        if not (length.isdigit() and len(length) < 19 and int(length) <= len(post.body)):
            raise InvalidInput(
                f"{_HEADER_LENGTH} is {quote(length.decode('latin-1'))}; "
                "give the length of the JSON that opens the body"
            )
        header = post.body[: int(length)]
    check_json(header, limits)
    asked = parse(_Request, load_json(header, "the body"))
    limits.check("max_columns", len(asked.inputs), "the number of inputs")
    ref = calls.reference(post.path["name"], post.path.get("version"))
    inputs = _inputs(asked, post.body, len(header), limits.max_rows)
    return asked, calls.request_of(ref, inputs, asked.parameters or {})


def _inputs(asked: _Request, body: bytes, at: int, most_rows: int) -> list[tuple[str, Values]]:
    """Each input's values, from the JSON or from the binary data that starts `at` in the body."""
    inputs = []
    for each in asked.inputs:
        size = each.get("binary_data_size")
        if size is None:
            values = tensors.from_list(each.name, each.datatype, each.shape, each.data or [])
        elif isinstance(size, int) and 0 <= size <= len(body) - at:
            values = tensors.from_raw(each.name, each.datatype, each.shape, body[at : at + size], most_rows)
            at += size
        else:
            raise InvalidInput(
                f"inputs.{each.name[:64]}: binary_data_size is {quote(size)}, "
                f"with {len(body) - at} bytes left in the body; make them agree"
            )
        inputs.append((each.name, values))
    return inputs


def _reply(asked: _Request, answer: Answer) -> Response:
    result = calls.result_of(answer, asked.parameters or {}, [output.name for output in asked.outputs or ()])
    all_binary = asked.get("binary_data_output")
    binary = {output.name: output.get("binary_data", all_binary) for output in asked.outputs or ()}
    outputs: list[dict[str, object]] = []
    blobs: list[bytes] = []
    for name, values in result.outputs.items():
        outputs.append(
            {"name": name, "datatype": tensors.datatype_of(values), "shape": tensors.shape_of(values)}
        )
        if binary.get(name, all_binary):
            blobs.append(tensors.to_raw(values))
            outputs[-1]["parameters"] = {"binary_data_size": len(blobs[-1])}
        else:
            outputs[-1]["data"] = values if isinstance(values, list) else values.ravel()
    reply = {
        "model_name": result.model,
        "model_version": str(result.version),
        "id": asked.id or "",
        "parameters": result.parameters,
        "outputs": outputs,
    }
    if not blobs:
        return JsonReply(reply)
    header = dump_json(reply)
    return Response(
        b"".join([header, *blobs]), 200, {_HEADER_LENGTH: str(len(header))}, "application/octet-stream"
    )
