"""Routes that are answered without FastAPI, whose handling of a request costs more than a small model does.

They have no dependencies and no exception handlers. Access checks and errors belong to `AccessMiddleware`,
which every request passes first.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass
from inspect import getdoc
from typing import Any, NamedTuple

from pydantic import BaseModel
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import compile_path
from starlette.types import ASGIApp, Receive, Scope, Send

from yoto_service.http.connections import peer_of
from yoto_service.http.problems import RESPONSES, wrong_method
from yoto_service.inference.service import InferenceService


class Post(NamedTuple):
    """A request to a plain route."""

    #: The parameters in its path.
    path: dict[str, str]
    #: By their names in lower case.
    headers: dict[bytes, bytes]
    body: bytes


Handler = Callable[[InferenceService, Post], Awaitable[Response]]


@dataclass(frozen=True)
class PlainRoute:
    """A POST route. Its tag, its models and its handler's docstring are only for the OpenAPI document."""

    path: str
    handle: Handler
    tag: str
    body: type[BaseModel] | None = None
    reply: type[BaseModel] | None = None


class PlainRouter:
    """Middleware that answers the plain routes, and passes every other request on."""

    def __init__(self, app: ASGIApp, routes: Iterable[PlainRoute], service: InferenceService) -> None:
        self._app = app
        self._routes = [(compile_path(route.path)[0], route.handle) for route in routes]
        self._service = service

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            for pattern, handle in self._routes:
                if path := pattern.match(scope["path"]):
                    response = await self._answer(handle, path.groupdict(), scope, receive)
                    return await response(scope, receive, send)
        return await self._app(scope, receive, send)

    async def _answer(
        self, handle: Handler, path: dict[str, str], scope: Scope, receive: Receive
    ) -> Response:
        if scope["method"] != "POST":
            return wrong_method(Request(scope), {"Allow": "POST"})
        post = Post(path, dict(scope["headers"]), await _read_body(receive))
        if (peer := peer_of(scope)) is None:
            return await handle(self._service, post)
        # If the caller hangs up, the task is cancelled, which takes the call out of its model's queue.
        peer.waiting = asyncio.current_task()
        try:
            return await handle(self._service, post)
        except asyncio.CancelledError:
            if peer.has_left:
                raise ClientDisconnect from None
            raise
        finally:
            peer.waiting = None


async def _read_body(receive: Receive) -> bytes:
    chunks = []
    while True:
        message = await receive()
        if message["type"] == "http.disconnect":
            raise ClientDisconnect
        chunks.append(message.get("body", b""))
        if not message.get("more_body"):
            return b"".join(chunks)


def openapi_paths(routes: Sequence[PlainRoute]) -> dict[str, Any]:
    """The routes as the `paths` of an OpenAPI document, whose components must have their models."""

    def content(model: type[BaseModel] | None) -> dict[str, Any]:
        schema = {"$ref": f"#/components/schemas/{model.__name__}"} if model else {}
        return {"content": {"application/json": {"schema": schema}}}

    return {
        route.path: {
            "post": {
                "tags": [route.tag],
                "summary": route.handle.__name__.replace("_", " ").title(),
                "description": getdoc(route.handle),
                "parameters": [
                    {"name": name, "in": "path", "required": True, "schema": {"type": "string"}}
                    for name in compile_path(route.path)[2]
                ],
                "requestBody": {"required": True, **content(route.body)},
                "responses": {"200": {"description": "The reply", **content(route.reply)}, **RESPONSES},
            }
        }
        for route in routes
    }
