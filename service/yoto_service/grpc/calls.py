"""What every gRPC call goes through: the check of its caller, parsing, and the reporting of errors.

Unary methods are registered as if their requests were streams. The wire form is the same, but grpcio then
calls the handler before it receives the message, so a caller who is refused cannot make it buffer one.
"""

from collections.abc import Awaitable, Callable
from functools import lru_cache
from ipaddress import ip_address
from typing import Any, NoReturn, TypeAlias, TypeVar
from urllib.parse import unquote

import grpc
from google.protobuf.message import Message

from yoto_service.base.access import Access
from yoto_service.base.peers import Address
from yoto_service.grpc.errors import STATUS_CODES, report, trailers
from yoto_service.inference.messages import parse_message
from yoto_spec.errors import InvalidInput

M = TypeVar("M", bound=Message)
Context = grpc.aio.ServicerContext[Any, Any]
Handler: TypeAlias = "grpc.RpcMethodHandler[bytes, bytes]"
#: Raises an error unless the caller may predict.
Guard = Callable[[Context], None]


def guard_of(access: Access, host: str, port: int) -> Guard:
    """The check for a server on this address: of the call's token or, without tokens, of its user."""

    def check_token(context: Context) -> None:
        access.check_token(metadata(context, "authorization"), "predict")

    # Each call is checked, since grpcio does not say when a client's port has passed to a new connection.
    def check_user(context: Context) -> None:
        access.check_user(*_connection(context.peer(), host, port))

    return check_token if access.needs_token else check_user


@lru_cache(1024)
def _connection(peer: str, host: str, port: int) -> tuple[Address, Address]:
    """Both ends of a loopback connection, whose peer is like `ipv4:127.0.0.1:80` or `ipv6:%5B::1%5D:80`."""
    client_host, _, client_port = unquote(peer).partition(":")[2].rpartition(":")
    client = ip_address(client_host.strip("[]"))
    if host == "localhost":
        host = "127.0.0.1" if client.version == 4 else "::1"
    return (str(client), int(client_port)), (host, port)


def unary(guard: Guard, kind: type[M], answer: Callable[[M, int], Awaitable[Message]]) -> Handler:
    """A unary method. `answer` is given the request, and its size."""

    async def handle(_requests: object, context: Context) -> bytes:
        try:
            guard(context)
            data = await read_request(context)
            return (await answer(parse_message(kind, data), len(data))).SerializeToString()
        except Exception as error:
            await abort(context, error)

    return grpc.stream_unary_rpc_method_handler(handle)


def open_unary(answer: Callable[[Context], Awaitable[Message]]) -> Handler:
    """A unary method that anyone may call. Its request is not read, as it could be of any size."""

    async def handle(_requests: object, context: Context) -> bytes:
        try:
            return (await answer(context)).SerializeToString()
        except Exception as error:
            await abort(context, error)

    return grpc.stream_unary_rpc_method_handler(handle)


async def read_request(context: Context) -> bytes:
    data = await context.read()
    if not isinstance(data, bytes):
        raise InvalidInput("the call has no request message, or one past YOTO_MAX_REQUEST_BYTES")
    return data


async def abort(context: Context, error: Exception) -> NoReturn:
    failure = report(error, metadata(context, "x-request-id"))
    await context.abort(STATUS_CODES[failure.code], failure.message, trailers(failure))


def metadata(context: Context, name: str) -> str | None:
    for key, value in context.invocation_metadata() or ():
        if key == name:
            return str(value)
    return None
