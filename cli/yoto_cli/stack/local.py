"""The local stack: Redis, the API, a worker and inference, as children of this process."""

import signal
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, NoReturn

from yoto_cli.output.terminal import remark
from yoto_cli.stack.connection import from_here, is_listening
from yoto_cli.stack.homes import claim
from yoto_cli.stack.supervisor import Part
from yoto_service.base.access import Access
from yoto_service.base.listening import address, bind, tls_files
from yoto_service.base.settings import ServiceSettings
from yoto_spec.errors import InvalidInput, Unavailable
from yoto_store.jobs import local_redis
from yoto_store.jobs.store import JobStore

_POLL_SECONDS = 0.05
_START_SECONDS = 180
# Redis opens its socket before it loads its data, so this is ample.
_SOCKET_SECONDS = 5
_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_YOTO = [sys.executable, "-P", "-m", "yoto_cli"]


@dataclass
class Stack:
    """A running stack: its addresses and its processes."""

    url: str
    grpc_address: str
    parts: Sequence[Part]

    def keep_alive(self) -> NoReturn:
        while True:
            time.sleep(4 * _POLL_SECONDS)
            for part in self.parts:
                part.keep_alive()


class _Redis(Part):
    """The embedded Redis. It is also restarted when its socket is removed, as by a cleaner of /tmp."""

    def __init__(self, home: Path, jobs: JobStore, log: IO[bytes] | None) -> None:
        super().__init__("Redis", lambda: local_redis.command(home), lambda _: _answers(jobs), log=log)
        self._home = home
        self._socket = local_redis.socket_path(home)

    def keep_alive(self) -> None:
        with suppress(OSError):
            local_redis.keep_reserve(self._home)
        if self.uptime() > _SOCKET_SECONDS and not self._socket.exists():
            self.ask_to_stop()
        super().keep_alive()


@contextmanager
def running(settings: ServiceSettings, log: IO[bytes] | None = None) -> Iterator[Stack]:
    """Run every part until the block ends. Within it, SIGTERM and SIGHUP act as Ctrl-C does."""
    # What would stop a part is reported once, from here.
    Access(settings)
    scheme = "https" if tls_files(settings) else "http"
    with claim(settings.home) as lock, closing(JobStore.open(settings)) as jobs, ExitStack() as cleanup:
        http_port, grpc_port = _free_ports(settings)
        host = from_here(settings.host)
        # Not under the home or TMPDIR, because the path of a socket must fit in about 100 bytes.
        private = cleanup.enter_context(TemporaryDirectory(prefix="yoto-up-", dir="/tmp"))
        shared = {
            "YOTO_HOME": str(settings.home),
            "YOTO_HOST": settings.host,
            "YOTO_METRICS_DIR": f"{private}/metrics",
        }

        def part(name: str, is_ready: Callable[[int], bool], **variables: str) -> Part:
            return Part(f"yoto {name}", lambda: [*_YOTO, name], is_ready, shared | variables, log)

        services = [
            part("worker", lambda pid: _is_listed(pid, jobs)),
            part("api", lambda _: is_listening(host, http_port), YOTO_HTTP_PORT=str(http_port)),
            part(
                "serve",
                lambda _: is_listening(host, grpc_port),
                YOTO_GRPC_PORT=str(grpc_port),
                YOTO_SERVE_HTTP="false",  # the API has the REST inference routes too
            ),
        ]
        redis = []
        if settings.redis_url is None:
            local_redis.server()  # a failed download is reported here, and not retried for ever
            redis.append(_Redis(settings.home, jobs, log))
        else:
            jobs.ping()
            jobs.check()

        for number in _SIGNALS:
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
                cleanup.callback(signal.signal, number, signal.signal(number, signal.default_int_handler))
        # Stages stop in reverse, so the worker can give its job back before Redis goes.
        cleanup.callback(_stop, redis)
        try:
            _start(redis)
        except (Unavailable, OSError) as error:
            remark(f"{error}. Models are served, but jobs are refused until Redis runs", "yellow")
        cleanup.callback(_stop, services)
        _start(services)

        stack = Stack(f"{scheme}://{address(host, http_port)}", address(host, grpc_port), redis + services)
        lock.write(stack.url)
        lock.flush()
        yield stack


def _free_ports(settings: ServiceSettings) -> tuple[int, int]:
    if settings.http_port == settings.grpc_port != 0:
        raise InvalidInput(f"--http-port and --grpc-port are both {settings.http_port}; change one")
    with (
        bind(settings.host, settings.http_port, "http_port") as http,
        bind(settings.host, settings.grpc_port, "grpc_port") as grpc,
    ):
        return http.getsockname()[1], grpc.getsockname()[1]


def _start(parts: Sequence[Part]) -> None:
    deadline = time.monotonic() + _START_SECONDS
    for part in parts:
        part.start()
    while waiting := [part for part in parts if not part.is_ready()]:
        for part in parts:
            if (status := part.exit_status()) is not None:
                raise Unavailable(
                    f"{part.name} ended with status {status} as it started; its log has the cause"
                )
        if time.monotonic() > deadline:
            raise Unavailable(f"{waiting[0].name} is not ready after {_START_SECONDS} s; its log may say why")
        time.sleep(_POLL_SECONDS)


def _stop(parts: Sequence[Part]) -> None:
    for number in _SIGNALS:
        signal.signal(number, signal.SIG_IGN)  # a second Ctrl-C must not cost a checkpoint
    for part in parts:
        part.ask_to_stop()
    for part in parts:
        part.wait_until_stopped()


def _is_listed(pid: int, jobs: JobStore) -> bool:
    """Whether a worker has registered. While Redis is down it cannot, and the stack starts without that."""
    try:
        return any(worker.pid == pid for worker in jobs.workers())
    except Unavailable:
        return True


def _answers(jobs: JobStore) -> bool:
    try:
        jobs.ping()
    except Unavailable:
        return False
    return True
