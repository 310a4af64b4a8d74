"""Python clients: `InferenceClient` and `AsyncInferenceClient` over gRPC, and `Client` over HTTP."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from yoto_client.grpc.asynchronous import AsyncInferenceClient
    from yoto_client.grpc.blocking import InferenceClient
    from yoto_client.http.client import Client
    from yoto_client.results import InputWarning, Prediction, Predictions
    from yoto_spec.api.requests import Request

__all__ = [
    "AsyncInferenceClient",
    "Client",
    "InferenceClient",
    "InputWarning",
    "Prediction",
    "Predictions",
    "Request",
]

_MODULES = {
    "AsyncInferenceClient": "yoto_client.grpc.asynchronous",
    "Client": "yoto_client.http.client",
    "InferenceClient": "yoto_client.grpc.blocking",
    "InputWarning": "yoto_client.results",
    "Prediction": "yoto_client.results",
    "Predictions": "yoto_client.results",
    "Request": "yoto_spec.api.requests",
}


def __getattr__(name: str) -> object:
    """Import a name when it is first used, so that a program which speaks only HTTP never loads gRPC."""
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_MODULES[name]), name)
