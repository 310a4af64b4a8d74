"""The commands that run servers: the whole stack, and each of its parts."""

from contextlib import suppress
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from yoto_cli.output.terminal import say
from yoto_cli.parsing.options import Home
from yoto_cli.stack.homes import make_private

if TYPE_CHECKING:
    from yoto_service.base.settings import ServiceSettings

Host = Annotated[str | None, Option(help="The address to listen on. Any but loopback needs tokens.")]
HttpPort = Annotated[int | None, Option(help="8000 by default; 0 takes any free port.")]
GrpcPort = Annotated[int | None, Option(help="50051 by default; 0 takes any free port.")]


def demo() -> None:
    """See it work: train over HTTP and predict over gRPC, on a stack that is thrown away."""
    from yoto_cli.demo import run_demo

    run_demo()


def up(home: Home = None, host: Host = None, http_port: HttpPort = None, grpc_port: GrpcPort = None) -> None:
    """Run Redis, the API, a worker and inference, until Ctrl-C."""
    from yoto_cli.stack.local import running

    settings = writer_settings(home=home, host=host, http_port=http_port, grpc_port=grpc_port)
    with suppress(KeyboardInterrupt), running(settings) as stack:
        say(
            "yoto-serve is ready. Ctrl-C stops it.",
            f"  HTTP  {stack.url}",
            f"  gRPC  {stack.grpc_address}",
            f"  home  {settings.home}",
        )
        stack.keep_alive()


def api(home: Home = None, host: Host = None, http_port: HttpPort = None) -> None:
    """Run the HTTP API."""
    from yoto_service.http.app import run_api

    run_api(writer_settings(home=home, host=host, http_port=http_port))


def worker(home: Home = None) -> None:
    """Run a worker, which trains one job at a time."""
    from yoto_workers.worker import work

    work(writer_settings(home=home))


def serve(
    home: Home = None,
    host: Host = None,
    http_port: HttpPort = None,
    grpc_port: GrpcPort = None,
    processes: Annotated[int | None, Option(help="How many processes share the ports.")] = None,
) -> None:
    """Run inference over gRPC and REST. It needs neither Redis nor the API."""
    from yoto_service.serve import serve

    serve(settings_from(home=home, host=host, http_port=http_port, grpc_port=grpc_port, processes=processes))


def writer_settings(**flags: Any) -> "ServiceSettings":
    """Read the settings of a command that writes to its home, and make that home private."""
    settings = settings_from(**flags)
    make_private(settings.home)
    return settings


def settings_from(**flags: Any) -> "ServiceSettings":
    """Read the `YOTO_*` variables, overridden by the flags that were given."""
    from yoto_service.base.settings import ServiceSettings

    return ServiceSettings(**{name: value for name, value in flags.items() if value is not None})
