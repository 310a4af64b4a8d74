"""Bounds on what one HTTP connection may cost: the size of its headers, its time and its descriptor.

uvicorn has no such limits before a request's headers are complete, so its protocol class is extended.
"""

import asyncio
import math
from dataclasses import dataclass
from time import monotonic
from typing import Any

from starlette.types import Scope
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from yoto_service.base.json_text import dump_json
from yoto_service.base.listening import GREETING_SECONDS
from yoto_service.base.metrics import ERRORS
from yoto_service.base.peers import Address
from yoto_service.http.problems import MEDIA_TYPE
from yoto_spec.api.problems import PROBLEM_TYPE
from yoto_spec.errors import TooLarge

#: How long a connection may stay silent after a reply, within a body, or while a reply waits to be read.
IDLE_SECONDS = 75
_MOST_HEADER_BYTES = 32 * 1024
_MOST_HEADERS = 100
#: How many requests may be sent ahead of their replies.
_MOST_PIPELINED = 32
_PEER = "yoto.peer"


@dataclass(slots=True)
class Peer:
    """What the application knows of the connection that a request came on."""

    client: Address
    server: Address
    #: Whether its user has been checked, and may call.
    is_trusted: bool = False
    has_left: bool = False
    #: The task to cancel if it leaves.
    waiting: asyncio.Task[Any] | None = None


def peer_of(scope: Scope) -> Peer | None:
    """A request's connection, or None for a request from within this process."""
    peer: Peer | None = scope.get("state", {}).get(_PEER)
    return peer


class Connections:
    """The open connections of one port. One that keeps the server waiting has a deadline."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._open: set[Connection] = set()

    def add(self, connection: "Connection") -> None:
        """Admit a connection. If the port is full, the one nearest to its deadline makes room."""
        self._open.add(connection)
        if len(self._open) > self._most:
            self._close(min(self._open, key=lambda each: each.due))

    def discard(self, connection: "Connection") -> None:
        self._open.discard(connection)

    async def enforce_deadlines(self) -> None:
        """Close overdue connections, until cancelled. A timer for each would cost every request."""
        while True:
            before = monotonic()
            await asyncio.sleep(1)
            now = monotonic()
            if now - before > 2:  # the loop was held up, and has not yet read what came in time
                continue
            for connection in [each for each in self._open if each.is_overdue(now)]:
                self._close(connection)

    def _close(self, connection: "Connection") -> None:
        self._open.remove(connection)
        connection.transport.abort()


class Connection(HttpToolsProtocol):
    def __init__(self, connections: Connections, **uvicorn_arguments: Any) -> None:
        self._state: dict[str, Any] = {}
        super().__init__(app_state=self._state, **uvicorn_arguments)
        self._connections = connections
        self._read_deadline = monotonic() + GREETING_SECONDS
        self._write_deadline = math.inf
        self._unanswered = 0
        self._is_in_body = False
        #: The bytes since the last headers, or the last part of a body, were complete.
        self._unparsed = 0

    @property
    def due(self) -> float:
        """When the connection is closed, unless the client has acted by then."""
        return min(self._read_deadline, self._write_deadline)

    def is_overdue(self, now: float) -> bool:
        if self._read_deadline <= now and self.flow.read_paused:
            self._read_deadline = now + IDLE_SECONDS  # it is the client that waits, for us to read on
        return self.due <= now

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        if self.client is None or self.server is None:  # it was reset before it was accepted
            transport.abort()
            return
        self._state[_PEER] = Peer(self.client, (self.server[0], self.server[1] or 0))
        self._connections.add(self)

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._connections.discard(self)
        if peer := self._state.get(_PEER):
            peer.has_left = True
            if peer.waiting:
                peer.waiting.cancel()

    def data_received(self, data: bytes) -> None:
        # The parser keeps whatever it is given, so it gets no more of the headers than they may have.
        room = len(data) if self._is_in_body else _MOST_HEADER_BYTES - self._unparsed
        for part in (data,) if len(data) <= room else (data[:room], data[room:]):
            self._unparsed += len(part)
            super().data_received(part)
            if self.transport.is_closing():
                return
            if self._unparsed >= _MOST_HEADER_BYTES or len(self.headers or ()) > _MOST_HEADERS:
                self._refuse()
                return

    def on_headers_complete(self) -> None:
        if len(self.headers) > _MOST_HEADERS or self._unanswered >= _MOST_PIPELINED:
            self._refuse()
        if self.transport.is_closing():
            raise ConnectionAbortedError  # stops the parser
        self._unparsed = 0
        self._is_in_body = True
        self._read_deadline = monotonic() + IDLE_SECONDS
        self._unanswered += 1
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._unparsed = 0
        # The rest of a request that has been refused gets no more time.
        if self._unanswered:
            self._read_deadline = monotonic() + IDLE_SECONDS
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._is_in_body = False
        self._read_deadline = math.inf if self._unanswered else monotonic() + IDLE_SECONDS
        super().on_message_complete()

    def on_response_complete(self) -> None:
        self._unanswered -= 1
        if not self._unanswered:
            self._read_deadline = monotonic() + (GREETING_SECONDS if self._is_in_body else IDLE_SECONDS)
        super().on_response_complete()

    def pause_writing(self) -> None:
        self._write_deadline = monotonic() + IDLE_SECONDS
        super().pause_writing()

    def resume_writing(self) -> None:
        self._write_deadline = math.inf
        super().resume_writing()

    def send_400_response(self, msg: str) -> None:
        if not self.transport.is_closing():
            super().send_400_response(msg)

    def _refuse(self) -> None:
        """Close the connection, and say why unless that could be taken for the reply to another request."""
        ERRORS.labels("http", TooLarge.__name__).inc()
        if not (self._unanswered or self._is_in_body):
            self.transport.write(_headers_too_large())
        self.transport.close()


def _headers_too_large() -> bytes:
    title = "Request Header Fields Too Large"
    detail = f"a request may have {_MOST_HEADERS} headers of {_MOST_HEADER_BYTES:,} bytes in all; send fewer"
    body = dump_json(
        {"type": PROBLEM_TYPE + TooLarge.__name__, "title": title, "status": 431, "detail": detail}
    )
    head = [f"HTTP/1.1 431 {title}", f"content-type: {MEDIA_TYPE}", f"content-length: {len(body)}"]
    return "\r\n".join([*head, "connection: close", "", ""]).encode() + body
