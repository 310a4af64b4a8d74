"""A trained model, ready for requests. Every way of asking for a prediction ends here."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from types import MappingProxyType

import numpy as np

from yoto_engine.formats.batches import BatchedFunction
from yoto_engine.formats.calls import Call, Outputs, Procedure
from yoto_engine.formats.encoder import Encoder
from yoto_engine.formats.onnx_sessions import WEIGHTS
from yoto_engine.formats.ports import COLUMNS, Array, Inputs, PortType, port_type
from yoto_engine.formats.ports.base import ragged
from yoto_engine.inference.runtimes import load_runtime
from yoto_spec.config.limits import Limits
from yoto_spec.errors import InvalidInput, quote, suggest
from yoto_spec.job.spec import Device
from yoto_spec.job.weights import Given, Resolved
from yoto_spec.model.manifest import Bundle

_NO_WEIGHTS: Given = MappingProxyType({})
# How many values go in and out in one pass. On a CPU, the activations of more than this leave the cache, and
# their memory is mapped afresh each time, which can triple the cost of a row.
_VALUES_PER_THREAD = 25_000
_VALUES_ON_A_GPU = 1_000_000


class Predictor:
    """Answers requests from a bundle. Several threads may call it at once."""

    def __init__(
        self,
        bundle: Bundle,
        *,
        device: Device = "cpu",
        threads: int | None = None,
        limits: Limits | None = None,
    ):
        """`threads` is for each pass. Torch has one such setting for a process, which None leaves alone."""
        self.manifest = manifest = bundle.manifest
        self._limits = limits or Limits()
        runtime = load_runtime(bundle, device, threads, self._limits)
        self.runtime = runtime.name
        self._procedures = runtime.procedures
        values_per_pass = _VALUES_ON_A_GPU if runtime.on_gpu else (threads or 1) * _VALUES_PER_THREAD
        operations = manifest.operations.items()
        self._default = next(iter(manifest.operations))
        self._encoders = {name: Encoder(each, bundle.files, self._limits) for name, each in operations}
        self._outputs = {name: [port_type(port) for port in each.outputs] for name, each in operations}
        self._free_inputs = {
            name: [port.name for port in each.inputs if port.any_size] for name, each in operations
        }
        self._networks = {
            name: BatchedFunction(runtime.functions[name], each, values_per_pass)
            for name, each in operations
            if name not in self._procedures
        }

    def predict(self, inputs: Inputs, weights: Given = _NO_WEIGHTS, operation: str | None = None) -> Outputs:
        (outputs,) = self.run([self.prepare(inputs, weights, operation)])
        if isinstance(outputs, InvalidInput):
            raise outputs
        return outputs

    def prepare(
        self,
        inputs: Inputs,
        weights: Given = _NO_WEIGHTS,
        operation: str | None = None,
        defaults: Mapping[str, float] | None = None,
    ) -> Call:
        """Check a request and convert it for the network. `defaults` stands in for the terms it omits."""
        operation = operation or self._default
        if operation not in self._encoders:
            raise InvalidInput(
                f"operation: the model has no {quote(operation)}; {suggest(operation, self._encoders)}"
            )
        try:
            encoded = self._encoders[operation].encode(inputs)
        except InvalidInput:
            self._check_operation(operation, inputs)
            raise
        rows, arrays = encoded.rows, encoded.arrays
        if network := self._networks.get(operation):
            values = network.count_values(arrays, rows)
            self._limits.check("max_values", values, "the number of values in and out")
        resolved = self.manifest.space.resolve(weights, rows, defaults)
        arrays[WEIGHTS] = _weight_matrix(resolved, rows)
        return Call(
            operation,
            rows,
            resolved,
            arrays,
            encoded.blanks,
            encoded.unseen,
            encoded.as_pixels,
            encoded.outside,
        )

    def at(self, call: Call, weights: Given, defaults: Mapping[str, float] | None = None) -> Call:
        """The same inputs at another λ."""
        resolved = self.manifest.space.resolve(weights, call.rows, defaults)
        arrays = call.arrays | {WEIGHTS: _weight_matrix(resolved, call.rows)}
        return replace(call, weights=resolved, arrays=arrays)

    def check_sweep(self, call: Call, points: int) -> None:
        """Refuse to repeat a call at this many λ, if together they pass a limit."""
        operation, rows = self.manifest.operations[call.operation], call.rows * points
        self._limits.check("max_rows", rows, "the number of rows in inputs, times the number of λ,")
        values = rows * sum(math.prod(port.shape) for port in operation.outputs)
        if network := self._networks.get(call.operation):
            values += points * network.count_free_outputs(call.arrays)
        self._limits.check("max_values", values, "the number of values in the outputs of the sweep")
        free = (row for name in self._free_inputs[call.operation] for row in call.arrays[name])
        pixels = points * sum(math.prod(row.shape[:2]) for row in free)
        self._limits.check("max_pixels", pixels, "the number of pixels in inputs, times the number of λ,")

    def locate(self, call: Call) -> dict[str, dict[str, Array]]:
        """The rows behind a call's counts: for `blanks`, `unseen` and `outside`, their numbers by input."""
        return self._encoders[call.operation].locate(call.arrays.get(COLUMNS, np.empty((call.rows, 0))))

    def shares_batches(self, operation: str) -> bool:
        """Whether calls gain from running together. Procedures and pictures of any size do not."""
        ports = self.manifest.operations[operation].inputs
        return operation in self._networks and not any(
            port.any_size and port_type(port).is_file for port in ports
        )

    def run(self, calls: Sequence[Call]) -> list[Outputs | InvalidInput]:
        """Answer calls to one operation together, at any mix of λ."""
        operation = calls[0].operation
        if procedure := self._procedures.get(operation):
            return [_attempt(procedure, call) for call in calls]
        arrays = calls[0].arrays
        if len(calls) > 1:
            arrays = {key: np.concatenate([call.arrays[key] for call in calls]) for key in arrays}
        raw = self._networks[operation](arrays)
        overflows = [flags for array in raw if (flags := _overflows(array)) is not None]
        kinds = self._outputs[operation]
        decoded = [(kind, _decode(kind, array)) for kind, array in zip(kinds, raw, strict=True)]
        answers: list[Outputs | InvalidInput] = []
        start = 0
        for call in calls:
            rows = slice(start, start + call.rows)
            start = rows.stop
            if overflows and any(flags[rows].any() for flags in overflows):
                answers.append(
                    InvalidInput("inputs: the model overflows on them; send values like its training data")
                )
            else:
                answers.append(
                    {kind.name: kind.reply(array[rows], call.as_pixels) for kind, array in decoded}
                )
        return answers

    def _check_operation(self, operation: str, inputs: Inputs) -> None:
        """Name the operation that takes these inputs, if another does."""
        fitting = [name for name, encoder in self._encoders.items() if encoder.finds_all(inputs)]
        if fitting and operation not in fitting:
            needed, found = (
                ", ".join(port.name for port in self.manifest.operations[name].inputs if not port.optional)
                for name in (operation, fitting[0])
            )
            raise InvalidInput(
                f"inputs: the operation {operation} takes {needed}; "
                f"to send {found}, set operation to {' or '.join(fitting)}"
            ) from None


def _weight_matrix(weights: Resolved, rows: int) -> Array:
    """λ as a network takes it, with a column for each term."""
    matrix = np.empty((rows, len(weights)), np.float32)
    for index, weight in enumerate(weights.values()):
        matrix[:, index] = weight
    return matrix


def _attempt(procedure: Procedure, call: Call) -> Outputs | InvalidInput:
    try:
        return procedure(call)
    except InvalidInput as error:
        return error


def _overflows(output: Array) -> Array | None:
    """Flag what is not finite in an output, by row. It is None when all is well."""
    if output.dtype.kind == "f":
        is_finite = np.isfinite(output)
    elif output.dtype.kind == "O":
        is_finite = np.array([np.isfinite(row).all() for row in output])
    else:
        return None
    return None if is_finite.all() else ~is_finite


def _decode(kind: PortType, output: Array) -> Array:
    if output.dtype.kind == "O":
        return ragged([kind.decode(row) for row in output])
    return kind.decode(output)
