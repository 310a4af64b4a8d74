"""The bookkeeping of one `PredictStream` call."""

from collections.abc import Collection, Iterable, Iterator
from itertools import count

from yoto.v1 import inference_pb2 as pb
from yoto_client.grpc.connection import error_of
from yoto_client.replies import prediction
from yoto_client.requests import predict_message
from yoto_client.results import Prediction
from yoto_spec.api.requests import Request
from yoto_spec.errors import InvalidInput, YotoError

#: Requests share a message up to this size. A larger one goes alone.
_SHARED_BYTES = 32 * 1024


class Stream:
    """Numbers the requests, and puts the replies back in their order."""

    def __init__(self) -> None:
        self._ids = count()
        self._due = 0
        self._early: dict[int, Prediction | YotoError] = {}
        self._unsendable: dict[int, InvalidInput] = {}
        #: What the caller's own iterator raised. gRPC would only log it.
        self.failure: Exception | None = None

    def message(self, request: Request) -> pb.PredictStreamRequest:
        return pb.PredictStreamRequest(requests=[self._numbered(request)])

    def messages(self, requests: Iterable[Request]) -> Iterator[pb.PredictStreamRequest]:
        """Messages for requests. Those of an iterator go one by one, since its next may wait for a reply."""
        if not isinstance(requests, Collection):
            yield from map(self.message, requests)
            return
        held: list[pb.NumberedRequest] = []
        size = 0
        for request in map(self._numbered, requests):
            if held and size + request.ByteSize() > _SHARED_BYTES:
                yield pb.PredictStreamRequest(requests=held)
                held, size = [], 0
            held.append(request)
            size += request.ByteSize()
        yield pb.PredictStreamRequest(requests=held)

    def results(self, message: pb.PredictStreamResponse) -> Iterator[Prediction | YotoError]:
        """What can be handed over, now that these replies have come."""
        for reply in message.replies:
            if reply.HasField("response"):
                self._early[reply.id] = prediction(reply.response)
            else:
                self._early[reply.id] = self._unsendable.pop(reply.id, error_of(reply.error))
        while self._due in self._early:
            self._due += 1
            yield self._early.pop(self._due - 1)

    def _numbered(self, request: Request) -> pb.NumberedRequest:
        number = next(self._ids)
        try:
            return pb.NumberedRequest(id=number, request=predict_message(request))
        except InvalidInput as error:
            # An empty request keeps its place in line, and its reply is replaced.
            self._unsendable[number] = error
            return pb.NumberedRequest(id=number)
