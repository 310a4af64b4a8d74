"""The Open Inference Protocol over gRPC. A reply is raw or typed, as its request was."""

from typing import Any

import grpc

from yoto.v1.tensors import Values
from yoto_service.base.access import Access
from yoto_service.grpc.calls import unary
from yoto_service.grpc.coalescer import Coalescer
from yoto_service.inference.service import InferenceService
from yoto_service.oip import calls, tensors
from yoto_service.oip.messages import message_class
from yoto_spec.errors import InvalidInput, NotFound, Unavailable, Unreadable

_CONTENTS = {
    "BOOL": "bool_contents",
    **dict.fromkeys(["INT8", "INT16", "INT32"], "int_contents"),
    "INT64": "int64_contents",
    **dict.fromkeys(["UINT8", "UINT16", "UINT32"], "uint_contents"),
    "UINT64": "uint64_contents",
    "FP32": "fp32_contents",
    "FP64": "fp64_contents",
    tensors.BYTES: "bytes_contents",
}


def handlers(
    core: InferenceService, access: Access, arrivals: Coalescer
) -> "dict[str, grpc.RpcMethodHandler[bytes, bytes]]":
    async def server_live(_request: Any, _size: int) -> Any:
        return message_class("ServerLiveResponse")(live=True)

    async def server_ready(_request: Any, _size: int) -> Any:
        reply = message_class("ServerReadyResponse")
        try:
            await core.check_ready()
        except Unavailable:
            return reply(ready=False)
        return reply(ready=True)

    async def server_metadata(_request: Any, _size: int) -> Any:
        return message_class("ServerMetadataResponse")(**calls.SERVER)

    async def model_ready(request: Any, _size: int) -> Any:
        reply = message_class("ModelReadyResponse")
        try:
            await core.load(calls.reference(request.name, request.version))
        except (NotFound, Unavailable, Unreadable):
            return reply(ready=False)
        return reply(ready=True)

    async def model_metadata(request: Any, _size: int) -> Any:
        fields = await calls.metadata(core, calls.reference(request.name, request.version))
        return message_class("ModelMetadataResponse")(**fields)

    async def model_infer(request: Any, size: int) -> Any:
        await arrivals.wait()
        core.limits.check("max_columns", len(request.inputs), "the number of inputs")
        result = await calls.infer(
            core,
            calls.reference(request.model_name, request.model_version),
            _inputs(request, core.limits.max_rows),
            {name: _parameter(value) for name, value in request.parameters.items()},
            [output.name for output in request.outputs],
            size,
        )
        return _reply(request, result)

    health = {"ServerLive": server_live, "ServerReady": server_ready}
    guarded = {
        "ServerMetadata": server_metadata,
        "ModelReady": model_ready,
        "ModelMetadata": model_metadata,
        "ModelInfer": model_infer,
    }
    return {
        name: unary(access if name in guarded else None, message_class(f"{name}Request"), answer)
        for name, answer in (health | guarded).items()
    }


def _parameter(value: Any) -> calls.Parameter | None:
    return getattr(value, field) if (field := value.WhichOneof("parameter_choice")) else None


def _inputs(request: Any, most_rows: int) -> list[tuple[str, Values]]:
    if not (raw := request.raw_input_contents):
        return [
            (each.name, tensors.from_list(each.name, each.datatype, each.shape[:], _typed(each)))
            for each in request.inputs
        ]
    if len(raw) != len(request.inputs):
        raise InvalidInput(f"raw_input_contents has {len(raw)} entries; give one for each input, or none")
    return [
        (each.name, tensors.from_raw(each.name, each.datatype, each.shape[:], data, most_rows))
        for each, data in zip(request.inputs, raw, strict=True)
    ]


def _typed(tensor: Any) -> list[Any]:
    return getattr(tensor.contents, _CONTENTS[tensor.datatype])[:] if tensor.datatype in _CONTENTS else []


def _reply(request: Any, result: calls.Result) -> Any:
    reply = message_class("ModelInferResponse")(
        model_name=result.version.model, model_version=str(result.version.number), id=request.id
    )
    for name, value in result.parameters.items():
        setattr(reply.parameters[name], "double_param" if isinstance(value, float) else "int64_param", value)
    for name, values in result.outputs.items():
        tensor = reply.outputs.add(
            name=name, datatype=tensors.datatype_of(values), shape=tensors.shape_of(values)
        )
        if request.raw_input_contents:
            reply.raw_output_contents.append(tensors.to_raw(values))
        else:
            flat = tensors.as_bytes(values) if isinstance(values, list) else values.ravel().tolist()
            getattr(tensor.contents, _CONTENTS[tensor.datatype]).extend(flat)
    return reply
