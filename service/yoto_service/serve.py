"""`yoto serve`: gRPC and the REST inference routes, on nothing but the file store."""

import multiprocessing
import signal
from multiprocessing.connection import wait

from yoto_service.base.access import Access
from yoto_service.base.listening import bind, run_servers, tls_files
from yoto_service.base.settings import ServiceSettings
from yoto_service.grpc.server import grpc_server
from yoto_service.http.base import base_app
from yoto_service.http.server import http_server
from yoto_service.inference.service import InferenceService
from yoto_spec.config.logs import configure_logging
from yoto_spec.errors import Unavailable


def serve(settings: ServiceSettings) -> None:
    """Serve until SIGTERM or SIGINT, and then finish the calls in progress."""
    if settings.processes == 1:
        _replica(settings)
    else:
        _replicas(settings)


def _replica(settings: ServiceSettings) -> None:
    configure_logging()
    core = InferenceService(settings)
    shared = settings.processes > 1
    servers = [grpc_server(settings, core, shared=shared)]
    if settings.serve_http:
        servers.append(http_server(settings, base_app(settings, core), shared=shared))
    run_servers(*servers)


def _replicas(settings: ServiceSettings) -> None:
    """Processes that share both ports. If one ends, all do, for a supervisor to start them again."""
    # What would stop every process is reported once, from here.
    Access(settings)
    tls_files(settings)
    with (
        bind(settings.host, settings.http_port, "http_port") as http,
        bind(settings.host, settings.grpc_port, "grpc_port") as grpc,
    ):
        settings = settings.model_copy(
            update={"http_port": http.getsockname()[1], "grpc_port": grpc.getsockname()[1]}
        )

    spawn = multiprocessing.get_context("spawn")
    replicas = [spawn.Process(target=_replica, args=(settings,)) for _ in range(settings.processes)]
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        for replica in replicas:
            replica.start()
        wait([replica.sentinel for replica in replicas])
    except KeyboardInterrupt:
        return
    finally:
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, signal.SIG_IGN)
        running = multiprocessing.active_children()
        for child in running:
            child.terminate()
        for child in running:
            child.join()
    raise Unavailable("a serving process ended, so the others were stopped; the log above has the cause")
