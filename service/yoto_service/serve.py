"""`yoto serve`: gRPC and the REST inference routes, which need only the file store."""

import multiprocessing
import os
import signal
from multiprocessing.connection import wait
from pathlib import Path
from tempfile import TemporaryDirectory

from yoto_service.base.access import Access
from yoto_service.base.listening import Server, bind, run_servers, tls_files
from yoto_service.base.settings import ServiceSettings
from yoto_service.base.siblings import Siblings
from yoto_service.grpc.server import check_front, grpc_server
from yoto_service.http.base import base_app
from yoto_service.http.server import http_server
from yoto_service.inference.service import InferenceService
from yoto_spec.config.logs import configure_logging
from yoto_spec.errors import Unavailable


def serve(settings: ServiceSettings) -> None:
    """Serve until SIGTERM or SIGINT, and then finish the calls in progress."""
    if settings.processes == 1:
        _run_process(settings)
    else:
        _run_processes(settings)


def _run_process(settings: ServiceSettings) -> None:
    configure_logging()
    service = InferenceService(settings)
    shared = settings.processes > 1
    servers: list[Server] = []
    if settings.metrics_dir:
        service.metrics.siblings = siblings = Siblings(settings.metrics_dir)
        service.metrics.labels = {"process": str(os.getpid())}
        servers.append(siblings.offering(service.metrics.families))
    servers.append(grpc_server(settings, service, shared=shared))
    if settings.serve_http:
        servers.append(http_server(settings, base_app(settings, service), shared=shared))
    run_servers(*servers)


def _run_processes(settings: ServiceSettings) -> None:
    """Run processes that share both ports. If one ends, all do, for a supervisor to start them again."""
    # A setting that would stop every process is reported once, from here.
    Access(settings)
    tls_files(settings)
    check_front(settings)
    with (
        bind(settings.host, settings.http_port, "http_port") as http,
        bind(settings.host, settings.grpc_port, "grpc_port") as grpc,
    ):
        settings = settings.model_copy(
            update={"http_port": http.getsockname()[1], "grpc_port": grpc.getsockname()[1]}
        )

    spawn = multiprocessing.get_context("spawn")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with TemporaryDirectory(prefix="yoto-serve-") as folder:
        settings = settings.model_copy(update={"metrics_dir": settings.metrics_dir or Path(folder)})
        processes = [spawn.Process(target=_run_process, args=[settings]) for _ in range(settings.processes)]
        try:
            for process in processes:
                process.start()
            wait([process.sentinel for process in processes])
        except KeyboardInterrupt:
            return
        finally:
            _stop_children()
    raise Unavailable("a serving process ended, so the others were stopped; the log above has the cause")


def _stop_children() -> None:
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, signal.SIG_IGN)
    running = multiprocessing.active_children()
    for child in running:
        child.terminate()
    for child in running:
        child.join()
