"""The protocol's gRPC messages.

They live in a descriptor pool of their own. tritonclient puts the same names in protobuf's default pool,
which takes each name only once in a process.
"""

from importlib.resources import files
from typing import Any

from google.protobuf.descriptor_pb2 import FileDescriptorSet
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message_factory import GetMessages

SERVICE = "inference.GRPCInferenceService"
(FILE,) = FileDescriptorSet.FromString(files("yoto_service.oip").joinpath("protocol.binpb").read_bytes()).file

_CLASSES = GetMessages([FILE], DescriptorPool())


def message_class(name: str) -> Any:
    return _CLASSES[f"inference.{name}"]
