"""Opening ports, and running servers on them until a signal says to drain."""

import asyncio
import gc
import resource
import signal
import socket
import ssl
import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager, suppress
from multiprocessing import parent_process

import uvicorn

from yoto_service.base.settings import ServiceSettings
from yoto_spec.errors import InvalidInput, Unavailable

#: Serves while it is entered, gives its port, and drains on the way out.
Server = AbstractAsyncContextManager[int]

#: How long a new connection may take over its TLS handshake, and over its first request's headers.
GREETING_SECONDS = 5
_OPEN_FILES = 16_384


def run_servers(*servers: Server) -> None:
    """Run servers until SIGTERM or SIGINT, with the whole process tuned for them."""
    _raise_open_file_limit()
    # The garbage collector need not visit the imported modules again, nor run every few calls.
    gc.freeze()
    gc.set_threshold(20_000)
    # The loop releases the GIL dozens of times in a call, and waits this long for it if a thread is busy.
    sys.setswitchinterval(0.0001)
    with asyncio.Runner(loop_factory=uvicorn.Config("", log_config=None).get_loop_factory()) as runner:
        runner.run(_until_stopped(servers))


def _raise_open_file_limit() -> None:
    """The usual soft limit, 1,024, is low for a server. A process may raise it as far as the hard limit."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, _OPEN_FILES)
    if soft < wanted:
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def most_connections() -> int:
    """How many connections one port may hold, so that the other port and the store keep some descriptors."""
    soft, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return min(soft if soft != resource.RLIM_INFINITY else _OPEN_FILES, _OPEN_FILES) * 2 // 5


async def _until_stopped(servers: tuple[Server, ...]) -> None:
    stop = asyncio.Event()
    loop = asyncio.get_running_loop()
    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, stop.set)

    def orphaned(sentinel: int) -> None:
        loop.remove_reader(sentinel)
        stop.set()

    if parent := parent_process():
        loop.add_reader(parent.sentinel, orphaned, parent.sentinel)

    await serve_until(stop, servers)


async def serve_until(
    stop: asyncio.Event, servers: Sequence[Server], started: Callable[[list[int]], None] | None = None
) -> None:
    """Start the servers in turn, tell `started` their ports, and in the end drain them all at once."""
    running: list[Server] = []
    ports = []
    try:
        for server in servers:
            ports.append(await server.__aenter__())
            running.append(server)
        if started:
            started(ports)
        await stop.wait()
    finally:
        await asyncio.gather(*(server.__aexit__(None, None, None) for server in running))


def bind(host: str, port: int, setting: str, *, shared: bool = False) -> socket.socket:
    """A socket that holds the port. Only a `shared` port can be bound again, by another process of ours."""
    holder = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET, proto=socket.IPPROTO_TCP)
    try:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, True)
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, shared)
        holder.bind((host, port))
    except OSError as error:
        holder.close()
        raise Unavailable(
            f"cannot listen on {address(host, port)}: {error.strerror}; stop what holds the port, "
            f"or choose another with --{setting.replace('_', '-')} or YOTO_{setting.upper()}"
        ) from None
    return holder


def address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def tls_files(settings: ServiceSettings) -> tuple[str, str] | None:
    """The certificate chain and its key, if TLS is on."""
    if settings.tls_cert is None and settings.tls_key is None:
        return None
    if settings.tls_cert is None or settings.tls_key is None:
        raise InvalidInput("TLS needs both YOTO_TLS_CERT and YOTO_TLS_KEY; set the other one too")
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(
            settings.tls_cert, settings.tls_key, password=""
        )
    except OSError as error:
        raise InvalidInput(
            f"tls_cert and tls_key: {error.strerror}; give PEM files of a certificate and its unencrypted key"
        ) from None
    return str(settings.tls_cert), str(settings.tls_key)
