"""Domain errors as gRPC statuses."""

import grpc
import structlog

from yoto.v1 import inference_pb2 as pb
from yoto_service.base.faults import REQUEST_ID, unexpected
from yoto_service.base.metrics import ERRORS
from yoto_spec import errors
from yoto_spec.api.inference import CELL_TRAILER
from yoto_spec.api.problems import ERROR_TRAILER
from yoto_spec.errors import InvalidInput, YotoError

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
#: The status codes by their numbers.
STATUS_CODES = {code.value[0]: code for code in grpc.StatusCode}
# A message travels percent-encoded in a trailer, and clients refuse trailers past 8 KiB.
_LONGEST_MESSAGE = 2000
_LONGEST_CELL = 1000


def report(error: BaseException, given_id: str | None) -> pb.Error:
    """Count and log a failed call, and give what its caller is told. `given_id` is its `x-request-id`."""
    request_id = given_id if given_id and REQUEST_ID.fullmatch(given_id) else None
    if not isinstance(error, YotoError):
        error = unexpected(error, request_id)
    kind = type(error)
    code = next(_CODES[parent] for parent in kind.__mro__ if parent in _CODES)
    ERRORS.labels("grpc", kind.__name__).inc()
    if request_id:
        log.info("request", request_id=request_id, status=code.name)
    message = str(error).encode()[:_LONGEST_MESSAGE].decode(errors="ignore")
    cell = pb.Cell(**error.cell._asdict()) if isinstance(error, InvalidInput) and error.cell else None
    return pb.Error(code=code.value[0], kind=kind.__name__, message=message, cell=cell)


def trailers(error: pb.Error) -> tuple[tuple[str, str | bytes], ...]:
    if 0 < error.cell.ByteSize() <= _LONGEST_CELL:
        return (ERROR_TRAILER, error.kind), (CELL_TRAILER, error.cell.SerializeToString())
    return ((ERROR_TRAILER, error.kind),)
