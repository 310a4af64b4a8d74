"""A trained model: what it takes and gives, and the files that it is made of."""

from collections.abc import Mapping
from dataclasses import dataclass
from hashlib import sha256
from typing import Literal, Self

from pydantic import Field, JsonValue

from yoto_spec.datasets import DateOrder, Decimal, Label
from yoto_spec.errors import Unreadable
from yoto_spec.job.spec import JobSpec
from yoto_spec.job.weights import WeightSpace
from yoto_spec.model.fronts import Front
from yoto_spec.schema import Record, Stored

PortType = Literal["number", "category", "date", "image", "tensor", "bytes"]


class Port(Record):
    """One named input or output, with a value for each row."""

    name: str
    type: PortType
    #: The shape of one row's `tensor`, or the height, width and channels of its `image`. A 0 is any size.
    shape: tuple[int, ...] = ()
    #: The values of a `category`, or the classes that a `tensor` of probabilities runs over.
    labels: list[Label] | None = None
    decimal: Decimal = "."
    date_order: DateOrder | None = None
    #: A typical value of an input, for forms and sample calls.
    example: Label | None = None
    #: A request may leave this number, date or category out, which is the same as a blank in every row.
    optional: bool = Field(default=False, exclude_if=lambda optional: not optional)

    @property
    def any_size(self) -> bool:
        return 0 in self.shape


class Operation(Record):
    inputs: list[Port]
    outputs: list[Port]

    @property
    def any_size(self) -> bool:
        """Whether the number of rows says nothing about the work that a call takes."""
        return any(port.any_size for port in (*self.inputs, *self.outputs))


class ModelSize(Record):
    parameters: int
    #: The share of the parameters that are exactly zero.
    sparsity: float
    bytes: int


class Card(Record):
    """What a caller needs to know about a model."""

    task: str
    #: The installed distribution that holds the task's code.
    package: str
    #: The first operation is the default.
    operations: dict[str, Operation]
    space: WeightSpace
    size: ModelSize
    #: `onnx` if the model was exported and the export matched it; otherwise it runs on torch.
    runtime: Literal["onnx", "torch"]
    #: The job that made it, with its datasets pinned.
    spec: JobSpec
    notes: list[str] = []


class Manifest(Card, Stored):
    front: Front
    #: What the task needs in order to build its network again, without the data.
    blueprint: JsonValue
    #: The operations are procedures in the task's code, and the graphs are stages that those call.
    procedural: bool = False
    #: For each operation or stage that was exported, the parameters that its ONNX graph refers to.
    graphs: dict[str, list[str]]
    #: The SHA-256 of each file.
    files: dict[str, str]

    @property
    def content_hash(self) -> str:
        """Sixteen hex digits that name the model's files, under whatever name and version they are kept."""
        return sha256("".join(sorted(self.files.values())).encode()).hexdigest()[:16]


@dataclass(frozen=True)
class Bundle:
    """A whole model in memory: JSON, safetensors and ONNX, and nothing pickled."""

    manifest: Manifest
    files: Mapping[str, bytes]

    @staticmethod
    def checksums(files: Mapping[str, bytes]) -> dict[str, str]:
        return {name: sha256(data).hexdigest() for name, data in files.items()}

    def verified(self, what: str) -> Self:
        found = self.checksums(self.files)
        for name, checksum in self.manifest.files.items():
            if found.get(name) != checksum:
                raise Unreadable(f"{what} is damaged: {name} fails its checksum; restore it from a backup")
        return self
