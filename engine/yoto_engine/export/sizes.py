"""Finding out which sizes a user's network takes, and whether padding changes its answers."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from yoto_engine.export.operation_module import TensorModule
from yoto_engine.formats.answers import agree
from yoto_engine.formats.ports import Array, port_type

Batch = dict[str, Array]
#: For each input, the axes of a batch that take any size.
FreeAxes = dict[str, set[int]]

_PADDING = 5


def varying_axes(batches: Sequence[Mapping[str, Array]]) -> FreeAxes:
    """The axes, besides the rows, whose size differs between batches."""
    return {
        name: {axis for axis in range(1, array.ndim) if len({each[name].shape[axis] for each in batches}) > 1}
        for name, array in batches[0].items()
    }


def accepted_axes(module: TensorModule, batch: Batch) -> FreeAxes:
    """The axes along which the network takes other sizes too. Those of one place and size change together."""
    groups: dict[tuple[int, int], list[str]] = defaultdict(list)
    for port in module.inputs:
        array = batch[port.name]
        # A matrix of floats holds features, even if the network happens to ignore or broadcast some.
        if array.ndim > 2 or array.dtype.kind != "f":
            for axis in range(1, array.ndim):
                groups[axis, array.shape[axis]].append(port.name)
    free: FreeAxes = {port.name: set() for port in module.inputs}
    for (axis, size), names in groups.items():
        batches = other_sizes(batch, {name: {axis} for name in names})
        if size > 1 and all(try_network(module, each) for each in batches):
            for name in names:
                free[name].add(axis)
    return free


def other_sizes(batch: Batch, free: FreeAxes) -> list[Batch]:
    """The batch cut, lengthened by an odd amount, and doubled along its free axes."""
    batches = []
    for factor, extra in ((1, -3), (1, 3), (2, 0)):
        resized = dict(batch)
        for name, axes in free.items():
            for axis in axes:
                size = batch[name].shape[axis]
                resized[name] = resized[name].take(range(max(factor * size + extra, 1)), axis, mode="wrap")
        batches.append(resized)
    return batches


def try_network(module: TensorModule, batch: Batch) -> Batch | None:
    """The network's outputs, or None if it does not take inputs of these sizes."""
    try:
        return module.named_arrays(batch)
    except (RuntimeError, ValueError, IndexError, AssertionError):
        return None


def ignores_padding(module: TensorModule, batch: Batch) -> bool:
    """Whether padding the sequences leaves every answer as it is.

    The shortest that the network takes are tried too. Real rows may be padded already, and a maximum or a
    recurrent state can hide a little more padding.
    """
    kinds = [port_type(port) for port in module.inputs if port.any_size]
    if not kinds or any(kind.free_axes != [1] for kind in kinds):
        return False
    # Texts are padded each to its own length, but tensors, such as values and their mask, all to one.
    if len({batch[kind.name].shape[1] for kind in kinds if not kind.takes_text}) > 1:
        return False
    # An output for each step is cut back to the first input's length, and another text may be longer.
    can_cut = len(kinds) == 1 or not any(kind.takes_text for kind in kinds)
    longest = max(batch[kind.name].shape[1] for kind in kinds)
    tried = 0
    for length in (*(2**power for power in range(longest.bit_length())), longest):
        if tried >= 2 and length < longest:
            continue
        # A vector of integers may hold the sequences' lengths.
        short = {
            key: np.minimum(each, length) if _is_integer_vector(each) else each for key, each in batch.items()
        }
        short |= {kind.name: batch[kind.name][:, :length] for kind in kinds}
        if (expected := try_network(module, short)) is None:
            continue
        found = try_network(
            module, short | {kind.name: _pad(short[kind.name], kind.padding) for kind in kinds}
        )
        kept = short[kinds[0].name].shape[1] if can_cut else None
        if found is None or not _agree_but_for_padding(found, expected, kept):
            return False
        tried += 1
    return tried > 0


def _is_integer_vector(array: Array) -> bool:
    return array.ndim == 1 and array.dtype.kind == "i"


def _agree_but_for_padding(found: Batch, expected: Batch, length: int | None) -> bool:
    return all(
        agree(output if output.shape == expected[name].shape else output[:, :length], expected[name])
        for name, output in found.items()
    )


def _pad(batch: Array, value: float) -> Array:
    return np.pad(batch, [(0, 0), (0, _PADDING), *[(0, 0)] * (batch.ndim - 2)], constant_values=value)
