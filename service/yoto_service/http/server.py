"""The HTTP server: uvicorn, on a port that we hold."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Iterator

import structlog
import uvicorn
from fastapi import FastAPI

from yoto_service.base.listening import address, bind, tls_files
from yoto_service.base.settings import ServiceSettings

log = structlog.get_logger()


@contextlib.asynccontextmanager
async def http_server(settings: ServiceSettings, app: FastAPI, *, shared: bool = False) -> AsyncIterator[int]:
    cert, key = tls_files(settings) or (None, None)
    server = _Uvicorn(
        uvicorn.Config(
            app,
            ssl_certfile=cert,
            ssl_keyfile=key,
            ws="none",
            log_config=None,
            log_level="warning",
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=75,
            timeout_graceful_shutdown=settings.drain_seconds,
        )
    )
    with bind(settings.host, settings.http_port, "http_port", shared=shared) as listener:
        listener.listen(server.config.backlog)
        port = listener.getsockname()[1]
        serving = asyncio.create_task(server.serve([listener]))
        log.info("serving HTTP", url=f"{'https' if cert else 'http'}://{address(settings.host, port)}")
        try:
            yield port
        finally:
            server.should_exit = True
            await serving


class _Uvicorn(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Signals are handled once, for all servers."""
        yield
