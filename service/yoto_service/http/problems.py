"""Every HTTP error is an RFC 9457 problem document."""

from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from yoto_service.base.metrics import ERRORS
from yoto_service.http.bodies import JsonReply
from yoto_spec import errors
from yoto_spec.api.problems import PROBLEM_TYPE, Problem
from yoto_spec.errors import BadCell, InvalidInput, NotFound, YotoError, quote
from yoto_spec.schema import explain

MEDIA_TYPE = "application/problem+json"

_STATUSES: dict[type, int] = {
    errors.Unauthenticated: 401,
    errors.Forbidden: 403,
    errors.NotFound: 404,
    errors.Conflict: 409,
    errors.TooLarge: 413,
    errors.InvalidInput: 422,
    errors.Overloaded: 429,
    errors.Unavailable: 503,
    YotoError: 500,
}
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}, 503: {"Retry-After": "1"}}

#: How OpenAPI describes the errors of every route.
RESPONSES: dict[int | str, dict[str, Any]] = {
    status: {
        "description": "A problem document",
        "content": {MEDIA_TYPE: {"schema": {"$ref": f"#/components/schemas/{Problem.__name__}"}}},
    }
    for status in ("4XX", "5XX")
}


def problem(request: Request, error: YotoError) -> Response:
    """Count an error, and give the response that tells of it."""
    kind = type(error)
    status = next(_STATUSES[parent] for parent in kind.__mro__ if parent in _STATUSES)
    ERRORS.labels("http", kind.__name__).inc()
    cell = error.cell if isinstance(error, InvalidInput) else None
    return _document(request, PROBLEM_TYPE + kind.__name__, status, str(error), _HEADERS.get(status), cell)


def wrong_method(request: Request, headers: Mapping[str, str] | None) -> Response:
    detail = f"{quote(request.scope['path'])} does not take {request.method}; see /docs"
    return _document(request, "about:blank", 405, detail, headers)


def answer_with_problems(app: FastAPI) -> None:
    """Replace FastAPI's own error responses."""

    @app.exception_handler(YotoError)
    async def domain_error(request: Request, error: YotoError) -> Response:
        return problem(request, error)

    @app.exception_handler(RequestValidationError)
    async def invalid_request(request: Request, error: RequestValidationError) -> Response:
        return problem(request, InvalidInput(_explain(request, error)))

    @app.exception_handler(HTTPException)
    async def routing_error(request: Request, error: HTTPException) -> Response:
        # FastAPI wraps whatever goes wrong while it reads a body, our limits included.
        if isinstance(error.__cause__, YotoError):
            return problem(request, error.__cause__)
        if error.status_code == 404:
            path = quote(request.scope["path"])
            return problem(request, NotFound(f"there is no route {path}; /docs lists them"))
        if error.status_code == 405:
            return wrong_method(request, error.headers)
        return _document(request, "about:blank", error.status_code, error.detail, error.headers)


def _document(
    request: Request,
    kind: str,
    status: int,
    detail: str,
    headers: Mapping[str, str] | None,
    cell: BadCell | None = None,
) -> Response:
    # A message may repeat a JSON key, which can hold half a surrogate pair.
    detail = detail.encode(errors="backslashreplace").decode()
    body = {"type": kind, "title": HTTPStatus(status).phrase, "status": status, "detail": detail}
    if cell:
        body["cell"] = cell._asdict()
    if request.scope["path"].startswith("/v2/"):
        body["error"] = detail  # where clients of the Open Inference Protocol look
    return JsonReply(body, status, headers, MEDIA_TYPE)


def _explain(request: Request, error: RequestValidationError) -> str:
    found = error.errors()
    if found[0]["type"] == "json_invalid":
        return f"the body is not valid JSON ({found[0]['ctx']['error']}); correct it"
    if isinstance(error.body, bytes):
        return "the body must be JSON; send it with `Content-Type: application/json`"
    # A location starts with the part of the request, such as `body`, which is not a key that the user wrote.
    by_part: dict[str, list[dict[str, Any]]] = {}
    for each in found:
        part, *keys = each["loc"]
        by_part.setdefault(part, []).append({**each, "loc": tuple(keys) or ("body",)})
    sent = {"body": error.body, "query": dict(request.query_params), "path": request.path_params}
    return "; ".join(
        explain(mistakes, sent.get(part, dict(request.headers))) for part, mistakes in by_part.items()
    )
