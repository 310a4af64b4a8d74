"""As much of gRPC over HTTP/2 (RFC 9113) as a load needs.

A call costs grpcio's client about what it costs grpcio's server, so that client cannot keep a fast server
busy. This one reads no headers: a call that fails has no message, and that is how it is noticed.
"""

import asyncio
import struct
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager
from itertools import count
from typing import Any

DATA, HEADERS, RESET, SETTINGS, PING, GOAWAY, WINDOW_UPDATE = 0, 1, 3, 4, 6, 7, 8
END_STREAM = ACK = 1
END_HEADERS = INITIAL_WINDOW_SIZE = 4
FIRST_WINDOW, WIDE_WINDOW = 65_535, 2**30
LONGEST_FRAME = 16_384
#: A frame's length and kind in one word, its flags, and its stream.
FRAME = struct.Struct(">IBI")
#: What stands before each gRPC message: that it is not compressed, and its length.
PREFIX = struct.Struct(">xI")
SHARED_BYTES = 32 * 1024

#: The replies in a stream's message, each with the index of its request.
Split = Callable[[bytes], Iterable[tuple[int, Any]]]


def frame(kind: int, flags: int, stream: int, payload: bytes = b"") -> bytes:
    return FRAME.pack(len(payload) << 8 | kind, flags, stream) + payload


def header_blocks(path: str, metadata: Mapping[str, str]) -> tuple[bytes, bytes]:
    """The first call spells its headers out, and later calls point to them, as in any client (RFC 7541)."""
    fields = {":method": "POST", ":scheme": "http", ":path": path, ":authority": "127.0.0.1"}
    fields |= {"content-type": "application/grpc", "te": "trailers", **metadata}
    spelt = "".join(f"@{chr(len(name))}{name}{chr(len(value))}{value}" for name, value in fields.items())
    return spelt.encode("ascii"), bytes(0x80 | 61 + age for age in range(len(fields), 0, -1))


class Channel(asyncio.Protocol):
    """Calls to one method: unary, or all on one stream if there is a way to `split` its messages.

    With `shared`, the requests of one turn of the event loop travel in one message.
    """

    def __init__(self, path: str, metadata: Mapping[str, str], split: Split | None, shared: bool) -> None:
        self._headers, self._later_headers = header_blocks(path, metadata)
        self._split = split
        self._shared = shared
        self._streams = count(1, 2)
        self._replies: dict[int, asyncio.Future[Any]] = {}
        self._outbox: deque[tuple[int, bytes]] = deque()
        self._unread = b""
        self._received: dict[int, bytes] = {}
        # How much each open stream has sent beyond the updates of its window. Stream 0 is the connection.
        self._owed = {0: 0}
        self._stream_window = FIRST_WINDOW

    def call(self, index: int, message: bytes) -> Awaitable[Any]:
        stream = 1 if self._split else next(self._streams)
        if not self._outbox:
            asyncio.get_running_loop().call_soon(self._flush)
        elif self._shared and len(self._outbox[-1][1]) + len(message) <= SHARED_BYTES:
            message = self._outbox.pop()[1] + message
        self._outbox.append((stream, message))
        reply = self._replies[index if self._split else stream] = asyncio.Future()
        return reply

    def connection_made(self, transport: Any) -> None:
        self._write = transport.write
        self._write(
            b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
            + frame(SETTINGS, 0, 0, struct.pack(">HI", INITIAL_WINDOW_SIZE, WIDE_WINDOW))
            + frame(WINDOW_UPDATE, 0, 0, WIDE_WINDOW.to_bytes(4))
        )

    def connection_lost(self, exc: Exception | None) -> None:
        self._fail("the server hung up")

    def data_received(self, data: bytes) -> None:
        data, at = self._unread + data, 0
        while at + FRAME.size <= len(data):
            word, flags, stream = FRAME.unpack_from(data, at)
            if (end := at + FRAME.size + (word >> 8)) > len(data):
                break
            self._on_frame(word & 0xFF, flags, stream, data[at + FRAME.size : end])
            at = end
        self._unread = data[at:]
        self._flush()

    def _flush(self) -> None:
        frames, owed = [], self._owed
        while self._outbox:
            stream, message = self._outbox[0]
            if stream not in owed:
                frames.append(frame(HEADERS, END_HEADERS, stream, self._headers))
                self._headers, owed[stream] = self._later_headers, 0
            message = PREFIX.pack(len(message)) + message
            if len(message) > min(FIRST_WINDOW - owed[0], self._stream_window - owed[stream]):
                break
            owed[0] += len(message)
            owed[stream] += len(message)
            while len(message) > LONGEST_FRAME:
                frames.append(frame(DATA, 0, stream, message[:LONGEST_FRAME]))
                message = message[LONGEST_FRAME:]
            frames.append(frame(DATA, 0 if self._split else END_STREAM, stream, message))
            self._outbox.popleft()
        if frames:
            self._write(b"".join(frames))

    def _on_frame(self, kind: int, flags: int, stream: int, payload: bytes) -> None:
        if kind == DATA:
            self._on_data(stream, self._received.pop(stream, b"") + payload)
        elif kind == HEADERS and flags & END_STREAM:
            del self._owed[stream]
            if self._split or stream in self._replies:
                self._fail(f"a call ended with no reply: {payload!r}")
        elif kind == WINDOW_UPDATE and stream in self._owed:
            self._owed[stream] -= int.from_bytes(payload)
        elif kind == SETTINGS and not flags & ACK:
            settings = dict(struct.iter_unpack(">HI", payload))
            self._stream_window = settings.get(INITIAL_WINDOW_SIZE, self._stream_window)
            self._write(frame(SETTINGS, ACK, 0))
        elif kind == PING and not flags & ACK:
            self._write(frame(PING, ACK, 0, payload))
        elif kind == GOAWAY or (kind == RESET and stream in self._owed):
            self._fail(f"the server gave up: {payload!r}")

    def _on_data(self, stream: int, data: bytes) -> None:
        at = 0
        while (start := at + PREFIX.size) <= len(data):
            if (end := start + PREFIX.unpack_from(data, at)[0]) > len(data):
                break
            message, at = data[start:end], end
            for key, reply in self._split(message) if self._split else [(stream, message)]:
                self._replies.pop(key).set_result(reply)
        if at < len(data):
            self._received[stream] = data[at:]

    def _fail(self, cause: str) -> None:
        while self._replies:
            if not (reply := self._replies.popitem()[1]).done():
                reply.set_exception(ConnectionError(cause))


@asynccontextmanager
async def calls(
    port: int,
    path: str,
    messages: Sequence[bytes],
    metadata: Mapping[str, str],
    split: Split | None = None,
    shared: bool = False,
) -> AsyncIterator[Callable[[int], Awaitable[Any]]]:
    """A function from a message's index to its reply."""
    transport, channel = await asyncio.get_running_loop().create_connection(
        lambda: Channel(path, metadata, split, shared), "127.0.0.1", port
    )
    try:
        yield lambda index: channel.call(index, messages[index])
    finally:
        transport.close()
