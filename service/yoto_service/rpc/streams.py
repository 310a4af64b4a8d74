"""`PredictStream`: many requests in progress on one call."""

import asyncio
from collections.abc import AsyncIterator

import grpc

from yoto.v1 import inference_pb2 as pb
from yoto_service.access import Access
from yoto_service.rpc.calls import Context, abort, check_token, failure, parse
from yoto_service.rpc.inference import Inference
from yoto_spec.errors import Unavailable, YotoError
from yoto_spec.limits import MIB

# A stream is not read while this much of it is unanswered, so a sender that outruns the model, or that does
# not read its replies, is slowed down by HTTP/2's flow control.
_WINDOW_CALLS = 128
_WINDOW_BYTES = 32 * MIB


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
        self._replies: asyncio.Queue[tuple[bytes, int] | None] = asyncio.Queue()
        self._answering: set[asyncio.Task[None]] = set()
        self._stopped_by: YotoError | None = None
        self._reader = asyncio.create_task(self._read())
        self._reader.add_done_callback(lambda _: self._replies.put_nowait(None))

    def stop(self, cause: YotoError) -> None:
        if self._reader.cancel():
            self._stopped_by = cause

    async def run(self) -> None:
        reading = True
        try:
            while reading or self._calls:
                if (reply := await self._replies.get()) is None:
                    reading = False
                    continue
                await self._context.write(reply[0])
                self._calls -= 1
                self._bytes -= reply[1]
                self._room.set()
        finally:
            for task in (self._reader, *self._answering):
                task.cancel()
        if self._stopped_by:
            raise self._stopped_by
        self._reader.result()

    async def _read(self) -> None:
        while (data := await self._context.read()) is not grpc.aio.EOF:
            message = parse(pb.PredictStreamRequest, data)
            self._calls += 1
            self._bytes += len(data)
            self._answering.add(task := asyncio.create_task(self._answer(message, len(data))))
            task.add_done_callback(self._answering.remove)
            while self._calls >= self._window or self._bytes >= _WINDOW_BYTES:
                self._room.clear()
                await self._room.wait()

    async def _answer(self, message: pb.PredictStreamRequest, size: int) -> None:
        try:
            reply = pb.PredictStreamResponse(
                id=message.id, response=await self._inference.predict(message.request, size)
            )
        except Exception as error:
            code, kind, text = failure(error, self._context)
            reply = pb.PredictStreamResponse(
                id=message.id, error=pb.Error(code=code.value[0], kind=kind, message=text)
            )
        self._replies.put_nowait((reply.SerializeToString(), size))
