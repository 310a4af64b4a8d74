"""What every gRPC call goes through: the token, parsing, and the mapping of errors."""

from collections.abc import Awaitable, Callable
from typing import Any, NoReturn, TypeVar

import grpc
import structlog
from google.protobuf.message import DecodeError, Message

from yoto_service.base.access import Access
from yoto_service.base.faults import REQUEST_ID, unexpected
from yoto_service.base.metrics import ERRORS
from yoto_spec import errors
from yoto_spec.api.problems import ERROR_TRAILER
from yoto_spec.errors import InvalidInput, YotoError

M = TypeVar("M", bound=Message)
Context = grpc.aio.ServicerContext[Any, Any]
log = structlog.get_logger()

_CODES: dict[type, grpc.StatusCode] = {
    errors.InvalidInput: grpc.StatusCode.INVALID_ARGUMENT,
    errors.NotFound: grpc.StatusCode.NOT_FOUND,
    errors.Conflict: grpc.StatusCode.FAILED_PRECONDITION,
    errors.Unauthenticated: grpc.StatusCode.UNAUTHENTICATED,
    errors.Forbidden: grpc.StatusCode.PERMISSION_DENIED,
    errors.Overloaded: grpc.StatusCode.RESOURCE_EXHAUSTED,
    errors.Unavailable: grpc.StatusCode.UNAVAILABLE,
    errors.Unreadable: grpc.StatusCode.DATA_LOSS,
    YotoError: grpc.StatusCode.INTERNAL,
}
# A message travels percent-encoded in a trailer, and clients refuse trailers past 8 KiB.
_LONGEST_MESSAGE = 2000


def unary(
    access: Access | None, request: type[M], answer: Callable[[M, int], Awaitable[Message]]
) -> "grpc.RpcMethodHandler[bytes, bytes]":
    """A method that is given its request and that request's size. Without `access` it is open to all."""
    guard = access if access and access.needs_token else None

    async def handle(data: bytes, context: Context) -> bytes:
        try:
            if guard:
                check_token(guard, context)
            return (await answer(parse(request, data), len(data))).SerializeToString()
        except Exception as error:
            await abort(context, error)

    return grpc.unary_unary_rpc_method_handler(handle)


def check_token(access: Access, context: Context) -> None:
    if access.needs_token:
        access.check_token(_metadata(context, "authorization"), "predict")


def parse(kind: type[M], data: bytes) -> M:
    try:
        return kind.FromString(data)
    except DecodeError:
        raise InvalidInput(
            f"the request is not a valid {kind.DESCRIPTOR.full_name}; check the client's stubs"
        ) from None


def failure(error: Exception, context: Context) -> tuple[grpc.StatusCode, str, str]:
    """The code, the error's class and the message."""
    given_id = _metadata(context, "x-request-id")
    request_id = given_id if given_id and REQUEST_ID.fullmatch(given_id) else None
    if not isinstance(error, YotoError):
        error = unexpected(error, request_id)
    kind = type(error)
    code = next(_CODES[parent] for parent in kind.__mro__ if parent in _CODES)
    ERRORS.labels("grpc", kind.__name__).inc()
    if request_id:
        log.info("request", request_id=request_id, status=code.name)
    return code, kind.__name__, str(error).encode()[:_LONGEST_MESSAGE].decode(errors="ignore")


async def abort(context: Context, error: Exception) -> NoReturn:
    code, kind, message = failure(error, context)
    await context.abort(code, message, ((ERROR_TRAILER, kind),))


def _metadata(context: Context, name: str) -> str | None:
    for key, value in context.invocation_metadata() or ():
        if key == name:
            return str(value)
    return None
