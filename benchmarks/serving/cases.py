"""What can be measured: a server at its settings, called in one way."""

from dataclasses import dataclass
from functools import partial
from typing import Any

from benchmarks.serving import our_clients, peer_clients
from benchmarks.serving.load import Client
from benchmarks.serving.servers import Server

INTERFACES: dict[str, Client] = {
    "unary gRPC": our_clients.unary,
    "stream": our_clients.stream,
    "stream, shared messages": partial(our_clients.stream, shared=True),
    "JSON REST": our_clients.json_rest,
    "binary REST": our_clients.binary_rest,
    "Open Inference gRPC": our_clients.oip_grpc,
    "AsyncInferenceClient": our_clients.python,
}
#: Each way of calling a peer: the program, and the client.
PEERS: dict[str, tuple[str, Client]] = {
    "mosec": ("mosec", peer_clients.mosec),
    "mosec by aiohttp": ("mosec", peer_clients.mosec_by_aiohttp),
    "MLServer gRPC": ("mlserver", peer_clients.mlserver_grpc),
    "MLServer REST": ("mlserver", peer_clients.mlserver_rest),
    "LitServe": ("litserve", peer_clients.litserve),
}
RUNTIMES = {"torch": "torch", "onnx": "ONNX Runtime"}

#: Chosen with `benchmarks.serving.tuning`, on one core and for 128 callers. Under that load a batch fills
#: before its wait is over, so a long wait costs nothing.
BEST: dict[str, dict[str, Any]] = {
    "mosec": {"batch": 64, "wait_ms": 10, "workers": 1},
    "mlserver": {"batch": 64, "wait_ms": 100, "workers": 0},
    "litserve": {"batch": 64, "wait_ms": 100, "workers": 1, "fast_queue": True},
}
UNBATCHED: dict[str, Any] = {"batch": 1, "wait_ms": 0}
TOKEN = {"predict_tokens": "for-the-benchmark"}


@dataclass(frozen=True)
class Case:
    name: str
    server: Server
    client: Client
    #: See `Workload.chosen_by`.
    chosen_by: str = "mixed"


def ours(model: str, interface: str) -> Case:
    return Case(f"yoto, {interface}", Server("yoto", model, {}), INTERFACES[interface])


def native(model: str) -> Case:
    server = Server("yoto", model, TOKEN | {"grpc_front": "native"})
    return Case("yoto, unary gRPC on the native front", server, our_clients.unary)


def peer(model: str, name: str, runtime: str = "torch", **settings: Any) -> Case:
    program, client = PEERS[name]
    server = Server(program, model, {"runtime": runtime} | BEST[program] | settings)
    return Case(f"{name} on {RUNTIMES[runtime]}, batch {server.settings['batch']}", server, client)


ECHO = Case("grpcio echo", Server("echo", "table", {}), peer_clients.echo)
