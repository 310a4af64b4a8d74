"""`PredictStream`: many requests in progress on one call."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator

import grpc

from yoto.v1 import inference_pb2 as pb
from yoto_service.base.access import Access
from yoto_service.grpc.calls import Context, abort, check_token, failure, parse
from yoto_service.grpc.inference import Inference
from yoto_spec.config.limits import MIB
from yoto_spec.errors import Unavailable, YotoError

# A stream is not read while this much of it is unanswered, so a sender that outruns the model, or that does
# not read its replies, is slowed down by HTTP/2's flow control.
_WINDOW_CALLS = 128
_WINDOW_BYTES = 32 * MIB
#: Replies share a message up to this size, which is well within what gRPC clients accept by default.
_SHARED_BYTES = MIB


class Streams:
    def __init__(self, inference: Inference, access: Access, most_calls: int) -> None:
        self._inference = inference
        self._access = access
        self._window = min(_WINDOW_CALLS, most_calls)
        self._open: set[_Stream] = set()

    def handler(self) -> "grpc.RpcMethodHandler[bytes, bytes]":
        return grpc.stream_stream_rpc_method_handler(self._handle)

    def drain(self) -> None:
        """Answer what has been read, and then end each stream; an idle one would hold up the shutdown."""
        for stream in self._open:
            stream.stop(
                Unavailable("the server is shutting down; send what was not answered on a new stream")
            )

    async def _handle(self, _requests: AsyncIterator[bytes], context: Context) -> None:
        try:
            check_token(self._access, context)
            self._open.add(stream := _Stream(self._inference, context, self._window))
            try:
                await stream.run()
            finally:
                self._open.remove(stream)
        except YotoError as error:
            await abort(context, error)


class _Stream:
    def __init__(self, inference: Inference, context: Context, window: int) -> None:
        self._inference = inference
        self._context = context
        self._window = window
        self._calls = self._bytes = 0
        self._room = asyncio.Event()
        self._news = asyncio.Event()
        #: Each is a message with one reply, and the size of its request.
        self._replies: deque[tuple[bytes, int]] = deque()
        self._answering: set[asyncio.Task[None]] = set()
        self._stopped_by: YotoError | None = None
        self._reader = asyncio.create_task(self._read())
        self._reader.add_done_callback(lambda _: self._news.set())

    def stop(self, cause: YotoError) -> None:
        if self._reader.cancel():
            self._stopped_by = cause

    async def run(self) -> None:
        try:
            while self._calls or not self._reader.done():
                await self._news.wait()
                self._news.clear()
                while self._replies:
                    await self._write()
        finally:
            for task in (self._reader, *self._answering):
                task.cancel()
        if self._stopped_by:
            raise self._stopped_by
        self._reader.result()

    async def _read(self) -> None:
        while (data := await self._context.read()) is not grpc.aio.EOF:
            for each in parse(pb.PredictStreamRequest, data).requests:
                # A copy, or a slow request would keep its whole message in memory.
                request = each.request.SerializeToString()
                self._calls += 1
                self._bytes += len(request)
                self._answering.add(task := asyncio.create_task(self._answer(each.id, request)))
                task.add_done_callback(self._answering.remove)
                while self._calls >= self._window or self._bytes >= _WINDOW_BYTES:
                    self._room.clear()
                    await self._room.wait()

    async def _answer(self, number: int, request: bytes) -> None:
        message = pb.PredictStreamResponse()
        try:
            response = await self._inference.predict(parse(pb.PredictRequest, request), len(request))
            message.replies.add(id=number, response=response)
        except Exception as error:
            code, kind, text = failure(error, self._context)
            message.replies.add(id=number, error=pb.Error(code=code.value[0], kind=kind, message=text))
        self._replies.append((message.SerializeToString(), len(request)))
        self._news.set()

    async def _write(self) -> None:
        """Protobuf reads messages that are laid end to end as one, with their lists joined."""
        ready = [self._replies.popleft()]
        length = len(ready[0][0])
        while self._replies and (length := length + len(self._replies[0][0])) <= _SHARED_BYTES:
            ready.append(self._replies.popleft())
        await self._context.write(b"".join(reply for reply, _ in ready))
        self._calls -= len(ready)
        self._bytes -= sum(size for _, size in ready)
        self._room.set()
