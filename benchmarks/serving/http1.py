"""HTTP/1.1 calls that cost the load's core as little as Python allows."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from typing import Any

import httptools


def request(path: str, body: bytes | None, headers: Mapping[str, object]) -> bytes:
    fields = {"host": "127.0.0.1", "content-length": len(body or b""), **headers}
    lines = [f"{'GET' if body is None else 'POST'} {path} HTTP/1.1"]
    lines += [f"{name}: {value}" for name, value in fields.items()]
    return "\r\n".join([*lines, "", ""]).encode() + (body or b"")


class Connection(asyncio.Protocol):
    """One call at a time. Between calls it is in `idle`."""

    def __init__(self, idle: list["Connection"]) -> None:
        self._idle = idle
        self._parser = httptools.HttpResponseParser(self)
        self._reply: asyncio.Future[bytes] | None = None
        self._body = b""

    def call(self, message: bytes) -> Awaitable[bytes]:
        self._reply, self._body = asyncio.Future(), b""
        self._transport.write(message)
        return self._reply

    def connection_made(self, transport: Any) -> None:
        self._transport = transport
        self._idle.append(self)

    def connection_lost(self, exc: Exception | None) -> None:
        if self._reply and not self._reply.done():
            self._reply.set_exception(ConnectionError("the server hung up"))

    def data_received(self, data: bytes) -> None:
        self._parser.feed_data(data)

    def on_body(self, part: bytes) -> None:
        self._body += part

    def on_message_complete(self) -> None:
        assert self._reply
        if self._reply.cancelled():
            return
        self._idle.append(self)
        if (status := self._parser.get_status_code()) == 200:
            self._reply.set_result(self._body)
        else:
            self._reply.set_exception(RuntimeError(f"HTTP {status}: {self._body!r}"))


@asynccontextmanager
async def calls(
    port: int, connections: int, requests: Sequence[bytes]
) -> AsyncIterator[Callable[[int], Awaitable[bytes]]]:
    """A function from a request's index to the body of its reply."""
    idle: list[Connection] = []
    connect = asyncio.get_running_loop().create_connection
    opened = [await connect(lambda: Connection(idle), "127.0.0.1", port) for _ in range(connections)]
    try:
        yield lambda index: idle.pop().call(requests[index])
    finally:
        for transport, _ in opened:
            transport.close()
