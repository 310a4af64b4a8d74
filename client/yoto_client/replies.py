"""Protobuf replies as Python values."""

from collections.abc import Mapping
from typing import Any, TypeVar

from google.protobuf.json_format import MessageToDict
from google.protobuf.message import Message
from pydantic import BaseModel

from yoto.v1 import inference_pb2 as pb
from yoto.v1.tensors import Tensors, read_tensor
from yoto_client.results import Prediction, Predictions, warn_about
from yoto_spec.schema import REPLY

M = TypeVar("M", bound=BaseModel)
T = TypeVar("T")


def prediction(reply: pb.PredictResponse, *, warn: bool = True) -> Prediction:
    weights: dict[str, Any] = _sorted(reply.weights)
    for term in reply.row_weights:
        weights[term] = reply.row_weights[term].values[:]
    result = _prediction(reply, weights, reply.outputs)
    if result.notes and warn:
        warn_about(result.notes)
    return result


def swept(reply: pb.SweepResponse, *, warn: bool = True) -> Predictions:
    if warn:
        warn_about(reply.notes)
    return Predictions(_prediction(reply, _sorted(point.weights), point.outputs) for point in reply.points)


def record(kind: type[M], reply: Message) -> M:
    """A message as the record that the HTTP API gives for the same call."""
    return kind.model_validate(
        MessageToDict(reply, preserving_proto_field_name=True, always_print_fields_with_no_presence=True),
        context=REPLY,
    )


def _prediction(
    reply: pb.PredictResponse | pb.SweepResponse, weights: dict[str, Any], tensors: Tensors
) -> Prediction:
    classes = reply.classes
    return Prediction(
        reply.model,
        reply.version,
        weights,
        # The arrays are copied, because those of the message are read-only.
        {tensor.name: read_tensor(tensor, "outputs").copy() for tensor in tensors},
        _sorted(reply.blanks),
        _sorted(reply.unseen),
        _sorted(reply.outside),
        {name: classes[name].labels[:] for name in classes},
        reply.notes[:],
    )


def _sorted(entries: Mapping[str, T]) -> dict[str, T]:
    """A protobuf map as a dict in sorted order, since the map's own order changes from run to run."""
    return {key: entries[key] for key in sorted(entries)} if entries else {}
