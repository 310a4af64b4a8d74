"""Python clients: `InferenceClient` and `AsyncInferenceClient` over gRPC, and `Client` over HTTP."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from yoto_client.grpc.asynchronous import AsyncInferenceClient
    from yoto_client.grpc.blocking import InferenceClient
    from yoto_client.grpc.replies import Prediction
    from yoto_client.grpc.requests import Request
    from yoto_client.http.client import Client

__all__ = ["AsyncInferenceClient", "Client", "InferenceClient", "Prediction", "Request"]

_MODULES = {
    "AsyncInferenceClient": "grpc.asynchronous",
    "Client": "http.client",
    "InferenceClient": "grpc.blocking",
    "Prediction": "grpc.replies",
    "Request": "grpc.requests",
}


def __getattr__(name: str) -> object:
    """Each is imported when first used, so that a program which speaks only HTTP does not wait for gRPC."""
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
