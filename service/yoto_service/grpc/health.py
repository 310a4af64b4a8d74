"""The standard gRPC health service, which reports the same readiness as `/readyz`."""

import asyncio
from collections.abc import Collection
from contextlib import suppress

import grpc
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse

from yoto_service.grpc.calls import Context, Guard, Handler, abort, open_unary, read_request
from yoto_service.inference.messages import parse_message
from yoto_service.inference.readiness import Readiness
from yoto_spec.errors import Forbidden, NotFound, Overloaded, Unauthenticated, YotoError, quote

SERVICE = "grpc.health.v1.Health"

_WATCH_SECONDS = 1
#: How many callers who may not predict can watch at once.
_MOST_STRANGERS = 128


class Health:
    def __init__(self, readiness: Readiness, guard: Guard, services: Collection[str]) -> None:
        self._readiness = readiness
        self._guard = guard
        self._services = {"", *services}
        self._draining = asyncio.Event()
        self._strangers: set[Context] = set()

    def handlers(self) -> dict[str, Handler]:
        return {"Check": open_unary(self._check), "Watch": grpc.stream_stream_rpc_method_handler(self._watch)}

    def drain(self) -> None:
        """Report `NOT_SERVING` from now on, and end the watches."""
        self._draining.set()

    async def _check(self, context: Context) -> HealthCheckResponse:
        service = await self._service_named(context)
        if service and service not in self._services:
            raise NotFound(f"there is no service {quote(service)}; leave the name empty")
        return await self._status(service)

    async def _watch(self, _requests: object, context: Context) -> None:
        try:
            service = await self._service_named(context)
            if service is None:
                if len(self._strangers) >= _MOST_STRANGERS:
                    raise Overloaded("too many callers without a token are watching; call Check instead")
                self._strangers.add(context)
            await self._send_changes(context, service)
        except YotoError as error:
            await abort(context, error)
        finally:
            self._strangers.discard(context)

    async def _send_changes(self, context: Context, service: str | None) -> None:
        last = None
        while True:
            is_last = self._draining.is_set()
            if (status := await self._status(service)) != last:
                await context.write(status.SerializeToString())
                last = status
            if is_last:
                return
            with suppress(TimeoutError):
                await asyncio.wait_for(self._draining.wait(), _WATCH_SECONDS)

    async def _service_named(self, context: Context) -> str | None:
        """The service in the request, or None for a caller who may not predict, whose request is not read."""
        try:
            self._guard(context)
        except (Unauthenticated, Forbidden):
            return None
        service: str = parse_message(HealthCheckRequest, await read_request(context)).service
        return service

    async def _status(self, service: str | None) -> HealthCheckResponse:
        if service and service not in self._services:
            return HealthCheckResponse(status=HealthCheckResponse.SERVICE_UNKNOWN)
        if self._draining.is_set() or not await self._readiness.is_ready():
            return HealthCheckResponse(status=HealthCheckResponse.NOT_SERVING)
        return HealthCheckResponse(status=HealthCheckResponse.SERVING)
