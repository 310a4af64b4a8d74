"""Running any number of rows through a network, in passes of a size that suits the device."""

import math
from collections.abc import Iterator, Mapping

import numpy as np

from yoto_engine.formats.onnx_sessions import WEIGHTS, Function
from yoto_engine.formats.ports import Array, port_type
from yoto_engine.formats.ports.base import ragged
from yoto_spec.model.manifest import Operation

# Another pass costs about as much as this share of a full one, so a pass may waste that much on padding.
_PADDING_SHARE = 1 / 32


class BatchedFunction:
    """One operation's network, for any number of rows of any of the sizes that its ports allow.

    An input or output whose port takes any size is an array of objects, with an array for each row.
    """

    def __init__(self, function: Function, operation: Operation, values_per_pass: int):
        self._function = function
        self._operation = operation
        self._values_per_pass = values_per_pass
        self._any_size = operation.any_size
        self._free_inputs = [port_type(port) for port in operation.inputs if port.any_size]
        self._free_axes = self._free_inputs[0].free_axes if self._free_inputs else []
        # How many values go in and out for each row, apart from those of ports that take any size.
        ports = [port for port in (*operation.inputs, *operation.outputs) if not port.any_size]
        self._fixed_values = sum(math.prod(port.shape) for port in ports) or 1
        # An output of any size is taken to have this many values for each token or pixel that goes in.
        free_outputs = [port for port in operation.outputs if port.any_size]
        self._outputs_per_position = sum(math.prod(filter(None, port.shape)) for port in free_outputs)

    def count_values(self, arrays: Mapping[str, Array], rows: int) -> int:
        """Estimate how many values go in and out for these inputs."""
        if not self._free_inputs:
            return rows * self._fixed_values
        inputs = sum(row.size for kind in self._free_inputs for row in arrays[kind.name])
        return rows * self._fixed_values + inputs + self.count_free_outputs(arrays)

    def count_free_outputs(self, arrays: Mapping[str, Array]) -> int:
        """Estimate how many values come out at the ports that take any size."""
        if not self._free_inputs:
            return 0
        return sum(self._free_outputs(row.shape) for row in arrays[self._free_inputs[0].name])

    def _free_outputs(self, first_input: tuple[int, ...]) -> int:
        positions = math.prod(first_input[axis - 1] for axis in self._free_axes)
        return positions * self._outputs_per_position

    def __call__(self, arrays: Mapping[str, Array]) -> list[Array]:
        if self._any_size:
            return self._by_size(arrays)
        rows, most = len(arrays[WEIGHTS]), max(self._values_per_pass // self._fixed_values, 1)
        if rows <= most:
            return self._function(arrays)
        chunks = [
            self._function({key: array[at : at + most] for key, array in arrays.items()})
            for at in range(0, rows, most)
        ]
        return [np.concatenate(parts) for parts in zip(*chunks, strict=True)]

    def _by_size(self, arrays: Mapping[str, Array]) -> list[Array]:
        groups = list(self._groups(arrays))
        passes = [self._run_group({key: array[rows] for key, array in arrays.items()}) for rows in groups]
        own_order = np.argsort(np.concatenate(groups))
        return [np.concatenate(parts)[own_order] for parts in zip(*passes, strict=True)]

    def _groups(self, arrays: Mapping[str, Array]) -> Iterator[list[int]]:
        """Split the rows into passes: of equal shapes or, where padding is allowed, of similar lengths."""
        rows = range(len(arrays[WEIGHTS]))
        if not self._free_inputs:  # an output's size depends on the values, so no two rows are known to match
            yield from ([row] for row in rows)
            return
        shapes = [tuple(arrays[kind.name][row].shape for kind in self._free_inputs) for row in rows]
        group: list[int] = []
        largest, unpadded_work = shapes[0], 0
        for row in sorted(rows, key=lambda row: (self._work(shapes[row]), shapes[row])):
            own = shapes[row]
            if group:
                padded = tuple(map(max, largest, own))
                work = (len(group) + 1) * self._work(padded)
                waste = work - unpadded_work - self._work(own)
                fits = own == largest or (self._operation.padded and _differ_only_in_length(own, largest))
                if fits and work <= self._values_per_pass and waste <= _PADDING_SHARE * self._values_per_pass:
                    group.append(row)
                    largest, unpadded_work = padded, unpadded_work + self._work(own)
                    continue
                yield group
            group, largest, unpadded_work = [row], own, self._work(own)
        yield group

    def _work(self, shapes: tuple[tuple[int, ...], ...]) -> int:
        """The cost of one row whose inputs of any size have these shapes."""
        sizes = zip(self._free_inputs, shapes, strict=True)
        inputs = sum(kind.work_per_value * math.prod(shape) for kind, shape in sizes)
        return self._fixed_values + inputs + self._free_outputs(shapes[0])

    def _run_group(self, arrays: dict[str, Array]) -> list[Array]:
        stacked = {kind.name: kind.stack(arrays[kind.name]) for kind in self._free_inputs}
        outputs = self._function(arrays | stacked)
        for at, port in enumerate(self._operation.outputs):
            if not port.any_size:
                continue
            rows = list(outputs[at])
            if self._operation.padded and port.shape[0] == 0:
                sequences = arrays[self._free_inputs[0].name]
                rows = [row[: len(sequence)] for row, sequence in zip(rows, sequences, strict=True)]
            outputs[at] = ragged(rows)
        return outputs


def _differ_only_in_length(one: tuple[tuple[int, ...], ...], other: tuple[tuple[int, ...], ...]) -> bool:
    return all(first[1:] == second[1:] for first, second in zip(one, other, strict=True))
