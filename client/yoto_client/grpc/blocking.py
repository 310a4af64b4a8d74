"""The blocking gRPC client."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Self

import grpc

from yoto.v1 import inference_pb2 as pb
from yoto.v1.inference_pb2_grpc import InferenceStub
from yoto_client import bulk
from yoto_client.frames import is_frame
from yoto_client.grpc.connection import Connection, Tls
from yoto_client.grpc.streams import Stream
from yoto_client.inputs import Inputs
from yoto_client.replies import prediction, record, swept
from yoto_client.requests import predict_message, resolve_message, sweep_message
from yoto_client.results import Prediction, Predictions, Progress
from yoto_spec.api.inference import ModelInfo, ResolveReply
from yoto_spec.api.requests import GoalLike, Request, Weights
from yoto_spec.errors import YotoError


class InferenceClient:
    """A gRPC client for predictions, which threads may share. It raises the errors of `yoto_spec.errors`.

    `token` is `YOTO_TOKEN` unless given. `tls` is True, or the PEM file of the authority to trust.
    `timeout` is in seconds, and None waits for ever.
    """

    def __init__(
        self,
        address: str = "localhost:50051",
        *,
        token: str | None = None,
        tls: Tls = False,
        timeout: float | None = 60,
    ) -> None:
        self._connection = Connection(address, token, tls, timeout)
        self._channel: grpc.Channel = self._connection.open(grpc)
        self._stub = InferenceStub(self._channel)

    def predict(
        self,
        model: str,
        inputs: Inputs,
        *,
        weights: Weights | None = None,
        goal: GoalLike | None = None,
        preset: str | None = None,
        operation: str | None = None,
        timeout: float | None = None,
        progress: Progress | None = None,
    ) -> Prediction:
        """Outputs at the λ that `weights`, a `goal` or a `preset` chooses.

        A long data frame goes in chunks, each within `timeout`, and `progress(done, total)` follows each.
        """
        request = Request(model, inputs, weights=weights, goal=goal, preset=preset, operation=operation)
        if is_frame(inputs):
            return self._run(bulk.predict_frame(request, progress), timeout)
        return prediction(self._call(self._stub.Predict, predict_message(request), timeout))

    def stream(
        self, requests: Iterable[Request], *, timeout: float | None = None
    ) -> Iterator[Prediction | YotoError]:
        """A result for each request, in order. One that fails gives its error, and the stream goes on."""
        stream = Stream()

        def messages() -> Iterator[pb.PredictStreamRequest]:
            try:
                yield from stream.messages(requests)
            except Exception as error:
                stream.failure = error

        call = self._stub.PredictStream(messages(), timeout=timeout, metadata=self._connection.metadata)
        try:
            with self._connection.errors():
                for reply in call:
                    yield from stream.results(reply)
        finally:
            call.cancel()
        if stream.failure:
            raise stream.failure

    def sweep(
        self,
        model: str,
        inputs: Inputs,
        *,
        weights: Sequence[Weights] | None = None,
        term: str | None = None,
        steps: int | None = None,
        operation: str | None = None,
        timeout: float | None = None,
        progress: Progress | None = None,
    ) -> Predictions:
        """The same inputs at each λ in `weights`, or at `steps` even steps along the range of one `term`."""
        if is_frame(inputs):
            request = Request(model, inputs, operation=operation)
            return self._run(bulk.sweep_frame(request, weights, term, steps, progress), timeout)
        message = sweep_message(model, inputs, weights, term, steps, operation)
        return swept(self._call(self._stub.Sweep, message, timeout))

    def resolve(self, model: str, goal: GoalLike, *, timeout: float | None = None) -> ResolveReply:
        """The λ that a goal stands for, and what it achieves on held-out rows."""
        return record(ResolveReply, self._call(self._stub.Resolve, resolve_message(model, goal), timeout))

    def model(self, model: str, *, timeout: float | None = None) -> ModelInfo:
        """A version's operations, its terms with their ranges, and the job that made it."""
        return record(ModelInfo, self._call(self._stub.GetModel, pb.GetModelRequest(model=model), timeout))

    def close(self) -> None:
        self._channel.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _run(self, steps: bulk.Steps[bulk.T], timeout: float | None) -> bulk.T:
        return bulk.run(
            steps,
            lambda message: self._call(getattr(self._stub, bulk.METHODS[type(message)]), message, timeout),
        )

    def _call(self, method: Any, message: object, timeout: float | None) -> Any:
        with self._connection.errors():
            return method(
                message, timeout=self._connection.timeout(timeout), metadata=self._connection.metadata
            )
