"""`PredictStream`: many requests in progress on one call."""

import asyncio
from collections import deque
from functools import partial

import grpc

from yoto.v1 import inference_pb2 as pb
from yoto_service.grpc.calls import Context, Guard, Handler, abort, metadata
from yoto_service.grpc.coalescer import Coalescer
from yoto_service.grpc.errors import report
from yoto_service.inference.messages import MessageService, parse_message
from yoto_spec.config.limits import MIB
from yoto_spec.errors import Unavailable, YotoError

# A stream is not read while this much of it is unanswered, so a sender that outruns the model, or that does
# not read its replies, is slowed down by HTTP/2's flow control.
_WINDOW_CALLS = 128
_WINDOW_BYTES = 32 * MIB
#: Replies share a message up to this size, which is well within what gRPC clients accept by default.
_SHARED_BYTES = MIB


class Streams:
    """A server's open streams."""

    def __init__(self, messages: MessageService, guard: Guard, coalescer: Coalescer, most_calls: int) -> None:
        self._new_stream = partial(_Stream, messages, coalescer, min(_WINDOW_CALLS, most_calls))
        self._guard = guard
        self._open: set[_Stream] = set()

    def handler(self) -> Handler:
        return grpc.stream_stream_rpc_method_handler(self._handle)

    def drain(self) -> None:
        """Answer what has been read, and then end each stream; an idle one would hold up the shutdown."""
        for stream in self._open:
            stream.stop(
                Unavailable("the server is shutting down; send what was not answered on a new stream")
            )

    async def _handle(self, _requests: object, context: Context) -> None:
        try:
            self._guard(context)
            stream = self._new_stream(context)
            self._open.add(stream)
            try:
                await stream.run()
            finally:
                self._open.remove(stream)
        except YotoError as error:
            await abort(context, error)


class _Stream:
    def __init__(self, messages: MessageService, coalescer: Coalescer, window: int, context: Context) -> None:
        self._messages = messages
        self._coalescer = coalescer
        self._window = window
        self._context = context
        #: Of the requests that have been read, and whose replies have not been written.
        self._calls = self._bytes = 0
        self._has_room = asyncio.Event()
        self._has_news = asyncio.Event()
        #: Each is a message with one reply, and the size of its request.
        self._replies: deque[tuple[bytes, int]] = deque()
        self._answering: set[asyncio.Future[pb.PredictResponse]] = set()
        self._stopped_by: YotoError | None = None
        self._reader = asyncio.create_task(self._read())
        self._reader.add_done_callback(lambda _: self._has_news.set())

    def stop(self, cause: YotoError) -> None:
        """Read no more, and end with this error when the rest is answered."""
        if self._reader.cancel():
            self._stopped_by = cause

    async def run(self) -> None:
        try:
            while self._calls or not self._reader.done():
                await self._has_news.wait()
                self._has_news.clear()
                while self._replies:
                    await self._write()
        finally:
            self._reader.cancel()
            for future in self._answering:
                future.cancel()
        if self._stopped_by:
            raise self._stopped_by
        self._reader.result()

    async def _read(self) -> None:
        while (data := await self._context.read()) is not grpc.aio.EOF:
            for numbered in parse_message(pb.PredictStreamRequest, data).requests:
                size = numbered.ByteSize()
                self._calls += 1
                self._bytes += size
                self._coalescer.hold(partial(self._start, numbered, size))
                while self._calls >= self._window or self._bytes >= _WINDOW_BYTES:
                    self._has_room.clear()
                    await self._has_room.wait()

    def _start(self, numbered: pb.NumberedRequest, size: int) -> None:
        try:
            future = self._messages.predict(numbered.request, size)
        except Exception as error:
            self._add_reply(numbered.id, size, error)
            return
        self._answering.add(future)
        future.add_done_callback(partial(self._answered, numbered.id, size))

    def _answered(self, number: int, size: int, future: asyncio.Future[pb.PredictResponse]) -> None:
        self._answering.remove(future)
        if not future.cancelled():
            self._add_reply(number, size, future.exception() or future.result())

    def _add_reply(self, number: int, size: int, result: pb.PredictResponse | BaseException) -> None:
        message = pb.PredictStreamResponse()
        reply = message.replies.add()
        reply.id = number
        if isinstance(result, BaseException):
            reply.error.CopyFrom(report(result, metadata(self._context, "x-request-id")))
        else:
            reply.response.CopyFrom(result)
        self._replies.append((message.SerializeToString(), size))
        self._has_news.set()

    async def _write(self) -> None:
        """Send the replies that are ready. Protobuf reads messages that lie end to end as one."""
        ready = [self._replies.popleft()]
        length = len(ready[0][0])
        while self._replies and length + len(self._replies[0][0]) <= _SHARED_BYTES:
            ready.append(self._replies.popleft())
            length += len(ready[-1][0])
        await self._context.write(b"".join(reply for reply, _ in ready))
        self._calls -= len(ready)
        self._bytes -= sum(size for _, size in ready)
        self._has_room.set()
