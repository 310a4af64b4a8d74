"""The gRPC client for asyncio."""

# A timeout here is gRPC's deadline, which the server learns too; `asyncio.timeout` is no substitute.
# ruff: noqa: ASYNC109

from collections.abc import AsyncIterable, AsyncIterator, Iterable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import grpc

from yoto.v1 import inference_pb2 as pb
from yoto.v1.inference_pb2_grpc import InferenceStub
from yoto_client import bulk
from yoto_client.frames import is_frame
from yoto_client.grpc.connection import Connection, Tls
from yoto_client.grpc.merging import Merger
from yoto_client.grpc.streams import Stream
from yoto_client.inputs import Inputs
from yoto_client.replies import record, swept
from yoto_client.requests import resolve_message, sweep_message
from yoto_client.results import Prediction, Predictions, Progress
from yoto_spec.api.inference import ModelInfo, ResolveReply
from yoto_spec.api.requests import GoalLike, Request, Weights
from yoto_spec.errors import YotoError

if TYPE_CHECKING:
    from yoto.v1.inference_pb2_grpc import InferenceAsyncStub


class AsyncInferenceClient:
    """`InferenceClient` with `await`, for one event loop.

    Concurrent `predict` calls of the same form travel as one message. Each gets what it would have got alone.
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
        self._merger = Merger(lambda message, seconds: self._call(self._stub.Predict, message, seconds))

    async def predict(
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
        request = Request(model, inputs, weights=weights, goal=goal, preset=preset, operation=operation)
        if is_frame(inputs):
            return await self._run(bulk.predict_frame(request, progress), timeout)
        return await self._merger.predict(request, self._connection.timeout(timeout))

    async def stream(
        self, requests: Iterable[Request] | AsyncIterable[Request], *, timeout: float | None = None
    ) -> AsyncIterator[Prediction | YotoError]:
        stream = Stream()

        async def messages() -> AsyncIterator[pb.PredictStreamRequest]:
            try:
                if isinstance(requests, AsyncIterable):
                    async for request in requests:
                        yield stream.message(request)
                else:
                    for message in stream.messages(requests):
                        yield message
            except Exception as error:
                stream.failure = error

        call = self._stub.PredictStream(messages(), timeout=timeout, metadata=self._connection.metadata)
        try:
            with self._connection.errors():
                async for reply in call:
                    for result in stream.results(reply):
                        yield result
        finally:
            call.cancel()
        if stream.failure:
            raise stream.failure

    async def sweep(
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
        if is_frame(inputs):
            request = Request(model, inputs, operation=operation)
            return await self._run(bulk.sweep_frame(request, weights, term, steps, progress), timeout)
        message = sweep_message(model, inputs, weights, term, steps, operation)
        return swept(await self._call(self._stub.Sweep, message, timeout))

    async def resolve(self, model: str, goal: GoalLike, *, timeout: float | None = None) -> ResolveReply:
        return record(
            ResolveReply, await self._call(self._stub.Resolve, resolve_message(model, goal), timeout)
        )

    async def model(self, model: str, *, timeout: float | None = None) -> ModelInfo:
        return record(
            ModelInfo, await self._call(self._stub.GetModel, pb.GetModelRequest(model=model), timeout)
        )

    async def close(self) -> None:
        await self._channel.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    @cached_property
    def _channel(self) -> grpc.aio.Channel:
        """The channel, opened on first use. It belongs to a loop, which may not run yet at construction."""
        channel: grpc.aio.Channel = self._connection.open(grpc.aio)
        return channel

    @cached_property
    def _stub(self) -> "InferenceAsyncStub":
        return InferenceStub(self._channel)

    async def _run(self, steps: bulk.Steps[bulk.T], timeout: float | None) -> bulk.T:
        return await bulk.run_async(
            steps,
            lambda message: self._call(getattr(self._stub, bulk.METHODS[type(message)]), message, timeout),
        )

    async def _call(self, method: Any, message: object, timeout: float | None) -> Any:
        with self._connection.errors():
            return await method(
                message, timeout=self._connection.timeout(timeout), metadata=self._connection.metadata
            )
