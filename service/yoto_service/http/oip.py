"""The Open Inference Protocol over REST, with Triton's binary tensor extension."""

from typing import Annotated, Any

from fastapi import APIRouter, Request, Response
from pydantic import Field

from yoto.v1.tensors import Values
from yoto_service.base.json_limits import JsonLimitChecker
from yoto_service.base.json_text import dump_json, load_json
from yoto_service.http.bodies import JsonReply
from yoto_service.http.inference import core_of
from yoto_service.oip import calls, tensors
from yoto_spec.errors import Conflict, InvalidInput, Unavailable, Unreadable, quote
from yoto_spec.schema import Record, parse

router = APIRouter(prefix="/v2", tags=["Open Inference Protocol"])

_HEADER_LENGTH = "inference-header-content-length"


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
    await core_of(request).check_ready()
    return JsonReply({"ready": True})


@router.get("/models/{name}")
@router.get("/models/{name}/versions/{version}", include_in_schema=False)
async def model_metadata(request: Request, name: str) -> Response:
    return JsonReply(await calls.metadata(core_of(request), _reference(request, name)))


@router.get("/models/{name}/ready")
@router.get("/models/{name}/versions/{version}/ready", include_in_schema=False)
async def model_ready(request: Request, name: str) -> Response:
    """Loads the model if need be. The protocol wants a 4xx status for one that is not ready."""
    try:
        version = await core_of(request).load(_reference(request, name))
    except (Unavailable, Unreadable) as error:
        raise Conflict(str(error)) from None
    return JsonReply({"name": version.model, "ready": True})


@router.post("/models/{name}/infer")
@router.post("/models/{name}/versions/{version}/infer", include_in_schema=False)
async def model_infer(request: Request, name: str) -> Response:
    """λ is the parameter `weights.<term>`, `goal` or `preset`, or the per-row input `weights.<term>`."""
    core, body = core_of(request), await request.body()
    if request.headers.get("content-encoding", "identity") != "identity":
        raise InvalidInput("Content-Encoding: a compressed body is not read; send it as it is")
    length = request.headers.get(_HEADER_LENGTH, str(len(body)))
    if not (length.isdecimal() and len(length) < 19 and int(length) <= len(body)):
        raise InvalidInput(
            f"{_HEADER_LENGTH} is {quote(length)}; give the length of the JSON that opens the body"
        )
    header = body[: int(length)]
    JsonLimitChecker(core.limits).feed(header)
    asked = parse(_Request, load_json(header, "the body"))
    core.limits.check("max_columns", len(asked.inputs), "the number of inputs")
    inputs = _inputs(asked, body, len(header), core.limits.max_rows)
    wanted = [output.name for output in asked.outputs or ()]
    ref = _reference(request, name)
    return _reply(asked, await calls.infer(core, ref, inputs, asked.parameters or {}, wanted, len(body)))


def _reference(request: Request, name: str) -> str:
    return calls.reference(name, request.path_params.get("version"))


def _inputs(asked: _Request, body: bytes, at: int, most_rows: int) -> list[tuple[str, Values]]:
    inputs = []
    for each in asked.inputs:
        size = each.get("binary_data_size")
        if size is None:
            values = tensors.from_list(each.name, each.datatype, each.shape, each.data or [])
        elif isinstance(size, int) and 0 <= size <= len(body) - at:
            values = tensors.from_raw(
                each.name, each.datatype, each.shape, body[at : (at := at + size)], most_rows
            )
        else:
            raise InvalidInput(
                f"inputs.{each.name[:64]}: binary_data_size is {quote(size)}, "
                f"with {len(body) - at} bytes left in the body; make them agree"
            )
        inputs.append((each.name, values))
    return inputs


def _reply(asked: _Request, result: calls.Result) -> Response:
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
        "model_name": result.version.model,
        "model_version": str(result.version.number),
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
