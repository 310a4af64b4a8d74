"""`Predict` on pygrpc-native, whose HTTP/2 runs in Rust and hands over calls in batches.

It holds the public port, checks every call's token, and passes all other methods to a grpcio server on a
Unix socket. It is not the default, since it bounds neither a message's size nor its connections.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from pygrpc_native import EVENT_CALL, NativeGrpcFront

from yoto.v1 import inference_pb2 as pb
from yoto_service.base.listening import address
from yoto_service.base.settings import ServiceSettings
from yoto_service.grpc.errors import report, trailers
from yoto_service.inference.messages import MessageService, parse_message
from yoto_spec.errors import Unavailable

_PREDICT = "/yoto.v1.Inference/Predict"
_MOST_AT_ONCE = 256
# Closing resets connections at once, and nothing says when the replies that were handed over have been sent.
_SENDING_SECONDS = 0.5


@contextlib.asynccontextmanager
async def native_front(
    settings: ServiceSettings, messages: MessageService, digests: Sequence[bytes], others: Path, shared: bool
) -> AsyncIterator["Front"]:
    """Serve the port. `digests` are the tokens' SHA-256, and `others` is the grpcio server's socket."""
    native = NativeGrpcFront(
        address(settings.host, settings.grpc_port),
        [(_PREDICT, False)],
        io_threads=1,
        client_key_metadata="x-request-id",
        call_details=True,  # without it, a cancelled call is not reported
        bearer_token_sha256=digests,
        unauthenticated_message="this server needs one of its tokens; check YOTO_TOKEN",
        max_concurrent_streams=2 * settings.max_queued_calls,
        reuse_port=shared,
    )
    native.set_fallback(str(others))
    native.start()
    front = Front(native, messages, settings)
    receiving = asyncio.create_task(front.receive())
    try:
        yield front
    finally:
        await asyncio.to_thread(native.close)
        await receiving


class Front:
    def __init__(self, native: NativeGrpcFront, messages: MessageService, settings: ServiceSettings) -> None:
        self.port = native.bound_port
        self._native = native
        self._messages = messages
        self._settings = settings
        self._in_progress: dict[int, asyncio.Future[pb.PredictResponse]] = {}
        self._is_draining = False

    async def receive(self) -> None:
        """Take calls until the port is closed. A thread waits for them only while there are none."""
        loop = asyncio.get_running_loop()
        with ThreadPoolExecutor(1, "grpc") as thread:
            while events := await loop.run_in_executor(thread, self._native.recv_batch, _MOST_AT_ONCE):
                while events:
                    for kind, call, _method, data, request_id in events:
                        if kind == EVENT_CALL:
                            self._start(call, data or b"", request_id)
                        elif call in self._in_progress:
                            self._in_progress[call].cancel()
                    # One turn of the loop runs their batch, and the next sends its replies.
                    await asyncio.sleep(0)
                    await asyncio.sleep(0)
                    events = self._native.recv_batch(_MOST_AT_ONCE, timeout_ms=0)

    async def drain(self) -> None:
        """Refuse new calls, and give those in progress time to finish."""
        self._is_draining = True
        if self._in_progress:
            await asyncio.wait(self._in_progress.values(), timeout=self._settings.drain_seconds)
        await asyncio.sleep(_SENDING_SECONDS)

    def _start(self, call: int, data: bytes, request_id: object) -> None:
        try:
            if self._is_draining:
                raise Unavailable("the server is shutting down; try again")
            self._settings.limits.check("max_request_bytes", len(data), "the size of the message in bytes")
            future = self._messages.predict(parse_message(pb.PredictRequest, data), len(data))
        except Exception as error:
            self._fail(call, request_id, error)
            return
        self._in_progress[call] = future
        future.add_done_callback(partial(self._finish, call, request_id))

    def _finish(self, call: int, request_id: object, future: asyncio.Future[pb.PredictResponse]) -> None:
        del self._in_progress[call]
        if future.cancelled():
            return
        if error := future.exception():
            self._fail(call, request_id, error)
        else:
            self._native.respond(call, future.result().SerializeToString())

    def _fail(self, call: int, request_id: object, error: BaseException) -> None:
        # Without an `x-request-id` this is the peer's address, which `report` does not take for an id.
        failure = report(error, str(request_id))
        self._native.fail(call, failure.code, failure.message, trailers(failure))
