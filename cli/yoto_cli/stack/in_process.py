"""The HTTP API without a server, so that a command does the same on a home folder as on a running stack."""

import asyncio
import threading
from collections.abc import AsyncIterator
from pathlib import Path

import httpx

from yoto_cli.stack.homes import make_private
from yoto_service.base.settings import ServiceSettings
from yoto_service.http.app import api_app
from yoto_service.management.context import Context
from yoto_spec.config.logs import LogSettings, configure_logging


class InProcess(httpx.BaseTransport):
    """A blocking httpx transport that passes each request to the API's ASGI app."""

    def __init__(self, home: Path) -> None:
        configure_logging(LogSettings(log_level="error"))
        make_private(home)
        # No port is opened, and whoever can read the folder needs no token for it.
        settings = ServiceSettings(
            home=home, host="127.0.0.1", manage_tokens=[], predict_tokens=[], token_file=None
        )
        self._context = Context(settings)
        self._app = httpx.ASGITransport(api_app(self._context))
        self._loop = asyncio.Runner()
        self._lock = threading.Lock()

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        with self._lock:
            return self._loop.run(self._answer(request))

    def close(self) -> None:
        with self._lock:
            self._loop.close()
        self._context.jobs.close()

    async def _answer(self, request: httpx.Request) -> httpx.Response:
        async def body() -> AsyncIterator[bytes]:
            assert isinstance(request.stream, httpx.SyncByteStream)
            for chunk in request.stream:
                yield chunk

        forwarded = httpx.Request(request.method, request.url, headers=request.headers, content=body())
        response = await self._app.handle_async_request(forwarded)
        return httpx.Response(response.status_code, headers=response.headers, content=await response.aread())
