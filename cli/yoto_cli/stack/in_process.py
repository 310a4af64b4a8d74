"""The HTTP API without a server, so that a command does the same on a home folder as on a running stack."""

import asyncio
import threading
from pathlib import Path

import httpx

from yoto_service.base.settings import ServiceSettings
from yoto_service.http.app import api_app
from yoto_service.http.context import Context
from yoto_spec.config.logs import LogSettings, configure_logging


class InProcess(httpx.BaseTransport):
    def __init__(self, home: Path) -> None:
        configure_logging(LogSettings(log_level="error"))
        # No port is opened, and whoever can read the folder needs no token for it.
        settings = ServiceSettings(
            home=home, host="127.0.0.1", manage_tokens=[], predict_tokens=[], token_file=None
        )
        self._context = Context(settings)
        self._app = httpx.ASGITransport(api_app(self._context))
        self._loop = asyncio.Runner()
        self._turn = threading.Lock()

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        with self._turn:
            return self._loop.run(self._answer(request))

    def close(self) -> None:
        with self._turn:
            self._loop.close()
        self._context.jobs.close()

    async def _answer(self, request: httpx.Request) -> httpx.Response:
        response = await self._app.handle_async_request(request)
        return httpx.Response(response.status_code, headers=response.headers, content=await response.aread())
