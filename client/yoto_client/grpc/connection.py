"""What both gRPC clients need to reach a server, and to make sense of its refusals."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

import grpc

from yoto.v1 import inference_pb2 as pb
from yoto_spec.api.inference import CELL_TRAILER
from yoto_spec.api.problems import ERROR_TRAILER, error_named
from yoto_spec.config.limits import GIB
from yoto_spec.errors import (
    BadCell,
    InvalidInput,
    Overloaded,
    TooLarge,
    Unauthenticated,
    Unavailable,
    YotoError,
)

#: False for none, True to trust the usual authorities, or the PEM file of the one to trust.
Tls = bool | str | Path

_OPTIONS: list[tuple[str, int | str]] = [
    ("grpc.max_receive_message_length", GIB),
    ("grpc.max_send_message_length", GIB),
    # By default a client waits up to two minutes before it tries a restarted server again.
    ("grpc.max_reconnect_backoff_ms", 1000),
    # By default all clients in a process share one connection, which reaches only one server process.
    ("grpc.use_local_subchannel_pool", 1),
]
_REMOTE_OPTIONS: list[tuple[str, int | str]] = [
    # Take turns among all the addresses of a name, and look it up again whenever a server asks to reconnect.
    ("grpc.lb_policy_name", "round_robin"),
    ("grpc.dns_min_time_between_resolutions_ms", 1000),
]
# gRPC would send even a call to this machine through `http_proxy`.
_LOCAL_OPTIONS: list[tuple[str, int | str]] = [("grpc.enable_http_proxy", 0)]


def error_of(message: pb.Error) -> YotoError:
    """The exception that the server raised."""
    error = error_named(message.kind)(message.message)
    if message.HasField("cell") and isinstance(error, InvalidInput):
        error.cell = BadCell(message.cell.input, message.cell.row, message.cell.reason)
    return error


class Connection:
    """A server's address, with the token, TLS and timeout to call it with."""

    def __init__(self, address: str, token: str | None, tls: Tls, timeout: float | None) -> None:
        self._address = address
        self._tls = tls
        self._timeout = timeout
        token = (os.environ.get("YOTO_TOKEN", "") if token is None else token).strip()
        if not (token.isascii() and token.isprintable()):
            raise InvalidInput("token: it holds characters that no token has; check YOTO_TOKEN")
        self.metadata = (("authorization", f"Bearer {token}"),) if token else None

    def open(self, api: ModuleType) -> Any:
        """A channel from `grpc` or `grpc.aio`."""
        is_local = self._address.rpartition(":")[0] in ("localhost", "127.0.0.1", "[::1]")
        options = _OPTIONS + (_LOCAL_OPTIONS if is_local else _REMOTE_OPTIONS)
        if not self._tls:
            return api.insecure_channel(self._address, options)
        roots = None if self._tls is True else Path(self._tls).read_bytes()
        return api.secure_channel(self._address, grpc.ssl_channel_credentials(roots), options)

    def timeout(self, given: float | None) -> float | None:
        return self._timeout if given is None else given

    @contextmanager
    def errors(self) -> Iterator[None]:
        """Raise gRPC's failures as our own errors."""
        try:
            yield
        except grpc.RpcError as failed:
            raise self._error(failed) from None

    def _error(self, failed: Any) -> YotoError:
        detail = failed.details() or ""
        trailers = dict(iter(failed.trailing_metadata() or ()))
        if ERROR_TRAILER in trailers:
            cell = pb.Cell.FromString(trailers[CELL_TRAILER]) if CELL_TRAILER in trailers else None
            return error_of(pb.Error(kind=trailers[ERROR_TRAILER], message=detail, cell=cell))
        match failed.code():
            case grpc.StatusCode.DEADLINE_EXCEEDED:
                return Unavailable(f"{self._address} did not answer in time; try again, or raise timeout")
            case grpc.StatusCode.UNAVAILABLE | grpc.StatusCode.CANCELLED:
                return Unavailable(f"cannot reach {self._address} ({detail}); check the address, and tls")
            case grpc.StatusCode.RESOURCE_EXHAUSTED if "larger than max" in detail:
                return TooLarge(
                    f"{detail}; send fewer rows a call, or raise the server's YOTO_MAX_REQUEST_BYTES"
                )
            case grpc.StatusCode.RESOURCE_EXHAUSTED:
                return Overloaded(f"{self._address} is overloaded ({detail}); try again shortly")
            case grpc.StatusCode.UNAUTHENTICATED:
                return Unauthenticated(detail)
            case code:
                return YotoError(
                    f"{self._address} answered {code.name} ({detail}); check that it is yoto-serve"
                )
