"""Where a layer's output keeps the examples, so that each of its rows gets its own example's λ.

One batch cannot show this. A sequence may be as long as the batch is large, and an axis with two rows for
each example may run a, b, a, b (stacked views) or a, a, b, b (windows, tokens). So the module is run on a few
small batches that differ in known ways, and its layers' outputs are compared.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from yoto_engine.nn.nests import map_tensors, tensors_in
from yoto_spec.errors import InvalidInput

#: For each layer that ran, a `fingerprint` of its output in each of its calls.
Observed = Mapping[str, Sequence[Tensor]]

_CANDIDATE_EXAMPLES = 16
_TOLERANCE = 1e-4


class MixedWeightsError(InvalidInput):
    """The examples of a batch have different weights, and a layer's rows cannot be matched to them."""


class Layout(NamedTuple):
    """Along `axis` lie `views` copies of the batch, and in each an example has `run` rows in a row."""

    axis: int
    views: int = 1
    run: int = 1

    @property
    def rows_per_example(self) -> int:
        return self.views * self.run

    def fits(self, rows: int, examples: int) -> bool:
        """Whether the axis can have this many rows. A run may be of any length, as a sequence is."""
        if self.rows_per_example == 1:
            return rows == examples
        return rows % (examples * self.views if self.run > 1 else examples) == 0

    def spread(self, code: Tensor, rows: int) -> Tensor:
        """From one row of `code` for each example to one for each row of the axis."""
        if self.rows_per_example == 1:
            return code
        examples = code.shape[0]
        run = rows // (examples * self.views) if self.run > 1 else 1
        runs = torch.arange(rows, device=code.device) // run
        return code[runs - runs // examples * examples]  # the ONNX exporter has no `%` by a free size


def fingerprint(output: Tensor, channel_axis: int) -> Tensor:
    """The output with its channels mixed into one, which is enough to compare and cheap to keep."""
    channels_last = output.detach().movedim(channel_axis, -1).float()
    mixture = torch.arange(channels_last.shape[-1], device=output.device).cos()
    return (channels_last * mixture).sum(-1, keepdim=True).movedim(-1, channel_axis).nan_to_num(0, 0, 0)


def find_layouts(
    observe: Callable[[Any], Observed], inputs: Any, axis: int
) -> dict[str, Layout | str | None]:
    """For each layer that runs, its layout, why it has none, or `None` if these inputs cannot tell.

    `observe` runs the module on inputs like `inputs`, whose examples lie along `axis`, with the same noise.
    """
    a, b = _two_examples(inputs, axis)
    two, three = observe(_batch(inputs, axis, [a, a])), observe(_batch(inputs, axis, [a, a, a]))
    orders = []
    for examples in ([a, a, b], [b, a, a]):
        try:
            orders.append(observe(_batch(inputs, axis, examples)))
        except RuntimeError:  # a module may take its examples in one order only, such as by length
            continue
    b_last, b_first = [*orders, three, three][:2]

    layouts: dict[str, Layout | str | None] = {}
    for name, calls in three.items():
        if 3 * len(two.get(name, ())) == 2 * len(calls):
            layouts[name] = "it is called for each example in turn"
        elif len(two.get(name, ())) == len(calls):
            others = [
                run[name] if len(run.get(name, ())) == len(calls) else calls for run in (b_last, b_first)
            ]
            layouts[name] = _common(list(map(_layout, two[name], calls, *others)))
    return layouts


def _two_examples(inputs: Any, axis: int) -> tuple[list[Tensor], list[Tensor]]:
    """The first example's tensors, and those of one that differs from it as widely as possible."""
    tensors = list(tensors_in(inputs))
    size = batch_size(inputs, axis)
    batched = [tensor.detach() for tensor in tensors if _is_batched(tensor, axis, size)]
    first, *others = (
        [tensor.narrow(axis, row, 1) for tensor in batched] for row in range(min(size, _CANDIDATE_EXAMPLES))
    )

    def differences(example: list[Tensor]) -> int:
        return sum(not torch.equal(ours, theirs) for ours, theirs in zip(first, example, strict=True))

    other = max(others, key=differences, default=first)
    if not differences(other):
        other = [tensor * 0.9 + 0.05 if tensor.is_floating_point() else tensor for tensor in first]
    return first, other


def batch_size(inputs: Any, axis: int) -> int:
    """The length of `axis` in the first tensor that has it."""
    return next(tensor.shape[axis] for tensor in tensors_in(inputs) if tensor.dim() > axis)


def _is_batched(tensor: Tensor, axis: int, size: int) -> bool:
    return tensor.dim() > axis and tensor.shape[axis] == size


def _batch(inputs: Any, axis: int, examples: list[list[Tensor]]) -> Any:
    """`inputs`, with these examples in place of its own."""
    size = batch_size(inputs, axis)
    joined = (torch.cat(parts, axis) for parts in zip(*examples, strict=True))

    def replace(tensor: Tensor) -> Tensor:
        fresh = next(joined) if _is_batched(tensor, axis, size) else tensor.detach().clone()
        return fresh.requires_grad_(tensor.requires_grad)

    return map_tensors(replace, inputs)


def _layout(aa: Tensor, aaa: Tensor, aab: Tensor, baa: Tensor) -> Layout | str | None:
    """The layout in one call of a layer, from its outputs for four batches of the examples a and b."""
    if aa.shape == aaa.shape:
        return "it sees no examples"
    grown = [axis for axis, (few, more) in enumerate(zip(aa.shape, aaa.shape, strict=False)) if few != more]
    if aa.dim() != aaa.dim() or len(grown) != 1 or 3 * aa.shape[grown[0]] != 2 * aaa.shape[grown[0]]:
        return "its rows do not each belong to one example"
    (axis,) = grown
    if _same(aab, baa) and not _same(aab, aaa) and not _same(aab, aab.flip(axis)):
        return "it gets the examples in another order"
    rows = aaa.shape[axis] // 3
    if rows == 1:
        return Layout(axis)
    if aab.shape != aaa.shape:
        return "it sees only some of each example's rows"

    def example(output: Tensor, layout: Layout, index: int) -> Tensor:
        return torch.unflatten(output, axis, (layout.views, 3, layout.run)).select(axis + 1, index)

    # Changing the last example must leave the other two alone. Where that leaves a choice, equal examples
    # must also have equal rows; noise inside a module can spoil that test, so it comes second.
    layouts = [Layout(axis, views, rows // views) for views in range(1, rows + 1) if rows % views == 0]
    layouts = [
        each
        for each in layouts
        if all(_same(example(aab, each, at), example(aaa, each, at)) for at in (0, 1))
    ]
    if len(layouts) > 1:
        layouts = [each for each in layouts if _same(example(aaa, each, 0), example(aaa, each, 2))]
    return layouts[0] if len(layouts) == 1 else None


def _same(ours: Tensor, theirs: Tensor) -> bool:
    if ours.shape != theirs.shape:
        return False
    return not ours.numel() or bool((ours - theirs).abs().max() <= _TOLERANCE * ours.abs().max())


def _common(calls: list[Layout | str | None]) -> Layout | str | None:
    """One layout that holds in every call of a layer."""
    layouts = [call for call in calls if isinstance(call, Layout)]
    if len(layouts) < len(calls):
        return next((call for call in calls if isinstance(call, str)), None)
    widest = max(layouts, key=lambda layout: layout.rows_per_example)
    for layout in layouts:
        # Stacked views may differ in number from call to call, and runs in length.
        agrees = layout.run == 1 if widest.run == 1 else layout.views == widest.views
        if layout.axis != widest.axis or not agrees:
            return "its calls keep the examples in different places"
    return widest
