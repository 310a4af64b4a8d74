"""The gRPC server: inference, the Open Inference Protocol, health and reflection on one port."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import grpc
import structlog
from google.protobuf import struct_pb2
from google.protobuf.descriptor_pool import DescriptorPool
from grpc_health.v1 import health_pb2
from grpc_reflection.v1alpha import reflection, reflection_pb2, reflection_pb2_grpc

from yoto.v1 import inference_pb2 as pb
from yoto_service.base.access import Access
from yoto_service.base.listening import GREETING_SECONDS, address, bind, most_connections, tls_files
from yoto_service.base.settings import ServiceSettings
from yoto_service.grpc import health, oip
from yoto_service.grpc.calls import Context, Guard, abort, guard_of, unary
from yoto_service.grpc.coalescer import Coalescer
from yoto_service.grpc.streams import Streams
from yoto_service.inference.messages import MessageService
from yoto_service.inference.service import InferenceService
from yoto_service.oip import messages as oip_messages
from yoto_spec.errors import InvalidInput, Unavailable, YotoError

log = structlog.get_logger()

_INFERENCE = "yoto.v1.Inference"
_LARGEST_OPTION = 2**31 - 1


@contextlib.asynccontextmanager
async def grpc_server(
    settings: ServiceSettings, service: InferenceService, *, shared: bool = False
) -> AsyncIterator[int]:
    """Serve gRPC, and give the port. A `shared` port is served by other processes too."""
    access = Access(settings)
    # Neither library says why it cannot bind; the operating system does.
    bind(settings.host, settings.grpc_port, "grpc_port", shared=shared).close()
    front = _native_front if settings.grpc_front == "native" else _grpcio_front
    async with front(settings, service, access, shared) as port:
        log.info("serving gRPC", address=address(settings.host, port), front=settings.grpc_front)
        yield port


@contextlib.asynccontextmanager
async def _grpcio_front(
    settings: ServiceSettings, service: InferenceService, access: Access, shared: bool
) -> AsyncIterator[int]:
    server = grpc.aio.server(options=_options(settings, shared))
    port = _listen(server, settings)
    stop = await _start(server, settings, service, guard_of(access, settings.host, port))
    try:
        yield port
    finally:
        await stop()


@contextlib.asynccontextmanager
async def _native_front(
    settings: ServiceSettings, service: InferenceService, access: Access, shared: bool
) -> AsyncIterator[int]:
    check_front(settings)
    from yoto_service.grpc.native import native_front

    with TemporaryDirectory(prefix="yoto-grpc-") as folder:
        path = Path(folder, "socket")
        # The front keeps its connection to this server, so that must not be closed for its age.
        ageless = settings.model_copy(update={"connection_seconds": _LARGEST_OPTION})
        server = grpc.aio.server(options=_options(ageless, shared=False))
        server.add_insecure_port(f"unix:{path}")
        async with native_front(settings, MessageService(service), access.digests(), path, shared) as front:
            stop = await _start(server, settings, service, guard_of(access, settings.host, front.port))
            try:
                yield front.port
            finally:
                await asyncio.gather(front.drain(), stop())


def check_front(settings: ServiceSettings) -> None:
    """Refuse a front that cannot do what the other settings ask for."""
    if settings.grpc_front != "native":
        return
    if not find_spec("pygrpc_native"):
        raise InvalidInput("YOTO_GRPC_FRONT is native, which needs `pip install pygrpc-native==0.5.0`")
    if tls_files(settings):
        raise InvalidInput("YOTO_GRPC_FRONT is native, which has no TLS; unset it, or leave TLS to a proxy")
    if not Access(settings).needs_token:
        raise InvalidInput(
            "YOTO_GRPC_FRONT is native, which cannot tell this machine's users apart; "
            "set YOTO_PREDICT_TOKENS or YOTO_TOKEN_FILE"
        )


def _options(settings: ServiceSettings, shared: bool) -> list[tuple[str, int]]:
    # grpcio cancels the calls that it cannot hand over at once, unseen by us, past 1,000 of them by default.
    backlog = 2 * settings.max_queued_calls + 1000
    options = {
        "grpc.so_reuseport": int(shared),
        "grpc.max_receive_message_length": settings.limits.max_request_bytes,
        "grpc.server.max_pending_requests": backlog,
        "grpc.server.max_pending_requests_hard_limit": backlog,
        "grpc.max_allowed_incoming_connections": most_connections(),
        "grpc.server_handshake_timeout_ms": 1000 * GREETING_SECONDS,
        # Calls in progress, and streams, stay on the old connection for as long as they last.
        "grpc.max_connection_age_ms": 1000 * settings.connection_seconds,
        # Probing would let every call send megabytes before its caller is checked, and not just 64 KiB.
        "grpc.http2.bdp_probe": 0,
        # A client may ping as often as it likes, with or without a call, to keep its connection open.
        "grpc.keepalive_permit_without_calls": 1,
        "grpc.http2.max_ping_strikes": 0,
    }
    return [(name, min(value, _LARGEST_OPTION)) for name, value in options.items()]


async def _start(
    server: grpc.aio.Server, settings: ServiceSettings, service: InferenceService, guard: Guard
) -> Callable[[], Awaitable[None]]:
    """Add every service to a server and start it. The result stops it, after the calls in progress."""
    coalescer = Coalescer()
    messages = MessageService(service)
    streams = Streams(messages, guard, coalescer, settings.max_queued_calls)

    async def predict(message: pb.PredictRequest, size: int) -> pb.PredictResponse:
        await coalescer.wait()
        return await messages.predict(message, size)

    services = {
        _INFERENCE: {
            "Predict": unary(guard, pb.PredictRequest, predict),
            "PredictStream": streams.handler(),
            "Sweep": unary(guard, pb.SweepRequest, messages.sweep),
            "Resolve": unary(guard, pb.ResolveRequest, messages.resolve),
            "GetModel": unary(guard, pb.GetModelRequest, messages.get_model),
        },
        oip_messages.SERVICE: oip.handlers(service, guard, coalescer),
    }
    status = health.Health(service.readiness, guard, services)
    services[health.SERVICE] = status.handlers()
    server.add_generic_rpc_handlers(
        [grpc.method_handlers_generic_handler(*each) for each in services.items()]
    )
    reflection_pb2_grpc.add_ServerReflectionServicer_to_server(
        _Reflection([*services, reflection.SERVICE_NAME], guard), server
    )

    async def stop() -> None:
        status.drain()
        streams.drain()
        await server.stop(settings.drain_seconds)

    await server.start()
    return stop


def _listen(server: grpc.aio.Server, settings: ServiceSettings) -> int:
    where = address(settings.host, settings.grpc_port)
    try:
        if files := tls_files(settings):
            cert, key = (Path(file).read_bytes() for file in files)
            return server.add_secure_port(where, grpc.ssl_server_credentials([(key, cert)]))
        return server.add_insecure_port(where)
    except RuntimeError:
        raise Unavailable(f"cannot listen on {where}; choose another port with YOTO_GRPC_PORT") from None


class _Reflection:
    """Standard reflection, for callers who may predict. Its pool also has the Open Inference Protocol."""

    def __init__(self, services: list[str], guard: Guard) -> None:
        pool = DescriptorPool()
        for file in (struct_pb2, pb, health_pb2, reflection_pb2):
            pool.AddSerializedFile(file.DESCRIPTOR.serialized_pb)
        pool.Add(oip_messages.FILE)
        self._servicer = reflection.aio.ReflectionServicer(services, pool)
        self._guard = guard

    async def ServerReflectionInfo(
        self, requests: AsyncIterator[Any], context: Context
    ) -> AsyncIterator[Any]:
        try:
            self._guard(context)
        except YotoError as error:
            await abort(context, error)
        async for reply in self._servicer.ServerReflectionInfo(requests, context):
            yield reply
