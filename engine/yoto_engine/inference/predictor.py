"""A trained model, ready for requests. Every way of asking for a prediction ends here."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import chain
from types import MappingProxyType
from typing import Any

import numpy as np

from yoto_engine.formats.calls import Call, Outputs, Procedure
from yoto_engine.formats.encoder import Encoder
from yoto_engine.formats.images import encode_png
from yoto_engine.formats.onnx_sessions import WEIGHTS, Function, onnx_functions
from yoto_engine.formats.ports import Array, Inputs, decoder
from yoto_engine.nn.devices import serving_device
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
    def __init__(
        self, bundle: Bundle, *, device: Device = "cpu", threads: int = 1, limits: Limits | None = None
    ):
        self.manifest = manifest = bundle.manifest
        self._limits = limits or Limits()
        where = serving_device(manifest, device)
        self.runtime = manifest.runtime if where == "cpu" else "torch"
        if self.runtime == "onnx":
            self._functions = onnx_functions(bundle, threads)
        else:
            from yoto_engine.inference.torch_runtime import torch_functions

            self._functions = torch_functions(bundle, where)
        self._values_per_pass = threads * _VALUES_PER_THREAD if where == "cpu" else _VALUES_ON_A_GPU
        self._default = next(iter(manifest.operations))
        self._encoders = {
            name: Encoder(each.inputs, self._limits) for name, each in manifest.operations.items()
        }
        self._decoders = {
            name: [(port, decoder(port)) for port in each.outputs]
            for name, each in manifest.operations.items()
        }
        self._values_per_row = {
            name: sum(int(np.prod(port.shape)) for port in (*each.inputs, *each.outputs)) or 1
            for name, each in manifest.operations.items()
        }
        self._procedures: Mapping[str, Procedure] = (
            _procedures(bundle, self._functions, self._limits)
            if manifest.procedural
            else {name: self._run_rows for name, each in manifest.operations.items() if each.any_size}
        )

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
        rows = encoded.rows
        values = rows * self._values_per_row[operation]
        if operation in self._procedures and not self.manifest.procedural:
            # One graph takes each picture whole, and gives about as much back.
            values += 2 * sum(np.size(row) for array in encoded.arrays.values() for row in array)
        self._limits.check("max_values", values, "the number of values in and out")
        resolved = self.manifest.space.resolve(weights, rows, defaults)
        encoded.arrays[WEIGHTS] = weight_matrix(resolved, rows)
        return Call(
            operation, rows, resolved, encoded.arrays, encoded.blanks, encoded.unseen, encoded.as_pixels
        )

    def run(self, calls: Sequence[Call]) -> list[Outputs | InvalidInput]:
        """Answer calls to one operation, at any mix of λ, as one batch where their rows are of one size."""
        if procedure := self._procedures.get(calls[0].operation):
            return [_attempt(procedure, call) for call in calls]
        return self._run_batch(calls)

    def _check_operation(self, operation: str, inputs: Inputs) -> None:
        """Inputs that another operation takes were most likely meant for it."""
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

    def _run_rows(self, call: Call) -> Outputs:
        answers = []
        for row in range(call.rows):
            arrays = {key: np.asarray(array[row])[None] for key, array in call.arrays.items()}
            (answer,) = self._run_batch([replace(call, rows=1, arrays=arrays)])
            if isinstance(answer, InvalidInput):
                raise answer
            answers.append(answer)
        return {name: _join([answer[name] for answer in answers]) for name in answers[0]}

    def _run_batch(self, calls: Sequence[Call]) -> list[Outputs | InvalidInput]:
        operation = calls[0].operation
        arrays = calls[0].arrays
        if len(calls) > 1:
            arrays = {key: np.concatenate([call.arrays[key] for call in calls]) for key in arrays}
        raw = self._forward(operation, arrays)
        unusable = [
            ~np.isfinite(array) for array in raw if array.dtype.kind == "f" and not np.isfinite(array).all()
        ]
        decoded = [
            (port, decode(array))
            for (port, decode), array in zip(self._decoders[operation], raw, strict=True)
        ]
        answers: list[Outputs | InvalidInput] = []
        start = 0
        for call in calls:
            rows = slice(start, start := start + call.rows)
            if unusable and any(flags[rows].any() for flags in unusable):
                answers.append(
                    InvalidInput("inputs: the model overflows on them; send values like its training data")
                )
                continue
            outputs: Outputs = {}
            for port, array in decoded:
                if port.type == "image" and not call.as_pixels:
                    outputs[port.name] = [encode_png(pixels) for pixels in array[rows]]
                else:
                    outputs[port.name] = array[rows].tolist() if array.dtype == object else array[rows]
            answers.append(outputs)
        return answers

    def _forward(self, operation: str, arrays: dict[str, Array]) -> list[Array]:
        function, rows = self._functions[operation], len(arrays[WEIGHTS])
        most = max(self._values_per_pass // self._values_per_row[operation], 1)
        if rows <= most:
            return function(arrays)
        chunks = [
            function({key: array[at : at + most] for key, array in arrays.items()})
            for at in range(0, rows, most)
        ]
        return [np.concatenate(parts) for parts in zip(*chunks, strict=True)]


def weight_matrix(weights: Resolved, rows: int) -> Array:
    """λ as a network takes it, with a column for each term."""
    matrix = np.empty((rows, len(weights)), np.float32)
    for index, weight in enumerate(weights.values()):
        matrix[:, index] = weight
    return matrix


def _procedures(bundle: Bundle, stages: Mapping[str, Function], limits: Limits) -> Mapping[str, Procedure]:
    from yoto_engine.inference.torch_runtime import task_procedures  # such a model needs its task's code

    return task_procedures(bundle, stages, limits)


def _attempt(procedure: Procedure, call: Call) -> Outputs | InvalidInput:
    try:
        return procedure(call)
    except InvalidInput as error:
        return error


def _join(parts: list[Any]) -> Any:
    """Arrays, or lists, end to end."""
    return list(chain(*parts)) if isinstance(parts[0], list) else np.concatenate(parts)
