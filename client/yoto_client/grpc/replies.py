"""gRPC replies as Python values."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from google.protobuf.json_format import MessageToDict
from google.protobuf.message import Message
from pydantic import BaseModel

from yoto.v1 import inference_pb2 as pb
from yoto.v1.tensors import Tensors, read_tensor
from yoto_spec.schema import REPLY

M = TypeVar("M", bound=BaseModel)
T = TypeVar("T")


@dataclass(slots=True)
class Prediction:
    model: str
    #: The version and the weights that really gave the outputs.
    version: int
    weights: dict[str, Any]
    #: One value for each row: an array, or a list of class names or of files.
    outputs: dict[str, Any]
    #: For each input that had any, how many values were blank, and how many were categories new to the model.
    blanks: dict[str, int]
    unseen: dict[str, int]


def prediction(reply: pb.PredictResponse) -> Prediction:
    weights: dict[str, Any] = _plain(reply.weights)
    for term in reply.row_weights:
        weights[term] = reply.row_weights[term].values[:]
    return _prediction(reply, weights, reply.outputs)


def swept(reply: pb.SweepResponse) -> list[Prediction]:
    return [_prediction(reply, _plain(point.weights), point.outputs) for point in reply.points]


def record(kind: type[M], reply: Message) -> M:
    return kind.model_validate(
        MessageToDict(reply, preserving_proto_field_name=True, always_print_fields_with_no_presence=True),
        context=REPLY,
    )


def _prediction(
    reply: pb.PredictResponse | pb.SweepResponse, weights: dict[str, Any], tensors: Tensors
) -> Prediction:
    # A copy is the caller's to write to.
    outputs = {tensor.name: read_tensor(tensor, "outputs").copy() for tensor in tensors}
    return Prediction(
        reply.model, reply.version, weights, outputs, _plain(reply.blanks), _plain(reply.unseen)
    )


def _plain(entries: Mapping[str, T]) -> dict[str, T]:
    """A protobuf map's order changes from run to run."""
    return {key: entries[key] for key in sorted(entries)}
