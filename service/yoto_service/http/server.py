"""The HTTP server: uvicorn, on a port that we listen on ourselves in order to bound its connections."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Iterator
from functools import partial

import structlog
import uvicorn
from fastapi import FastAPI

from yoto_service.base.listening import GREETING_SECONDS, address, bind, most_connections, tls_files
from yoto_service.base.settings import ServiceSettings
from yoto_service.http.connections import IDLE_SECONDS, Connection, Connections

log = structlog.get_logger()


@contextlib.asynccontextmanager
async def http_server(settings: ServiceSettings, app: FastAPI, *, shared: bool = False) -> AsyncIterator[int]:
    """Serve an app, and give the port. A `shared` port is served by other processes too."""
    config = _config(settings, app)
    server = _Uvicorn(config)
    connections = Connections(most_connections())
    listener = await asyncio.get_running_loop().create_server(
        partial(Connection, connections, config=config, server_state=server.server_state),
        sock=bind(settings.host, settings.http_port, "http_port", shared=shared),
        backlog=config.backlog,
        ssl=config.ssl,
        ssl_handshake_timeout=GREETING_SECONDS if config.ssl else None,
    )
    port = listener.sockets[0].getsockname()[1]
    serving = asyncio.create_task(server.serve(sockets=[]))
    enforcing = asyncio.create_task(connections.enforce_deadlines())
    log.info("serving HTTP", url=f"{'https' if config.ssl else 'http'}://{address(settings.host, port)}")
    try:
        yield port
    finally:
        listener.close()
        server.should_exit = True
        await serving
        enforcing.cancel()


def _config(settings: ServiceSettings, app: FastAPI) -> uvicorn.Config:
    cert, key = tls_files(settings) or (None, None)
    config = uvicorn.Config(
        app,
        ssl_certfile=cert,
        ssl_keyfile=key,
        ws="none",
        log_config=None,
        log_level="warning",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=IDLE_SECONDS,
        limit_connection_max_age=settings.connection_seconds,
        timeout_graceful_shutdown=settings.drain_seconds,
    )
    config.load()
    return config


class _Uvicorn(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Leave signals alone: `run_servers` handles them once, for all servers."""
        yield
