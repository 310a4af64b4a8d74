"""The Open Inference Protocol over gRPC. A reply is raw or typed, as its request was."""

from functools import partial
from typing import Any

from yoto.v1.tensors import Values
from yoto_service.grpc.calls import Context, Guard, Handler, open_unary, unary
from yoto_service.grpc.coalescer import Coalescer
from yoto_service.inference.answers import Answer
from yoto_service.inference.executor import parse_request
from yoto_service.inference.service import InferenceService
from yoto_service.oip import calls, tensors
from yoto_service.oip.messages import message_class
from yoto_spec.api.requests import Request
from yoto_spec.config.limits import Limits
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


def handlers(service: InferenceService, guard: Guard, coalescer: Coalescer) -> dict[str, Handler]:
    async def server_live(_context: Context) -> Any:
        return message_class("ServerLiveResponse")(live=True)

    async def server_ready(_context: Context) -> Any:
        return message_class("ServerReadyResponse")(ready=await service.readiness.is_ready())

    async def server_metadata(_message: Any, _size: int) -> Any:
        return message_class("ServerMetadataResponse")(**calls.SERVER)

    async def model_ready(message: Any, _size: int) -> Any:
        reply = message_class("ModelReadyResponse")
        try:
            await service.load(calls.reference(message.name, message.version))
        except (NotFound, Unavailable, Unreadable):
            return reply(ready=False)
        return reply(ready=True)

    async def model_metadata(message: Any, _size: int) -> Any:
        fields = await calls.metadata(service, calls.reference(message.name, message.version))
        return message_class("ModelMetadataResponse")(**fields)

    async def model_infer(message: Any, size: int) -> Any:
        await coalescer.wait()
        request = await parse_request(size, partial(_request, message, service.limits))
        return await service.predict(request, size, partial(_reply, message))

    guarded = {
        "ServerMetadata": server_metadata,
        "ModelReady": model_ready,
        "ModelMetadata": model_metadata,
        "ModelInfer": model_infer,
    }
    return {
        "ServerLive": open_unary(server_live),
        "ServerReady": open_unary(server_ready),
        **{name: unary(guard, message_class(f"{name}Request"), answer) for name, answer in guarded.items()},
    }


def _request(message: Any, limits: Limits) -> Request:
    limits.check("max_columns", len(message.inputs), "the number of inputs")
    return calls.request_of(
        calls.reference(message.model_name, message.model_version),
        _inputs(message, limits.max_rows),
        {name: _parameter(value) for name, value in message.parameters.items()},
    )


def _parameter(value: Any) -> calls.Parameter | None:
    return getattr(value, field) if (field := value.WhichOneof("parameter_choice")) else None


def _inputs(message: Any, most_rows: int) -> list[tuple[str, Values]]:
    if not (raw := message.raw_input_contents):
        return [
            (each.name, tensors.from_list(each.name, each.datatype, each.shape[:], _typed(each)))
            for each in message.inputs
        ]
    if len(raw) != len(message.inputs):
        raise InvalidInput(f"raw_input_contents has {len(raw)} entries; give one for each input, or none")
    return [
        (each.name, tensors.from_raw(each.name, each.datatype, each.shape[:], data, most_rows))
        for each, data in zip(message.inputs, raw, strict=True)
    ]


def _typed(tensor: Any) -> list[Any]:
    return getattr(tensor.contents, _CONTENTS[tensor.datatype])[:] if tensor.datatype in _CONTENTS else []


def _reply(message: Any, answer: Answer) -> Any:
    result = calls.result_of(answer, message.parameters, [output.name for output in message.outputs])
    reply = message_class("ModelInferResponse")(
        model_name=result.model, model_version=str(result.version), id=message.id
    )
    for name, value in result.parameters.items():
        setattr(reply.parameters[name], "double_param" if isinstance(value, float) else "int64_param", value)
    for name, values in result.outputs.items():
        tensor = reply.outputs.add(
            name=name, datatype=tensors.datatype_of(values), shape=tensors.shape_of(values)
        )
        if message.raw_input_contents:
            reply.raw_output_contents.append(tensors.to_raw(values))
        else:
            flat = tensors.as_bytes(values) if isinstance(values, list) else values.ravel().tolist()
            getattr(tensor.contents, _CONTENTS[tensor.datatype]).extend(flat)
    return reply
