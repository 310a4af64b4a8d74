"""The way of an inference call to its endpoint, past FastAPI's routing and dependency solving."""

import asyncio
from collections.abc import Awaitable, Iterable
from typing import Any, get_type_hints

from fastapi import APIRouter, Request, Response
from fastapi.routing import APIRoute
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Receive, Scope, Send

from yoto_service.base.json_text import load_json
from yoto_spec.schema import parse

_WATCH_SECONDS = 0.25


class Shortcut:
    """Answers the POST routes of these routers, which FastAPI then only documents.

    Its own handling costs more than a small model does. An endpoint is given the request, the first parameter
    of its path, and its `body` if it declares one. Its errors go to the gate.
    """

    def __init__(self, app: ASGIApp, routers: Iterable[APIRouter]) -> None:
        self._app = app
        self._callers = _Callers()
        self._routes = [
            (route.path_regex.match, route.endpoint, get_type_hints(route.endpoint).get("body"))
            for router in routers
            for route in router.routes
            if isinstance(route, APIRoute) and route.methods == {"POST"}
        ]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        for match, endpoint, body_type in self._routes if scope.get("method") == "POST" else ():
            if path := match(scope["path"]):
                scope["path_params"] = path.groupdict()
                request = Request(scope, receive)
                data = await request.body()
                # Calls that came together then take each half of the way in turn, with its code in the cache.
                await asyncio.sleep(0)
                body = [parse(body_type, load_json(data, "the body"))] if body_type else []
                response = await self._callers.while_connected(receive, endpoint(request, path[1], *body))
                return await response(scope, receive, send)
        return await self._app(scope, receive, send)


class _Callers:
    """Notices who hangs up. Watching has a cost, so only the calls that a periodic look finds are watched."""

    def __init__(self) -> None:
        self._unwatched: dict[asyncio.Task[Any], Receive] = {}
        self._watchers: dict[asyncio.Task[Any], asyncio.Task[None]] = {}
        self._next_look: asyncio.TimerHandle | None = None

    async def while_connected(self, receive: Receive, answering: Awaitable[Response]) -> Response:
        """The body must have been read, so that all there is left to `receive` is the end."""
        call = asyncio.current_task()
        assert call is not None
        self._unwatched[call] = receive
        self._next_look = self._next_look or call.get_loop().call_later(_WATCH_SECONDS, self._look)
        try:
            return await answering
        except asyncio.CancelledError:
            if call in self._watchers and self._watchers[call].done() and not call.uncancel():
                raise ClientDisconnect from None
            raise
        finally:
            if not self._unwatched.pop(call, None):
                self._watchers.pop(call).cancel()

    def _look(self) -> None:
        for call, receive in self._unwatched.items():
            self._watchers[call] = asyncio.create_task(_watch(call, receive))
        self._unwatched.clear()
        self._next_look = None


async def _watch(call: asyncio.Task[Any], receive: Receive) -> None:
    await receive()
    call.cancel()
