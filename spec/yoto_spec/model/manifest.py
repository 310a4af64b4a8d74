"""A trained model: what it takes and gives, and the files that it is made of."""

from collections.abc import Mapping
from dataclasses import dataclass
from hashlib import sha256
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, JsonValue, NonNegativeInt, PositiveInt, model_validator

from yoto_spec.datasets import DateOrder, Decimal, Label
from yoto_spec.errors import InvalidInput, Unreadable
from yoto_spec.job.spec import JobSpec
from yoto_spec.job.weights import WeightSpace
from yoto_spec.model.baseline import Baseline
from yoto_spec.model.findings import Findings
from yoto_spec.model.fronts import Front
from yoto_spec.schema import Record, Stored

PortTypeName = Literal["number", "category", "date", "image", "tensor", "text", "bytes"]
TensorDtype = Literal["float32", "float64", "int64", "int32", "uint8", "bool"]
# gRPC has no null for a list, and sends an empty one.
Bounds = Annotated[tuple[float, float] | None, BeforeValidator(lambda value: value or None)]


def _left_out_if(default: object) -> Any:
    """A field that JSON leaves out while it has its default."""
    return Field(default=default, exclude_if=lambda value: value == default)


class Port(Record):
    """One named input or output, with a value for each row."""

    name: str
    type: PortTypeName
    #: The shape of one row's `tensor`, or the height, width and channels of its `image`. A 0 is any size.
    shape: tuple[NonNegativeInt, ...] = ()
    #: The values of a `category`, or the classes that a `tensor` of probabilities runs over.
    labels: list[Label] | None = None
    decimal: Decimal = "."
    date_order: DateOrder | None = None
    #: A typical value of an input, for forms and sample calls.
    example: Label | None = None
    #: A request may leave this number, date or category out, which is the same as a blank in every row.
    optional: bool = _left_out_if(False)
    #: The type of a `tensor`'s elements.
    dtype: TensorDtype = _left_out_if("float32")
    #: A sequence `tensor` is padded with NaN, or with the lowest integer of its type, and not with 0.
    marks_padding: bool = _left_out_if(False)
    #: The lowest and highest `number` in training. Replies count the values outside.
    bounds: Bounds = _left_out_if(None)
    #: How many tokens of a `text` the network reads. The rest is cut off.
    max_tokens: PositiveInt | None = _left_out_if(None)
    #: The model's file that splits a `text` into tokens, in the format of Hugging Face's `tokenizers`.
    tokenizer: str | None = _left_out_if(None)
    #: For a `text` without a tokenizer, how many ids its words and pairs of words are hashed to.
    buckets: PositiveInt | None = _left_out_if(None)

    @property
    def any_size(self) -> bool:
        return 0 in self.shape or self.max_tokens is not None


class Operation(Record):
    """One thing that a model can be asked to do."""

    inputs: list[Port]
    outputs: list[Port]
    #: Padding a sequence changes no answer, so sequences of different lengths can share a batch. An output
    #: whose first axis takes any size is cut back to the length of the first such input.
    padded: bool = _left_out_if(False)
    #: The input that takes files which this model compressed. Each file names its version and its λ, so a
    #: request chooses neither, and the files are lost if that version is.
    compressed_input: str | None = _left_out_if(None)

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
    #: The job that made it, with its datasets pinned. A pushed model has none.
    spec: JobSpec | None
    notes: list[str] = []
    findings: Findings | None = None

    @property
    def pushed(self) -> bool:
        """Whether it was trained elsewhere, and came as a file with no code."""
        return self.spec is None

    @property
    def compressed_inputs(self) -> dict[str, str]:
        """Each operation that takes files which only this version can read, with the input that does."""
        return {
            name: each.compressed_input for name, each in self.operations.items() if each.compressed_input
        }

    def training_job(self, purpose: str) -> JobSpec:
        """The job that made the model. `purpose` is a verb, such as "evaluate", for the refusal."""
        if self.spec is None:
            raise InvalidInput(
                f"the model was pushed without its losses, so it cannot be used to {purpose}; "
                "do that where it was trained, or train it here as an installed task"
            )
        return self.spec


class Manifest(Card, Stored):
    """The record that is stored with a model's files."""

    FORMAT: ClassVar[int] = 2
    format: int = 2

    front: Front
    #: What the training rows were like, to tell drift by.
    baseline: Baseline | None = None
    #: What the task needs in order to build its network again, without the data.
    blueprint: JsonValue
    #: The operations are procedures in the task's code, and the graphs are stages that those call.
    procedural: bool = False
    #: For each operation or stage that was exported, the parameters that its ONNX graph refers to.
    graphs: dict[str, list[str]]
    #: The SHA-256 of each file.
    files: dict[str, str]

    @model_validator(mode="after")
    def _migrate_format_1(self) -> Self:
        """Format 1 knew an operation on compressed files only by its name."""
        operation = self.operations.get("decompress")
        if self.format == 1 and operation is not None:
            self.operations["decompress"] = operation.model_copy(update={"compressed_input": "data"})
        return self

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
