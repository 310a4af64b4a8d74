"""The gRPC server: inference, the Open Inference Protocol, health and reflection on one port."""

import contextlib
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

import grpc
import structlog
from google.protobuf import struct_pb2
from google.protobuf.descriptor_pool import DescriptorPool
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection, reflection_pb2, reflection_pb2_grpc

from yoto.v1 import inference_pb2 as pb
from yoto_service.base.access import Access
from yoto_service.base.listening import address, bind, tls_files
from yoto_service.base.settings import ServiceSettings
from yoto_service.grpc import oip
from yoto_service.grpc.calls import Context, abort, check_token, unary
from yoto_service.grpc.coalescer import Coalescer
from yoto_service.grpc.inference import Inference
from yoto_service.grpc.streams import Streams
from yoto_service.inference.service import InferenceService
from yoto_service.oip import messages
from yoto_spec.errors import Unavailable, YotoError

log = structlog.get_logger()

_INFERENCE = "yoto.v1.Inference"
_LARGEST_MESSAGE = 2**31 - 1


@contextlib.asynccontextmanager
async def grpc_server(
    settings: ServiceSettings, core: InferenceService, *, shared: bool = False
) -> AsyncIterator[int]:
    access = Access(settings)
    server = grpc.aio.server(
        options=[
            ("grpc.so_reuseport", int(shared)),
            ("grpc.max_receive_message_length", min(settings.limits.max_request_bytes, _LARGEST_MESSAGE)),
        ]
    )
    arrivals = Coalescer()
    inference = Inference(core, arrivals)
    streams = Streams(inference, access, settings.max_queued_calls)
    services: dict[str, dict[str, Any]] = {
        _INFERENCE: {
            "Predict": unary(access, pb.PredictRequest, inference.predict),
            "PredictStream": streams.handler(),
            "Sweep": unary(access, pb.SweepRequest, inference.sweep),
            "Resolve": unary(access, pb.ResolveRequest, inference.resolve),
            "GetModel": unary(access, pb.GetModelRequest, inference.get_model),
        },
        messages.SERVICE: oip.handlers(core, access, arrivals),
    }
    server.add_generic_rpc_handlers(
        [grpc.method_handlers_generic_handler(*each) for each in services.items()]
    )
    status = health.aio.HealthServicer()
    for name in services:
        await status.set(name, health_pb2.HealthCheckResponse.SERVING)
    health_pb2_grpc.add_HealthServicer_to_server(status, server)
    reflection_pb2_grpc.add_ServerReflectionServicer_to_server(
        _Reflection([*services, health.SERVICE_NAME, reflection.SERVICE_NAME], access), server
    )

    port = _listen(server, settings, shared)
    await server.start()
    log.info("serving gRPC", address=address(settings.host, port))
    try:
        yield port
    finally:
        await status.enter_graceful_shutdown()
        streams.drain()
        await server.stop(settings.drain_seconds)


def _listen(server: grpc.aio.Server, settings: ServiceSettings, shared: bool) -> int:
    # gRPC does not say why it cannot bind; the operating system does.
    bind(settings.host, settings.grpc_port, "grpc_port", shared=shared).close()
    where = address(settings.host, settings.grpc_port)
    try:
        if files := tls_files(settings):
            cert, key = (Path(file).read_bytes() for file in files)
            return server.add_secure_port(where, grpc.ssl_server_credentials([(key, cert)]))
        return server.add_insecure_port(where)
    except RuntimeError:
        raise Unavailable(f"cannot listen on {where}; choose another port with YOTO_GRPC_PORT") from None


class _Reflection:
    """Standard reflection, behind the token, over a pool that holds the private messages too."""

    def __init__(self, services: list[str], access: Access) -> None:
        pool = DescriptorPool()
        for file in (struct_pb2, pb, health_pb2, reflection_pb2):
            pool.AddSerializedFile(file.DESCRIPTOR.serialized_pb)
        pool.Add(messages.FILE)
        self._servicer = reflection.aio.ReflectionServicer(services, pool)
        self._access = access

    async def ServerReflectionInfo(
        self, requests: AsyncIterator[Any], context: Context
    ) -> AsyncIterator[Any]:
        try:
            check_token(self._access, context)
        except YotoError as error:
            await abort(context, error)
        async for reply in self._servicer.ServerReflectionInfo(requests, context):
            yield reply
