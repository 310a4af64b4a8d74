"""A few answers that are stored with a model, to tell later whether it still computes what it did.

The inputs are made up, so that a model holds no row of its data.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from safetensors import numpy as safetensors

from yoto_engine.formats.onnx_sessions import WEIGHTS, Function
from yoto_engine.formats.ports import COLUMNS, Array, is_column, port_type
from yoto_spec.job.weights import WeightSpace
from yoto_spec.model.manifest import Bundle, Port

ANSWERS = "answers.safetensors"
#: How far two runs of one network may differ, relative to the largest value of an output.
TOLERANCE = 1e-4

_ROWS = 3


@dataclass(frozen=True)
class Answer:
    """One pass through a network."""

    inputs: dict[str, Array]
    #: By their place among the operation's outputs. An output that is drawn at random is left out.
    outputs: dict[int, Array]

    def first_difference(self, function: Function) -> int | None:
        """Run the pass again, and give the place of the first output that is not what was stored."""
        found = function(self.inputs)
        return next((at for at, stored in self.outputs.items() if not agree(found[at], stored)), None)


def record_answer(function: Function, inputs: dict[str, Array]) -> Answer:
    pairs = enumerate(zip(function(inputs), function(inputs), strict=True))
    return Answer(inputs, {at: first for at, (first, again) in pairs if agree(again, first)})


def sample_inputs(
    ports: Sequence[Port],
    space: WeightSpace,
    files: Mapping[str, bytes],
    like: Mapping[str, Array] | None = None,
) -> dict[str, Array]:
    """Make up a few rows for a network with these input ports, always the same ones.

    Not every network really takes any size, so such inputs get the sizes of the real ones in `like`.
    """
    random = np.random.default_rng(0)
    columns = [port_type(port).sample(_ROWS, random) for port in ports if is_column(port)]
    arrays = {COLUMNS: np.stack(columns, axis=1)} if columns else {}
    for port in ports:
        if not is_column(port):
            sized = port
            if like and port.name in like and 0 in port.shape:
                sized = port.model_copy(update={"shape": like[port.name].shape[1:]})
            arrays[port.name] = port_type(sized, files).sample(_ROWS, random)
    return arrays | {WEIGHTS: sample_weights(space, _ROWS)}


def sample_weights(space: WeightSpace, rows: int) -> Array:
    """A matrix of λ whose rows go in turn through both ends of the ranges and their middle."""
    count = len(space.ranges)
    shares = np.eye(count).tolist() if space.sampling == "one_hot" else [[at] * count for at in (0, 1, 0.5)]
    points = np.array([list(space.at(each).values()) for each in shares], np.float32)
    return points[np.arange(rows) % len(points)]


def agree(found: Array, expected: Array) -> bool:
    """Whether two outputs are the same but for rounding."""
    if found.shape != expected.shape:
        return False
    if expected.dtype.kind != "f":
        # Rounding may settle a tie between classes either way.
        ties = 1 + expected.size // 1000 if expected.size > _ROWS else 0
        return bool((found != expected).sum() <= ties)
    largest = np.abs(expected[np.isfinite(expected)]).max(initial=1e-3)
    return np.allclose(found, expected, rtol=0, atol=TOLERANCE * largest, equal_nan=True)


def pack_answers(answers: Mapping[str, Answer]) -> bytes:
    """The file `ANSWERS`, from an answer for each operation."""
    tensors: dict[str, Array] = {}
    for operation, answer in answers.items():
        tensors |= {f"{operation}/inputs/{key}": array for key, array in answer.inputs.items()}
        tensors |= {f"{operation}/outputs/{at}": array for at, array in answer.outputs.items()}
    return safetensors.save({name: np.array(array, order="C") for name, array in tensors.items()})


def stored_answers(bundle: Bundle) -> dict[str, Answer]:
    """A bundle's answers by operation. Format 1 has none."""
    if ANSWERS not in bundle.files:
        return {}
    tensors = safetensors.load(bundle.files[ANSWERS])

    def under(prefix: str) -> dict[str, Array]:
        return {name.removeprefix(prefix): tensors[name] for name in tensors if name.startswith(prefix)}

    return {
        operation: Answer(inputs, {int(at): array for at, array in under(f"{operation}/outputs/").items()})
        for operation in bundle.manifest.operations
        if (inputs := under(f"{operation}/inputs/"))
    }


def probe_inputs(bundle: Bundle, operation: str) -> dict[str, Array]:
    """Inputs that an operation's network is known, or else expected, to take."""
    if answer := stored_answers(bundle).get(operation):
        return answer.inputs
    return sample_inputs(bundle.manifest.operations[operation].inputs, bundle.manifest.space, bundle.files)
