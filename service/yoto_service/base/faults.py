"""What a caller is told when the fault is ours."""

import re
from random import Random

import structlog

from yoto_spec.errors import YotoError

log = structlog.get_logger()

#: A caller's own `x-request-id` is kept if it looks like this.
REQUEST_ID = re.compile(r"[\w.-]{1,64}", re.ASCII)
# An id is not secret, so it can do without a system call for randomness.
_RANDOM = Random()


def new_request_id() -> str:
    return _RANDOM.randbytes(8).hex()


def unexpected(error: BaseException, request_id: str | None = None) -> YotoError:
    """Log an error's traceback, and give the error for the caller, which has only the request id."""
    request_id = request_id or new_request_id()
    log.error("unexpected error", request_id=request_id, exc_info=error)
    return YotoError(f"the server failed on this call; its log has the cause under request id {request_id}")
