"""What an inference call sends and gets back."""

from typing import Annotated, Literal

from pydantic import ConfigDict, Field, JsonValue, SkipValidation

from yoto_spec.datasets import Label
from yoto_spec.job.spec import JobSpec
from yoto_spec.job.weights import Sampling, Scale
from yoto_spec.model.findings import Findings
from yoto_spec.model.goals import Goal, Resolution
from yoto_spec.model.manifest import ModelSize, Port
from yoto_spec.schema import Record, Spec

MOST_SWEEP_POINTS = 256
#: The gRPC trailer that has the `Cell` message of the value that a call was refused for.
CELL_TRAILER = "yoto-cell-bin"
#: A model's description lists at most this many labels of an input.
MOST_LABELS = 1000

# Validation is skipped where the model checks values as it reads them, and for goals, which are parsed once.
Cell = Label | None | list[JsonValue]
Inputs = Annotated[
    SkipValidation[dict[str, list[Cell]] | list[dict[str, Cell]]],
    Field(description="`{column: [values]}` or a list of rows. null is a blank, and bytes are base64."),
]


class _Body(Spec):
    # FastAPI warns about a body whose schema is built later than its route.
    model_config = ConfigDict(defer_build=False)


class PredictRequest(_Body):
    """Give at most one of `weights`, `goal` and `preset`."""

    inputs: Inputs
    operation: str | None = None
    weights: SkipValidation[dict[str, float | list[float]] | None] = None
    goal: SkipValidation[Goal | None] = None
    preset: str | None = None


class SweepRequest(_Body):
    """The λ are listed in `weights`, or else are `steps` even steps along the range of one `term`."""

    inputs: Inputs
    operation: str | None = None
    weights: list[dict[str, SkipValidation[float]]] | None = None
    term: str | None = None
    steps: int | None = None


class ResolveRequest(_Body):
    goal: SkipValidation[Goal]


class Reply(Record):
    model: str
    version: int
    #: For each input that had any, how many values were blank, and how many were categories new to the model.
    blanks: dict[str, int] = {}
    unseen: dict[str, int] = {}
    #: For each input that had any, how many numbers were outside the range that training saw.
    outside: dict[str, int] = {}
    #: For each output of probabilities, the classes that it runs over.
    classes: dict[str, list[str]] = {}
    #: Warnings about the inputs, for a person to read.
    notes: list[str] = []


class PointResult(Record):
    """The outputs at one λ."""

    weights: dict[str, float | list[float]]
    outputs: dict[str, SkipValidation[list[Cell]]]


class PredictReply(Reply, PointResult):
    pass


class SweepReply(Reply):
    points: list[PointResult]


class ResolveReply(Resolution):
    model: str
    version: int


class PortInfo(Port):
    #: How many labels there are, which for an input may be more than `labels` lists.
    label_count: int = 0


class OperationInfo(Record):
    inputs: list[PortInfo] = []
    outputs: list[PortInfo] = []
    #: The input whose files say which version and λ made them, as those of a codec do.
    compressed_input: str | None = None


class TermInfo(Record):
    """The weights that a request may give a term. A fixed term has no `scale`, and `low` equals `high`."""

    low: float
    high: float
    scale: Scale | None = None
    #: The weight of a request that leaves the term out, unless the preset `default` gives another.
    middle: float


class ModelInfo(Record):
    """What a caller needs to know about one version."""

    model: str
    version: int
    #: The id of the job that made it.
    job: str | None = None
    task: str
    #: The installed distribution that holds the task's code.
    package: str
    runtime: Literal["onnx", "torch"]
    default_operation: str
    operations: dict[str, OperationInfo]
    terms: dict[str, TermInfo]
    sampling: Sampling
    #: What a goal may name, besides the terms.
    metrics: list[str] = []
    size: ModelSize
    spec: JobSpec | None = None
    #: It was trained elsewhere and pushed, so it has no `spec`.
    pushed: bool = False
    notes: list[str] = []
    findings: Findings | None = None
    #: If the model logs its predictions, the further input that holds each row's id.
    id_column: str | None = None
