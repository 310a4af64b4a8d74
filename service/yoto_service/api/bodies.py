"""Requests and replies on the routes where speed counts."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, TypeVar, get_type_hints

from fastapi import Request, Response
from fastapi.routing import APIRoute
from starlette.requests import ClientDisconnect

from yoto_service.json_text import dump_json, load_json
from yoto_spec.schema import parse

T = TypeVar("T")

# Most calls are answered sooner, and are spared the cost of being watched.
_WATCH_AFTER_SECONDS = 0.02


class JsonReply(Response):
    media_type = "application/json"

    def render(self, content: object) -> bytes:
        return dump_json(content)


class LeanRoute(APIRoute):
    """FastAPI documents an endpoint `(request, ref, body)`, but its dependency solver is not run for it."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        if (model := get_type_hints(self.endpoint).get("body")) is None:
            return super().get_route_handler()

        async def handle(request: Request) -> Response:
            body = parse(model, load_json(await request.body(), "the body"))
            response: Response = await self.endpoint(request, request.path_params["ref"], body)
            return response

        return handle


async def while_connected(request: Request, work: Awaitable[T]) -> T:
    """Give up the work if the caller hangs up. The body must have been read."""
    loop, watchers = asyncio.get_running_loop(), []

    async def watch() -> None:
        await request.receive()
        patience.reschedule(loop.time())

    timer = loop.call_later(_WATCH_AFTER_SECONDS, lambda: watchers.append(asyncio.create_task(watch())))
    try:
        async with asyncio.timeout(None) as patience:
            return await work
    except TimeoutError:
        raise ClientDisconnect from None
    finally:
        timer.cancel()
        for watcher in watchers:
            watcher.cancel()
