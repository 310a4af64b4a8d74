"""What every HTTP request passes before any of its body is read: origin, token and size.

A route needs the `manage` scope unless `_scope` says otherwise, so a new one starts out closed.
"""

import re

import structlog
from fastapi import Request
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from yoto_service.base import access
from yoto_service.base.faults import REQUEST_ID, new_request_id, unexpected
from yoto_service.base.json_limits import JsonLimitChecker
from yoto_service.http.problems import problem
from yoto_spec.config.limits import Limits
from yoto_spec.errors import YotoError

log = structlog.get_logger()

_GUARDED = re.compile(r"(?!/v2/health/)/(v\d+|metrics)")
_INFERENCE = re.compile(
    r"POST /v1/models/[^/]+/(predict|sweep|resolve)"
    r"|(GET|HEAD) (/v1/models/[^/]+(/front)?|/metrics)"
    r"|\w+ /v2(/.*)?"
)
_UPLOAD = re.compile(r"POST /v1/(datasets|parameters|(?P<push>models/[^/]+/versions))")
_CALLER = "yoto.caller"


def caller_of(request: Request) -> str:
    """Who made a request: its token's label or fingerprint or, without tokens, the local user."""
    return request.scope.get(_CALLER) or access.local_caller()


class AccessMiddleware:
    def __init__(self, app: ASGIApp, access: access.Access, limits: Limits) -> None:
        self._app = app
        self._access = access
        self._limits = limits

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        headers: dict[bytes, bytes] = dict(scope["headers"])
        given_id = _text(headers, b"x-request-id")
        request_id = given_id if given_id and REQUEST_ID.fullmatch(given_id) else new_request_id()
        call = f"{scope['method']} {scope['path']}"
        status = 0

        async def send_marked(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                marks = (b"x-request-id", request_id.encode()), (b"x-content-type-options", b"nosniff")
                message["headers"] = [*message.get("headers", ()), *marks]
            await send(message)

        structlog.contextvars.bind_contextvars(request_id=request_id)
        try:
            needed = _scope(scope["path"], call)
            self._access.check_browser(_text(headers, b"host") or "", _text(headers, b"origin"))
            if needed and self._access.needs_token:
                scope[_CALLER] = self._access.check_token(_text(headers, b"authorization"), needed)
            await self._app(
                scope, self._limited(receive, call, int(headers.get(b"content-length", 0))), send_marked
            )
        except ClientDisconnect:
            return None
        except Exception as error:
            if status:
                raise
            known = error if isinstance(error, YotoError) else unexpected(error, request_id)
            await problem(Request(scope), known)(scope, receive, send_marked)
        if status >= 400 or (needed == "manage" and scope["method"] != "GET"):
            log.info("request", call=repr(call[:200]), status=status)
        return None

    def _limited(self, receive: Receive, call: str, declared: int) -> Receive:
        limit = "max_request_bytes"
        if upload := _UPLOAD.fullmatch(call):
            limit = "max_model_bytes" if upload["push"] else "max_upload_bytes"
        self._limits.check(limit, declared, "the size of the body in bytes")
        gauge = JsonLimitChecker(self._limits) if not upload and " /v1/" in call else None
        size = 0

        async def receive_checked() -> Message:
            nonlocal size
            message = await receive()
            if chunk := message.get("body"):
                size += len(chunk)
                self._limits.check(limit, size, "the size of the body in bytes")
                if gauge:
                    gauge.feed(chunk, last=not message.get("more_body"))
            return message

        return receive_checked


def _scope(path: str, call: str) -> access.Scope | None:
    """Health checks, the docs and the page's own files are open to all; they hold no data."""
    if not _GUARDED.match(path):
        return None
    return "predict" if _INFERENCE.fullmatch(call) else "manage"


def _text(headers: dict[bytes, bytes], name: bytes) -> str | None:
    return None if (value := headers.get(name)) is None else value.decode("latin-1")
