"""The checks that every HTTP request passes before its body is read: origin, caller and size.

A route under `/v1` needs the `manage` scope unless `_INFERENCE` lists it, so a new one starts out closed.
"""

import re

import structlog
from fastapi import Request
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from yoto_service.base import access
from yoto_service.base.faults import REQUEST_ID, new_request_id, unexpected
from yoto_service.base.json_limits import JsonLimitChecker, check_json
from yoto_service.http.bodies import is_protobuf
from yoto_service.http.connections import peer_of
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
_UPLOAD = re.compile(r"POST /v1/(datasets|parameters|models/[^/]+/score|(?P<push>models/[^/]+/versions))")
_CALLER = "yoto.caller"


def caller_of(request: Request) -> str:
    """Who made a request: its token's label or fingerprint or, without tokens, the local user."""
    return request.scope.get(_CALLER) or access.local_caller()


class AccessMiddleware:
    """Checks each request, gives it an id, and turns any error that reaches it into a problem document."""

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

        async def send_with_id(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                added = (b"x-request-id", request_id.encode()), (b"x-content-type-options", b"nosniff")
                message["headers"] = [*message.get("headers", ()), *added]
            await send(message)

        structlog.contextvars.bind_contextvars(request_id=request_id)
        try:
            needed = _needed_scope(scope["path"], call)
            self._access.check_browser(_text(headers, b"host") or "", _text(headers, b"origin"))
            if needed:
                self._check_caller(scope, headers, needed)
            await self._app(scope, self._limited(receive, call, headers, needed), send_with_id)
        except ClientDisconnect:
            return None
        except Exception as error:
            if status:
                raise
            known = error if isinstance(error, YotoError) else unexpected(error, request_id)
            await problem(Request(scope), known)(scope, receive, send_with_id)
        # Failures are logged, and so is every change.
        if status >= 400 or (needed == "manage" and scope["method"] != "GET"):
            log.info("request", call=repr(call[:200]), status=status)
        return None

    def _check_caller(self, scope: Scope, headers: dict[bytes, bytes], needed: access.Scope) -> None:
        if self._access.needs_token:
            scope[_CALLER] = self._access.check_token(_text(headers, b"authorization"), needed)
        elif (peer := peer_of(scope)) and not peer.is_trusted:
            self._access.check_user(peer.client, peer.server)
            peer.is_trusted = True

    def _limited(
        self, receive: Receive, call: str, headers: dict[bytes, bytes], needed: access.Scope | None
    ) -> Receive:
        """A `receive` that raises `TooLarge` as soon as the body is past a limit."""
        limit = "max_request_bytes"
        if upload := _UPLOAD.fullmatch(call):
            limit = "max_model_bytes" if upload["push"] else "max_upload_bytes"
        # The Open Inference Protocol, under /v2, checks its JSON itself, since binary data may follow it.
        is_json = " /v1/" in call and not upload and not (needed == "predict" and is_protobuf(headers))
        self._limits.check(limit, int(headers.get(b"content-length", 0)), "the size of the body in bytes")
        checker: JsonLimitChecker | None = None
        size = 0

        async def receive_checked() -> Message:
            nonlocal checker, size
            message = await receive()
            if chunk := message.get("body"):
                size += len(chunk)
                self._limits.check(limit, size, "the size of the body in bytes")
                if is_json and size == len(chunk) and not message.get("more_body"):
                    check_json(chunk, self._limits)
                elif is_json:
                    checker = checker or JsonLimitChecker(self._limits)
                    checker.feed(chunk)
            return message

        return receive_checked


def _needed_scope(path: str, call: str) -> access.Scope | None:
    """The scope that a call needs. Health checks, the docs and the page's own files need none."""
    if not _GUARDED.match(path):
        return None
    return "predict" if _INFERENCE.fullmatch(call) else "manage"


def _text(headers: dict[bytes, bytes], name: bytes) -> str | None:
    return None if (value := headers.get(name)) is None else value.decode("latin-1")
